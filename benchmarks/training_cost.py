"""An epoch's time against a plain Keras `fit`, and the memory that a million-row CSV takes."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, Targets, header, row, save_summary
from benchmarks.tables import write_csv
from edgeopt.training.recipe import Recipe, read_recipe
from edgeopt.training.run import train_task
from edgeopt.training.task import Task, load_task

SEEDS = (0, 1, 2)
EPOCHS = 3
CSV_ROWS = (1000, 250_000, 1_000_000)
# Run from a small process, as a child's peak starts at its parent's size.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def plain_fit(recipe: Recipe, task: Task) -> tuple[list[float], list[float]]:
    """Seconds and training loss for each epoch. Unlike ours, its epochs do not validate."""
    import keras

    from edgeopt.training.network import network_for

    keras.utils.set_random_seed(recipe.seed)
    model = network_for(recipe, task)
    model.compile(keras.optimizers.SGD(recipe.learning_rate), task.loss)
    marks: list[float] = []

    def mark(*_: object) -> None:
        marks.append(time.perf_counter())

    clock = keras.callbacks.LambdaCallback(on_epoch_begin=mark, on_epoch_end=mark)
    run = model.fit(*task.train, recipe.batch_size, recipe.epochs, verbose=0, callbacks=[clock])
    return np.diff(marks)[::2].tolist(), run.history["loss"]


def epoch_speed(targets: Targets) -> None:
    after = read_recipe(ROOT / "models" / "after.toml")
    recipe = replace(after, optimizer="sgd", lr=0.01, batch_size=32, epochs=EPOCHS)
    task = load_task(recipe)
    ours, theirs = [], []
    for seed in SEEDS:
        result = train_task(replace(recipe, seed=seed), task)
        ours.append((result.epoch_seconds, result.epoch_losses))
        theirs.append(plain_fit(replace(recipe, seed=seed), task))
    runs = np.array([ours, theirs])  # trainer, seed, seconds or loss, epoch
    seconds, losses = runs[:, :, 0], runs[:, :, 1]
    first, later = np.median(seconds[..., 0], axis=1), np.median(seconds[..., 1:], axis=(1, 2))
    means, deviations = losses.mean(axis=1), losses.std(axis=1, ddof=1)
    header("trainer", "first epoch", "later epochs", "loss by epoch: mean ± deviation over seeds")
    for at, name in enumerate(("edgeopt", "Keras fit")):
        curve = ", ".join(map("{:.4f} ± {:.4f}".format, means[at], deviations[at], strict=True))
        row(name, f"{first[at]:.2f} s", f"{later[at]:.2f} s", curve)
    # Pooled over the epochs, as three seeds say little about the deviation at one of them.
    gap = np.abs(means[0] - means[1]).max() / np.sqrt(np.square(deviations).mean())
    judge_epochs(targets, *later, gap)


def judge_epochs(targets: Targets, ours: float, theirs: float, gap: float) -> None:
    measured = f"{ours:.2f} s against {theirs:.2f} s"
    targets.expect(theirs >= 2 * ours, f"an epoch is twice as fast as Keras' `fit` ({measured})")
    text = f"the two loss curves are within 2 standard deviations of seed noise ({gap:.2f})"
    targets.expect(gap <= 2, text)


def csv_memory(targets: Targets) -> None:
    header("rows", "file", "peak memory", "above the smallest run", "time")
    sizes, peaks = [], []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "table.csv")
        train = "-m edgeopt train --target state --hidden 32 --epochs 1 --batch-size 256 --data"
        command = [sys.executable, *train.split(), path, "-o", path.with_suffix(".keras")]
        for rows in CSV_ROWS:
            write_csv(path, rows)
            start = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-c", PEAK, *command], capture_output=True, check=True
            )
            peaks.append(int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10))
            sizes.append(path.stat().st_size / 2**20)
            figures = (f"{each:,.0f} MiB" for each in (sizes[-1], peaks[-1], peaks[-1] - peaks[0]))
            row(f"{rows:,}", *figures, f"{time.perf_counter() - start:.1f} s")
    judge_memory(targets, sizes, peaks)


def judge_memory(targets: Targets, sizes: list[float], peaks: list[float]) -> None:
    for at in (1, 2):
        added = peaks[at] - peaks[0]
        measured = f"{added / sizes[at]:.1f} times {sizes[at]:,.0f} MiB"
        text = (
            f"a CSV of {CSV_ROWS[at]:,} rows adds at most 4 times its size in memory ({measured})"
        )
        targets.expect(added <= 4 * sizes[at], text)


def main() -> None:
    targets = Targets()
    csv_memory(targets)
    epoch_speed(targets)
    save_summary("training_cost", targets.summary())
    targets.finish()


if __name__ == "__main__":
    main()
