"""Each form of each operator is read natively, and verifies in both formats."""

import numpy as np
import pytest

import edgeopt
from edgeopt.formats.onnx.source import OnnxSource
from tests.formats.onnx.models import bn, kinds, model, statistics

IMAGE = "N,4,7,8"
KERNEL = {"w": (6, 4, 2, 3)}
SPREAD = {"w": (4, 3, 3, 3)}
DOUBLE = {"s": [1.0, 1, 2, 3]}
END = 2**63 - 1


def case(body, expected, x="N,4", **options):
    return pytest.param(model(body, x, **options), expected.split(), id=" ".join(body.split())[:70])


LAYERS = [
    case("y = Gemm<alpha=0.5, beta=2.0, transB=1>(x, w, b)", "Dense", w=(3, 4), b=(1, 3)),
    case("y = Gemm(x, w, x)", "Dense Add", w=(4, 4)),
    case("y = MatMul(x, w)", "Dense", IMAGE, w=(8, 3)),
    case('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', "Conv", IMAGE, **KERNEL),
    case('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', "Conv", "N,4,H,W", **KERNEL),
    case('y = Conv<auto_pad="VALID">(x, w, b)', "Conv", IMAGE, b=(6,), **KERNEL),
    case("y = Conv<group=2, dilations=[2,1], pads=[1,0,2,3]>(x, w)", "Conv", IMAGE, w=(6, 2, 2, 3)),
    case("y = Conv<group=4>(x, w)", "DepthwiseConv", "N,4,9", w=(8, 1, 3)),
    *(
        case(f"y = ConvTranspose<{options}, strides=[2,2]>(x, w)", "ConvTranspose", IMAGE, **SPREAD)
        for options in (
            'auto_pad="SAME_UPPER"',
            'auto_pad="SAME_LOWER"',
            "output_shape=[14,16]",
            "output_padding=[1,0], dilations=[2,1]",
            "group=2, pads=[1,0,2,1]",
        )
    ),
    *(
        case(f"y = {kind}<{options}, kernel_shape=[3,2], strides=[2,2]>(x)", expected, IMAGE)
        for kind, options, expected in (
            ("MaxPool", "ceil_mode=1, pads=[0,1,0,0]", "MaxPool"),
            ("MaxPool", 'auto_pad="SAME_LOWER"', "MaxPool"),
            ("AveragePool", "ceil_mode=1, pads=[1,1,1,1]", "AveragePool"),
            ("AveragePool", "count_include_pad=1, pads=[1,1,1,1]", "Pad AveragePool"),
            ("AveragePool", "count_include_pad=1, ceil_mode=1, pads=[1,1,0,0]", "Pad AveragePool"),
        )
    ),
    case("y = GlobalMaxPool(x)", "Max", IMAGE),
    case("y = ReduceMean<axes=[-1,1], keepdims=0>(x)", "Mean", IMAGE),
    case("y = ReduceMax(x, a)", "Max", IMAGE, opset=18, a=[2]),
    case("y = Pad(x, p)", "Slice Pad", IMAGE, p=[0, 1, -1, 0, 0, 0, 2, -3]),
    case("y = Pad(x, p, , a)", "Pad", IMAGE, opset=18, p=[1, 2], a=[-1]),
    case("y = Slice(x, a, b, c, d)", "Slice", IMAGE, a=[0, -5], b=[END, 99], c=[0, 3], d=[1, 2]),
    case("a, b = Split<axis=1>(x, n) y = Concat<axis=1>(b, a)", "Slice Slice Concat", n=[1, 3]),
    case("y = Gather<axis=1>(x, i)", "Slice Reshape", "N,T,4", i=-1),
    case("y = Gather<axis=1>(x, i)", "Slice", i=[1, 2]),
    case("y = Resize(x, , s)", "Upsample", IMAGE, **DOUBLE),
    case('y = Resize<mode="linear">(x, , , s)', "Upsample", "1,4,7,8", s=[1, 4, 14, 8]),
    case("y = Resize(x, , s)", "Upsample", IMAGE, s=[1.0, 2, 2, 1]),
    case("y = Upsample(x, s)", "Upsample", IMAGE, opset=9, **DOUBLE),
    case("y = Upsample<scales=[1.0,1.0,3.0,3.0]>(x)", "Upsample", IMAGE, opset=7),
    case(
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
        "(x, r, s)",
        "Upsample",
        IMAGE,
        opset=11,
        r=(0,),
        **DOUBLE,
    ),
    case("a = Tanh(x) y = Sum(x, a, x)", "tanh Add Add"),
    case("a = Sub(c, x) b = Relu(a) y = Div(b, c)", "Affine relu Affine", c=(4,)),
    case("a = Identity(x) b, mask = Dropout(a) y = Neg(b)", "Affine"),
    case("y = Clip<min=0.0, max=6.0>(x)", "relu6", opset=9),
    case("y = Clip(x, , c)", "clip", c=0.5),
    case("y = PRelu(x, s)", "prelu", IMAGE, s=(4, 1, 1)),
    case("y = Selu<alpha=1.2, gamma=0.7>(x)", "elu Affine"),
    case("y = HardSigmoid<alpha=0.4, beta=0.3>(x)", "Affine clip"),
    case("y = Softmax<axis=1>(x)", "softmax", IMAGE),
    case("y = Softmax(x)", "Reshape softmax Reshape", IMAGE, opset=11),
    case("y = Softmax<axis=2>(x)", "Reshape softmax Reshape", IMAGE, opset=11),
    case("a = Squeeze(x, i) y = Unsqueeze(a, j)", "Reshape Reshape", "N,H,1,W", i=[2], j=[3]),
    case("y = Reshape(x, s)", "Reshape", IMAGE, s=[0, 0, -1]),
    case("y = Reshape(x, s)", "Reshape", IMAGE, s=[1, 2, 112]),
    case(
        "a = Transpose<perm=[0,3,1,2]>(x) y = Cast<to=1>(a)",
        "Cast",
        ports="(uint8[N,5,5,3] x) => (float[] y)",
    ),
    case(
        "a = Constant<value_floats=[1.0,2.0,3.0,4.0]>() b = Sqrt(a) y = Mul(x, b)",
        "Affine",
    ),
]

