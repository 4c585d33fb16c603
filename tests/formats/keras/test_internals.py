"""Each private part of Keras that we rely on, and that Keras is left as we found it."""

import re
import subprocess
import sys
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import edgeopt
from edgeopt.formats.keras import internals
from tests.graphs import values


class Block(keras.Model):
    """Has no config, and keeps its layers in each way that users do."""

    def __init__(self, seed):
        super().__init__()
        self.many, self.named = [layers.Dense(3)], {"last": layers.Dense(3)}
        self.step = self._step
        self.gain = self.add_weight(shape=(), initializer="ones")

    def _step(self, x):
        return self.named["last"](self.many[0](x)) * self.gain

    def call(self, x):
        return self.step(x)


def nested():
    inner = keras.Sequential([keras.Input((3,)), layers.Dense(3, name="a")], name="inner")
    x = keras.Input((3,), name="x")
    return keras.Model(x, keras.ops.tanh(Block(object())(inner(x))))


def test_the_graph_and_the_layers_of_a_model():
    model = nested()
    _, inner, block = model.layers
    assert internals.functional_form(inner).output is inner.outputs[0]
    assert internals.functional_form(block) is None
    assert [node.operation for node in internals.calls_in(model)] == model.operations
    assert internals.operation_of(model.output) is model.operations[-1]
    assert [each.name for each in internals.sublayers(inner)][1:] == ["a"]
    assert {inner.layers[0], block.many[0]} < set(internals.all_layers(model))
    assert internals.all_layers(model.operations[-1]) == []
    assert [weight.shape for weight in internals.own_weights(block)] == [()]


def test_masks_and_logits():
    masked, plain = layers.Masking()(keras.Input((2, 3))), keras.Input((2, 3))
    assert internals.mask_of(plain) is None
    internals.set_mask(plain, internals.mask_of(masked))
    assert internals.mask_of(layers.Dense(2)(plain)) is not None
    x = keras.ops.convert_to_tensor(values(2, 3))
    assert internals.logits_of(keras.activations.softmax(x)) is x
    assert internals.logits_of(x) is x


def test_a_copy_can_be_altered_and_the_original_is_not():
    model, x, copies = nested(), values(4, 3), internals.Copies()
    before = model(x).numpy()
    np.testing.assert_array_equal(copies(model)(x), before)
    copies(model.layers[2].named["last"], call=keras.ops.zeros_like)
    assert not copies(model)(x).numpy().any()
    np.testing.assert_array_equal(model(x), before)


def test_a_copy_frees_each_tensor_after_its_last_use():
    model = keras.Sequential([keras.Input((3,)), *(layers.Dense(3) for _ in range(4))])
    copies, seen, alive = internals.Copies(), [], []

    def call(x):
        alive.append(sum(each() is not None for each in seen))
        seen.append(weakref.ref(y := x + 1))
        return y

    for layer in model.layers:
        copies(layer, call=call)
    copies(model)(values(4, 3))
    assert alive == [0, 1, 1, 1]


@pytest.mark.parametrize("wide_weights", [False, True])
def test_a_wide_copy_is_in_float64_throughout(wide_weights):
    model, x = nested(), values(4, 3).astype(float) + 1e-10
    w1, b1, gain, w2, b2, w3, b3 = model.get_weights()
    expected = np.tanh((((x @ w1 + b1) @ w2 + b2) @ w3 + b3) * gain)
    copy = internals.Copies(float64=True, wide_weights=wide_weights)(model)
    np.testing.assert_allclose(copy(x), expected, rtol=1e-13)
    assert (copy.weights[0] is not model.weights[0]) == wide_weights
    assert model(x).dtype == "float32"


def test_no_other_module_reaches_into_keras():
    private = r"keras\.src|\b_keras_\w+|\._flatten_layers|_nodes_by_depth|\b_functional\b|mock"
    files = Path(edgeopt.__file__).parent.rglob("*.py")
    reaching = [file.name for file in files if re.search(private, file.read_text(encoding="utf-8"))]
    assert reaching == ["internals.py"]


# The probe layer looks while a file is being loaded and while the model runs, not just afterwards.
UNTOUCHED = """
import inspect, sys
import keras, numpy as np, tensorflow, tf2onnx

def code():
    modules = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] == "keras"]
    classes = [c for m in modules for c in vars(m).values() if inspect.isclass(c)]
    owners = {id(each): each for each in modules + classes}
    return {(key, name): value for key, each in owners.items()
            for name, value in list(vars(each).items()) if inspect.isroutine(value)}

def layers():
    return [(id(each), each.dtype_policy.name, "call" in vars(each), vars(each).get("activation"),
             getattr(each, "unroll", None), [w.dtype for w in each.weights]) for each in own]

finders, before, own, looks = list(sys.meta_path), code(), [], []
state = layers()

def look():
    now = code()
    looks.append(layers() == state and all(now[key] is value for key, value in before.items()))

@keras.saving.register_keras_serializable()
class Probe(keras.Layer):
    def build(self, shape):
        look()
    def call(self, x):
        look()
        return x

L = keras.layers
model = keras.Sequential(
    [keras.Input((3, 2)), L.GRU(4), L.BatchNormalization(), Probe(), L.Dense(3, "softmax")])
model.save("m.keras")
own += model.layers
state = layers()

import edgeopt
from edgeopt.cli.main import main

x = np.random.default_rng(0).standard_normal((16, 3, 2)).astype("f")
main(["inspect", "m.keras"], standalone_mode=False)
edgeopt.export(model, "out", formats="tflite", quantize="int8", data=x, max_drop=100)
assert edgeopt.diagnose(model, data=(x, np.arange(16) % 3), gradcheck=True).gradcheck.passed
look()
assert len(looks) > 10 and all(looks), looks
assert sys.meta_path == finders
"""


def test_using_edgeopt_changes_nothing_in_keras_the_model_or_the_import_system(tmp_path):
    command = [sys.executable, "-c", UNTOUCHED]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
