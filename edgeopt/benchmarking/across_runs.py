"""`edgeopt.compare`: saved runs side by side, and a gate against regressions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from os import PathLike
from pathlib import Path, PurePath
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from edgeopt.benchmarking.sampling import less_overhead
from edgeopt.benchmarking.statistics import compare_unpaired, typical
from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.files import reading_from
from edgeopt.serialisation import Record, from_json


class SavedTiming(msgspec.Struct):
    model: str
    process_us: Annotated[list[Annotated[float, Meta(gt=1e-9, lt=1e12)]], Meta(min_length=2)]
    overhead_us: Annotated[float, Meta(ge=0)] | None


class SavedRun(msgspec.Struct):
    """What is needed of a bench.json."""

    device: str
    hardware: dict[str, Any]
    threads: int
    pace_ms: float | None
    inputs: str
    network: str | None
    overhead_removed: bool
    incomplete: str | None
    results: Annotated[list[SavedTiming], Meta(min_length=1)]
    file: str = ""

    @property
    def conditions(self) -> dict[str, str]:
        """What makes times differ, other than the models."""
        return {
            "processor": str(self.hardware.get("cpu")),
            "threads": str(self.threads),
            "pace": f"{self.pace_ms:g} ms" if self.pace_ms else "none",
            "inputs": self.inputs,
            "network": self.network or "files",
        }


@dataclass(frozen=True)
class Change:
    """One model of a later run, over the same model in the first."""

    model: str
    run: str
    first_us: float
    median_us: float
    ratio: float
    ratio_ci: tuple[float, float]
    verdict: str


@dataclass(frozen=True)
class CompareResult(Record):
    runs: list[dict[str, str]]  # each one's file and conditions
    results: list[Change]
    overhead_removed: bool
    fail_above: float | None
    failures: list[str]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not self.failures

    def _json_fields(self) -> dict[str, Any]:
        return vars(self) | {"passed": self.passed}


def compare(
    files: Sequence[str | PathLike[str]], *, fail_above: float | None = None
) -> CompareResult:
    """Sets each later bench.json, or folder that holds one, against the first.

    With `fail_above`, `failures` names each model that is slower by more than that percentage, and
    slower over its whole interval; and whatever the gate could not judge.
    """
    if isinstance(files, str | PathLike) or len(files) < 2:
        raise UsageError("compare takes at least two saved runs.")
    if fail_above is not None and not 0 <= fail_above < inf:
        raise UsageError(f"fail-above is a percentage of 0 or more, not {fail_above!r}.")
    first, *later = runs = [_read(Path(file)) for file in files]
    net = any(run.overhead_removed for run in runs)
    changes: list[Change] = []
    gaps = [f"{run.file} is incomplete: {run.incomplete}" for run in runs if run.incomplete]
    notes: list[str] = []
    for run in later:
        notes += _differences(first, run)
        matches = _match(first, run, notes)
        gaps += [f"{run.file} lacks {old.model}." for old, new in matches if not new]
        changes += [_change(first, old, run, new, net) for old, new in matches if new]
    failures: list[str] = []
    if fail_above is not None:
        failures += gaps
        for each in (each for each in changes if each.ratio > 1 + fail_above / 100):
            slower = f"{each.model} is {each.ratio - 1:.1%} slower in {each.run}"
            if each.ratio_ci[0] > 1:
                failures.append(f"{slower}.")
            else:
                notes.append(f"{slower}, but that may be noise; bench with more --max-seconds.")
    if net and not all(run.overhead_removed for run in runs):
        notes.append("One run was timed natively, so the call overhead is taken off the others.")
    described = [{"file": run.file, "device": run.device, **run.conditions} for run in runs]
    return CompareResult(described, changes, net, fail_above, failures, gaps + notes)


def _read(given: Path) -> SavedRun:
    if not (path := given / "bench.json" if given.is_dir() else given).is_file():
        raise EdgeoptError(f"{path} does not exist; give a bench.json from `edgeopt bench`.")
    with reading_from(path):
        run = from_json(path.read_bytes(), SavedRun, path, "run `edgeopt bench` again")
    return msgspec.structs.replace(run, file=str(given))


def _match(
    first: SavedRun, run: SavedRun, notes: list[str]
) -> list[tuple[SavedTiming, SavedTiming | None]]:
    """By file name; by whole path where names repeat; by order where neither tells."""
    for key in (lambda model: PurePath(model).name), str:
        olds, news = ({key(each.model): each for each in r.results} for r in (first, run))
        unique = len(olds) == len(first.results) and len(news) == len(run.results)
        if unique and olds.keys() & news.keys():
            notes += [f"{first.file} lacks {news[k].model}." for k in news if k not in olds]
            return [(old, news.get(name)) for name, old in olds.items()]
    if len(first.results) != len(run.results):
        raise EdgeoptError(
            f"the models of {run.file} match those of {first.file} neither by name nor in "
            "number; bench the same files in both."
        )
    notes.append(f"The models of {run.file} are matched by their order, not by name.")
    return list(zip(first.results, run.results, strict=True))


def _change(
    first: SavedRun, old: SavedTiming, run: SavedRun, new: SavedTiming, net: bool
) -> Change:
    def times(source: SavedRun, timing: SavedTiming) -> list[float]:
        overhead = (timing.overhead_us or 0) if net and not source.overhead_removed else 0.0
        return less_overhead(timing.process_us, overhead)

    before, after = times(first, old), times(run, new)
    comparison = compare_unpaired(after, before)
    return Change(new.model, run.file, typical(before), typical(after), *comparison)


def _differences(first: SavedRun, run: SavedRun) -> Iterator[str]:
    for name, value in run.conditions.items():
        if value != first.conditions[name]:
            yield f"{run.file} differs in {name}: {value}, against {first.conditions[name]}."
