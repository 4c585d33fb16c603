"""The function in a Keras 2 Lambda layer. Only trusted code for this Python gets this far."""

import base64
import hashlib
import marshal
import types
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_serial_numbers = count()


def revive(dump: Sequence[Any], custom: dict[str, Any]) -> Callable[..., Any]:
    encoded, defaults, closure = dump
    # The file has the code but not its globals; these are the names that such code tends to use.
    backend = tf.keras.backend
    names = {"tf": tf, "np": np, "keras": tf.keras, "K": backend, "backend": backend, **custom}
    code = marshal.loads(base64.b64decode(encoded))
    cells = tuple(types.CellType(value) for value in closure or ())
    function = types.FunctionType(code, names, None, tuple(defaults or ()), cells)
    # Under a registered name Keras can copy the layer; as bytecode it would lose those globals.
    digest = hashlib.sha256(repr(dump).encode()).hexdigest()[:12]
    function.__name__ = f"lambda_{digest}_{next(_serial_numbers)}"
    return keras.saving.register_keras_serializable(package="edgeopt")(function)
