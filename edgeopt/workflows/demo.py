"""The whole product in one go: train on digits, export, compare the latencies, and study."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.results import BenchResult, Settings
from edgeopt.benchmarking.standard import compare_forms, export_forms
from edgeopt.data.loading import load_data
from edgeopt.exporting.pipeline import export_outputs
from edgeopt.exporting.registry import load
from edgeopt.files import staging
from edgeopt.outputs import Outputs
from edgeopt.studying.results import StudyResult
from edgeopt.training.recipe import ACTIVATIONS, Recipe
from edgeopt.training.run import train
from edgeopt.workflows.bench import bench_outputs, save_results
from edgeopt.workflows.study import study, study_outputs

RECIPE = Recipe(data="digits", bn="before")
_COMPARISON_SECONDS = 16
# Small, so that the demo stays short. Worker processes would take longer to start than they save.
_STUDY: dict[str, Any] = {
    "hidden": ["128", "16"],
    "bn": RECIPE.bn,
    "folds": 3,
    "epochs": 8,
    "lr": 0.005,
    "jobs": 1,
    "max_seconds": 3,
}


def run_demo(
    output: Path, *, force: bool = False, progress: bool = False
) -> tuple[BenchResult, StudyResult]:
    results = bench_outputs(output, [], force)
    names = [f"{activation}.keras" for activation in ACTIVATIONS]
    models = Outputs(output / "trained", "trained.json", names, force=force)
    stems = [activation + ending for activation in ACTIVATIONS for ending in ("", "_unfused")]
    exports = [export_outputs(output / "exported", stem, [], force) for stem in stems]
    for each in (results, models, *exports, study_outputs(output, [], force)):
        each.check()
    digits = load_data(RECIPE.data)

    def trained(activation: str) -> Any:
        recipe = replace(RECIPE, activation=activation)
        with staging(models.folder) as scratch:
            model = train(recipe, output=(draft := scratch / f"{activation}.keras")).model
            models.commit(scratch, [draft.name], {"format_version": 1}, keep=True)
        return model

    def test_accuracy(path: Path) -> float:
        return float((load(path)(digits.x_test).argmax(axis=1) == digits.y_test).mean())

    files = export_forms(
        trained, output / "exported", digits, "Training and exporting", progress, force=force
    )
    settings = Settings(data=digits, max_seconds=_COMPARISON_SECONDS, progress=progress)
    comparison = save_results(compare_forms(files, RECIPE, settings, test_accuracy), results)
    times = dict(zip(files, (timing.median_us for timing in comparison.results), strict=True))
    fastest = min(times, key=times.__getitem__).format
    studied = study(RECIPE, output=output, format=fastest, force=force, progress=progress, **_STUDY)
    return comparison, studied
