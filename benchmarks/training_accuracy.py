"""Fashion-MNIST accuracy against the published figures, as means of three seeds.

The figures are from Géron's handson-ml3, chapter 11, which validates on the last 5,000 training
images; so do these runs. The recommended recipe is run as it stands, and judged on the test set.
"""

from dataclasses import replace
from statistics import mean

import edgeopt
from benchmarks.common import ROOT, Targets, header, row
from edgeopt.data.loading import load_data
from edgeopt.training.recipe import Recipe
from edgeopt.training.run import train_task
from edgeopt.training.scaling import measure_scaling
from edgeopt.training.task import Part, Task, prepare_task

SEEDS = (0, 1, 2)
VALIDATION_ROWS = 5000
WIDE = Recipe(activation="relu", optimizer="sgd", lr=0.01, epochs=2)
DEEP = Recipe(hidden=(100,) * 100, bn="none", optimizer="sgd", lr=0.001, epochs=5)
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


def report(name: str, scores: list[float], wanted: float) -> float:
    row(name, ", ".join(f"{each:.1%}" for each in scores), f"{mean(scores):.2%}", f"{wanted:.1%}")
    return mean(scores)


def main() -> None:
    targets, task, means = Targets(), published_split(), {}
    header("model", "seeds", "mean", "published or wanted")
    recipe_path = ROOT / "models" / "recommended.toml"
    scores = [edgeopt.train(recipe_path, seed=seed).test_metric for seed in SEEDS]
    best = report("recommended.toml, on the test set", scores, 0.89)
    targets.expect(best >= 0.89, f"the recommended recipe reaches 89% on the test set: {best:.2%}")
    for name, (recipe, figure) in PUBLISHED.items():
        runs = [train_task(replace(recipe, seed=seed), task) for seed in SEEDS]
        means[name] = report(name, [run.validation_metric for run in runs], figure)
        if recipe.hidden == DEEP.hidden:  # deep networks are unsteady; this shows how much
            peaks = [max(epoch.validation_metric for epoch in run.history) for run in runs]
            report(f"{name}, at its best epoch (not judged)", peaks, figure)
        text = f"{name} is within 1 point of {figure:.1%} or above it: {means[name]:.2%}"
        targets.expect(means[name] >= figure - 0.01, text)
    lead = 100 * (means["100 x 100 SELU"] - means["100 x 100 ReLU"])
    targets.expect(lead > 0, f"deep SELU is ahead of deep ReLU: by {lead:.1f} points")
    targets.finish()


if __name__ == "__main__":
    main()
