import pytest

from edgeopt.graph import Window, ops
from edgeopt.passes.simplify import absorb_transposes, separate_outputs, simplify
from tests.graphs import assert_same, batch_norm, conv, dense, graph_of, kinds

IMAGE, ELU, FLATTEN = (4, 5, 3), ops.Activation("elu"), ops.Reshape((60,))
BORDER = ((0, 0), (1, 2), (0, 1), (0, 0))
FIRST = ops.Transpose.channels_first(4)


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ([FLATTEN, ops.Reshape((6, 10))], ["Reshape"]),
        ([ELU, FLATTEN, ops.Reshape(IMAGE)], ["elu"]),
        ([ELU, ops.Slice((slice(None),) * 4), ops.Cast("float32")], ["elu"]),
        ([ELU, ops.Pool("max", Window.valid((1, 1)))], ["elu"]),
        ([ops.Pad(BORDER), conv(3, 2)], ["Conv"]),
        ([ops.Reduce("mean", (1, 2)), ops.Reshape((1, 1, 3))], ["Mean"]),
        # These must stay.
        ([ops.Pad(((0, 0), (0, 0), (0, 0), (1, 0))), conv(4, 2)], ["Pad", "Conv"]),
        ([ops.Pad(BORDER), ops.Pool("max", Window.valid((2, 2)))], ["Pad", "MaxPool"]),
        ([ops.Pool("max", Window.valid((1, 1), (2, 2)))], ["MaxPool"]),
        ([ops.Reduce("mean", (1, 2)), ops.Reshape((3, 1))], ["Mean", "Reshape"]),
    ],
)
def test_simplify(chain, expected):
    after = simplify(graph := graph_of(IMAGE, chain), merge_pads=True)
    assert kinds(after) == expected
    assert_same(graph, after)


@pytest.mark.parametrize(("value", "merge_pads"), [(0.0, False), (-1.0, True)])
def test_a_pad_stays_if_asked_or_if_not_of_zeros(value, merge_pads):
    graph = graph_of(IMAGE, [ops.Pad(BORDER, value), conv(3, 2)])
    assert kinds(simplify(graph, merge_pads=merge_pads)) == ["Pad", "Conv"]


@pytest.mark.parametrize(
    ("sample", "chain", "absorbed"),
    [
        (IMAGE, [FIRST, FLATTEN, batch_norm(60), dense(60, 2)], True),
        ([2], [dense(2, 60), ELU, ops.Reshape(IMAGE), batch_norm(3, 4), FIRST], True),
        (IMAGE, [FIRST, FLATTEN, ELU], False),
        (IMAGE, [FIRST, FLATTEN, ops.Softmax(1), dense(60, 2)], False),
    ],
)
def test_a_dense_takes_over_a_transpose(sample, chain, absorbed):
    after = absorb_transposes(graph := graph_of(sample, chain))
    assert ("Transpose" not in kinds(after)) == absorbed
    assert_same(graph, after)


def test_each_output_gets_a_tensor_of_its_own():
    graph = separate_outputs(graph_of([3], lambda add, x: (x, y := add(ELU, x), y)))
    assert len({*graph.inputs.values(), *graph.outputs.values()}) == 4
    assert kinds(graph).count("Reshape") == 2
