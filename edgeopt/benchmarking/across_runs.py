"""`edgeopt.compare`: saved runs side by side, and a gate against regressions."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import inf
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

from edgeopt.benchmarking.sampling import less_overhead
from edgeopt.benchmarking.saved import SavedRun, SavedTiming, read_run
from edgeopt.benchmarking.statistics import compare_unpaired, typical
from edgeopt.errors import EdgeoptError, UsageError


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
class CompareResult:
    runs: list[dict[str, str]]  # each one's file and conditions
    results: list[Change]
    overhead_removed: bool
    fail_above: float | None
    failures: list[str]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"passed": self.passed}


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
    first, *later = runs = [read_run(Path(file)) for file in files]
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
        overhead = timing.overhead_us if net and not source.overhead_removed else 0.0
        return less_overhead(timing.process_us, overhead)

    before, after = times(first, old), times(run, new)
    return Change(
        new.model, run.file, typical(before), typical(after), *compare_unpaired(after, before)
    )


def _differences(first: SavedRun, run: SavedRun) -> Iterator[str]:
    for name, value in run.conditions.items():
        if value != first.conditions[name]:
            yield f"{run.file} differs in {name}: {value}, against {first.conditions[name]}."
