"""Damaged copies of Keras 2 and Keras 3 files, for `tools/fuzz_models.py`."""

import copy
import io
import json
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import h5py
import keras
import numpy as np
from keras import layers

import edgeopt
from tests.networks import network

FIXTURES = Path(__file__).parents[2] / "fixtures" / "keras2"
NUMBERS = [-(10**9), -3, -1, 0, 1, 2, 3, 5, 10**9, 2**63, 0.5, float("nan"), float("inf")]
TEXTS = ["", "a\nb", "same", "causal", "channels_first", "float16", "int32", "softmax", "Dense"]
ANYTHING = [*NUMBERS, *TEXTS, None, True, False, [], {}, [1], [2, 2], [None, None], [[0, 1]]]


def _image_model(x):
    y = layers.Conv2D(4, 3, padding="same")(layers.ZeroPadding2D()(layers.Rescaling(0.5)(x)))
    y = layers.PReLU(shared_axes=[1, 2])(layers.BatchNormalization()(y))
    y = layers.Add()([y, layers.DepthwiseConv2D(3, padding="same", activation="elu")(y)])
    y = layers.Conv2DTranspose(2, 2)(layers.UpSampling2D()(layers.MaxPooling2D()(y)))
    return layers.Dense(3, "softmax")(layers.Flatten()(layers.Cropping2D(2)(y)))


def _sequence_model(x):
    inner = keras.Sequential([layers.Dense(4), layers.BatchNormalization(), layers.LeakyReLU()])
    y = inner(layers.Normalization(mean=1.0, variance=2.0)(x))
    y = layers.Concatenate()([y, layers.Conv1D(2, 2, padding="causal")(y)])
    y = layers.Reshape((3, -1))(layers.Permute((2, 1))(layers.AveragePooling1D(2)(y)))
    return layers.GlobalMaxPooling1D()(layers.ReLU(6.0)(layers.LayerNormalization()(y)))


def _operations_model(x):
    y = keras.ops.pad(layers.Dense(4)(x) * 2.0, [(0, 0), (1, 1), (0, 0)])[:, 1:]
    return keras.ops.mean(keras.ops.clip(keras.ops.transpose(y, (0, 2, 1)), -1, 1), axis=1)


@cache
def _originals():
    """Name -> content. Lambda layers are refused unread, so those fixtures are left out."""
    paths = sorted([*FIXTURES.glob("*.h5"), *FIXTURES.glob("*.keras")])
    files = {f"keras2_{p.name}": p.read_bytes() for p in paths if "lambda" not in p.name}
    with tempfile.TemporaryDirectory() as folder:
        for name, suffixes, model in (
            ("image", ("keras", "h5"), network((6, 6, 2), _image_model)),
            ("sequence", ("keras", "h5"), network((6, 3), _sequence_model)),
            ("operations", ("keras",), network((6, 3), _operations_model)),
        ):
            for path in (Path(folder, f"{name}.{suffix}") for suffix in suffixes):
                model.save(path)
                files[path.name] = path.read_bytes()
    return files


def damaged(random, folder):
    name, content = random.choice(list(_originals().items()))
    mutate = random.choices([_config, _weights, _bytes], [14, 3, 3])[0]
    path = folder / name
    if name.endswith(".h5") or (mutate is _bytes and random.random() < 0.3):
        path.write_bytes((_config_in_hdf5 if mutate is _config else mutate)(random, content))
        return path
    target = "config.json" if mutate is _config else "model.weights.h5"
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            content = old.read(member)
            new.writestr(member, mutate(random, content) if member == target else content)
    return path


def export_and_compare(path, folder):
    """Verification has only our reading of a Keras 2 file, so Keras 2 itself is asked too."""
    # The stock converters, which carried layers need, take seconds.
    formats = "keras" if edgeopt.inspect(path).carried else "tflite,onnx"
    result = edgeopt.export(path, folder, formats=formats)
    if not path.name.startswith("keras2"):
        return
    import tf_keras

    run = edgeopt.load(result.files[0].path)
    generator = np.random.default_rng(0)
    arrays = [
        np.abs(generator.normal(size=each.default_shape())).astype(each.dtype)
        for each in run.inputs
    ]
    try:
        model = tf_keras.models.load_model(path, compile=False)
        expected = keras.tree.flatten(model(keras.tree.pack_sequence_as(model.input, arrays)))
    except Exception:  # Keras 2 is stricter about what inference does not use
        return
    for ours, theirs in zip(run.run(arrays), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0.02, atol=0.02)  # one computes in float16


def _bytes(random, content):
    content = bytearray(content)
    # Most of an HDF5 file is zeros that nothing reads.
    for at in random.sample(np.flatnonzero(content).tolist(), random.randint(1, 3)):
        content[at] = random.randrange(256)
    return bytes(content)


def _config(random, text):
    config = json.loads(text)
    places, pending = [], [config]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            if not str(key).endswith(("_initializer", "_regularizer", "_constraint")):
                places.append((holder, key))
                pending += [holder[key]] if isinstance(holder[key], dict | list) else []
    holder, key = random.choice(places)
    alike = [each[at] for each, at in places if type(each[at]) is type(holder[key])]
    typed = {int: NUMBERS, float: NUMBERS, bool: [not holder[key]], str: TEXTS}
    if random.random() < 0.15:
        del holder[key]
    else:
        values = random.choice([ANYTHING, alike, typed.get(type(holder[key]), alike)])
        holder[key] = copy.deepcopy(random.choice(values))
    return json.dumps(config)


def _config_in_hdf5(random, content):
    buffer = io.BytesIO(content)
    with h5py.File(buffer, "r+") as file:
        file.attrs["model_config"] = _config(random, file.attrs["model_config"])
    return buffer.getvalue()


def _weights(random, content):
    buffer, names = io.BytesIO(content), []
    with h5py.File(buffer, "r+") as file:
        file.visit(names.append)
        name = random.choice([each for each in names if isinstance(file[each], h5py.Dataset)])
        array = np.array(file.pop(name)[()], np.float32)
        spoilt = array.copy()
        spoilt.flat[0] = random.choice([np.nan, np.inf, -1, 0, 3e38])
        links = [h5py.SoftLink(f"/{name}"), h5py.ExternalLink("other.h5", "/x"), file["/"]]
        arrays = [spoilt, spoilt, spoilt, array.T, array.ravel()[1:], array.astype("S4")]
        new = random.choice([*links, *arrays, h5py.Empty("f"), "huge", "missing"])
        if not isinstance(new, str):
            file[name] = new
        elif new == "huge":
            file.create_dataset(name, (10**6, 10**6), "f", chunks=True)
    return buffer.getvalue()
