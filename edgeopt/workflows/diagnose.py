"""`edgeopt.diagnose`: check the call, and only then load TensorFlow and measure."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.data.card import attach_card, card_of
from edgeopt.data.loading import Source, source_path
from edgeopt.errors import UsageError
from edgeopt.exporting.registry import KerasOptions
from edgeopt.files import staging
from edgeopt.formats.keras.loading import deep_recursion, load_keras
from edgeopt.outputs import Outputs
from edgeopt.progress import progress_bar
from edgeopt.training.diagnosis.results import Diagnosis
from edgeopt.training.recipe import Recipe, read_recipe
from edgeopt.training.task import load_task, require_trainable_size

_RECORD, _CHART = "diagnosis.json", "diagnosis.png"
_DATA_SETTINGS = ("target", "task", "drop", "keep", "group", "split", "image_size")


def diagnose(
    model: Any,
    *,
    data: Source | None = None,
    gradcheck: bool = False,
    output: str | PathLike[str] | None = None,
    force: bool = False,
    progress: bool = False,
    **overrides: Any,
) -> Diagnosis:
    """Says why a Keras model, or a recipe (which is trained first), trains badly.

    Either may be a path. `overrides` are `KerasOptions` and fields of `Recipe`; a model takes only
    those that say how to read its data. A chart and JSON are written if `output` is a folder.
    """
    path = Path(model).expanduser() if isinstance(model, str | PathLike) else None
    reading = {key: overrides.pop(key) for key in KerasOptions.__optional_keys__ & set(overrides)}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    recipe = outputs = None
    if isinstance(model, Recipe) or (path and path.suffix.lower() == ".toml"):
        recipe = (read_recipe(path) if path else model).overridden(overrides)
    if output is not None:
        source = recipe.data if recipe and data is None else data
        inputs = [path, None if source is None else source_path(source)]
        outputs = Outputs(Path(output).expanduser(), _RECORD, [_CHART], inputs, force)
        outputs.check()
    with deep_recursion():
        if recipe:
            result = _of_recipe(recipe, str(path or "the recipe"), data, gradcheck, progress)
        else:
            Recipe().overridden(overrides)
            if idle := [key for key in overrides if key not in _DATA_SETTINGS]:
                raise UsageError(f"{idle[0]} is for a recipe; a saved model is not trained again.")
            loaded = load_keras(path or model, **reading)
            if path and (card := card_of(path)):
                attach_card(loaded, card)
            with progress_bar("Measuring", 1, enabled=progress) as advance:
                from edgeopt.training.diagnosis.examination import examine_model

                result = examine_model(loaded, str(path or loaded.name), data, overrides, gradcheck)
                advance(1, "")
    return _saved(result, outputs) if outputs else result


def _of_recipe(
    recipe: Recipe, name: str, data: Source | None, gradcheck: bool, progress: bool
) -> Diagnosis:
    task = load_task(recipe, data)
    require_trainable_size(recipe, task)
    with progress_bar("Training", recipe.epochs * len(task.train.x), enabled=progress) as advance:
        from edgeopt.training.diagnosis.examination import examine_recipe

        return examine_recipe(recipe, task, name, gradcheck, advance)


def _saved(result: Diagnosis, outputs: Outputs) -> Diagnosis:
    from edgeopt.report.diagnosis_chart import draw_diagnosis

    result = replace(result, files=[outputs.folder / name for name in (_RECORD, _CHART)])
    with staging(outputs.folder) as scratch:
        draw_diagnosis(result).savefig(scratch / _CHART, dpi=110)
        return replace(result, checksums=outputs.commit(scratch, [_CHART], result.to_dict()))
