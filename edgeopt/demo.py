"""The whole product in one go: train on digits, export, and compare the latencies."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.measure import Settings
from edgeopt.benchmarking.results import BenchResult
from edgeopt.benchmarking.standard import compare_forms, export_forms
from edgeopt.data.loading import load_data
from edgeopt.report.bench_files import check_folder, save_results
from edgeopt.runtimes.loading import load
from edgeopt.training.recipe import Recipe

RECIPE = Recipe(data="digits", bn="before")


def run_demo(output: Path, *, progress: bool = False) -> BenchResult:
    check_folder(output, [])
    digits = load_data(RECIPE.data)

    def trained(activation: str) -> Any:
        from edgeopt.training.run import train

        recipe = replace(RECIPE, activation=activation)
        return train(recipe, output=output / "trained" / f"{activation}.keras").model

    def test_accuracy(path: Path) -> float:
        return float((load(path)(digits.x_test).argmax(axis=1) == digits.y_test).mean())

    files = export_forms(trained, output / "exported", digits, "Training and exporting", progress)
    settings = Settings(data=digits, progress=progress)
    return save_results(compare_forms(files, RECIPE, settings, test_accuracy), output)
