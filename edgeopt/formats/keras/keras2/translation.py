"""One Keras 2 layer's options -> the Keras 3 layer that computes the same.

An option that is not handled here goes to Keras 3's constructor, which refuses what it does not
know: none is ignored.
"""

import base64
import hashlib
import inspect
import marshal
import re
import types
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import count
from typing import Any, Required, TypedDict

import keras
import numpy as np
import tensorflow as tf

from edgeopt.errors import EdgeoptError, explained
from edgeopt.formats.keras.keras2.layers import (
    AsymmetricUpSampling2D,
    CausalSeparableConv1D,
    MultiAxisBatchNormalization,
    keras2_hard_sigmoid,
)
from edgeopt.formats.keras.stored import Stored, conforming
from edgeopt.formats.keras.user_code import holds_bytecode, is_keras, unknown_object

Options = dict[str, Any]

# Only these: a name that Keras 3 added, such as hard_swish, was then the user's own function.
_ACTIVATIONS = {
    name: getattr(keras.activations, name.removesuffix("_v2"))
    for name in (
        *("elu", "exponential", "gelu", "leaky_relu", "linear", "log_softmax", "log_softmax_v2"),
        *("mish", "relu", "relu6", "selu", "sigmoid", "silu", "softmax", "softmax_v2", "softplus"),
        *("softsign", "swish", "tanh"),
    )
} | {"hard_sigmoid": keras2_hard_sigmoid}

# Class pattern -> options that had no effect on inference.
_IDLE = {
    "BatchNormalization": ("fused", "synchronized"),
    ".*": ("rng_type", "force_generator"),
    "Embedding": ("input_length",),
    "SpatialDropout.D": ("noise_shape",),
    "MultiHeadAttention": ("query_shape", "key_shape", "value_shape", "softmax_robust_masking"),
    "Softmax": ("robust_masking",),
    "(Simple)?RNN(Cell)?|(LSTM|GRU)(Cell)?": ("implementation", "input_dim", "input_length"),
}
# Class pattern -> options that Keras 3 lacks, each with the value at which it did nothing.
_NEUTRAL: dict[str, Options] = {
    ".*": {"time_major": False},
    "(Depthwise|Separable)Conv.D|Conv.DTranspose": {"groups": 1},
    "(Additive)?Attention": {"causal": False},
    "Embedding": {"sparse": False},
}
# These work on text, or have vocabularies that lie outside the config and the weights.
_REFUSED = ("HashedCrossing", "IntegerLookup", "StringLookup", "TextVectorization")
_serial_numbers = count()


_NO_COUNTERPART = "has no exact counterpart in Keras 3"
_WAY_OUT = "convert the model with tf2onnx and give the .onnx file"


class _Named(TypedDict):
    name: str


class _Policy(TypedDict):
    config: _Named


class LayerEntry(TypedDict, total=False):
    class_name: Required[str]
    config: Required[dict | list]
    name: str
    registered_name: str | None
    shared_object_id: int
    inbound_nodes: list
    build_config: dict | None


def untranslatable(what: str) -> EdgeoptError:
    return EdgeoptError(f"{what} {_NO_COUNTERPART}; {_WAY_OUT}.")


def in_keras3(kind: str) -> AbstractContextManager[None]:
    """Around Keras 3's own work on options from the file."""
    return explained(f"this {kind} {_NO_COUNTERPART}", _WAY_OUT)


def dtype_name(dtype: Any) -> str:
    """A dtype or a policy, by name."""
    conforming(dtype, _Policy | str | None)
    name = dtype["config"]["name"] if isinstance(dtype, dict) else dtype
    return "float32" if name in (None, "_infer", "infer") else name


