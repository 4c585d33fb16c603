import json
import subprocess
import sys

import keras
import numpy as np
import pytest

import edgeopt
from edgeopt.data.loading import load_data
from tests.commands import failure, run, run_json


def same_weights(a, b):
    return all(map(np.array_equal, a.get_weights(), b.get_weights(), strict=True))


def test_defaults_give_a_good_model_and_the_same_one_in_another_process(tmp_path):
    report = run_json("train", "-o", tmp_path / "new" / "m.keras")
    assert report["validation_accuracy"] > 0.94
    assert len(report["epoch_seconds"]) == 20
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["m.keras"]
    saved, digits = keras.saving.load_model(report["output"]), load_data("digits")
    accuracy = np.mean(np.argmax(saved(digits.x_test), axis=1) == digits.y_test)
    assert accuracy == report["test_accuracy"] > 0.96
    assert same_weights(saved, edgeopt.train().model)
    assert not same_weights(saved, edgeopt.train(seed=1).model)


def test_a_recipe_with_flags_on_a_users_table(tmp_path):
    y = np.arange(300) % 2
    x = np.random.default_rng(0).normal([1e6, 0, 7], [1e3, 1e-3, 0], (300, 3))
    x[:, 1] += y * 1e-2
    np.savez(tmp_path / "table.npz", X=x, y=np.array(["worn", "new"])[y])
    (tmp_path / "r.toml").write_text('data = "table.npz"\nhidden = "8x3"\nactivation = "relu"')
    done = run("train", tmp_path / "r.toml", "--activation", "SELU", "-o", tmp_path / "m.keras")
    for text in ("8x3 selu", "new, worn", "by column", "unscaled: 2.", "100.0% on 30 validation"):
        assert text in done.stdout
    assert "epoch 20/20" in done.stderr


def test_a_tiny_set_in_memory():
    x, y = [0.0, 0.1, 0.2, 5.0, 5.1, 5.2], [True] * 3 + [False] * 3
    result = edgeopt.train(data=(x, y), hidden=8, lr=0.05)
    assert (result.validation_accuracy, result.test_accuracy) == (1, None)
    assert json.loads(json.dumps(result.to_dict()))["classes"] == [False, True]


@pytest.mark.parametrize(
    ("settings", "loss"),
    [
        ({"optimizer": "sgd", "lr": 1000, "bn": "none"}, "(nan|inf)"),
        ({"optimizer": "adam", "lr": 10}, r"\d"),
        ({"optimizer": "sgd", "lr": 1000, "epochs": 1, "batch_size": 2000}, r"\d"),
    ],
)
def test_a_diverging_run_writes_nothing(tmp_path, settings, loss):
    with pytest.raises(edgeopt.EdgeoptError, match=f"epoch 1: the loss reached {loss}.*lower --lr"):
        edgeopt.train(output=tmp_path / "new" / "m.keras", **settings)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("-o m.h5", 2, "ends in .keras"),
        ("-o d.keras/m.keras", 2, "where a folder is needed"),
        ("--data d.keras -o d.keras", 2, "overwrite an input"),
        ("--activation gelu -o m.keras", 2, "relu, leaky_relu, elu, selu"),
        ("--hidden 60000x3 -o m.keras", 2, "over the limit"),
        ("absent.toml -o m.keras", 1, "does not exist"),
        ("d.keras -o m.keras", 1, "not a TOML recipe"),
        ("--data d.keras -o m.keras", 1, "no labels"),
    ],
)
def test_wrong_calls(tmp_path, arguments, code, message):
    with (tmp_path / "d.keras").open("wb") as file:
        np.save(file, np.eye(3))
    assert message in failure("train", *arguments.split(), code=code, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["d.keras"]


def test_refusals_come_before_heavy_imports():
    code = """
import sys, edgeopt, edgeopt.cli.train
print("numpy" in sys.modules)
try:
    edgeopt.train(data=([1, 2], [0.5, 0.5]))
except edgeopt.EdgeoptError:
    print("tensorflow" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"False"]