IDIOMS = [
    case("a = Sigmoid(x) y = Mul(a, x)", "swish"),
    case("a = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, a)", "hard_swish"),
    case("a = HardSigmoid(x) y = Mul(x, a)", "hard_sigmoid Multiply"),
    *(
        case(f"a = Add(x, three) b = Clip(a, zero, six) {rest}", kind, three=3.0, zero=0.0, six=6.0)
        for rest, kind in (
            ("y = Div(b, six)", "hard_sigmoid"),
            ("c = Div(b, six) y = Mul(x, c)", "hard_swish"),
            ("c = Mul(x, b) y = Div(c, six)", "hard_swish"),
        )
    ),
    case(
        "a = Mul(x, s) b = Add(a, half) c = Min(b, one) y = Max(c, zero)",
        "hard_sigmoid",
        **{"s": 0.2, "half": 0.5, "one": 1.0, "zero": 0.0},
    ),
    case("a = Relu(x) b = Min(a, six) y = Max(b, zero)", "relu6", six=6.0, zero=0.0),
    case("a = Relu(x) b = Neg(x) c = Relu(b) d = Mul(c, s) y = Add(a, d)", "prelu", s=(4,)),
    case(
        "p = Greater(x, zero) n = Not(p) a = Cast<to=1>(p) b = Cast<to=1>(n) e = Elu(x) "
        "f = Mul(s, e) g = Mul(f, b) h = Mul(a, e) y = Add(h, g)",
        "elu",
        zero=0.0,
        s=0.5,
    ),
    case("p = Greater(x, z) e = Elu(x) f = Mul(s, e) y = Where(p, e, f)", "elu", z=0.0, s=2.0),
    case("a = Sub(x, m) y = Div(a, d)", "Normaliser", m=(4,), d=(4,)),
    case(
        "a = Sub(x, m) b = Div(a, d) c = Mul(b, d2) y = Add(c, m)",
        "BatchNorm",
        **{"m": (4,), "d": (4,), "d2": (4,)},
    ),
    case(
        "a = MatMul(x, w) b = Add(a, t) c = Mul(b, s) d = Add(c, t) e = Mul(d, s) y = Add(e, t)",
        "Dense BatchNorm BatchNorm",
        **{"w": (4, 4), "s": (4,), "t": (4,)},
    ),
    case(
        "s = Shape<end=2>(x) r = Reshape(x, rows) m = MatMul(r, w) t = Concat<axis=0>(s, n) "
        "a = Reshape(m, t) y = Add(a, b)",
        "Dense",
        "N,T,4",
        **{"rows": [-1, 4], "n": [3], "w": (4, 3), "b": (3,)},
    ),
    case(
        "a = Unsqueeze(x, i) b = Tile(a, n) y = Reshape(b, s)",
        "Upsample",
        "N,3,4,2",
        **{"i": [3], "n": [1, 1, 1, 2, 1], "s": [0, 3, 8, 2]},
    ),
]


