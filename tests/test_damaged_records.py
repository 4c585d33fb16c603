"""Recipes and stored results: whole ones of version 1 open, and damaged ones give a clear error."""

import json
import math
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

import edgeopt
from edgeopt.data.card import card_beside, card_of
from edgeopt.report.bench_tables import compare_view
from edgeopt.studying import trials
from edgeopt.training.checkpoint import Checkpoint, State
from edgeopt.training.recipe import Recipe, read_recipe
from edgeopt.training.result import Epoch
from edgeopt.training.saved import recipe_of
from edgeopt.training.task import load_task
from tests.data.damaging import ODD_VALUES, damaged_bytes, damaged_json, faults

STORED = Path(__file__).parent / "fixtures" / "version1"


def with_card(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("edgeopt.json"), content, zipfile.ZIP_DEFLATED)
    return path


def assert_usable(card):
    assert card.task in ("classification", "regression")
    assert bool(card.classes) == (card.task == "classification")
    assert isinstance(card.target, str | None)
    assert card.features is None or len(set(card.features)) == len(card.features) > 0
    assert len(set(card.classes)) == len(card.classes)
    assert all(isinstance(size, int) and size > 0 for size in card.input_shape)
    json.dumps(card.names(), allow_nan=False)


def test_files_of_version_1_open_whole(tmp_path):
    model = with_card(tmp_path / "m.keras", (STORED / "edgeopt.json").read_bytes())
    for card in card_of(model), card_beside(STORED / "m.c"):
        assert (card.target, card.features, card.classes) == ("state", tuple("abc"), ("off", "on"))
    assert recipe_of(model) == Recipe(hidden=8, epochs=2, target="state", split="random")
    assert read_recipe(STORED / "best.toml").activation == "relu"
    assert [each.ratio for each in edgeopt.compare([STORED, STORED]).results] == [1, 1]
    assert len(trials._stored(STORED / "trial.json", has_model=False).train_losses) == 2


def test_recipes(tmp_path):
    content, path = (STORED / "best.toml").read_bytes(), tmp_path / "r.toml"
    keys = ["version", *vars(Recipe())]
    (tmp_path / "t.csv").write_text("a,b,state\n" + "1,2,on\n3,5,off\n" * 10)

    def case(chance):
        key = chance.choice([*keys, *["data"] * 5])
        value = json.dumps(chance.choice(ODD_VALUES)).lower().replace("infinity", "inf")
        lines = [line for line in content.decode().splitlines() if line.split()[0] != key]
        changed = "\n".join([*lines, f"{key} = {value}"]).encode()
        path.write_bytes(changed if chance.random() < 0.7 else damaged_bytes(content, chance))
        recipe = read_recipe(path)
        assert recipe.epochs == tomllib.loads(path.read_text("utf-8")).get("epochs", recipe.epochs)
        load_task(recipe)

    assert not faults(case)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hidden = " + "[" * 50_000, "not a TOML recipe"),
        ("a." * 400_000 + "a = 1", "nested too deeply"),
        ('hidden = "100000x100000"', "number of hidden layers"),
        (f'hidden = "{"1x1000," * 100_000}1"', "number of hidden layers"),
        (r'data = "C:\temp\new.csv"', "single quotes"),
    ],
    ids=lambda value: value[:20],
)
def test_recipes_that_would_exhaust_or_mislead(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(edgeopt.EdgeoptError, match=message):
        read_recipe(tmp_path / "r.toml")


def test_the_standard_comparison_refuses_a_huge_network():
    with pytest.raises(edgeopt.UsageError, match="weights, over the limit"):
        edgeopt.bench(hidden="65536x1000")


def test_saved_benchmarks(tmp_path):
    content, path = (STORED / "bench.json").read_bytes(), tmp_path / "bench.json"

    def case(chance):
        path.write_bytes(damaged_json(content, chance))
        result = edgeopt.compare([STORED, path], fail_above=5)
        compare_view(result)
        json.dumps(result.to_dict(), allow_nan=False)

    assert not faults(case)


def test_the_card_in_a_model(tmp_path):
    content, path = (STORED / "edgeopt.json").read_bytes(), tmp_path / "m.keras"

    def case(chance):
        if chance.random() < 0.3:
            path.write_bytes(damaged_bytes(with_card(path, content).read_bytes(), chance))
        else:
            with_card(path, damaged_json(content, chance))
        if card := card_of(path):
            assert_usable(card)
            recipe_of(path)

    assert not faults(case)


def test_the_names_in_a_report(tmp_path):
    report = json.loads((STORED / "m.report.json").read_bytes())
    content = json.dumps({key: report[key] for key in ("format_version", "names")}).encode()

    def case(chance):
        (tmp_path / "m.report.json").write_bytes(damaged_json(content, chance))
        if card := card_beside(tmp_path / "m.c"):
            assert_usable(card)

    assert not faults(case)


def test_a_damaged_trial_counts_as_missing(tmp_path):
    content, path = (STORED / "trial.json").read_bytes(), tmp_path / "trial.json"

    def case(chance):
        path.write_bytes(damaged_json(content, chance))
        if (trial := trials._stored(path, has_model=False)) and trial.score is not None:
            assert len(trial.train_losses) == len(trial.validation_losses) > 0
            numbers = trial.score, *trial.train_losses, *trial.validation_losses
            assert all(isinstance(each, float) and 0 <= each < math.inf for each in numbers)

    assert not faults(case)


def test_a_checkpoint_is_read_whole_or_not_at_all(tmp_path):
    checkpoint = Checkpoint(tmp_path / "m.keras", Recipe(), load_task(Recipe()))
    weights = np.arange(3000, dtype=np.float32).reshape(3, -1)
    state = State([weights], [], [Epoch(*np.arange(6.0))], {"state": 1}, 2.0)
    checkpoint.save(state)
    (path,) = checkpoint.folder.iterdir()
    content = path.read_bytes()

    def case(chance):
        path.write_bytes(damaged_bytes(content, chance))
        if loaded := checkpoint.load():
            np.testing.assert_array_equal(loaded.variables[0], weights, strict=True)
            assert loaded[1:] == state[1:]
        else:
            assert "Started afresh" in checkpoint.notes[-1]

    assert not faults(case)
