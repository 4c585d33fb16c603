import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.errors import EdgeoptError
from edgeopt.training.folds import fold_of, train_fold
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import load_task

ROW = np.arange(240)
RECORDING = ROW // 12
# A row's first feature is its number, so that a part shows which rows it took.
DATA = {"x": np.c_[ROW, np.sin(ROW)], "y": RECORDING % 3, "recording": RECORDING}


def rows_of(part):
    return part.x[:, 0].astype(int)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.sampled_from([None, "recording"]),
    st.sampled_from(["random", "time"]),
    st.sampled_from(["classification", "regression"]),
    st.integers(2, 5),
    st.integers(0, 99),
)
def test_no_split_leaks(group, split, kind, count, seed):
    task = load_task(Recipe(group=group, split=split, task=kind, seed=seed), DATA)
    folds = [fold_of(task, i, count, seed, early_stopping=bool(seed % 2)) for i in range(count)]
    for each in (task, *folds):
        parts = [rows_of(part) for part in (each.train, each.stopping, each.validation) if part]
        units = [set(RECORDING[rows] if group else rows) for rows in parts]
        assert all(units)
        assert sum(map(len, units)) == len(set().union(*units))
        assert each.scaling.mean[0] == pytest.approx(parts[0].mean())
        if kind == "regression":
            assert each.target_scaling.mean[0] == pytest.approx(each.train.y.mean())
        if split == "time":
            assert parts[0].max() < parts[-1].min()
    if split == "random":
        assert sorted(np.concatenate([rows_of(fold.validation) for fold in folds])) == list(ROW)


@pytest.mark.parametrize("group", [None, "recording"])
def test_folds_are_stratified(group):
    task = load_task(Recipe(group=group, split="random"), DATA)
    counts = np.array([np.bincount(fold_of(task, i, 3).validation.y) for i in range(3)])
    assert np.ptp(counts, axis=0).max() <= (12 if group else 1)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"recording": ROW * 0}, {"group": "recording"}, "2 or more groups"),
        ({"recording": ROW[:9]}, {"group": "recording"}, "one value for each"),
        ({}, {"group": "run"}, "no array 'run'"),
        ({"y": ROW > 230}, {"split": "time"}, "class True.*falls in the validation part"),
    ],
)
def test_impossible_splits(change, settings, message):
    with pytest.raises(EdgeoptError, match=message):
        load_task(Recipe(**settings), DATA | change)


def test_a_fold_is_scored_on_rows_that_did_not_choose_its_epoch():
    recipe = Recipe(hidden=(4,), epochs=2, early_stopping=1, split="random")
    result = train_fold(recipe, load_task(recipe, DATA), 0, 4)
    assert result.validation_rows == 60
    assert result.train_rows == pytest.approx(0.9 * 180, abs=2)
