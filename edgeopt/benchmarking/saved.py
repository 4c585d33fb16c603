"""Reads back what `compare` needs from a bench.json."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from edgeopt.benchmarking.results import FORMAT_VERSION
from edgeopt.data.records import MALFORMED, list_of, typed
from edgeopt.errors import EdgeoptError
from edgeopt.files import reading_from


class SavedTiming(NamedTuple):
    model: str
    process_us: list[float]
    overhead_us: float


class SavedRun(NamedTuple):
    file: str
    device: str
    conditions: dict[str, str]  # what makes times differ, other than the models
    overhead_removed: bool
    incomplete: str | None
    results: list[SavedTiming]


def read_run(given: Path) -> SavedRun:
    path = given / "bench.json" if given.is_dir() else given
    if not path.is_file():
        raise EdgeoptError(f"{path} does not exist; give a bench.json from `edgeopt bench`.")
    try:
        with reading_from(path):
            record = json.loads(path.read_bytes())
        if typed(int, record["format_version"]) > FORMAT_VERSION:
            raise EdgeoptError(f"{path} is from a newer edgeopt; upgrade to compare it.")
        return _run(str(given), record)
    except MALFORMED as error:
        raise EdgeoptError(
            f"{path} is damaged, or not from `edgeopt bench`; run the benchmark again."
        ) from error


def _run(file: str, record: Any) -> SavedRun:
    conditions = {
        "processor": typed(str, record["hardware"]["cpu"]),
        "threads": str(typed(int, record["threads"])),
        "pace": f"{record['pace_ms']:g} ms" if record["pace_ms"] else "none",
        "inputs": typed(str, record["inputs"]),
        "network": typed(str | None, record["network"]) or "files",
    }
    results = [_timing(each) for each in record["results"]]
    if not results:
        raise ValueError("no results")
    return SavedRun(
        file,
        typed(str, record["device"]),
        conditions,
        typed(bool, record["overhead_removed"]),
        typed(str | None, record["incomplete"]),
        results,
    )


def _timing(record: Any) -> SavedTiming:
    times = list(map(float, list_of(int | float, record["process_us"])))
    overhead = float(typed(int | float | None, record["overhead_us"]) or 0)
    if len(times) < 2 or not all(1e-9 < time < 1e12 for time in times) or overhead < 0:
        raise ValueError("impossible times")
    return SavedTiming(typed(str, record["model"]), times, overhead)
