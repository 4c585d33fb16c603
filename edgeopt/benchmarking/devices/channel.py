"""A child process that is talked to line by line, and never waited on for ever."""

import subprocess
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO

from edgeopt.errors import EdgeoptError

_CHUNK = 1 << 16


class Channel:
    def __init__(
        self, command: Sequence[str], who: str, environment: Mapping[str, str] | None = None
    ) -> None:
        self._who, pipe = who, subprocess.PIPE
        self._process = process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment
        )
        # Lines, True for a sign of life, and None at the end.
        self._incoming: SimpleQueue[str | bool | None] = SimpleQueue()
        self._outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        self._log: deque[str] = deque(maxlen=5)
        self._logger = Thread(target=self._log.extend, args=[_lines(process.stderr)], daemon=True)
        self._logger.start()
        for work, stream in (self._read, process.stdout), (self._write, process.stdin):
            Thread(target=work, args=[stream], daemon=True).start()

    def _read(self, stream: IO[bytes]) -> None:
        for line in _lines(stream):
            self._incoming.put(line)
        self._incoming.put(None)

    def _write(self, stream: IO[bytes]) -> None:
        with suppress(OSError), stream:  # the reader reports a process that has gone
            while (data := self._outgoing.get()) is not None:
                for start in range(0, len(data), _CHUNK):
                    stream.write(data[start : start + _CHUNK])
                    stream.flush()
                    self._incoming.put(True)

    def send(self, data: bytes) -> None:
        self._outgoing.put(data)

    def lines(self, patience: float) -> Iterator[str]:
        """Until the process ends. Silence for `patience` seconds is an error."""
        while True:
            try:
                line = self._incoming.get(timeout=patience)
            except Empty:
                raise EdgeoptError(
                    f"{self._who} gave no answer for {patience:.0f} s; if it is slow and not "
                    "hung, raise --timeout."
                ) from None
            if line is None:
                self._incoming.put(None)
                return
            if isinstance(line, str):
                yield line

    def close(self, grace: float = 0.0) -> tuple[int, list[str]]:
        """Ends its input and, after `grace` seconds, the process. Gives its status and last log."""
        self._outgoing.put(None)
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        finally:
            self._process.kill()
            status = self._process.wait()
        self._logger.join(1)  # a daemon that it started may hold the pipe open
        return status, list(self._log)


def _lines(stream: IO[bytes] | None) -> Iterator[str]:
    assert stream
    with stream:
        for line in stream:
            if text := line.decode(errors="replace").rstrip():
                yield text
