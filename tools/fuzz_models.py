"""Exports damaged copies of the test models: each must be exported rightly or clearly refused.

    python -m tools.fuzz_models keras|onnx CASES [FIRST_SEED]

A case is its seed. Cases run in a child process, which is replaced when one crashes it or passes
the cap on time or memory. The files of failed cases are kept.
"""

import multiprocessing
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import psutil

import edgeopt

MOST_SECONDS = 60
MOST_BYTES = 3 << 30
_OUT_OF_MEMORY = re.compile("nable to allocate|ailed to allocate|bad_alloc|OOM|MemoryError")


class Outcome(NamedTuple):
    kind: str  # "exported", "refused", or the kind of fault
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return self.kind not in ("exported", "refused")


def fuzz(format: str, seeds: Iterable[int], folder: Path) -> Iterator[tuple[int, Outcome]]:
    context, child = multiprocessing.get_context("spawn"), None
    try:
        for seed in seeds:
            if child is None:
                ours, theirs = context.Pipe()
                child = context.Process(target=_serve, args=(format, folder, theirs))
                child.start()
                theirs.close()
                ours.recv()  # imports do not count against the first case
            ours.send(seed)
            outcome = _awaited(ours, psutil.Process(child.pid))
            if outcome.kind in ("crash", "hang", "memory"):
                child.kill()
                child.join()
                child = None
            if not outcome.is_fault:
                shutil.rmtree(folder / str(seed))
            yield seed, outcome
    finally:
        if child:
            child.kill()
            child.join()


def _awaited(connection: Connection, child: psutil.Process) -> Outcome:
    deadline = time.monotonic() + MOST_SECONDS
    try:
        while not connection.poll(0.02):
            if child.memory_info().rss > MOST_BYTES:
                return Outcome("memory")
            if time.monotonic() > deadline:
                return Outcome("hang")
        return Outcome(*connection.recv())
    except EOFError, OSError, psutil.NoSuchProcess:
        return Outcome("crash")


def _serve(format: str, folder: Path, connection: Connection) -> None:
    cases = import_module(f"tests.formats.{format}.mutations")
    connection.send("ready")
    while True:
        seed = connection.recv()
        place = folder / str(seed)
        place.mkdir(exist_ok=True)
        connection.send(tuple(outcome_of(cases, cases.damaged(Random(seed), place), place / "out")))


def outcome_of(cases: Any, path: Path, folder: Path) -> Outcome:
    try:
        cases.export_and_compare(path, folder)
    except edgeopt.EdgeoptError as error:
        clear = str(error).isprintable() and not _OUT_OF_MEMORY.search(str(error))
        return Outcome("refused" if clear else "unclear", str(error))
    except Exception as error:
        kind = "wrong" if isinstance(error, AssertionError) else "traceback"
        return Outcome(kind, "".join(traceback.format_exception(error, limit=-3, chain=False)))
    return Outcome("exported")


def main(format: str, cases: str, first: str = "0") -> int:
    folder, counts = Path(tempfile.mkdtemp(prefix="edgeopt-fuzz-")), Counter[str]()
    for seed, outcome in fuzz(format, range(int(first), int(first) + int(cases)), folder):
        counts[outcome.kind] += 1
        if outcome.is_fault:
            print(f"{folder / str(seed)}: {outcome.kind}\n{outcome.detail}", flush=True)
    print(dict(counts))
    return int(bool(counts.keys() - {"exported", "refused"}))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
