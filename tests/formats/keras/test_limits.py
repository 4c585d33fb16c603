"""Small Keras files that would take a lot of memory, hang, read other files or give NaN."""

import io
import json
import struct
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers

import edgeopt
from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.loading import load_keras
from tests.formats.keras.mutations import FIXTURES
from tests.networks import network

SUFFIXES = pytest.mark.parametrize("suffix", ["keras", "h5"])


@pytest.fixture(scope="module")
def model():
    steps = [
        layers.UpSampling2D(name="up"),
        layers.ZeroPadding2D(name="pad"),
        layers.Conv2D(2, 3, padding="same", name="conv"),
        layers.BatchNormalization(name="norm"),
        layers.MaxPooling2D(padding="same", name="pool"),
    ]
    return network((4, 4, 1), steps)


def rewrite(path, member, change):
    """Changes one member of a .keras archive, or the whole of an .h5 file."""
    if path.suffix == ".h5":
        path.write_bytes(change(path.read_bytes()))
        return
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name == member else content)


def edit_hdf5(path, edit):
    def change(content):
        with h5py.File(buffer := io.BytesIO(content), "r+") as file:
            edit(file)
        return buffer.getvalue()

    rewrite(path, "model.weights.h5", change)


def edit_layers(path, edit):
    def change(text):
        config = json.loads(text)
        edit({entry["name"]: entry for entry in config["config"]["layers"]})
        return json.dumps(config)

    if path.suffix == ".h5":
        edit_hdf5(
            path, lambda file: file.attrs.update(model_config=change(file.attrs["model_config"]))
        )
    else:
        rewrite(path, "config.json", change)


def assert_refused(path, cause):
    entries = [edgeopt.inspect, edgeopt.diagnose, lambda path: edgeopt.export(path, path.parent)]
    for entry in entries + [edgeopt.load] * (path.suffix == ".keras"):
        with pytest.raises(EdgeoptError, match=cause):
            entry(path)


@SUFFIXES
@pytest.mark.parametrize(
    ("name", "option", "value", "cause"),
    [
        ("x", "batch_shape", [None, 10**5, 10**5, 1], "too large"),
        ("x", "batch_shape", [10**9, 4, 4, 1], "too large"),
        ("up", "size", [10**5, 10**5], "too large"),
        ("pad", "padding", 10**5, "too large"),
        ("conv", "filters", 10**10, "'conv' declares more weights"),
        ("conv", "dilation_rate", 10**5, "window of layer 'conv'"),
        ("pool", "pool_size", 10**5, "window of layer 'pool'"),
    ],
)
def test_a_huge_size_in_the_config(model, name, option, value, cause, suffix, tmp_path):
    model.save(path := tmp_path / f"m.{suffix}")
    edit_layers(path, lambda entries: entries[name]["config"].update({option: value}))
    assert_refused(path, cause)


@SUFFIXES
def test_a_cycle(model, suffix, tmp_path):
    model.save(path := tmp_path / f"m.{suffix}")
    edit_layers(path, lambda each: each["conv"].update(inbound_nodes=each["pool"]["inbound_nodes"]))
    assert_refused(path, "has loops")


def test_a_transposed_kernel_that_dilates_too_far():
    layer = layers.Conv2DTranspose(64, 3, dilation_rate=2000, padding="same", name="wide")
    with pytest.raises(EdgeoptError, match=r"dilated kernel of layer 'wide' is .* too large"):
        edgeopt.inspect(keras.Sequential([keras.Input((2, 2, 64)), layer]))


def virtual(file):
    layout = h5py.VirtualLayout((4,), "f")
    layout[:] = h5py.VirtualSource("other.h5", "w", (4,))
    file.create_virtual_dataset("w", layout)


def compressed(file):
    file.create_dataset("w", (10**6, 10**6), "f", chunks=(8, 8), compression="gzip")[0, 0] = 1