@pytest.mark.parametrize(("source", "expected"), LAYERS + IDIOMS)
def test_is_read_natively(source, expected, tmp_path):
    read = OnnxSource(source)
    assert kinds(read.graph) == expected
    result = edgeopt.export(source, tmp_path, formats="tflite,onnx")
    assert all(file.verified for file in result.files)
    (tensor,) = read.graph.inputs.values()
    x = np.random.default_rng(0).normal(size=[3, *(size or 5 for size in tensor.shape[1:])])
    (single,), (double,) = read.open([])([x]), read.open([], precise=True)([x])
    assert double.dtype == np.float64
    np.testing.assert_allclose(single, double, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "source",
    [
        model("a = MatMul(x, w) b = Mul(a, s) y = Add(b, t)", w=(4, 4), s=(4,), t=(4,)),
        model(
            f"a = MatMul(x, w) b = Unsqueeze<axes=[2]>(a) c = {bn('b')} y = Squeeze<axes=[2]>(c)",
            opset=8,
            w=(4, 4),
            **statistics(),
        ),
        model(
            f"a = MatMul(x, w) b = {bn('a')} c = Tanh(b) y = MatMul(c, w)", w=(4, 4), **statistics()
        ),
    ],
    ids=["as Mul and Add", "between Unsqueeze and Squeeze", "after a shared initializer"],
)
def test_a_disguised_bn_is_one_line_and_folds(source, tmp_path):
    before = source.SerializeToString()
    folded = edgeopt.export(source, tmp_path)
    assert [(layer.role, layer.outcome) for layer in folded.layers] == [("batch_norm", "folded")]
    assert set(folded["tflite"].ops) <= {"FULLY_CONNECTED", "TANH"}
    assert edgeopt.export(source, tmp_path, fuse=False)["onnx"].ops["BatchNormalization"] == 1
    assert source.SerializeToString() == before


def test_a_large_mean_is_still_subtracted_first(tmp_path):
    constants = {"m": [1e6, 0, 1, 2], "d": [1.0, 2, 3, 4], "w": (4, 3)}
    source = model("a = Sub(x, m) b = Div(a, d) y = MatMul(b, w)", **constants)
    assert edgeopt.export(source, tmp_path)["onnx"].ops == {"Add": 1, "Gemm": 1}


def test_float64_keeps_what_float32_loses():
    source = OnnxSource(model("a = Add(x, big) b = Relu(a) y = Sub(b, big)", big=1e9))
    x = np.full((2, 4), 0.25, np.float32)
    assert not source.open([])([x])[0].any()
    assert (source.open([], precise=True)([x])[0] == x).all()


@pytest.mark.parametrize("precise", [False, True])
def test_a_tap_has_the_shape_of_the_graph_at_any_batch(precise):
    source = OnnxSource(model("y = Softmax<axis=2>(x)", "2,3,4,5", opset=11))
    (softmax,) = (node for node in source.graph if node.op.kind == "softmax")
    x = np.random.default_rng(0).normal(size=(5, 3, 4, 5)).astype(np.float32)
    _, tapped = source.open([softmax.name], precise=precise)([x])
    np.testing.assert_array_equal(tapped, x.reshape(5, 3, 20))
