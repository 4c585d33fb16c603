"""The recommended recipe, trained on the whole task and exported."""

import json
from dataclasses import replace
from pathlib import Path

from edgeopt.outputs import seal
from edgeopt.studying.results import Shipment
from edgeopt.studying.timing import Rig, writable_formats
from edgeopt.training.recipe import VERSION, Recipe
from edgeopt.training.run import train_task
from edgeopt.training.task import Task

NAMES = tuple(
    f"best.{suffix}" for suffix in ("keras", "toml", "tflite", "onnx", "c", "h", "report.json")
)


def ship(
    recipe: Recipe, task: Task, source: str | None, rig: Rig, scratch: Path, folder: Path
) -> tuple[Shipment, list[str]]:
    """Drafts in `scratch` the files that will be in `folder`. Also gives the training's notes.

    `source` is the data's name or path.
    """
    model, recipe_name = NAMES[:2]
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
