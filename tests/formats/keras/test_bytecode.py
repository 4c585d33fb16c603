"""Bytecode runs only in the Python that compiled it, and --custom-objects can take its place."""

import base64
import json
import shutil
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers as L

import edgeopt
from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.loading import load_keras
from tests.commands import failure, run_json
from tests.formats.keras.test_legacy import fixture_path
from tests.networks import network

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(4, 3)
FILES = ["m.keras", "m.h5", "folder"]
# The start of `marshal.dumps((lambda x: x).__code__)`, which is all that may be looked at.
OTHER_PYTHONS = {
    "3.6": "e301000000000000000100000001000000430000007304000000 7c005300",
    "3.10": "e30100000000000000000000000100000001000000430000007304000000 7c005300",
    "3.11": "e30100000000000000000000000100000003000000f306000000 97007c005300",
    "3.13": "e30100000000000000000000000100000003000000f306000000 950055002400",
    "3.15": "e30100000000000000000000000100000003000000f308000000 8000000055002100",
}


def saved_by(version, model, path):
    """Saves `model` with all its bytecode swapped for that of another Python."""
    code = base64.b64encode(bytes.fromhex(OTHER_PYTHONS[version])).decode()

    def swap(entry):
        if entry.get("class_name") == "__lambda__":
            config = entry["config"]
            config.update({"code": code} if "code" in config else {"value": [code, None, None]})
        return entry

    if path.suffix == ".h5":
        model.save(path)
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"], object_hook=swap)
            file.attrs["model_config"] = json.dumps(config)
        return path
    folder = path.with_name("folder")
    model.save(folder, zipped=False)
    config = json.loads((folder / "config.json").read_text(), object_hook=swap)
    (folder / "config.json").write_text(json.dumps(config))
    if path != folder:
        with zipfile.ZipFile(path, "w") as archive:
            for file in folder.glob("*.*"):
                archive.write(file, file.name)
        shutil.rmtree(folder)
    return path


@pytest.mark.parametrize("version", OTHER_PYTHONS)
def test_another_pythons_bytecode_is_refused_even_when_trusted(version, tmp_path):
    model = network((3,), [L.Lambda(lambda x: x + 1, name="lambda")])
    with pytest.raises(EdgeoptError, match=r"'lambda' .* another version .*`lambda_`"):
        load_keras(saved_by(version, model, tmp_path / "m.keras"), trust=True)


@pytest.mark.parametrize("file", FILES)
def test_a_supplied_function_needs_no_trust(file, tmp_path):
    layer = L.Lambda(lambda x: x * x, output_shape=lambda shape: shape, name="my-square")
    model = network((3,), [L.Dense(4), layer])
    path = saved_by("3.11", model, tmp_path / file)
    loaded = load_keras(path, custom_objects={"my_square": lambda x: keras.ops.square(x)})
    np.testing.assert_allclose(loaded(X), model(X))


@pytest.mark.filterwarnings("ignore:The object being serialized")
def test_an_activation_that_is_a_lambda(tmp_path):
    model = network((3,), [L.Dense(4, lambda x: x * x, name="first")])
    path = saved_by("3.13", model, tmp_path / "m.keras")
    with pytest.raises(EdgeoptError, match="its activation as `first_activation`"):
        load_keras(path, trust=True)
    loaded = load_keras(path, custom_objects={"first_activation": keras.ops.square})
    np.testing.assert_allclose(loaded(X), model(X))


def test_namesakes_in_nested_models_do_not_share_a_function(tmp_path):
    def times(factor):
        return keras.Sequential([keras.Input((3,)), L.Lambda(lambda x: x * factor, name="f")])

    path = saved_by("3.11", network((3,), [times(2), times(3)]), tmp_path / "m.keras")
    with pytest.raises(EdgeoptError, match="`f_2`"):
        load_keras(path, custom_objects={"f": keras.ops.square})


@pytest.mark.parametrize("file", ["m.h5", "m.keras", "folder"])
def test_a_keras_2_lambda_of_this_python_runs_when_trusted(file, tmp_path):
    tf_keras, gain = pytest.importorskip("tf_keras"), 3
    layers = [tf_keras.Input((3,)), tf_keras.layers.Lambda(lambda x: x * gain)]
    tf_keras.Sequential(layers).save(tmp_path / file)
    with pytest.raises(EdgeoptError, match="pass --trust"):
        load_keras(tmp_path / file)
    np.testing.assert_allclose(load_keras(tmp_path / file, trust=True)(X), 3 * X)


def test_the_message_leads_to_a_verified_export(tmp_path):
    command = ["fuse-export", fixture_path("with_lambda_folder"), "-o", tmp_path]
    assert "`squash`" in failure(*command, "--trust")
    module = tmp_path / "mine.py"
    module.write_text("import keras\ndef squash(x, gain): return keras.ops.tanh(x) * gain")
    report = run_json(*command, "--custom-objects", module, "--format", "tflite,onnx,keras")
    assert [file["verified"] for file in report["files"]] == [True] * 3
    with np.load(fixture_path("with_lambda_folder").with_name("with_lambda_folder.npz")) as record:
        actual = edgeopt.load(report["files"][0]["path"])(record["input_0"])
        np.testing.assert_allclose(actual, record["output_0"], atol=1e-5)
