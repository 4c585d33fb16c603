"""The conversation with the one page that runs the models: it asks for a job, then answers it."""

import secrets
from queue import Empty, Full, Queue
from threading import Event, Lock
from time import monotonic
from typing import Any

from edgeopt.benchmarking.devices.browser.answers import text
from edgeopt.errors import EdgeoptError

POLL_SECONDS = 10  # a request for a job is held no longer, or a phone may give up on it
FAREWELL_SECONDS = 1
_END = {"task": "end"}


class Refusal(Exception):
    """A message that is out of turn, or not from this run's page. The page shows the text."""


class Exchange:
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
    return EdgeoptError(f"in the browser: {text(content)}")
