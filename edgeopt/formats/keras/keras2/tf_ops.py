"""TensorFlow calls that Keras 2 recorded as layers -> `keras.ops` calls.

The tables are an allow-list: no name in a file is ever looked up in TensorFlow. Each function has
TensorFlow's parameter names, so an argument that it does not expect is an error, and makes one
operation, which takes the old layer's name.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, TypedDict

import keras
import numpy as np
from keras import ops
from msgspec import Meta

from edgeopt.formats.keras.internals import operation_of
from edgeopt.formats.keras.keras2.translation import in_keras3, untranslatable
from edgeopt.formats.keras.keras2.wiring import unwrap_single
from edgeopt.formats.keras.stored import conforming

KINDS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")


def apply(entry: dict[str, Any], name: str, first: Any, keywords: dict[str, Any]) -> Any:
    options, given = conforming(entry["config"], dict), {}
    if entry["class_name"] == "TensorFlowOpLayer":
        short, operands = _graph_op(conforming(options, _GraphOp), first)
    else:
        symbol = conforming(options.get("function"), str).removeprefix("compat.v1.")
        short = symbol.removeprefix("math.").removeprefix("nn.").removeprefix("__operators__.")
        if short not in _FUNCTIONS:
            raise untranslatable(f"tf.{options['function']}")
        takes_list = short in ("concat", "stack", "add_n") or _is_constant(first)
        operands = [first if takes_list else unwrap_single(first)]
        # None is an index too.
        given = {key: v for key, v in keywords.items() if v is not None or key == "slice_spec"}
        given.pop("name", None)
    with in_keras3(entry["class_name"]):
        result = _FUNCTIONS[short](*operands, **given)
    for tensor in keras.tree.flatten(result):
        if isinstance(tensor, keras.KerasTensor):
            operation_of(tensor).name = name
    return result


@dataclass(frozen=True, eq=False)
class _FreeSize:
    """An item of tf.shape(tensor) that is known only at run time. Only a reshape can use it."""

    tensor: keras.KerasTensor
    axis: int


def _is_constant(value: Any) -> bool:
    return not any(isinstance(item, keras.KerasTensor) for item in keras.tree.flatten(value))


def _alike(*operands: Any) -> list[Any]:
    """Constants take the type of the tensor beside them, as they did in TensorFlow."""
    dtype = next((x.dtype for x in operands if isinstance(x, keras.KerasTensor)), "int32")
    number = float if "float" in dtype else int
    return [
        x if not _is_constant(x) else np.array(x, dtype) if np.ndim(x) else number(x)
        for x in operands
    ]


def _binary(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: op(*_alike(x, y))


def _unary(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: op(x)


def _reduction(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=None, keepdims=False: op(x, axis=axis, keepdims=keepdims)


def _shape(x: keras.KerasTensor, out_type: str = "int32") -> np.ndarray:
    sizes = [_FreeSize(x, axis) if size is None else size for axis, size in enumerate(x.shape)]
    return np.array(sizes, dtype=object)


def _reshape(x: keras.KerasTensor, shape: Any) -> keras.KerasTensor:
    sizes = [size if isinstance(size, _FreeSize) else int(size) for size in shape]
    free = [size for size in sizes if isinstance(size, _FreeSize)]
    if -1 in sizes and len(free) == 1 == x.shape.count(None) and free[0].tensor is x:
        known = math.prod(size for size in sizes if isinstance(size, int) and size > 0)
        sizes[sizes.index(-1)] = math.prod(filter(None, x.shape)) // known
    if len(free) + sizes.count(-1) > 1:
        raise untranslatable("a reshape to several sizes that are known only at run time")
    return ops.reshape(x, tuple(-1 if isinstance(size, _FreeSize) else size for size in sizes))


def _get_item(x: Any, slice_spec: Any) -> Any:
    items = slice_spec if isinstance(slice_spec, list) else [slice_spec]
    key = tuple(
        slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item
        for item in items
    )
    if not _is_constant(slice_spec):
        raise untranslatable("a slice whose bounds are computed")
    return x[key]


def _pad(x: Any, paddings: Any, mode: str = "CONSTANT", constant_values: float = 0) -> Any:
    widths = tuple(tuple(pair) for pair in paddings)
    return ops.pad(x, widths, mode.lower(), constant_values or None)


def _split(x: Any, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> Any:
    if isinstance(num_or_size_splits, int):
        return ops.split(x, num_or_size_splits, axis)
    sizes = list(num_or_size_splits)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return ops.split(x, np.cumsum(sizes[:-1]).tolist(), axis)


def _bias_add(x: Any, bias: Any, data_format: str = "NHWC") -> Any:
    if data_format.startswith("NC"):
        raise untranslatable("tf.nn.bias_add with channels first")
    return ops.add(*_alike(x, bias))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _binary(getattr(ops, name))
        for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")
    },
    **{
        name: _unary(getattr(ops, name))
        for name in (
            *("abs", "cos", "elu", "exp", "floor", "log", "negative", "relu", "relu6", "rsqrt"),
            *("selu", "sigmoid", "sin", "softplus", "softsign", "sqrt", "square", "tanh"),
        )
    },
    **{
        f"reduce_{name}": _reduction(getattr(ops, name))
        for name in ("max", "mean", "min", "prod", "sum")
    },
    "truediv": _binary(ops.divide),
    "realdiv": _binary(ops.divide),
    "pow": _binary(ops.power),
    "linalg.matmul": lambda a, b: ops.matmul(*_alike(a, b)),
    "bias_add": _bias_add,
    "add_n": lambda inputs: keras.layers.Add(dtype=inputs[0].dtype)(inputs),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: ops.clip(
        *_alike(x, clip_value_min, clip_value_max)
    ),
    "gelu": lambda x, approximate=False: ops.gelu(x, approximate),
    "leaky_relu": lambda x, alpha=0.2: ops.leaky_relu(x, alpha),
    "silu": _unary(ops.silu),
    "softmax": lambda x, axis=-1: ops.softmax(x, axis),
    "log_softmax": lambda x, axis=-1: ops.log_softmax(x, axis),
    "cast": lambda x, dtype: ops.cast(x, dtype),
    "identity": lambda x: keras.layers.Identity(dtype=x.dtype)(x),
    "stop_gradient": lambda x: keras.layers.Identity(dtype=x.dtype)(x),
    "concat": lambda values, axis: ops.concatenate(_alike(*values), axis),
    "stack": lambda values, axis=0: ops.stack(_alike(*values), axis),
    "split": _split,
    "expand_dims": lambda x, axis: ops.expand_dims(x, axis),
    "squeeze": lambda x, axis=None: ops.squeeze(x, unwrap_single(axis)),
    "transpose": lambda x, perm=None, conjugate=False: ops.transpose(x, perm),
    "pad": _pad,
    "shape": _shape,
    "reshape": _reshape,
    "getitem": _get_item,
}

# Graph operations, which TensorFlow 2.0 to 2.3 recorded -> the function that does the same.
_GRAPH_OPS = {
    "Add": "add",
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "divide",
    "Neg": "negative",
    "ExpandDims": "expand_dims",
    "ConcatV2": "concat",
    **{op: f"reduce_{op.lower()}" for op in ("Max", "Mean", "Min", "Sum")},
    **{
        op: op.lower()
        for op in (
            *("Abs", "Elu", "Exp", "Identity", "Log", "Maximum", "Minimum", "Pad", "Pow", "Relu"),
            *("Relu6", "Reshape", "Rsqrt", "Selu", "Sigmoid", "Softmax", "Softplus", "Sqrt"),
            *("Square", "Tanh", "Transpose"),
        )
    },
}


class _NodeDef(TypedDict):
    op: str
    attr: NotRequired[dict[str, dict]]


class _GraphOp(TypedDict):
    node_def: _NodeDef
    constants: NotRequired[dict[Annotated[str, Meta(pattern="^[0-9]{1,3}$")], Any] | None]


def _graph_op(options: dict[str, Any], tensors: list[Any]) -> tuple[str, list[Any]]:
    """None of these operations has an attribute that matters, but for `keep_dims`."""
    op = options["node_def"]["op"]
    if op not in _GRAPH_OPS:
        raise untranslatable(f"the TensorFlow operation {op}")
    operands = keras.tree.flatten(tensors)
    constants = options.get("constants") or {}
    for place in sorted(constants, key=int):
        operands.insert(int(place), constants[place])
    if op == "ConcatV2":
        operands = [operands[:-1], operands[-1]]
    if keep_dims := options["node_def"].get("attr", {}).get("keep_dims"):
        operands.append(keep_dims.get("b", False))
    return _GRAPH_OPS[op], operands
