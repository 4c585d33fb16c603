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

import keras

import edgeopt
from benchmarks.common import Targets

SHARE_NEEDED = 19 / 20
FORMATS = ("tflite", "onnx")


def exported(first_layer: int, folder: Path) -> dict[str, Path]:
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(units, activation="relu") for units in (first_layer, 100)]
    model = keras.Sequential([keras.Input((784,)), *hidden, keras.layers.Dense(10)])
    result = edgeopt.export(model, folder, formats=FORMATS, name=f"dense_{first_layer}")
    return {file.format: file.path for file in result.files}


def trial(title: str, baseline: Path, other: Path, expected: str, runs: int) -> tuple[bool, str]:
    results = [edgeopt.bench([baseline, other]) for _ in range(runs)]
    timings = [result.results[1] for result in results]
    right = sum(timing.verdict == expected for timing in timings)
    ratios = [timing.ratio for timing in timings]
    # `same` is cheap if the intervals are wide, so their width is shown beside it.
    reach = statistics.median(timing.ratio_ci[1] / timing.ratio - 1 for timing in timings)
    seconds = statistics.median(result.seconds for result in results)
    return right >= math.ceil(SHARE_NEEDED * runs), (
        f"{title} is `{expected}` in {right} of {runs} runs; ratios {min(ratios):.3f} to "
        f"{max(ratios):.3f}, typically ±{reach:.1%} in {seconds:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=20, help="benchmarks for each of four trials")
    runs = parser.parse_args().runs
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        baselines, larger = exported(300, Path(scratch)), exported(330, Path(scratch))
        for kind, baseline in baselines.items():
            copy = shutil.copy(baseline, baseline.with_stem("copy"))
            targets.expect(*trial(f"{kind}, a copy", baseline, copy, "same", runs))
            targets.expect(*trial(f"{kind}, 10% more work", baseline, larger[kind], "slower", runs))
    targets.finish()


if __name__ == "__main__":
    main()
