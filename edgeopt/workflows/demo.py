"""The whole product in one go: train on digits, export, compare the latencies, and study."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from edgeopt.benchmarking.results import BenchResult
from edgeopt.benchmarking.settings import Settings
from edgeopt.benchmarking.standard import compare_forms, export_forms
from edgeopt.data.loading import load_data
from edgeopt.exporting.loading import load
from edgeopt.files import require_writable
from edgeopt.report.bench_files import NAMES, save_results
from edgeopt.studying.results import StudyResult
from edgeopt.training.recipe import Recipe
from edgeopt.workflows.study import study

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


class DemoResult(NamedTuple):
    comparison: BenchResult
    study: StudyResult

    def to_dict(self) -> dict[str, Any]:
        return self.comparison.to_dict() | {"study": self.study.to_dict()}


def run_demo(output: Path, *, progress: bool = False) -> DemoResult:
    require_writable(output, NAMES, [])
    digits = load_data(RECIPE.data)

    def trained(activation: str) -> Any:
        from edgeopt.training.run import train

        recipe = replace(RECIPE, activation=activation)
        return train(recipe, output=output / "trained" / f"{activation}.keras").model

    def test_accuracy(path: Path) -> float:
        return float((load(path)(digits.x_test).argmax(axis=1) == digits.y_test).mean())

    files = export_forms(trained, output / "exported", digits, "Training and exporting", progress)
    settings = Settings(data=digits, max_seconds=_COMPARISON_SECONDS, progress=progress)
    comparison = save_results(compare_forms(files, RECIPE, settings, test_accuracy), output)
    times = dict(zip(files, (timing.median_us for timing in comparison.results), strict=True))
    studied = study(
        RECIPE,
        output=output,
        format=min(times, key=times.__getitem__).format,
        progress=progress,
        **_STUDY,
    )
    return DemoResult(comparison, studied)
