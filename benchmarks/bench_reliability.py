"""Does `edgeopt bench` tell the truth? Run this on a quiet machine.

On each runtime, a 784-300-100-10 network is timed again and again against a copy of itself, which
must be `same`, and against one with 10% more multiply-adds, which must be `slower`.

    python -m benchmarks.bench_reliability [--runs 20]
"""

import argparse
import math
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import keras

import edgeopt
from benchmarks.chart import Panel, save_chart
from benchmarks.common import Targets, header, row, save_summary, table

SHARE_NEEDED = 19 / 20
FORMATS = ("tflite", "onnx")
TITLES = ("trial", "right verdicts", "ratios", "typical interval", "seconds a run")


class Trial(NamedTuple):
    expected: str
    right: int
    runs: int
    lowest: float  # of the ratios
    highest: float
    reach: float  # `same` is cheap if the intervals are wide, so their width is shown beside it
    seconds: float

    def cells(self) -> list[str]:
        return [
            f"`{self.expected}` in {self.right} of {self.runs}",
            f"{self.lowest:.3f} to {self.highest:.3f}",
            f"±{self.reach:.1%}",
            f"{self.seconds:.1f}",
        ]


def exported(first_layer: int, folder: Path) -> dict[str, Path]:
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(units, activation="relu") for units in (first_layer, 100)]
    model = keras.Sequential([keras.Input((784,)), *hidden, keras.layers.Dense(10)])
    result = edgeopt.export(model, folder, formats=FORMATS, name=f"dense_{first_layer}")
    return {file.format: file.path for file in result.files}


def trial(baseline: Path, other: Path, expected: str, runs: int) -> Trial:
    results = [edgeopt.bench([baseline, other]) for _ in range(runs)]
    timings = [result.results[1] for result in results]
    right = sum(timing.verdict == expected for timing in timings)
    ratios = [timing.ratio for timing in timings]
    reach = statistics.median(timing.ratio_ci[1] / timing.ratio - 1 for timing in timings)
    seconds = statistics.median(result.seconds for result in results)
    return Trial(expected, right, runs, min(ratios), max(ratios), reach, seconds)


def report(trials: dict[str, Trial]) -> None:
    targets = Targets()
    header(*TITLES)
    for title, each in trials.items():
        row(title, *each.cells())
        needed = math.ceil(SHARE_NEEDED * each.runs)
        text = f"{title} is `{each.expected}` in at least {needed} runs ({each.right})"
        targets.expect(each.right >= needed, text, quiet=True)
    series = {
        "lowest of the runs": [100 * (each.lowest - 1) for each in trials.values()],
        "highest of the runs": [100 * (each.highest - 1) for each in trials.values()],
    }
    panel = Panel("extra time that bench measured, %", series, "{:+.1f}")
    save_summary(
        "bench_reliability",
        table(TITLES, ([title, *each.cells()] for title, each in trials.items())),
        save_chart("bench_reliability", "Repeated runs of edgeopt bench", list(trials), panel),
        targets.summary(),
    )
    targets.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=20, help="benchmarks for each of four trials")
    runs = parser.parse_args().runs
    trials = {}
    with tempfile.TemporaryDirectory() as scratch:
        baselines, larger = exported(300, Path(scratch)), exported(330, Path(scratch))
        for kind, baseline in baselines.items():
            copy = shutil.copy(baseline, baseline.with_stem("copy"))
            trials[f"{kind}, a copy"] = trial(baseline, copy, "same", runs)
            trials[f"{kind}, 10% more work"] = trial(baseline, larger[kind], "slower", runs)
    report(trials)


if __name__ == "__main__":
    main()
