import hashlib
import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers as L

import edgeopt
from edgeopt.errors import UsageError
from tests.commands import failure, run, run_json
from tests.networks import inputs_for, network


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "my net.v2.keras"
    layers = [L.Dense(8, name="[bold]"), L.BatchNormalization(name="bn"), L.ELU(), L.Dense(3)]
    network((6,), layers).save(path)
    return path


def test_the_table_names_each_bn_and_file_and_stderr_is_quiet(saved, tmp_path):
    done = run("fuse-export", saved, "-o", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "backward into [bold]" in done.stdout
    assert "2 FULLY_CONNECTED, 1 ELU" in done.stdout
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {f"my net.v2.{suffix}" for suffix in ("tflite", "onnx", "report.json")}


def test_json_is_the_stored_report_and_holds_every_hash(saved, tmp_path):
    np.savez(tmp_path / "rows.npz", x=np.random.default_rng(0).normal(size=(30, 6)))
    options = ["--no-fuse", "--format", "ONNX, keras", "--data", tmp_path / "rows.npz"]
    printed = run_json("fuse-export", saved, "-o", tmp_path, *options)
    assert printed == json.loads((tmp_path / "my net.v2_unfused.report.json").read_text())
    assert (printed["format_version"], printed["samples"]) == (1, 30)
    assert printed["source_sha256"] == hashlib.sha256(saved.read_bytes()).hexdigest()
    for file in printed["files"]:
        content = (tmp_path / f"my net.v2_unfused.{file['format']}").read_bytes()
        assert file["sha256"] == hashlib.sha256(content).hexdigest()


def test_a_channels_first_model_exports(tmp_path):
    """TensorFlow runs it only with oneDNN, so a channels-last twin gives the answers."""

    def layers(axis, **order):
        start = [L.Conv2D(4, 3, **order), L.BatchNormalization(axis), L.MaxPooling2D(**order)]
        return [*start, L.Conv2DTranspose(2, 3, 2, activation="sigmoid", **order)]

    twin = network((8, 8, 3), layers(-1))
    model = keras.Sequential([keras.Input((3, 8, 8)), *layers(1, data_format="channels_first")])
    model.set_weights(twin.get_weights())
    model.save(tmp_path / "first.keras")
    printed = run_json("fuse-export", tmp_path / "first.keras", "-o", tmp_path)
    assert [file["verified"] for file in printed["files"]] == [True, True]
    (x,) = inputs_for(twin)
    for file in printed["files"]:
        actual = edgeopt.load(file["path"])(np.moveaxis(x, -1, 1))
        np.testing.assert_allclose(np.moveaxis(actual, 1, -1), twin(x), atol=1e-5)


def test_the_source_is_never_overwritten(saved):
    with pytest.raises(UsageError, match="overwrite"):
        edgeopt.export(saved, saved.parent, formats="keras")


def test_bad_files_and_calls_get_one_line(saved, tmp_path):
    (tmp_path / "cut.keras").write_bytes(saved.read_bytes()[:2000])
    (tmp_path / "notes.keras").write_text("not a model")
    out = ["-o", tmp_path / "out"]
    assert "does not exist" in failure("fuse-export", tmp_path / "none.keras", *out)
    assert "truncated" in failure("fuse-export", tmp_path / "cut.keras", *out)
    assert "expected a .keras" in failure("fuse-export", tmp_path / "notes.keras", *out)
    assert "tflite" in failure("fuse-export", saved, *out, "--format", "coreml", code=2)
    assert "96,96,3" in failure("fuse-export", saved, *out, "--input-shape", "big", code=2)
    assert not (tmp_path / "out").exists()


def test_inspect_counts_alike_for_the_source_and_its_exports(saved, tmp_path):
    source = edgeopt.inspect(saved)
    assert [layer.kind for layer in source.layers] == ["Dense", "BatchNorm", "elu", "Dense"]
    assert source.folds[0].detail == "backward into [bold]"
    for file in edgeopt.export(saved, tmp_path).files:
        printed = run_json("inspect", file.path)
        assert printed["multiply_adds"] == source.multiply_adds == 6 * 8 + 8 * 3
        assert printed["parameters"] == 7 * 8 + 9 * 3
        assert "total" in run("inspect", file.path).stdout
        file.path.write_bytes(file.path.read_bytes()[:300])
        assert "truncated" in failure("inspect", file.path)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "edgeopt", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "fuse-export" in done.stdout
    assert not any(name in done.stderr for name in ("tensorflow", "keras", "numpy"))
