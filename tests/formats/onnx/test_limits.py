"""Small files that would take a lot of memory, when exported and when only run."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import edgeopt
from edgeopt.errors import EdgeoptError
from edgeopt.exporting.registry import screen_exported
from edgeopt.formats.onnx.source import OnnxSource
from tests.formats.onnx.models import FIXTURES, bn, model, statistics

HUGE = [10**5, 10**5]
USE_A = "b = ReduceSum<keepdims=0>(a) y = Add(x, b)"
BRANCH = "g () => (float[] a) { a = ConstantOfShape(s) }"


def sparse(size):
    source = model(USE_A)
    values = numpy_helper.from_array(np.ones(1, np.float32), "a")
    indices = numpy_helper.from_array(np.zeros(1, np.int64))
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, size))
    return source


def doubling(steps):
    body = (f"n{n} = Neg(c{n}) c{n + 1} = Concat<axis=0>(c{n}, n{n})" for n in range(steps))
    return model(f"{' '.join(body)} a = Neg(c{steps}) {USE_A}", c0=(4,))


def external(**entries):
    source = onnx.load(FIXTURES / "conv_view_external.onnx", load_external_data=False)
    for entry in (entry for tensor in source.graph.initializer for entry in tensor.external_data):
        entry.value = entries.get(entry.key, "data" if entry.key == "location" else entry.value)
    return source


def rereading(count):
    source = model("y = Relu(x)")
    for index in range(count):
        tensor = source.graph.initializer.add(name=f"w{index}", data_location="EXTERNAL")
        tensor.external_data.add(key="location", value="data")
    return source


BAD = {
    "fill": (model(f"a = ConstantOfShape(s) {USE_A}", s=HUGE), "'a' is 100000x100000, too large"),
    "computed": (model(f"t = Mul(s, s) a = ConstantOfShape(t) {USE_A}", s=[10**5]), "too large"),
    "expand": (model(f"a = Expand(c, s) {USE_A}", c=1.0, s=HUGE), "too large"),
    "tile": (model(f"a = Tile(c, s) {USE_A}", c=(1, 1), s=HUGE), "too large"),
    "range": (model(f"a = Range(c, d, c) {USE_A}", c=1.0, d=1e10), "too large"),
    "doubling": (doubling(40), "too large"),
    "sparse": (sparse(HUGE), "sparse tensor 'a' is .* too large"),
    "branch": (
        model(f"a = If<then_branch={BRANCH}, else_branch={BRANCH}>(c) {USE_A}", c=True, s=HUGE),
        "too large",
    ),
    "input": (model("y = Relu(x)", "N,100000,100000"), "'x' is .* too large"),
    "free size": (model("y = Pad(x, p)", "N,L", p=[0, 0, 0, 10**9]), "Pad 'y' is .* too large"),
    "padding": (
        model(f"y = Conv<pads={HUGE * 2}, strides={HUGE}>(x, w)", "N,1,2,2", w=(1, 1, 1, 1)),
        "padding of Conv 'y'",
    ),
    "stride": (model(f"y = Conv<strides=[{2**40}]>(x, w)", "N,1,2", w=(1, 1, 1)), "step of Conv"),
    "cycle": (model("a = Add(x, y) y = Relu(a)"), "cycle through"),
    "nan": (model("y = MatMul(x, w)", w=np.full((4, 3), np.nan)), "'w' hold NaN"),
    "infinity": (model("y = MatMul(x, w)", w=np.full((4, 3), np.inf)), "MatMul 'y' holds NaN"),
    "variance": (model(f"y = {bn('x')}", **statistics() | {"variance": [-1.0] * 4}), "variance"),
    "offset": (external(offset="-8"), "must be whole, .*offset"),
    "length": (external(length=str(10**12)), "must be whole, .*length"),
    "rereading": (rereading(2000), "over and over"),
}


@pytest.mark.parametrize("open_file", [edgeopt.inspect, screen_exported])
@pytest.mark.parametrize("name", BAD)
def test_is_refused(name, open_file, tmp_path):
    source, cause = BAD[name]
    (tmp_path / "data").write_bytes(bytes(1 << 20))
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
    with pytest.raises(EdgeoptError, match=cause):
        open_file(tmp_path / "m.onnx")


@pytest.mark.parametrize("open_file", [edgeopt.inspect, screen_exported])
@pytest.mark.parametrize("route", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused_though_it_exists(route, open_file, tmp_path):
    (outside := tmp_path / "data").write_bytes(bytes(1 << 20))
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(outside)
    location = {"parent": "../data", "absolute": str(outside), "link": "link"}[route]
    (folder / "m.onnx").write_bytes(external(location=location).SerializeToString())
    with pytest.raises(EdgeoptError, match="inside the model's folder"):
        open_file(folder / "m.onnx")


def test_what_only_cannot_be_exported_still_runs(tmp_path):
    onnx.save(sparse([2, 2]), tmp_path / "m.onnx")
    screen_exported(tmp_path / "m.onnx")
    np.testing.assert_array_equal(edgeopt.load(tmp_path / "m.onnx")(np.zeros((1, 4))), [[1] * 4])


def test_infinite_bounds_and_masks_are_exported(tmp_path):
    body = "a = Clip(x, low, high) b = Add(a, mask) y = Relu(b)"
    source = model(body, low=-np.inf, high=1.0, mask=[0, 0, -np.inf, 0])
    (file,) = edgeopt.export(source, tmp_path, formats="onnx").files
    np.testing.assert_allclose(edgeopt.load(file.path)(np.full((1, 4), 2)), [[1, 1, 0, 1]])


@pytest.mark.parametrize(("start", "step", "kept"), [(0, 2**40, [0]), (-(2**40), 2, [0, 2])])
def test_a_slice_may_reach_past_32_bits(start, step, kept, tmp_path):
    source = model("y = Slice(x, s, e, a, t)", "N,L", s=[start], e=[4], a=[1], t=[step])
    for file in edgeopt.export(source, tmp_path, formats="tflite,onnx").files:
        np.testing.assert_array_equal(edgeopt.load(file.path)(np.arange(6)[None]), [kept])


def test_subgraphs_nested_too_deeply(tmp_path):
    source = model("y = Relu(x)")
    graph = source.graph
    for _ in range(200):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.name = "innermost"
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
    with pytest.raises(EdgeoptError, match="nests its subgraphs too deeply"):
        OnnxSource(tmp_path / "m.onnx")


def test_a_name_cannot_break_the_message_into_lines():
    source = model("y = Relu(x)")
    source.graph.node[0].input[0] = "two\nlines"
    with pytest.raises(EdgeoptError, match=r"nothing defines tensor 'two\\nlines'"):
        edgeopt.inspect(source)


def test_bench_refuses_a_huge_constant_and_export_an_empty_output(tmp_path):
    def saved(name, size):
        text = f"""<ir_version: 7, opset_import: ["": 13]> g (float[1, 1] x) => (float[N, N] y)
            <int64[2] size = {{{size}, {size}}}> {{ y = Expand(x, size) }}"""
        onnx.save(onnx.parser.parse_model(text), tmp_path / name)
        return tmp_path / name

    with pytest.raises(EdgeoptError, match="too large"):
        edgeopt.bench(saved("huge.onnx", 400_000))
    with pytest.raises(EdgeoptError, match="no values"):
        edgeopt.export(saved("empty.onnx", 0), tmp_path / "out", formats="onnx")
