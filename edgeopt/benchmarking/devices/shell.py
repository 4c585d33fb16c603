"""A child process that is never waited on for ever, and one `sh` on another machine through it.

One connection for a whole run means one password prompt, and no handshake between timings. The
shell removes its scratch folder when its input ends, so it cleans up after a pulled cable.
"""

import secrets
import shlex
import subprocess
from base64 import b64decode
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO

from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.compiler import run_program

_CHUNK = 1 << 16
CLEAN_UP_SECONDS = 10
_SET_UP = (
    'scratch=$(mktemp -d "${TMPDIR:-%s}/edgeopt-XXXXXX") && cd "$scratch" && '
    """trap 'cd /; rm -rf "$scratch"' EXIT && trap exit HUP INT PIPE TERM && pwd"""
)
# Leaves the program's process id where a second connection can find it, to end a hang.
_RECORDED = """sh -c 'echo $$ >pid; exec "$@"' sh"""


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


class RemoteShell:
    def __init__(self, name: str, command: Sequence[str], timeout: float, advice: str) -> None:
        """`command` gives a `sh` that reads its standard input. `advice` follows a lost link."""
        self.name, self._timeout, self._advice = name, timeout, advice
        self._channel = Channel(command, name)
        self._mark = f"edgeopt-{secrets.token_hex(8)}"
        self._recent: deque[str] = deque(maxlen=3)
        self.folder = ""
        self.busy = False
        self.status = 0

    def enter_scratch(self, parent: str) -> None:
        self.run(":")  # reads past whatever a login script prints
        self.folder = self.check(_SET_UP % parent, "make a scratch folder")[-1]
        # Neither is in POSIX, and a small BusyBox lacks both.
        self._has_head_bytes = self.run("head -c 1 && echo yes") == ["yes"]
        self._has_base64 = self.run("echo ab | base64") == ["YWIK"]

    def _begin(self, script: str) -> None:
        # On one line, so that the shell has read it all before anything else reads the input.
        self.busy = True
        self._recent.clear()
        self.send(f"{{ {script}; }} 2>&1; printf '\\n{self._mark} %s\\n' $?")

    def launch(self, program: str) -> None:
        """Starts a program that `send` talks to, and whose output `lines` gives."""
        self._begin(f'{_RECORDED} {program}; status=$?; rm -f pid; (exit "$status")')

    def send(self, line: str) -> None:
        self._channel.send(f"{line}\n".encode())

    def lines(self, silence: float = 0.0) -> Iterator[str]:
        """The running command's output. Sets `status` at its end."""
        for line in self._channel.lines(self._timeout + silence):
            if line.startswith(self._mark):
                self.busy, self.status = False, int(line.split()[1])
                return
            self._recent.append(line)
            yield line
        _, log = self._channel.close(grace=2)
        if _says_full(" ".join(self._recent)):
            raise self.failure("take the files")
        cause = brief(" ".join(log[-2:] or self._recent) or "the connection closed")
        what = "lost the connection to" if self.folder else "cannot reach"
        raise EdgeoptError(f"{what} {self.name} ({cause}); {self._advice}.")

    @property
    def last_words(self) -> list[str]:
        return list(self._recent)

    def run(self, script: str) -> list[str]:
        self._begin(f"{{ {script}; }} </dev/null")
        return list(self.lines())

    def check(self, script: str, purpose: str) -> list[str]:
        output = self.run(script)
        if self.status:
            raise self.failure(purpose)
        return output

    def failure(self, purpose: str, words: str = "") -> EdgeoptError:
        words = brief(words or " ".join(self._recent) or f"exit code {self.status}")
        advice = "free some space there" if _says_full(words) else "check the device and try again"
        return EdgeoptError(f"{self.name} could not {purpose} ({words}); {advice}.")

    def put(self, source: Path, name: str) -> None:
        content = source.read_bytes()
        take = ("head -c " if self._has_head_bytes else "dd bs=1 count=") + str(len(content))
        # After a failure the shell must end, or it would read the rest of the file as commands.
        self._begin(f"echo ready; {take} >{shlex.quote(name)} || exit")
        output = self.lines()
        next(output)
        self._channel.send(content)
        list(output)

    def get(self, name: str) -> bytes:
        encoder = "base64" if self._has_base64 else "od -v -b"
        lines = self.check(f"{encoder} <{shlex.quote(name)}", "return a result")
        if self._has_base64:
            return b64decode("".join(lines))
        return bytes(int(byte, 8) for line in lines for byte in line.split()[1:])

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        files: dict[str, str] = defaultdict(str)
        for line in self.run(f"grep -H . {' '.join(patterns)} 2>/dev/null"):
            path, _, text = line.partition(":")
            files[path] += f"{text}\n"
        return dict(files)

    def close(self, second_shell: Sequence[str]) -> None:
        """If this shell cannot be seen to clean up, `second_shell` does it."""
        status, _ = self._channel.close(grace=0 if self.busy else CLEAN_UP_SECONDS)
        if self.folder and (self.busy or status):
            folder = shlex.quote(self.folder)
            script = f'kill -9 "$(cat {folder}/pid)"; rm -rf {folder}\n'
            with suppress(subprocess.TimeoutExpired):
                run_program(second_shell, input=script, timeout=CLEAN_UP_SECONDS)


def _says_full(words: str) -> bool:
    return "No space left" in words or "quota" in words
