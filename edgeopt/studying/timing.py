"""Exports the candidates and times them on the device."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeopt.benchmarking.devices.lookup import connected
from edgeopt.benchmarking.measure import measure
from edgeopt.benchmarking.results import BenchResult, Candidate, Timing
from edgeopt.benchmarking.settings import Settings
from edgeopt.errors import EdgeoptError, UsageError, VerificationError
from edgeopt.exporting.pipeline import export
from edgeopt.exporting.results import ExportResult
from edgeopt.progress import progress_bar
from edgeopt.runtimes.compiler import find_compiler
from edgeopt.studying.budget import Budget, Cost
from edgeopt.studying.candidates import name_of
from edgeopt.training.recipe import Recipe

FORMATS = ("tflite", "onnx", "c")
_PILOT_SECONDS = 3


class Timed(NamedTuple):
    cost: Cost
    fused: Timing
    unfused: Timing


class Timings(NamedTuple):
    by_recipe: dict[Recipe, Timed]
    failures: dict[Recipe, str]
    run: BenchResult


def writable_formats() -> list[str]:
    return [format for format in FORMATS if format != "c" or find_compiler()]


def eligible_formats(asked: str | None, budget: Budget) -> list[str]:
    if asked not in (None, *FORMATS):
        raise UsageError(f"--format takes one of {', '.join(FORMATS)}, not {asked!r}.")
    if budget.ram_bytes and asked not in (None, "c"):
        raise UsageError(f"--budget-ram is known only for C, not {asked}; use --format c.")
    return ["c"] if budget.ram_bytes else [asked] if asked else writable_formats()


@dataclass(frozen=True, eq=False)
class Rig:
    """How every file of one study is exported and timed. `options` are those of `bench`."""

    samples: np.ndarray
    c_target: str
    options: dict[str, Any]
    progress: bool

    def export(self, model: Any, folder: Path, formats: Sequence[str], **more: Any) -> ExportResult:
        if "c" in formats:  # times are for one sample, and so is the RAM
            more |= {"target": self.c_target, "max_batch": 1}
        return export(model, folder, formats=formats, data=self.samples, **more)

    def fastest_format(self, model: Any, formats: Sequence[str]) -> tuple[str, list[str]]:
        """For `model`, of those that the device runs; and notes on how that was settled."""
        settings = replace(Settings(data=self.samples, **self.options), max_seconds=_PILOT_SECONDS)
        with (
            connected(settings) as device,
            tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch,
        ):
            refusals = device.formats()
            notes = [f"Left out {each}: {refusals[each]}." for each in formats if refusals[each]]
            formats = [each for each in formats if not refusals[each]]
            if not formats:
                raise EdgeoptError(f"{settings.device} has no format to time. {' '.join(notes)}")
            written = self.export(model, Path(scratch), formats, name="pilot").files
            files = {file.format: Candidate(file.path, file.path.name) for file in written}
            run = measure(list(files.values()), settings, device=device)
        times = dict(zip(files, (timing.median_us for timing in run.results), strict=True))
        if len(times) > 1:
            listing = ", ".join(f"{us:.3g} µs as {format}" for format, us in times.items())
            notes.append(
                f"The format is the fastest for the first candidate, untrained: {listing}."
            )
        return min(times, key=times.__getitem__), notes

    def time(self, models: Mapping[Recipe, Path], format: str) -> Timings:
        """All files share one run, so that any two can be compared process by process."""
        exported, failures = {}, {}
        with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
            with progress_bar("Exporting", len(models), enabled=self.progress) as advance:
                for number, (recipe, model) in enumerate(models.items()):
                    folder = Path(scratch, str(number))
                    try:
                        exported[recipe] = [
                            self.export(model, folder, [format], fuse=fuse, name="model")[format]
                            for fuse in (True, False)
                        ]
                    except VerificationError as error:
                        failures[recipe] = f"its export failed: {error}"
                    advance(1, name_of(recipe))
            if not exported:
                raise EdgeoptError(f"no candidate can be timed; {next(iter(failures.values()))}")
            files = [
                Candidate(file.path, name_of(recipe) + suffix)
                for recipe, pair in exported.items()
                for file, suffix in zip(pair, ("", "_unfused"), strict=True)
            ]
            run = measure(
                files, Settings(data=self.samples, progress=self.progress, **self.options)
            )
        timed, results = {}, iter(run.results)
        for (recipe, (file, _)), fused, unfused in zip(
            exported.items(), results, results, strict=True
        ):
            memory = file.memory or {}
            flash = memory.get("flash_bytes", file.bytes)
            cost = Cost(fused.median_us, flash, memory.get("ram_bytes"))
            timed[recipe] = Timed(cost, fused, unfused)
        return Timings(timed, failures, run)
