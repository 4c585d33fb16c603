"""From a user's table to a model that knows its names."""

import keras
import numpy as np
import pandas as pd
import pytest

import edgeopt
from edgeopt.data.card import card_of
from edgeopt.training.recipe import Recipe
from edgeopt.training.saved import recipe_of, task_for_model
from edgeopt.training.task import load_task
from tests.commands import run_json

RANDOM = np.random.default_rng(0)
STATES = np.array(["idle", 'worn */ "??/', "überhitzt"])


@pytest.fixture(scope="module")
def frame():
    state = RANDOM.integers(0, 3, 600)
    temp, rpm = RANDOM.normal(20 + 10 * state, 1), RANDOM.normal(3000, 500, 600)
    return pd.DataFrame({"id": range(600), "temp": temp, "rpm": rpm, "state": STATES[state]})


@pytest.fixture(scope="module")
def trained(frame, tmp_path_factory):
    output = tmp_path_factory.mktemp("pump") / "pump.keras"
    return edgeopt.train(data=frame, target="state", hidden=16, lr=0.02, epochs=6, output=output)


def test_a_regression_predicts_in_the_targets_units(frame, tmp_path):
    table = frame.drop(columns="state").assign(watts=1e5 + 300 * frame.temp + frame.rpm)
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    flags = "--data t.csv --target watts --hidden 16 --bn none --lr 0.01 --split time -o m.keras"
    report = run_json("train", *flags.split(), cwd=tmp_path)
    assert (report["task"], report["features"]) == ("regression", ["temp", "rpm"])
    assert "validation_accuracy" not in report
    assert "'id', which looks like an ID" in report["notes"][0]
    latest = table[-report["validation_rows"] :]
    predicted = keras.saving.load_model(tmp_path / "m.keras")(latest[["temp", "rpm"]].to_numpy())
    rmse = np.sqrt(np.mean(np.square(predicted[:, 0] - latest.watts)))
    assert report["validation_rmse"] == pytest.approx(rmse, rel=1e-3)
    assert rmse < 0.05 * table.watts.std()


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (np.arange(1000) % 100, "classification"),
        (np.arange(1000) % 4 * 10.0, "classification"),
        (np.arange(1000) % 4 / 2, "regression"),
        (RANDOM.integers(18, 90, 1000), "regression"),
        (RANDOM.geometric(0.15, 1000), "regression"),
        (RANDOM.normal(size=(1000, 2)), "regression"),
    ],
)
def test_the_task_is_inferred_from_the_target(y, kind):
    assert load_task(Recipe(), (RANDOM.normal(size=(1000, 2)), y)).kind == kind


def test_what_a_table_still_needs_is_said(frame):
    with pytest.raises(edgeopt.EdgeoptError, match="--target: id, temp, rpm, state"):
        load_task(Recipe(), frame)
    with pytest.raises(edgeopt.EdgeoptError, match=r"not numbers.*--task classification"):
        load_task(Recipe(target="state", task="regression"), frame)


def test_names_and_the_split_are_recovered_from_the_model(frame, trained):
    for model in (trained.model, trained.output):
        card = card_of(model)
        assert (card.features, card.target) == (("temp", "rpm"), "state")
        assert card.classes == tuple(STATES)
        assert recipe_of(model) == trained.recipe
        task = task_for_model(model, frame.iloc[:, ::-1].assign(extra="x"))
        np.testing.assert_array_equal(
            task.validation.x, load_task(trained.recipe, frame).validation.x
        )
    fewer = task_for_model(trained.model, frame[frame.state != "idle"])
    assert (fewer.classes, set(fewer.train.y)) == (tuple(STATES), {1, 2})
    with pytest.raises(edgeopt.EdgeoptError, match="'new', which is not one of the model's"):
        task_for_model(trained.model, frame.replace("idle", "new"))
