"""Serves the page and one run's files behind a random token, and passes on what the page posts.

A request's path is only ever a key in a table of published files, never a path on disk.
"""

import json
import secrets
import socket
import sys
from hashlib import sha256
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path, PurePosixPath
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any

from edgeopt.benchmarking.devices.browser.exchange import Exchange, Refusal
from edgeopt.errors import EdgeoptError, brief

PAGE = Path(__file__).with_name("page")
# By kind of message. Only an answer, which may hold a model's outputs, is large.
MAX_BYTES = dict.fromkeys(("join", "next", "ping", "fail", "leave"), 1 << 14) | {"answer": 1 << 28}
_TYPES = {".html": "text/html; charset=utf-8", ".js": "text/javascript"}
_HEADERS = {
    # On localhost, these two give the page threads and a finer clock.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Referrer-Policy": "no-referrer",  # keeps the token from the CDN
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there, it would share a port that is in use
    request_queue_size = 32  # a browser asks for the page's modules all at once

    def __init__(self, host: str, port: int, exchange: Exchange) -> None:
        self.exchange = exchange
        self.token = secrets.token_urlsafe(16)
        self.files: dict[str, Path | bytes] = {file.name: file for file in PAGE.iterdir()}
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError, TypeError) as error:
            raise EdgeoptError(
                f"cannot listen on {host}, port {port}: {brief(error)}; --host takes an address "
                "of this computer, and --port a free port."
            ) from error
        Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def publish(self, content: Path | bytes) -> str:
        """Gives its address, relative to the page. Equal bytes share one, and one download."""
        if isinstance(content, Path):
            name = f"{len(self.files)}-{content.name}"
        else:
            name = sha256(content).hexdigest()
        self.files[name] = content
        return name

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A dropped connection is no fault of the run: the exchange notices a page that is gone."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        name = self._name()
        if name is None or name not in self.server.files:
            return self._send(HTTPStatus.NOT_FOUND, b"There is nothing here; check the link.")
        file = self.server.files[name]
        content_type = _TYPES.get(PurePosixPath(name).suffix, "application/octet-stream")
        self._send(
            HTTPStatus.OK, file.read_bytes() if isinstance(file, Path) else file, content_type
        )

    def do_POST(self) -> None:
        kind = self._name()
        if kind is None or kind not in MAX_BYTES:
            return self._send(HTTPStatus.NOT_FOUND, b"this link is not that of the current run.")
        try:
            size = int(self.headers["Content-Length"])
            if not 0 <= size <= MAX_BYTES[kind]:
                message = b"the answer is too large to send; time a model with smaller outputs."
                return self._send(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
            posted = json.loads(self.rfile.read(size))
            response = self.server.exchange.receive(kind, posted["ticket"], posted["content"])
        except KeyError, TypeError, ValueError, RecursionError:
            return self._send(HTTPStatus.BAD_REQUEST, b"the message is malformed.")
        except Refusal as refusal:
            return self._send(HTTPStatus.CONFLICT, str(refusal).encode())
        self._send(HTTPStatus.OK, json.dumps(response).encode(), "application/json")

    def _name(self) -> str | None:
        """What follows the token, if that is right."""
        token, slash, name = self.path.partition("?")[0][1:].partition("/")
        if slash and secrets.compare_digest(token.encode(), self.server.token.encode()):
            return name or "index.html"
        return None

    def _send(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        headers = {**_HEADERS, "Content-Type": content_type, "Content-Length": str(len(body))}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        # In pieces, since the timeout is for a whole write and a phone's network may be slow.
        for start in range(0, len(body), 1 << 16):
            self.wfile.write(body[start : start + (1 << 16)])

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal belongs to the progress bar."""
