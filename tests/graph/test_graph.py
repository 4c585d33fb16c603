import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.graph import AffineMap, Blocked, Names, QuantParams, Window, ops
from tests.graphs import affine, dense, graph_of, kinds, values

RELU, TANH = ops.Activation("relu"), ops.Activation("tanh")
quick = settings(derandomize=True, database=None, deadline=None)


def test_a_name_is_never_given_twice():
    names = Names(["a", "a_2"])
    assert [names.fresh(wish) for wish in ("a", "a", "a_3", "b")] == ["a_3", "a_4", "a_3_2", "b"]


def test_a_rewrite_drops_unused_nodes_and_leaves_the_original():
    graph = graph_of([3], lambda add, x: (add(TANH, x), add(RELU, x))[1])
    assert kinds(graph.rewritten()) == ["relu"]
    assert kinds(graph.rewritten(lambda new, node, inputs: new.add("t", TANH, *inputs))) == ["tanh"]
    assert kinds(graph) == ["tanh", "relu"]


def test_bypassing_a_node_moves_its_readers_and_its_outputs():
    graph = graph_of([3], lambda add, x: (y := add(affine(1, 0), x), add(ops.Add(), y, x)))
    graph.bypass(graph["Affine"])
    x = graph.inputs["x"]
    assert (graph.outputs["y0"], graph["Add"].inputs, x.readers) == (x, [x, x], [graph["Add"]])


def test_a_tensor_with_another_use_has_no_only_reader():
    graph = graph_of([3], lambda add, x: (y := add(RELU, x), add(TANH, y)))
    assert graph.only_reader(graph.inputs["x"]) is graph["relu"]
    assert graph.only_reader(graph.outputs["y0"]) is None


def test_the_tail_ends_at_the_last_weights():
    graph = graph_of([3], [RELU, dense(3, 2), TANH, ops.Softmax(1)])
    assert [node.op.kind for node in graph.tail(graph.outputs.values())] == ["tanh", "softmax"]


@quick
@given(st.integers(0, 1000))
def test_affine_maps_compose_and_invert(seed):
    first, second = (AffineMap.of(2 + values(3, seed=s) ** 2, values(3), 2) for s in (seed, 1))
    x = values(5, 3, seed=seed)
    np.testing.assert_allclose(first.then(second)(x), second(first(x)))
    np.testing.assert_allclose(first.inverse()(first(x)), x, atol=1e-12)


def test_a_zero_scale_has_no_inverse():
    with pytest.raises(Blocked):
        AffineMap.of([1, 0], 0, 2).inverse()


@quick
@given(st.integers(1, 40), st.integers(1, 7), st.integers(1, 4), st.integers(1, 3))
def test_same_padding_gives_one_output_for_each_stride(length, size, stride, dilation):
    window = Window.valid((size,), (stride,), (dilation,)).same((length,))
    assert window.outputs((length,)) == (-(-length // stride),)
    assert window.is_same((length,))


@quick
@given(st.floats(-1e4, 1e4), st.floats(1e-3, 1e4))
def test_quantizing_keeps_zero_exact_and_errs_by_under_a_step(low, width):
    quant, x = QuantParams.covering(low, low + width), np.linspace(low, low + width, 50)
    assert quant.real(quant.quantize(0)) == 0
    assert np.abs(quant.real(quant.quantize(x)) - x).max() <= quant.scale