class Translator:
    def __init__(self, stored: Stored, custom: dict[str, Any], upsampling: str | None) -> None:
        self.stored = stored
        self.upsampling = upsampling
        self.custom = custom

    def layer(self, entry: Options, name: str | None = None) -> keras.Layer:
        kind = conforming(entry, LayerEntry)["class_name"]
        options = dict(conforming(entry["config"], dict))
        # A frozen layer is frozen again once its weights are in.
        for key in ("batch_input_shape", "trainable"):
            options.pop(key, None)
        options["name"] = name or str(options.get("name", kind)).replace("/", "_")
        options["dtype"] = dtype_name(options.get("dtype"))
        if own_class := self._users(entry.get("registered_name"), kind):
            return self._custom_layer(own_class, options)
        if kind == "ThresholdedReLU":
            kind, options["threshold"] = "ReLU", conforming(options.pop("theta", None), float)
        elif kind in ("RandomHeight", "RandomWidth"):  # these too act only in training
            kind, options = "RandomZoom", {"height_factor": 0.1, "name": options["name"]}
        elif kind == "RandomCrop" and not re.match(r"2\.[0-6]\.", self.stored.version):
            # Outside training, Keras 2 cropped and resized where Keras 3 does nothing.
            kept = {key: options.get(key) for key in ("name", "dtype", "height", "width")}
            kind, options = "Resizing", kept | {"crop_to_aspect_ratio": True}
        elif kind == "BatchNormalization" and options.pop("virtual_batch_size", None):
            # Virtual batches matter only in training. The stored axes count one for them.
            axes = conforming(keras.tree.flatten(options.get("axis")), list[int])
            options["axis"] = [axis - (axis > 0) for axis in axes]
        if not is_keras(entry.get("module", "keras")) or not hasattr(keras.layers, kind):
            raise unknown_object(kind)
        self._refuse_changed(kind, options)
        return self._built_in_layer(kind, _without_idle(kind, options))

    def _users(self, *names: str | None) -> Any:
        """The user's object by one of these names, which may read 'package>name'."""
        for name in filter(None, names):
            found = keras.saving.get_registered_object(name, self.custom)
            if found := found or self.custom.get(name.rpartition(">")[2]):
                return None if is_keras(getattr(found, "__module__", None)) else found
        return None

    def _custom_layer(self, own_class: Any, options: Options) -> keras.Layer:
        if keras.Layer not in getattr(own_class, "__mro__", ()):
            raise EdgeoptError(
                f"{own_class.__name__} in --custom-objects must derive from Keras 3's keras.Layer."
            )
        for key, value in options.items():
            if key.endswith("activation") and value == "hard_sigmoid":
                options[key] = keras2_hard_sigmoid
        with in_keras3(own_class.__name__), keras.saving.custom_object_scope(self.custom):
            return own_class.from_config(options)

    def _refuse_changed(self, kind: str, options: Options) -> None:
        if kind in _REFUSED or kind == "RandomCrop":
            raise untranslatable(f"a stored {kind}")
        if "Conv" in kind and self.stored.backend == "theano":
            raise untranslatable("a convolution with Theano's flipped kernels")
        if kind in ("Attention", "AdditiveAttention") and "use_scale" not in options:
            raise untranslatable("attention whose options TensorFlow 1.14 did not save")

    def _interpolation(self, options: Options) -> str:
        """tf.keras 1.13 and 1.14 had the option, but did not save it."""
        if "interpolation" in options or self.stored.version != "2.2.4-tf":
            return options.get("interpolation", "nearest")
        if not self.upsampling:
            raise EdgeoptError(
                "TensorFlow 1.13 and 1.14 did not save how it interpolates; give --upsampling "
                "bilinear or --upsampling nearest (their default), as the model's code had it."
            )
        return self.upsampling

    def _built_in_layer(self, kind: str, options: Options) -> keras.Layer:
        layer_class = getattr(keras.layers, kind)
        for key, value in options.items():
            if key.endswith("activation"):
                options[key] = self._activation(value)
            elif key in ("layer", "backward_layer", "cell") and value:
                options[key] = self.layer(value)
            elif key == "cells":
                options[key] = [self.layer(cell) for cell in conforming(value, list)]
        axes = options.get("axis")
        if kind in ("BatchNormalization", "Softmax") and isinstance(axes, list | tuple):
            if len(axes) == 1:
                options["axis"] = axes[0]
            elif kind == "BatchNormalization":
                layer_class = MultiAxisBatchNormalization
                options.pop("momentum", None)
        elif kind == "UpSampling2D":
            # Half-pixel centres came with tf.keras 1.15, and never to Keras apart from TensorFlow.
            early = "interpolation" not in options or re.fullmatch(
                r"2\.[0-3]\.\d+", self.stored.version
            )
            options["interpolation"] = self._interpolation(options)
            if early and options["interpolation"] == "bilinear":
                layer_class = AsymmetricUpSampling2D
        elif kind == "SeparableConv1D" and options.get("padding") == "causal":
            layer_class, options["padding"] = CausalSeparableConv1D, "valid"
        elif kind == "LeakyReLU":
            options["negative_slope"] = conforming(options.pop("alpha", None), float)
        elif kind in ("GRU", "GRUCell"):
            options.setdefault("reset_after", False)  # the only form before the option came
        elif kind == "Embedding" and "int" in options["dtype"]:
            options["dtype"] = "float32"  # early releases gave the type of its input here
        elif kind == "Lambda":
            options = self._lambda_options(options)
        for parameter in inspect.signature(layer_class.__init__).parameters:
            if parameter.endswith("_initializer"):
                options[parameter] = "zeros"  # the quickest, and about to be overwritten
            elif parameter == "data_format" and not options.get(parameter):
                options[parameter] = "channels_last"  # whatever this machine's keras.json says
        # A wrapper copies its inner layer, which may be the user's.
        with in_keras3(kind), keras.saving.custom_object_scope(self.custom):
            return layer_class(**options)

    def _activation(self, value: Any) -> Any:
        if isinstance(value, dict) and value.get("class_name") != "function":
            return self.layer(value)
        name: Any = value.get("config") if isinstance(value, dict) else value or "linear"
        if function := self._users(conforming(name, str)) or _ACTIVATIONS.get(name):
            return function
        raise unknown_object(f"activation {name}")

    def _lambda_options(self, options: Options) -> Options:
        if options.get("mask"):
            raise untranslatable("a Lambda with its own mask")
        if holds_bytecode(options):
            function = _revive(options["function"], self.custom)
        elif not (function := self._users(conforming(options.get("function"), str))):
            raise unknown_object(f"function {options['function']}")
        # The stored output shape is left out: running the function gives the true one.
        kept = {key: options.get(key) for key in ("name", "dtype", "arguments")}
        return {"function": function, **kept}