@SUFFIXES
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda file: file.update(w=h5py.ExternalLink("other.h5", "w")), "another file"),
        (lambda file: file.create_dataset("w", (4,), "f", external="other"), "another file"),
        (virtual, "another file"),
        (lambda file: file.create_dataset("w", (10**8,), "f"), "values and holds none"),
        (compressed, "unpacks to"),
        (lambda file: file.create_group("g/" * 1100), "groups deep"),
    ],
)
def test_hdf5_that_points_elsewhere_or_unpacks_too_far(model, edit, cause, suffix, tmp_path):
    model.save(path := tmp_path / f"m.{suffix}")
    edit_hdf5(path, edit)
    assert_refused(path, cause)


def empty_text_record(content):
    struct.pack_into("16x", content, content.index(b"GCOL") + 16)


def circular_free_list(content):
    block, data = struct.unpack_from("<16xQQ", content, content.index(b"HEAP"))
    struct.pack_into("<Q", content, data + block, block)


def unknown_variable_type(content):
    content[content.index(b"\x19\x01", content.index(b"backend\0")) + 1] = 7


@pytest.mark.parametrize("damage", [empty_text_record, circular_free_list, unknown_variable_type])
def test_damage_that_would_hang_or_crash_the_hdf5_library(model, damage, tmp_path):
    model.save(path := tmp_path / "m.h5")
    damage(content := bytearray(path.read_bytes()))
    path.write_bytes(content)
    assert_refused(path, r"damaged \(.* is corrupt\)")


@pytest.mark.parametrize(
    ("weight", "value", "cause"),
    [
        (0, np.nan, "'memory' holds NaN"),
        (3, np.inf, "'norm' holds NaN or infinite"),
        (6, -1.0, "'norm' has a variance that is not positive"),
    ],
)
def test_weights_that_give_nan(weight, value, cause, tmp_path):
    model = keras.Sequential(
        [keras.Input((2, 2)), layers.LSTM(2, name="memory"), layers.BatchNormalization(name="norm")]
    )
    model.weights[weight].assign(np.full(model.weights[weight].shape, value))
    model.save(tmp_path / "m.keras")
    assert_refused(tmp_path / "m.keras", cause)


def test_a_mask_of_infinities_is_exported(tmp_path):
    mask = [0, -np.inf, 0]
    model = network((3,), lambda x: layers.ReLU()(layers.Rescaling(1.0, mask)(x)))
    (file,) = edgeopt.export(model, tmp_path, formats="keras").files
    np.testing.assert_allclose(edgeopt.load(file.path)(np.ones((1, 3))), [[1, 0, 1]])


def test_a_compressed_model_of_zeros_opens(tmp_path):
    dense = layers.Dense(4500, kernel_initializer="zeros")
    keras.Sequential([keras.Input((4500,)), dense]).save(path := tmp_path / "m.keras")
    rewrite(path, None, None)
    assert path.stat().st_size < 200_000
    assert load_keras(path).count_params() == 4500 * 4501


@pytest.mark.parametrize(
    ("name", "kind", "edit"),
    [
        ("operations", "TFOpLambda", lambda entry: entry["config"].update(function=[])),
        ("operations", "TFOpLambda", lambda entry: entry["config"].update(function=7)),
        ("recurrent", "LSTM", lambda entry: entry.update(inbound_nodes=[[]])),
        ("recurrent", "LSTM", lambda entry: entry["config"].update(dtype="\udc8a")),
        ("nested", "Sequential", lambda entry: entry["config"].update(layers=[])),
    ],
)
def test_a_keras_2_config_of_the_wrong_shape(name, kind, edit, tmp_path):
    path = (FIXTURES / f"{name}_h5.h5").copy_into(tmp_path)
    edit_layers(path, lambda each: edit(next(e for e in each.values() if e["class_name"] == kind)))
    assert_refused(path, "config is damaged|no exact counterpart")
