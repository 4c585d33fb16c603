"""The recommended recipe, trained on the whole task and left in the study's folder."""

import json
from pathlib import Path

from edgeopt.files import atomic
from edgeopt.studying.results import Shipment
from edgeopt.studying.timing import Rig, writable_formats
from edgeopt.training.recipe import VERSION, Recipe
from edgeopt.training.run import train_task
from edgeopt.training.task import Task

NAMES = tuple(
    f"best.{suffix}" for suffix in ("keras", "toml", "tflite", "onnx", "c", "h", "report.json")
)


def ship(
    recipe: Recipe, task: Task, source: str | None, rig: Rig, folder: Path
) -> tuple[Shipment, list[str]]:
    """Also gives the training's and the export's notes. `source` is the data's name or path."""
    model, recipe_path = folder / NAMES[0], folder / NAMES[1]
    trained = train_task(recipe, task, output=model, progress=rig.progress)
    with atomic(recipe_path) as draft:
        draft.write_text(_as_toml(recipe, source), encoding="utf-8", errors="replace")
    exported = rig.export(model, folder, writable_formats())
    shipment = Shipment(
        model=model,
        recipe=recipe_path,
        exports=[path for file in exported.files for path in file.paths],
        report=exported.report,
        validation_score=trained.validation_metric,
        test_score=trained.test_metric,
    )
    doubts = [note for file in exported.files if not file.verified for note in file.notes]
    return shipment, [*trained.notes, *doubts]


def _as_toml(recipe: Recipe, source: str | None) -> str:
    """These values are written alike in JSON and TOML, except that TOML also escapes DEL."""
    settings = {"version": VERSION, "data": source, **recipe.settings()}
    return "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in settings.items()
        if value not in (None, ())
    ).replace("\x7f", "\\u007f")