def _without_idle(kind: str, options: Options) -> Options:
    idle = {key for key in options if key.endswith(("_initializer", "_regularizer", "_constraint"))}
    idle.update(key for pattern in _IDLE if re.fullmatch(pattern, kind) for key in _IDLE[pattern])
    for pattern, neutral in _NEUTRAL.items():
        if re.fullmatch(pattern, kind):
            for key, value in neutral.items():
                if options.get(key, value) != value:
                    raise untranslatable(f"{key}={options[key]}")
            idle.update(neutral)
    return {key: value for key, value in options.items() if key not in idle}


def _revive(dump: Sequence[Any], custom: dict[str, Any]) -> Callable[..., Any]:
    """A Lambda layer's function. Only trusted code for this Python gets this far."""
    encoded, defaults, closure = dump
    # The file has the code but not its globals; these are the names that such code tends to use.
    backend = tf.keras.backend
    names = {"tf": tf, "np": np, "keras": tf.keras, "K": backend, "backend": backend, **custom}
    cells = tuple(types.CellType(value) for value in closure or ())
    with in_keras3("Lambda"):
        code = marshal.loads(base64.b64decode(encoded))
        function = types.FunctionType(code, names, None, tuple(defaults or ()), cells)
    # Under a registered name Keras can copy the layer; as bytecode it would lose those globals.
    digest = hashlib.sha256(repr(dump).encode()).hexdigest()[:12]
    function.__name__ = f"lambda_{digest}_{next(_serial_numbers)}"
    return keras.saving.register_keras_serializable(package="edgeopt")(function)
