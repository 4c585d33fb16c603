"""From a user's table to a model that knows its names."""

import json
import subprocess

import keras
import numpy as np
import pandas as pd
import pytest

import edgeopt
from edgeopt.data.card import card_beside, card_of
from edgeopt.runtimes.compiler import compiler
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


def test_names_reach_the_report_and_a_header_that_compiles(trained, tmp_path):
    result = edgeopt.export(trained.model, tmp_path, formats="c,keras", name="pump")
    names = json.loads(result.report.read_text())["names"]
    assert (names["features"], names["classes"]) == (["temp", "rpm"], STATES.tolist())
    assert card_beside(result["c"].path).classes == trained.classes
    for folded in (result["keras"].path, edgeopt.fuse(trained.model).model):
        assert card_of(folded).names() == card_of(trained.model).names()
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "pump.h"
        int main(void) {
          const char *classes[PUMP_CLASS_COUNT] = PUMP_CLASS_NAMES;
          const char *features[PUMP_FEATURE_COUNT] = PUMP_FEATURE_NAMES;
          printf("%s|%s|%s|%s", PUMP_TARGET_NAME, features[1], classes[1], classes[2]);
          return 0;
        }""")
    subprocess.run([*compiler(), "-std=c99", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(tmp_path / "main").decode()
    assert printed.split("|") == ["state", "rpm", *STATES[1:]]


def test_the_int8_gate_reads_a_later_table_by_name(frame, trained, tmp_path):
    later = frame[frame.state != "idle"].iloc[:, ::-1].assign(remark="ok")
    later.to_csv(tmp_path / "later.csv", index=False)

    def quality(model, data, **options):
        options |= {"formats": "tflite", "quantize": "int8", "data": data, "max_drop": 5}
        return edgeopt.export(model, tmp_path, **options)["tflite"].quality[0]

    labelled = quality(trained.output, tmp_path / "later.csv")
    assert labelled.accuracy_before > 0.95
    assert [each.label for each in labelled.classes] == STATES[1:].tolist()
    for unlabelled in (later.drop(columns="state"), later.assign(state="")):
        assert quality(trained.model, unlabelled).measure == "expected accuracy"
    nameless = keras.saving.load_model(trained.output)
    assert quality(nameless, frame, target_column="state").accuracy_before > 0.95
    with pytest.raises(edgeopt.EdgeoptError, match="lacks columns that the model takes: rpm"):
        quality(trained.output, later.drop(columns="rpm"))


def test_bench_reads_a_table_by_the_names_beside_the_file(frame, trained, tmp_path):
    exported = edgeopt.export(trained.model, tmp_path, formats="tflite")
    file, table = exported["tflite"].path, frame.assign(watts=frame.rpm / 2)
    assert edgeopt.bench(file, data=table, max_seconds=0.1).results[0].median_us > 0
    exported.report.unlink()
    with pytest.raises(edgeopt.EdgeoptError, match="3 feature columns"):
        edgeopt.bench(file, data=table)
    assert edgeopt.bench(file, data=table, target="watts", max_seconds=0.1).results[0].median_us > 0
