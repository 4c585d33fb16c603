"""Fashion-MNIST accuracy against the published figures, as means of three seeds.

The figures are from Géron's handson-ml3, chapter 11, which validates on the last 5,000 training
images; so do these runs. The recommended recipe is run as it stands, and judged on the test set.
"""

from dataclasses import replace
from statistics import mean
from typing import NamedTuple

import edgeopt
from benchmarks.chart import Panel, save_chart
from benchmarks.common import ROOT, Targets, header, row, save_summary, table
from edgeopt.data.loading import load_data
from edgeopt.training.recipe import Recipe
from edgeopt.training.run import train_task
from edgeopt.training.scaling import measure_scaling
from edgeopt.training.task import Part, Task, prepare_task

SEEDS = (0, 1, 2)
VALIDATION_ROWS = 5000
WIDE = Recipe(activation="relu", optimizer="sgd", lr=0.01, epochs=2)
DEEP = Recipe(hidden=(100,) * 100, bn="none", optimizer="sgd", lr=0.001, epochs=5)
TITLES = ("model", "seeds", "mean", "published or wanted")
RECOMMENDED = "recommended.toml, on the test set"
PUBLISHED = {
    "300-100 ReLU, BN after": (replace(WIDE, bn="after"), 0.865),
    "300-100 ReLU, BN before": (replace(WIDE, bn="before"), 0.865),
    "100 x 100 SELU": (replace(DEEP, activation="selu"), 0.805),
    "100 x 100 ReLU": (replace(DEEP, activation="relu"), 0.705),
}


def published_split() -> Task:
    data = load_data("fashion-mnist")
    rows = Part(data.x_train.astype("float32"), data.y_train.astype("int64"))
    train, validation = rows.rows(slice(-VALIDATION_ROWS)), rows.rows(slice(-VALIDATION_ROWS, None))
    task = prepare_task(data, seed=0)
    return replace(task, train=train, validation=validation, scaling=measure_scaling(train.x))


class Scores(NamedTuple):
    seeds: list[float]
    wanted: float

    def cells(self) -> list[str]:
        seeds = ", ".join(f"{each:.1%}" for each in self.seeds)
        return [seeds, f"{mean(self.seeds):.2%}", f"{self.wanted:.1%}"]


def judge(targets: Targets, scores: dict[str, Scores], peaks: dict[str, Scores]) -> None:
    means = {name: mean(each.seeds) for name, each in scores.items()}
    text = f"the recommended recipe reaches 89% on the test set ({means[RECOMMENDED]:.2%})"
    targets.expect(means[RECOMMENDED] >= scores[RECOMMENDED].wanted, text, quiet=True)
    for name, (_, figure) in PUBLISHED.items():
        measured = f"{means[name]:.2%}"
        if name in peaks:
            measured += f" at the end, and {mean(peaks[name].seeds):.2%} at each seed's best epoch"
        text = f"{name} is at most 1 point below {figure:.1%} ({measured})"
        targets.expect(means[name] >= figure - 0.01, text, quiet=True)
    lead = 100 * (means["100 x 100 SELU"] - means["100 x 100 ReLU"])
    targets.expect(lead > 0, f"deep SELU is ahead of deep ReLU (by {lead:.1f} points)", quiet=True)


def summarise(scores: dict[str, Scores], targets: Targets) -> None:
    series = {
        "edgeopt, mean of the seeds": [100 * mean(each.seeds) for each in scores.values()],
        TITLES[-1]: [100 * each.wanted for each in scores.values()],
    }
    panel, title = Panel("accuracy, %", series, "{:.1f}"), "Accuracy of training on Fashion-MNIST"
    save_summary(
        "training_accuracy",
        table(TITLES, ([name, *each.cells()] for name, each in scores.items())),
        save_chart("training_accuracy", title, list(scores), panel),
        targets.summary(),
    )


def main() -> None:
    targets, task, scores, peaks = Targets(), published_split(), {}, {}
    header(*TITLES)
    path = ROOT / "models" / "recommended.toml"
    scores[RECOMMENDED] = Scores([edgeopt.train(path, seed=s).test_metric for s in SEEDS], 0.89)
    row(RECOMMENDED, *scores[RECOMMENDED].cells())
    for name, (recipe, figure) in PUBLISHED.items():
        runs = [train_task(replace(recipe, seed=seed), task) for seed in SEEDS]
        scores[name] = Scores([run.validation_metric for run in runs], figure)
        row(name, *scores[name].cells())
        if recipe.hidden == DEEP.hidden:  # deep networks are unsteady; this shows how much
            best = [max(epoch.validation_metric for epoch in run.history) for run in runs]
            peaks[name] = Scores(best, figure)
            row(f"{name}, at its best epoch (not judged)", *peaks[name].cells())
    judge(targets, scores, peaks)
    summarise(scores, targets)
    targets.finish()


if __name__ == "__main__":
    main()
