"""Opening Keras files: the formats, bad files, trust and custom objects."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.formats.keras.loading import deep_recursion, load_keras

FIXTURES = Path(__file__).parents[2] / "fixtures" / "keras2"
X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")

USER_MODULE = """
import keras

class Doubling(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def cube(x):
    return x**3
"""


def model_of(*layers):
    return keras.Sequential([keras.Input(X.shape[1:]), *layers])


def write_archive(path, config):
    weights = io.BytesIO()
    h5py.File(weights, "w").close()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", config)
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr("model.weights.h5", weights.getvalue())


@pytest.mark.parametrize(
    ("saved_as", "renamed"),
    [
        ("a.keras", "a.keras"),
        ("a.h5", "a.h5"),
        ("a.keras", "a.h5"),
        ("a.h5", "a.keras"),
        ("a", "a"),
    ],
)
def test_keras_3_formats_are_told_by_content(saved_as, renamed, tmp_path):
    normalization = keras.layers.Normalization()
    normalization.adapt(X * 3 + 1)
    inner = model_of(normalization, keras.layers.Dense(4, trainable=False), keras.layers.Dense(4))
    model = model_of(inner, keras.layers.Softmax(axis=[1, 2]))
    model.save(tmp_path / saved_as, zipped="." in saved_as)
    path = (tmp_path / saved_as).rename(tmp_path / renamed)
    np.testing.assert_array_equal(load_keras(path)(X), model(X))


def test_a_model_in_memory_is_returned_and_other_objects_are_refused():
    model = model_of(keras.layers.ReLU())
    assert load_keras(model) is model
    with pytest.raises(EdgeoptError, match="not a ndarray"):
        load_keras(X)


def test_bad_files_get_their_message_before_keras_is_imported(tmp_path):
    expected = {}

    def case(name, message):
        expected[str(tmp_path / name)] = message
        return tmp_path / name

    case("missing.keras", "does not exist")
    case("empty.h5", "is empty").touch()
    case("lfs.h5", "Git LFS pointer").write_text("version https://git-lfs")
    case("m.tflite", "is a TFLite model").write_bytes(b"\0\0\0\0TFL3")
    for name in ("nested_h5.h5", "nested_zip.keras"):
        case(name, "truncated").write_bytes((FIXTURES / name).read_bytes()[:9000])
    model_of(keras.layers.Dense(1)).save_weights(case("m.weights.h5", "weights only"))
    with h5py.File(case("weights.h5", "weights only"), "w") as file:
        file.attrs["layer_names"] = ["dense"]
    with h5py.File(case("data.h5", "HDF5 file with no model"), "w") as file:
        file["x"] = X
    np.savez(case("data.npz", "zip archive with no model"), x=X)
    case("folder", "no saved_model.pb").mkdir()
    case("bare", "tf2onnx").mkdir()
    (tmp_path / "bare" / "saved_model.pb").write_bytes(b"\x08\x01")
    deep = '{"class_name": "Sequential", "config": ' + "[" * 300 + "]" * 300 + "}"
    write_archive(case("deep.keras", "levels deep"), deep)
    write_archive(case("deeper.keras", "levels deep"), "[" * 100_000 + "]" * 100_000)
    with zipfile.ZipFile(case("bomb.keras", "unpacks to"), "w") as archive:
        archive.writestr("config.json", "{}")
        archive.getinfo("config.json").file_size = 2 << 30
    doubling = {"class_name": "ReLU"}
    for _ in range(30):
        inner = {**doubling, "inbound_nodes": [{}, {}]}
        doubling = {"class_name": "Functional", "config": {"layers": [inner]}}
    write_archive(case("doubling.keras", "unfolds to over"), json.dumps(doubling))
    write_archive(case("list.keras", "is truncated or damaged"), "[]")
    inner = model_of(keras.layers.Lambda(lambda x: x + 1, name="plus"))
    for name in ("lambda.keras", "lambda.h5"):
        model_of(inner).save(case(name, "'plus' holds code"))
    for name in ("h5.h5", "zip.keras", "folder_savedmodel"):
        expected[str(FIXTURES / f"with_lambda_{name}")] = "'squash' holds code"

    script = """
import sys
from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.loading import load_keras
for path in sys.argv[1:]:
    try:
        load_keras(path)
    except EdgeoptError as error:
        print(error)
assert not {"keras", "tensorflow"} & set(sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, *expected], text=True)
    for (path, message), line in zip(expected.items(), output.splitlines(), strict=True):
        assert line.startswith(path)
        assert message in line


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_trusted_lambda_runs(name, tmp_path):
    model_of(keras.layers.Lambda(lambda x: x + 1)).save(tmp_path / name)
    np.testing.assert_array_equal(load_keras(tmp_path / name, trust=True)(X), X + 1)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize("given", ["my_layers", "my_layers.py"])
def test_custom_objects_from_a_module_or_a_file(given, suffix, tmp_path, monkeypatch, request):
    request.addfinalizer(lambda: sys.modules.pop("my_layers", None))
    monkeypatch.chdir(tmp_path)
    Path("my_layers.py").write_text(USER_MODULE)
    defined = {"__name__": "my_layers"}
    exec(USER_MODULE, defined)
    model = model_of(defined["Doubling"](name="mine"), keras.layers.Activation(defined["cube"]))
    model.save(f"m.{suffix}")

    with pytest.raises(EdgeoptError, match=r"(Doubling|cube) .*--custom-objects"):
        load_keras(f"m.{suffix}")
    assert "my_layers" not in sys.modules
    np.testing.assert_array_equal(load_keras(f"m.{suffix}", custom_objects=given)(X), model(X))


@pytest.mark.parametrize("given", ["no_such_module", "no_such_file.py"])
def test_custom_objects_that_cannot_be_imported(given):
    with pytest.raises(UsageError, match=f"--custom-objects {given} cannot be imported"):
        load_keras(FIXTURES / "mixed_h5.h5", custom_objects=given)


def test_a_small_file_that_declares_a_huge_layer(tmp_path):
    config = keras.saving.serialize_keras_object(model_of(keras.layers.Dense(77, name="big")))
    config["config"]["layers"][1]["config"]["units"] = 10**11
    write_archive(tmp_path / "m.keras", json.dumps(config))
    with pytest.raises(EdgeoptError, match="'big' declares more weights"):
        load_keras(tmp_path / "m.keras")


def test_a_model_of_2000_layers(tmp_path):
    layers = [{"class_name": "ReLU", "config": {"name": f"relu{n}"}} for n in range(2000)]
    layers[0]["config"]["batch_input_shape"] = [None, 3, 4]
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
        file.attrs["keras_version"] = "2.1.0"
        file.create_group("model_weights")
    limit = sys.getrecursionlimit()
    model = load_keras(tmp_path / "old.h5")
    with deep_recursion():
        model.save(tmp_path / "new.keras")
    np.testing.assert_array_equal(load_keras(tmp_path / "new.keras")(X), np.maximum(X, 0))
    assert sys.getrecursionlimit() == limit
