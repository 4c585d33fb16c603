"""With random labels, no default split may let a model score much above 50%."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.neighbors import KNeighborsClassifier

import edgeopt
from edgeopt.training.folds import fold_of
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import load_task
from tests.commands import run


def table(x, y, **columns):
    return pd.DataFrame({**columns, **{f"f{at}": v for at, v in enumerate(x.T)}, "label": y})


def subjects(random, **names):
    who = random.permutation(np.repeat(np.arange(40), 50))
    x = random.normal(size=(40, 8))[who] + 0.1 * random.normal(size=(2000, 8))
    return table(
        x,
        random.permutation(40)[who] % 2,
        **{k: f(who) for k, f in (names or {"subject": np.copy}).items()},
    )


def walks(random, clock=True):
    x, y = random.normal(size=(4000, 6)).cumsum(0), random.integers(0, 2, 80).repeat(50)
    if not clock:
        return table(x, y)
    frame = table(x, y, timestamp=pd.date_range("2026-01-01", periods=4000, freq="s"))
    return frame.sample(frac=1, random_state=0)


def repeats(random):
    rows = random.permutation(np.arange(500).repeat(4))
    return table(random.normal(size=(500, 8))[rows], random.integers(0, 2, 500)[rows])


LEAKY = {
    "whole groups of 'subject'": subjects,
    "whole groups of 'Patient ID'": lambda r: subjects(
        r,
        **{
            "Patient ID": lambda who: [f"P{n}" for n in who],
            "trial": lambda who: np.arange(2000) % 3,
        },
    ),
    "separated blocks in time": walks,
    "separated blocks": lambda r: walks(r, clock=False),
    "with its duplicates": repeats,
}


def memorised(task):
    """What a model scores that only remembers its training rows."""
    folds = (fold_of(task, index, 5) for index in range(5))
    return np.mean([KNeighborsClassifier(1).fit(*f.train).score(*f.validation) for f in folds])


@pytest.mark.parametrize("split", LEAKY)
def test_random_labels_score_about_a_half(split):
    frames = [LEAKY[split](np.random.default_rng(seed)) for seed in range(3)]
    tasks = [load_task(Recipe(target="label"), frame) for frame in frames]
    assert all(split in task.split for task in tasks)
    assert np.mean([memorised(task) for task in tasks]) < 0.62
    assert memorised(load_task(Recipe(target="label", split="random"), frames[0])) > 0.9


def test_a_dropped_id_and_an_array_of_them_still_group_the_rows():
    frame = subjects(np.random.default_rng(0))
    arrays = {"x": frame.iloc[:, 1:-1].to_numpy(), "y": frame.label, "subject": frame.subject}
    for task in (
        load_task(Recipe(target="label", drop="subject"), frame),
        load_task(Recipe(), arrays),
    ):
        assert task.split == "whole groups of 'subject'"


def test_no_value_of_an_overlapping_window_is_on_both_sides():
    signal = np.random.default_rng(0).normal(size=(9000, 3)).astype(np.float32)
    x = np.stack([signal[start : start + 64] for start in range(0, 8900, 8)])
    task = load_task(Recipe(), (x, np.arange(len(x)) // 30 % 3))
    for each in task, fold_of(task, 1, 3, early_stopping=True):
        assert not {*map(bytes, each.train.x.reshape(-1, 3))} & {
            *map(bytes, each.validation.x.reshape(-1, 3))
        }


def test_a_recording_of_each_class_in_turn_validates_every_class():
    frame = walks(np.random.default_rng(0), clock=False).assign(label=np.arange(4000) // 1000)
    task = load_task(Recipe(target="label"), frame)
    assert (task.split, set(task.validation.y)) == ("a separated block of each class", {0, 1, 2, 3})


def test_a_regression_on_a_recording_is_validated_on_its_end():
    frame = walks(np.random.default_rng(0), clock=False).assign(label=np.arange(4000) + 0.5)
    task = load_task(Recipe(target="label"), frame)
    assert task.train.y.max() + 1 < task.validation.y.min()


@pytest.mark.parametrize(
    "data",
    [
        *(load(return_X_y=True) for load in (load_breast_cancer, load_wine)),
        (x := np.linspace(0, 6, 1000), np.sin(x)),
        (bits := np.random.default_rng(0).integers(0, 2, (800, 3)), bits.sum(1) % 2),
        "digits",
    ],
    ids=["cancer", "wine", "sine", "parity", "digits"],
)
def test_independent_rows_are_split_at_random(data):
    auto, plain = (load_task(Recipe(split=split), data) for split in ("auto", "random"))
    np.testing.assert_array_equal(auto.validation.x, plain.validation.x)
    assert auto.split_reason is None


def test_a_study_has_no_more_folds_than_groups(tmp_path):
    x, y = load_iris(return_X_y=True)
    options = {"activations": "relu", "bn": "none", "hidden": "4", "epochs": 1, "jobs": 1}
    data = table(x, y, user=np.arange(150) % 3)
    result = edgeopt.study(
        data=data, target="label", output=tmp_path, format="tflite", max_seconds=0.1, **options
    )
    assert (result.folds, result.split) == (3, "whole groups of 'user'")
    assert "whole groups of" in result.page.read_text()


def test_the_split_is_named_and_accuracy_is_quoted_on_unseen_rows_only(tmp_path):
    subjects(np.random.default_rng(0)).to_csv(data := tmp_path / "t.csv", index=False)
    model = tmp_path / "m.keras"
    trained = edgeopt.train(data=data, target="label", hidden="32", epochs=5, output=model)
    assert any("whole groups of 'subject'" in note for note in trained.notes)
    options = {"quantize": "int8", "max_drop": 20, "formats": "tflite"}
    result = edgeopt.export(model, tmp_path, data=data, **options)
    assert result.held_out == result.samples == trained.validation_rows
    assert result["tflite"].quality[0].accuracy_before == pytest.approx(trained.validation_accuracy)

    task = load_task(trained.recipe, data)
    some = [
        np.concatenate([a[:300], b[:40]]) for a, b in zip(task.train, task.validation, strict=True)
    ]
    result = edgeopt.export(model, tmp_path, data=tuple(some), **options)
    assert result.samples > result.held_out == 40
    assert sum(each.samples for each in result["tflite"].quality[0].classes) == 40
    result = edgeopt.export(model, tmp_path, data=tuple(task.train), **options)
    assert (result.held_out, result["tflite"].quality[0].accuracy_before) == (0, None)

    trained.model.save(model)  # which forgets the rows
    np.savez(tmp_path / "t.npz", x=task.train.x, y=task.train.y)
    printed = run(
        "fuse-export", model, "-o", tmp_path, "--quantize", "int8", "--data", tmp_path / "t.npz"
    ).stdout
    assert "may have been trained on" in printed
    assert "held" not in printed
