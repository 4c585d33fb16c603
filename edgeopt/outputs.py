"""Files under names that we chose: replaced only if we wrote them and they are unchanged.

Files that belong together have one JSON record, such as an export's report, which lists their
checksums and its own. It is written last, so a folder that has the record has the whole set.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from edgeopt.errors import EdgeoptError
from edgeopt.files import (
    is_one_of,
    put_in_place,
    reading_from,
    require_writable,
    sha256,
    write_json,
)

Checksums = dict[str, str]
_KEY = "checksums"


def seal(path: Path, record: Mapping[str, Any], checksums: Checksums) -> Checksums:
    """Writes `record` with these checksums and its own, and returns them all."""
    checksums = checksums | {path.name: _digest(record)}
    write_json(path, {**record, _KEY: checksums})
    return checksums


def _digest(record: Mapping[str, Any]) -> str:
    content = {key: value for key, value in record.items() if key != _KEY}
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def read_record(path: Path) -> dict[str, Any]:
    """Empty for a file that is missing, or no JSON object."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(record := json.loads(path.read_bytes()), dict):
            return record
    return {}


@dataclass(frozen=True)
class Outputs:
    """`names` are all that can belong with `record`. No file among `inputs` is ever touched."""

    folder: Path
    record: str
    names: Sequence[str]
    inputs: Sequence[Path | None] = ()
    force: bool = False

    @property
    def _journal(self) -> Path:
        """Lists the old files and the new while they change places, in case of a kill."""
        return self.folder / f".{self.record}.pending"

    def check(self, names: Collection[str] | None = None) -> None:
        """Fails now, not after the work, if these files, or else all, could not be written."""
        names = [self.record, *(self.names if names is None else names)]
        require_writable(self.folder, names, self.inputs, force=self.force)
        if self.force:
            return
        ours = self._ours()
        for name in names:
            if (path := self.folder / name).exists() and name not in ours:
                raise EdgeoptError(
                    f"{path} was not written by edgeopt, or has changed since; move it, choose "
                    "another -o, or add --force to replace it."
                )

    def commit(
        self, scratch: Path, names: Sequence[str], record: Mapping[str, Any], *, keep: bool = False
    ) -> Checksums:
        """The drafts in `scratch` replace the earlier set or, with `keep`, join it."""
        recorded = dict(self._recorded())
        others = [
            name
            for name in self.names
            if name in recorded and name not in names and (self.folder / name).is_file()
            if not is_one_of(self.folder / name, self.inputs)
        ]
        kept, stale = (others, []) if keep else ([], others)
        self.check([*names, *stale])
        fresh = {name: sha256(scratch / name) for name in names}
        checksums = seal(scratch / self.record, record, {n: recorded[n] for n in kept} | fresh)
        write_json(scratch / self._journal.name, {"pending": [*self._recorded(), *fresh.items()]})
        (scratch / self._journal.name).replace(self._journal)
        with ExitStack() as steps:  # they run last to first, and Ctrl-C skips none
            steps.callback(self._journal.unlink, missing_ok=True)
            steps.callback(put_in_place, [scratch / n for n in (*names, self.record)], self.folder)
            for name in (*stale, *names, self.record):
                steps.callback((self.folder / name).unlink, missing_ok=True)
        return checksums

    def _recorded(self) -> Iterator[tuple[str, str]]:
        """A set can hold the record of a smaller one, which vouches for its own files."""
        with suppress(TypeError, ValueError):
            yield from ((n, digest) for n, digest in read_record(self._journal).get("pending", ()))
        for name in (*self.names, self.record):
            if name.endswith(".json"):
                yield from _listed_in(self.folder / name).items()

    def _ours(self) -> set[str]:
        recorded, ours = list(self._recorded()), set()
        for name in (*self.names, self.record):
            if (path := self.folder / name).is_file() and any(name == n for n, _ in recorded):
                with reading_from(path):
                    digests = [sha256(path)]
                digests += [_digest(read_record(path))] if name.endswith(".json") else []
                ours |= {name for digest in digests if (name, digest) in recorded}
        return ours


def _listed_in(path: Path) -> Checksums:
    record = read_record(path)
    with suppress(TypeError, KeyError, ValueError):
        if _KEY in record:
            return dict(record[_KEY])
        # An export's report of version 1 lists its files' checksums, but not its own.
        files = [each for file in record["files"] for each in (file, *file["companions"])]
        listed = {PureWindowsPath(each["path"]).name: each["sha256"] for each in files}
        return listed | {path.name: _digest(record)} if "edgeopt" in record else {}
    return {}
