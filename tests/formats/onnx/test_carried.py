"""What has no native form comes back out working, and the BNs around it still fold."""

import numpy as np
import onnx
import pytest
from onnx import helper

import edgeopt
from edgeopt.formats.onnx.source import OnnxSource
from tests.formats.onnx.models import bn, kinds, model, statistics

BRANCHES = """
    total = ReduceMean<keepdims=0>(w) positive = Greater(total, zero)
    c = If(positive) <
        then_branch = yes () => (float[N,4] y_2) { y_2 = Mul(b, gamma) },
        else_branch = no () => (float[N,4] out) { inner = Sin(b) out = Add(inner, x) }>
"""
LOOP = """
    c = Loop(count, , b) <body = step (int64 i, bool go, float[N,4] v) => (bool on, float[N,4] u) {
        on = Identity(go) t = Tanh(v) u = Add(t, b) }>
"""
BETWEEN = {
    "If": BRANCHES,
    "Loop": LOOP,
    "Gelu": "c = com.microsoft.Gelu(b)",
    "Normalizer": 'n = ai.onnx.ml.Normalizer<norm="L2">(b) c = Add(n, b)',
    "LayerNormalization": "c, , spread = LayerNormalization(b, gamma)",
    "SequenceAt": "s = SequenceConstruct(x, b) c = SequenceAt(s, last)",
    "Sin": "h = Cast<to=11>(b) s = Sin(h) c = Cast<to=1>(s)",
}


@pytest.mark.parametrize("kind", BETWEEN)
def test_bns_fold_on_both_sides(kind, tmp_path):
    body = f"a = MatMul(x, w) b = {bn('a')} {BETWEEN[kind]} d = {bn('c')} y = MatMul(d, w)"
    source = model(body, w=(4, 4), zero=0.0, count=2, last=-1, **statistics())
    source.graph.value_info.append(helper.make_tensor_value_info("c", 1, ["N", 4]))
    result = edgeopt.export(source, tmp_path)
    assert result["onnx"].verified and kind in result["onnx"].ops
    assert "BatchNormalization" not in result["onnx"].ops
    assert list(result.skipped) == ["tflite"]
    onnx.checker.check_model(str(result["onnx"].path))


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ('y = Pad<mode="reflect">(x, p)', {"p": [0, 0, 1, 1] * 2}),
        ("y = Pad(x, p, v)", {"p": [0, 0, 1, 1] * 2, "v": 1.0}),
        ("y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", {}),
        ("a, i = MaxPool<kernel_shape=[2,2]>(x) f = Cast<to=1>(i) y = Mul(a, f)", {}),
        ('y = Resize<mode="cubic">(x, , s)', {"s": [1.0, 1, 2, 2]}),
        ('y = Resize<mode="linear", antialias=1>(x, , s)', {"opset": 18, "s": [1.0, 1, 2, 2]}),
        ("y = Resize(x, , s)", {"s": [1.0, 1, 1.5, 2]}),
        ("y = Slice(x, a, b, c, a)", {"a": [-1], "b": [-99], "c": [2]}),
        ("y = Gather<axis=1>(x, i)", {"i": [2, 0]}),
        ("y = Softmax<axis=0>(x)", {}),
        ("y = Div(c, x)", {"c": 2.0}),
        ("y = Add(x, c)", {"c": (2, 4, 6, 6)}),
    ],
)
def test_an_option_without_a_native_form_is_carried(body, constants, tmp_path):
    result = edgeopt.export(model(body, "2,4,6,6", **constants), tmp_path)
    assert len(result.carried) == 1 and result["onnx"].max_error == 0


def test_sizes_that_depend_on_a_free_dimension_stay_free(tmp_path):
    """Pads to an even length, which does nothing at the size that verification uses."""
    body = "n = Shape<start=2>(x) odd = Mod(n, two) p = Concat<axis=0>(none, odd) y = Pad(x, p)"
    source = model(body, "N,4,T", two=[2], none=[0] * 5)
    result = edgeopt.export(source, tmp_path)
    assert edgeopt.load(result["onnx"].path)(np.ones((1, 4, 7))).shape == (1, 4, 8)
    assert "--input-shape" in result.skipped["tflite"]
    assert not edgeopt.export(source, tmp_path, input_shape=(4, 7)).skipped


def test_local_functions_are_inlined(tmp_path):
    function = """<domain: "local", opset_import: ["": 17]>
        Block (v, k) => (u) { t = MatMul(v, k) u = Tanh(t) }"""
    body = f"a = {bn('x')} y = local.Block(a, w)"
    source = model(body, functions=function, w=(4, 3), **statistics())
    assert edgeopt.export(source, tmp_path)["tflite"].ops == {"FULLY_CONNECTED": 1, "TANH": 1}


def test_an_embedding_is_verified_on_indices_in_its_table(tmp_path):
    ports = "(int64[N,5] x) => (float[N,5,3] y)"
    source = model("y = Gather(table, x)", ports=ports, table=(20, 3))
    assert OnnxSource(source).graph.carried()[0].op.table_rows == 20
    assert edgeopt.export(source, tmp_path)["onnx"].verified


def test_ports_and_metadata_are_kept(tmp_path):
    ports = (
        "(float[rows,4] z, float[rows,4] x) => "
        "(int64[rows,1] label, float[rows,4] y, float[rows,4] same, float[rows,4] x, float[2] c)"
    )
    body = "y = Sub(x, z) same = Identity(y) label = ArgMax<axis=1>(y) c = Neg(k)"
    source = model(body, ports=ports, k=(2,))
    source.doc_string, source.model_version = "A model.", 7
    helper.set_model_props(source, {"classes": "cat,dog"})
    written = onnx.load(edgeopt.export(source, tmp_path)["onnx"].path)
    onnx.checker.check_model(written, full_check=True)
    assert (written.graph.input, written.graph.output) == (source.graph.input, source.graph.output)
    assert written.metadata_props == source.metadata_props
    assert (written.doc_string, written.model_version) == ("A model.", 7)
    assert [opset.domain for opset in written.opset_import] == [""]


def test_unsorted_nodes_are_sorted():
    assert kinds(OnnxSource(model("y = Tanh(a) a = Relu(x)")).graph) == ["relu", "tanh"]
