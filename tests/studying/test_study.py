import json
import re

import numpy as np
import pytest

import edgeopt
from edgeopt.benchmarking import devices
from edgeopt.benchmarking.devices.local import LocalDevice
from edgeopt.files import sha256
from edgeopt.training.recipe import read_recipe
from tests import commands

X = np.random.default_rng(0).standard_normal((400, 4)).astype(np.float32)
QUICK = {"activations": "relu", "folds": 2, "epochs": 6, "lr": 0.02, "jobs": 1, "max_seconds": 0.1}


def test_a_regression_on_a_table_ships_the_best_that_fits(tmp_path):
    table, y = tmp_path / "<b>rig.csv", 50 + 10 * X[:, 0] * X[:, 1]
    np.savetxt(table, np.c_[X, y], delimiter=",", header="a,b,c,d,<i>y", comments="")
    result = edgeopt.study(
        data=table,
        target="<i>y",
        output=tmp_path,
        bn="before",
        hidden=["1", "32", "256"],
        budget_flash="2kB",
        budget_ram="64KiB",
        **QUICK,
    )
    assert (result.metric, result.format, result.recommended.hidden) == ("rmse", "c", "32")
    assert {e.hidden for e in result.candidates if not e.within_budget} == {"256"}
    assert json.loads((tmp_path / "study.json").read_text())["recommended"]["rmse"] < y.std() / 1.5

    report = json.loads(result.shipment.report.read_text())
    assert report["source_sha256"] == sha256(tmp_path / "best.keras")
    assert report["files"][-1]["memory"]["flash_bytes"] <= 2000
    for suffix in "tflite", "onnx", "c":
        assert np.std(edgeopt.load(tmp_path / f"best.{suffix}")(X)[:, 0] - y) < y.std() / 2
    assert read_recipe(result.shipment.recipe).hidden == (32,)
    assert edgeopt.train(result.shipment.recipe).validation_rmse == result.shipment.validation_score

    page = result.page.read_text()
    assert "&lt;b&gt;rig.csv" in page
    assert "&lt;i&gt;y" in page
    assert not re.search("<b>|<i>|<script|https?:", page)
    assert all(link == "data:" for link in re.findall(r'(?:src|srcset|href)="(.{5})', page))


def test_an_unmet_budget_names_the_nearest_and_ships_nothing(tmp_path):
    flags = "--activations relu --bn none --hidden 4 --hidden 64 --folds 2 --epochs 1 --jobs 1"
    timing_flags = "--format tflite --max-seconds 0.1 --budget-flash 100"
    found = commands.run_json("study", "-o", tmp_path, *flags.split(), *timing_flags.split())
    assert (found["recommended"], found["nearest"]["hidden"]) == (None, "4")
    assert "No candidate fits 100 bytes of flash as TFLite" in found["reason"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "study.html",
        "study.json",
        "trials",
    ]
    assert "Nothing fits the budget" in (tmp_path / "study.html").read_text()


def test_a_diverging_candidate_and_a_refused_format_are_left_out(tmp_path, monkeypatch):
    class Board(LocalDevice):
        options = ("remote_python",)

        def formats(self):
            assert self.settings.remote_python == "python3.9"
            return super().formats() | {"c": "it has no compiler"}

    monkeypatch.setattr(devices, "_route", {"a board": Board}.get)
    settings = QUICK | {"activations": "relu,tanh", "optimizer": "sgd", "lr": 1, "epochs": 2}
    result = edgeopt.study(
        data=(X, (X[:, 0] > 0).astype(int)),
        output=tmp_path,
        bn="none",
        hidden="64x4",
        init="unit_normal",
        device="a board",
        remote_python="python3.9",
        **settings,
    )
    assert result.format != "c"
    assert any("it has no compiler" in note for note in result.notes)
    assert result.recommended.activation == "tanh"
    assert "diverged in 2 of 2 folds" in result.candidates[-1].failure


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": "relu,swoosh"}, "activation must be one of"),
        ({"folds": 1}, "--folds"),
        ({"format": "keras"}, "--format"),
        ({"format": "onnx", "budget_ram": 100}, "only for C"),
        ({"jobs": 0}, "--jobs"),
        ({"epoch": 3}, "did you mean epochs"),
        ({"device": "toaster", "format": "onnx"}, "no device"),
    ],
)
def test_wrong_calls_fail_before_any_training(tmp_path, options, message):
    with pytest.raises(edgeopt.UsageError, match=message):
        edgeopt.study(output=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_the_recipe_is_never_overwritten(tmp_path):
    (tmp_path / "best.toml").write_text("epochs = 1")
    with pytest.raises(edgeopt.UsageError, match="overwrite"):
        edgeopt.study(tmp_path / "best.toml", output=tmp_path)
