import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.data.loading import load_data
from edgeopt.errors import EdgeoptError
from edgeopt.training.result import Epoch, curve_notes, outcome_notes, task_notes
from edgeopt.training.scaling import measure_scaling
from edgeopt.training.splitting import validation_mask
from edgeopt.training.task import prepare_task

X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.arange(60) % 3
WORDS = np.array(["ant", "bee", "cat"])


def task_of(source):
    return prepare_task(load_data(source), seed=0)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (Y + 1, (1, 2, 3)),
        (Y * 5 - 1, (-1, 4, 9)),
        (Y.astype(float), (0, 1, 2)),
        (Y[:, None], (0, 1, 2)),
        (np.eye(3)[Y], (0, 1, 2)),
        *((WORDS[Y].astype(kind), tuple(WORDS)) for kind in "USO"),
    ],
)
def test_label_forms(y, classes):
    task = task_of({"x": X, "y": y, "x_test": X[1:3], "y_test": y[1:3]})
    assert task.classes == classes
    np.testing.assert_array_equal(task.train.y, task_of((X, Y)).train.y)
    assert task.test.y.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (X, "no labels"),
        ((X, np.arange(60).astype(str)), "measurements or IDs"),
        ((X, Y * 0), "two or more classes"),
        ((X, np.where(Y, Y, np.nan)), "nan at row 0"),
        ((X, np.array([None, *WORDS[Y[1:]]])), "missing values"),
        ((X, np.ones((60, 2))), "not one-hot"),
        ((X[:3], Y[:3]), "one row of each class"),
        ((X * 0, Y), "are equal"),
        ((X * 1e30, Y), "overflows float32"),
        ((X + np.array([0, np.inf, 0]), Y), "row 0, column 1"),
        ({"x": X, "y": Y, "x_test": X, "y_test": WORDS[Y]}, "label both parts alike"),
    ],
)
def test_untrainable_data(source, message):
    with pytest.raises(EdgeoptError, match=message):
        task_of(source)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 200), min_size=2, max_size=6), st.integers(0, 2**32 - 1))
def test_the_split_is_stratified_and_leaves_every_class_to_train_on(counts, seed):
    y = np.random.default_rng(seed).permutation(np.repeat(range(len(counts)), counts))
    mask = validation_mask(y, seed)
    np.testing.assert_array_equal(mask, validation_mask(y, seed))
    for label, count in enumerate(counts):
        held = mask[y == label].sum()
        assert (count > 1) <= held < count
        assert abs(held - count / 10) <= 1


def test_held_out_rows_do_not_reach_the_statistics():
    x = X.copy()
    x[validation_mask(Y, 0)] = 1e9
    task = task_of({"x": x, "y": Y, "x_test": x + 1e9, "y_test": Y})
    np.testing.assert_array_equal(task.scaling.mean, task_of((X, Y)).scaling.mean)


def test_a_large_offset_does_not_spoil_the_variance():
    x = np.float32(1e6 + np.random.default_rng(0).normal(size=(1_500_000, 3)))
    scaling = measure_scaling(x)
    np.testing.assert_allclose(scaling.mean, 1e6, atol=0.01)
    np.testing.assert_allclose(scaling.variance, 1, atol=0.01)


def test_images_share_their_statistics_and_tables_do_not():
    pixels = load_data("digits").x_train
    for images in (pixels, pixels.astype(np.uint8), pixels.reshape(-1, 8, 8) / 16):
        scaling = measure_scaling(images)
        assert scaling.shared
        assert (scaling.mean, scaling.variance) == pytest.approx((images.mean(), images.var()))
    assert not measure_scaling(pixels * np.arange(64)).shared
    assert not measure_scaling(pixels[:, :63]).shared


def test_notes_name_constant_columns_and_lone_or_unseen_classes():
    x, y = np.insert(X, 1, 0.1, axis=1), np.append(Y[1:], 7)
    task = task_of({"x": x, "y": y, "x_test": x[:2], "y_test": [0, 9]})
    assert (task.scaling.mean[1], task.scaling.variance[1]) == pytest.approx((0.1, 1))
    constant, lone, unseen = task_notes(task)
    assert constant.endswith("unscaled: 1.")
    assert lone.endswith("not validated: 7.")
    assert unseen.endswith("wrong: 1.")


def test_notes_on_a_run_that_learnt_little():
    task = task_of("digits")
    assert outcome_notes(task, metric=0.9, last_loss=0.3) == []
    assert "commonest class" in outcome_notes(task, metric=0.12, last_loss=0.3)[0]
    assert "loss (2.4)" in outcome_notes(task, metric=0.3, last_loss=2.4)[0]


def test_a_setback_in_the_last_steps_is_noted():
    history = [Epoch(0.7, 1, loss, 0.5, loss, 0.5) for loss in (1.0, 0.7, 1.7)]
    assert "was 0.7 after epoch 2" in curve_notes(history, kept=3)[0]
    assert curve_notes(history, kept=2) == []
