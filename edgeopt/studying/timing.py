"""Exports the candidates, times them on the device, and ships the recommended one."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from edgeopt.benchmarking.devices import connected
from edgeopt.benchmarking.measure import measure
from edgeopt.benchmarking.results import BenchResult, Candidate, Settings, Timing
from edgeopt.errors import EdgeoptError, UsageError, VerificationError
from edgeopt.exporting.pipeline import export
from edgeopt.exporting.results import ExportResult
from edgeopt.outputs import seal
from edgeopt.progress import progress_bar
from edgeopt.runtimes.compiler import find_compiler
from edgeopt.studying.results import Budget, Cost, Shipment
from edgeopt.studying.trials import name_of
from edgeopt.training.recipe import VERSION, Recipe
from edgeopt.training.run import train_task
from edgeopt.training.task import Task

FORMATS = ("tflite", "onnx", "c")
_PILOT_SECONDS = 3
SHIPPED = tuple(
    f"best.{suffix}" for suffix in ("keras", "toml", "tflite", "onnx", "c", "h", "report.json")
)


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
    """How every file of one study is exported and timed."""

    settings: Settings
    c_target: str
    progress: bool

    def export(self, model: Any, folder: Path, formats: Sequence[str], **more: Any) -> ExportResult:
        if "c" in formats:  # times are for one sample, and so is the RAM
            more |= {"target": self.c_target, "max_batch": 1}
        return export(model, folder, formats=formats, data=self.settings.data, **more)

    def fastest_format(self, model: Any, formats: Sequence[str]) -> tuple[str, list[str]]:
        """For `model`, of those that the device runs; and notes on how that was settled."""
        settings = replace(self.settings, max_seconds=_PILOT_SECONDS)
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
            run = measure(files, replace(self.settings, progress=self.progress))
        timed, pairs = {}, batched(run.results, 2, strict=True)
        for (recipe, (file, _)), (fused, unfused) in zip(exported.items(), pairs, strict=True):
            memory = file.memory or {}
            flash = memory.get("flash_bytes", file.bytes)
            cost = Cost(fused.median_us, flash, memory.get("ram_bytes"))
            timed[recipe] = Timed(cost, fused, unfused)
        return Timings(timed, failures, run)


def ship(
    recipe: Recipe, task: Task, source: str | None, rig: Rig, scratch: Path, folder: Path
) -> tuple[Shipment, list[str]]:
    """Drafts in `scratch` the files that will be in `folder`. Also gives the training's notes.

    `source` is the data's name or path.
    """
    model, recipe_name = SHIPPED[:2]
    trained = train_task(recipe, task, output=scratch / model, progress=rig.progress)
    (scratch / recipe_name).write_text(_as_toml(recipe, source), encoding="utf-8", errors="replace")
    exported = rig.export(scratch / model, scratch, writable_formats()).moved_to(folder)
    report = exported.report.name
    checksums = {name: digest for name, digest in exported.checksums.items() if name != report}
    seal(scratch / report, replace(exported, source=folder / model).to_dict(), checksums)
    shipment = Shipment(
        model=folder / model,
        recipe=folder / recipe_name,
        exports=[path for file in exported.files for path in file.paths],
        report=exported.report,
        validation_score=trained.validation_metric,
        test_score=trained.test_metric,
    )
    return shipment, trained.notes


def _as_toml(recipe: Recipe, source: str | None) -> str:
    """These values are written alike in JSON and TOML, except that TOML also escapes DEL."""
    settings = {"version": VERSION, "data": source, **recipe.settings()}
    return "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in settings.items()
        if value not in (None, ())
    ).replace("\x7f", "\\u007f")
