"""The elementwise functions, one row each. Every reader, writer and pass works from this table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edgeopt.graph.quant_params import QuantParams

Range = tuple[float, float]
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


class Expression(NamedTuple):
    """An operator applied to other expressions, or to names: "x" is the input."""

    operator: str
    inputs: tuple[Expression | str, ...]
    attributes: dict[str, Any]

    def evaluate[T](
        self, named: Callable[[str], T], apply: Callable[[Expression, list[T]], T]
    ) -> T:
        """Inputs first. `named` gives the value of a name, and `apply` that of an operator."""
        inputs = [named(x) if isinstance(x, str) else x.evaluate(named, apply) for x in self.inputs]
        return apply(self, inputs)


class _Operators:
    """`op.Mul("x", op.Sigmoid("x"))` makes an `Expression`."""

    def __getattr__(self, operator: str) -> Callable[..., Expression]:
        return lambda *inputs, **attributes: Expression(operator, inputs, attributes)


op = _Operators()


@dataclass(frozen=True)
class Function:
    """`numpy`, `c`, and a range that is a callable, take the `parameters` in their order."""

    numpy: Callable[..., np.ndarray]
    # The body of a function of the vector `x`, in codegen/isa/primitives.py and the rows above.
    c: str
    keras: str | None = None  # its name in keras.activations
    onnx: str | None = None  # the operator that is read as it
    as_onnx: Expression | None = None  # what is written at opset 13, if not that operator alone
    as_tflite: Expression | None = None
    idioms: Sequence[Expression] = ()  # how exporters spell it, in our own operators
    parameters: tuple[str, ...] = ()  # of alpha, slopes, low and high
    alpha: float = 1.0  # as in Keras' function
    outputs: Range | Callable[..., Range] = (-math.inf, math.inf)
    # Beyond these inputs, the output is within half an int8 step of where it ends.
    saturation: Range | Callable[..., Range] = (-math.inf, math.inf)
    int8_output: QuantParams | None = None  # where TFLite's kernel demands one
    homogeneous: bool = False  # f(s x) = s f(x) for s >= 0, so a positive scale folds through
    squashing: bool = False  # it can hide wrong inputs, so verification compares those too
    absolute_error: bool = True  # runtimes round it relative to 1, and not to its own size


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


def _elu(x: np.ndarray, alpha: float) -> np.ndarray:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


_RAMP = op.relu6(op.Affine("x", scale=1, shift=3))

FUNCTIONS = {
    "relu": Function(
        lambda x: np.maximum(x, 0),
        c="return max$(splat$(0.0f), x);",
        keras="relu",
        onnx="Relu",
        as_tflite=op.RELU("x"),
        outputs=(0.0, math.inf),
        homogeneous=True,
        absolute_error=False,
    ),
    "prelu": Function(
        lambda x, slopes: np.where(x < 0, x * slopes, x),
        c="return if_less$(x, splat$(0.0f), x * slopes, x);",
        as_onnx=op.PRelu("x", "slopes"),
        as_tflite=op.PRELU("x", "slopes"),
        parameters=("slopes",),
        homogeneous=True,
        absolute_error=False,
    ),
    "leaky_relu": Function(
        lambda x, alpha: np.where(x < 0, x * alpha, x),
        c="return prelu$(x, alpha);",
        keras="leaky_relu",
        onnx="LeakyRelu",
        as_onnx=op.LeakyRelu("x", alpha="alpha"),
        as_tflite=op.LEAKY_RELU("x", alpha="alpha"),
        parameters=("alpha",),
        alpha=0.2,
        homogeneous=True,
        absolute_error=False,
    ),
    "clip": Function(
        np.clip,
        c="return min$(high, max$(low, x));",
        keras="relu6",
        as_onnx=op.Clip("x", "low", "high"),
        as_tflite=op.MINIMUM(op.MAXIMUM("x", "low"), "high"),
        parameters=("low", "high"),
        outputs=lambda low, high: (low, high),
        absolute_error=False,
    ),
    "elu": Function(
        _elu,
        c="return fma$(expm1$(min$(splat$(0.0f), x)), alpha, relu$(x));",
        keras="elu",
        onnx="Elu",
        as_onnx=op.Elu("x", alpha="alpha"),
        as_tflite=op.ELU("x"),  # formats/tflite/lowering.py takes out any other alpha than 1
        parameters=("alpha",),
        saturation=(-5.0, math.inf),
    ),
    "selu": Function(
        lambda x: SELU_SCALE * _elu(x, SELU_ALPHA),
        c=f"return elu$(x, splat$({SELU_ALPHA}f)) * {SELU_SCALE}f;",
        keras="selu",
        onnx="Selu",
        saturation=(-5.0, math.inf),
    ),
    "sigmoid": Function(
        _sigmoid,
        c="const f32x$ e = exp$(min$(-x, x));\n"
        "return if_less$(x, splat$(0.0f), e, splat$(1.0f)) / (e + 1.0f);",
        keras="sigmoid",
        onnx="Sigmoid",
        as_tflite=op.LOGISTIC("x"),
        saturation=(-6.5, 6.5),
        int8_output=QuantParams(1 / 256, -128),
        squashing=True,
    ),
    "tanh": Function(
        np.tanh,
        c="const f32x$ e = expm1$(min$(-x, x) * 2.0f), falling = e / (e + 2.0f);\n"
        "return if_less$(x, splat$(0.0f), falling, -falling);",
        keras="tanh",
        onnx="Tanh",
        as_tflite=op.TANH("x"),
        saturation=(-3.2, 3.2),
        int8_output=QuantParams(1 / 128, 0),
        squashing=True,
    ),
    "softplus": Function(
        lambda x: np.logaddexp(0, x),
        # relu(x) + log1p(e) for e = exp(-|x|), by the series of log1p(e) = 2 atanh(e / (e + 2)).
        c="const f32x$ e = exp$(min$(-x, x)), s = e / (e + 2.0f);\n"
        "f32x$ sum = splat$(2.0f / 13);\n"
        + "".join(f"sum = fma$(sum, s * s, splat$(2.0f / {n}));\n" for n in range(11, 0, -2))
        + "return fma$(sum, s, relu$(x));",
        keras="softplus",
        onnx="Softplus",
        # Unlike log(1 + exp(x)), this cannot overflow.
        as_tflite=op.SUB(op.RELU("x"), op.LOG(op.LOGISTIC(op.ABS("x")))),
        outputs=(0.0, math.inf),
        saturation=(-6.0, math.inf),
    ),
    "swish": Function(
        lambda x: x * _sigmoid(x),
        c="return x * sigmoid$(x);",
        keras="silu",
        onnx="Swish",
        as_onnx=op.Mul("x", op.Sigmoid("x")),
        as_tflite=op.MUL("x", op.LOGISTIC("x")),
        idioms=[op.Multiply("x", op.sigmoid("x"))],
        saturation=(-8.0, math.inf),
    ),
    "hard_sigmoid": Function(
        lambda x, alpha: np.clip(alpha * x + 0.5, 0, 1),
        c="return clip$(fma$(x, alpha, splat$(0.5f)), splat$(0.0f), splat$(1.0f));",
        keras="hard_sigmoid",
        # ONNX Runtime's fused convolution looks for beta, default or not.
        as_onnx=op.HardSigmoid("x", alpha="alpha", beta=0.5),
        idioms=[
            op.Affine(_RAMP, scale=1 / 6, shift=0),
            op.clip(op.Affine("x", scale="alpha", shift=0.5), bounds=(0, 1)),
        ],
        parameters=("alpha",),
        alpha=1 / 6,
        outputs=(0.0, 1.0),
        saturation=lambda alpha: (-0.5 / abs(alpha), 0.5 / abs(alpha)),
    ),
    "hard_swish": Function(
        lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        c="return x * hard_sigmoid$(x, splat$(1.0f / 6));",
        keras="hard_silu",
        onnx="HardSwish",
        as_onnx=op.Mul("x", op.HardSigmoid("x", alpha=1 / 6, beta=0.5)),
        as_tflite=op.HARD_SWISH("x"),
        idioms=[
            op.Multiply("x", op.hard_sigmoid("x", alpha=1 / 6)),
            op.Affine(op.Multiply("x", _RAMP), scale=1 / 6, shift=0),
        ],
        saturation=(-3.0, math.inf),
    ),
}
