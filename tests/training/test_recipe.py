from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.training.recipe import Recipe, format_hidden, read_recipe


def parse_hidden(text):
    return Recipe().overridden({"hidden": text}).hidden


def test_hidden_forms():
    assert parse_hidden("300,100") == (300, 100)
    assert parse_hidden("100x20") == (100,) * 20
    assert parse_hidden(" 64, 8 X 2") == (64, 8, 8)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from([1, 100, 65536]), min_size=1, max_size=6).map(tuple))
def test_hidden_round_trip(widths):
    assert parse_hidden(format_hidden(widths)) == widths


@pytest.mark.parametrize("text", ["", "0", "-3", "1.5", "3,,4", "8x0", "8x999999999", "99999"])
def test_bad_hidden(text):
    with pytest.raises(UsageError, match="hidden"):
        parse_hidden(text)


@pytest.mark.parametrize("word", ["leaky_relu", "leaky-relu", "LeakyReLU", "Leaky ReLU"])
def test_activation_spellings(word):
    assert Recipe(activation=word).activation == "leaky_relu"


@pytest.mark.parametrize(
    "setting",
    [
        {"activation": "gelu"},
        {"bn": True},
        {"optimizer": "lion"},
        {"lr": 0},
        {"lr": float("nan")},
        {"lr": "0.1"},
        {"epochs": 1.5},
        {"epochs": True},
        {"seed": -1},
        {"hidden": []},
        {"data": 3},
        {"dropout": 1},
        {"slope": -1},
        {"init": "zeros"},
        {"conv": "8,"},
        {"image_size": "big"},
        {"clip_norm": 1, "clip_value": 1},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        Recipe(**setting)


def test_batch_norm_needs_a_batch():
    assert Recipe(batch_size=1, bn="none").batch_size == 1
    with pytest.raises(UsageError, match="batch size of 2"):
        Recipe(batch_size=1)


def test_the_default_rate_follows_the_optimizer():
    assert Recipe().overridden({"optimizer": "sgd", "lr": None}).learning_rate == 0.01
    assert Recipe(lr=0.5).overridden({"optimizer": "sgd", "lr": None}).learning_rate == 0.5


def test_a_recipe_saved_on_windows_with_a_relative_path(tmp_path):
    text = 'version = 1\r\ndata = "./mnist"\r\nhidden = [8, 4]\r\nbatch-size = 16\r\n'
    (tmp_path / "r.toml").write_bytes(text.encode("utf-8-sig"))
    assert read_recipe(tmp_path / "r.toml") == Recipe(tmp_path / "mnist", (8, 4), batch_size=16)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2\nnovel = 1", "version 2 recipe.*upgrade"),
        ("epoch = 3", "did you mean epochs"),
        ("learning_rate = 0.1", "did you mean lr"),
        ("drop_out = 0.1", "did you mean dropout"),
        ("patience = 3", "did you mean early_stopping"),
        ("activation = elu", "not a TOML recipe.*line 1"),
        ("batch_size = 4\nbatch-size = 8", "two spellings"),
        ("epochs = 0", r"r\.toml: epochs must"),
        ("", "no settings"),
    ],
)
def test_bad_recipes(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(EdgeoptError, match=message):
        read_recipe(tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("after", ((300, 100), "elu", "after")),
        ("before", ((300, 100), "elu", "before")),
        ("selu", ((100,) * 20, "selu", "none")),
    ],
)
def test_shipped_recipes(name, network):
    recipe = read_recipe(Path(__file__).parents[2] / "models" / f"{name}.toml")
    assert (recipe.data, recipe.hidden, recipe.activation, recipe.bn) == ("fashion-mnist", *network)
