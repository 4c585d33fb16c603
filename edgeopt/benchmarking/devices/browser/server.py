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
from queue import Empty, Full, Queue
from socketserver import ThreadingTCPServer
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any

import segno

from edgeopt.errors import EdgeoptError, explained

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
POLL_SECONDS = 10  # a request for a job is held no longer, or a phone may give up on it
FAREWELL_SECONDS = 1
_END = {"task": "end"}
LOOPBACK = "127.0.0.1"


class Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there, it would share a port that is in use
    request_queue_size = 32  # a browser asks for the page's modules all at once

    def __init__(self, host: str, port: int, exchange: Exchange) -> None:
        self.exchange = exchange
        self.token = secrets.token_urlsafe(16)
        self.files: dict[str, Path | bytes] = {file.name: file for file in PAGE.iterdir()}
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        way_out = "--host takes an address of this computer, and --port a free port"
        with explained(f"cannot listen on {host}, port {port}", way_out):
            super().__init__((host, port), _Handler)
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
        content = file.read_bytes() if isinstance(file, Path) else file
        self._send(HTTPStatus.OK, content, content_type)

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


class Refusal(Exception):
    """A message that is out of turn, or not from this run's page. The page shows the text."""


class Exchange:
    """The conversation with the one page that runs the models: it asks for a job, then answers."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._ticket: str | None = None
        self._joining = Lock()
        self._jobs: Queue[dict[str, Any]] = Queue()
        self._replies: Queue[Any] = Queue(maxsize=2)  # an answer, and the fault that follows it
        self._heard = monotonic()
        self._gone = Event()

    def receive(self, kind: str, ticket: Any, content: Any) -> dict[str, Any]:
        """Takes in a message from the page, on a thread of the server, and gives the response."""
        if kind == "join":
            with self._joining:
                if self._ticket:
                    raise Refusal("this link is already in use; run edgeopt again for a new one.")
                self._ticket = ticket = secrets.token_hex()
        if not self._ticket or ticket != self._ticket:
            raise Refusal("this page is not part of the run.")
        self._heard = monotonic()
        if kind == "next":
            return {"job": self._next_job()}
        if kind in ("join", "answer"):
            self._reply(content)
        elif kind in ("fail", "leave"):
            self._gone.set()
            self._reply(_fault(kind, content))
        return {"ticket": ticket}

    def wait_for_page(self) -> Any:
        """What the page says about its browser."""
        self._heard = monotonic()
        return self._wait(
            f"no browser opened the link within {self._timeout:g} s; a phone needs --host, the "
            "same network and a way through the firewall, and --timeout gives more time."
        )

    def ask(self, task: str, **details: Any) -> Any:
        self._heard = monotonic()
        self._jobs.put({"task": task, **details})
        return self._wait(
            f"the page has been silent for {self._timeout:g} s; keep its tab in front and the "
            "screen on, check the network, or raise --timeout for a very slow model."
        )

    def end(self) -> None:
        self._jobs.put(_END)
        if self._ticket:
            self._gone.wait(FAREWELL_SECONDS)

    def _next_job(self) -> dict[str, Any] | None:
        try:
            return self._jobs.get(timeout=POLL_SECONDS)
        except Empty:
            return None

    def _reply(self, reply: Any) -> None:
        try:
            self._replies.put_nowait(reply)
        except Full:
            raise Refusal("no answer was expected.") from None

    def _wait(self, on_silence: str) -> Any:
        while monotonic() - self._heard < self._timeout:
            try:
                reply = self._replies.get(timeout=0.2)
            except Empty:
                continue
            if isinstance(reply, EdgeoptError):
                raise reply
            return reply
        raise EdgeoptError(on_silence)


def _fault(kind: str, content: Any) -> EdgeoptError:
    if kind == "leave":
        return EdgeoptError("the page was closed or reloaded; run again, and leave it open.")
    return EdgeoptError(f"in the browser: {page_text(content)}")


def page_text(value: Any) -> str:
    """One line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in str(value)[:500])


def link_to(host: str, port: int, token: str) -> str:
    if host in ("0.0.0.0", "::"):
        host = _own_address()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{token}/"


def announce(link: str, *, for_phone: bool) -> None:
    """Printed even without progress bars: nothing happens until someone opens the link."""
    if for_phone:
        try:
            segno.make_qr(link).terminal(sys.stderr, compact=True)
        except UnicodeEncodeError:
            segno.make_qr(link).terminal(sys.stderr)
        lines = ["Scan this code, or open the link, on a phone on the same network:", link]
    else:
        hint = "For a phone, add --host 0.0.0.0, or --host with this computer's network address."
        lines = ["Open this link in a browser on this computer:", link, hint]
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def _own_address() -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            # Sends nothing: it only makes the system choose the interface of the default route.
            probe.connect(("192.0.2.1", 9))
        except OSError:
            return LOOPBACK
        return probe.getsockname()[0]
