import pytest

from edgeopt.errors import UnsupportedError
from edgeopt.graph import Window, ops
from edgeopt.passes.lower_convolutions import lower_convolutions, lower_padding
from tests.graphs import assert_same, conv, graph_of, kinds, values

IMAGE, SAME, UNEVEN = (6, 7, 4), ((1, 1), (1, 1)), ((2, 0), (0, 1))


def pool(statistic, pads):
    return ops.Pool(statistic, Window.valid((3, 3)).with_pads(pads))


def transposed(size, strides, crops, groups=1):
    weights = ops.Weights.of(values(*size, 4 // groups, 2), values(2), groups)
    return ops.ConvTranspose.of(weights, Window.valid(size, strides).with_pads(crops))


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (conv(4, 2, pads=UNEVEN), ["Pad", "Conv"]),
        (pool("max", UNEVEN), ["Pad", "MaxPool"]),
        (pool("mean", UNEVEN), ["Pad", "AveragePool", "Affine"]),
        (transposed((3, 3), (2, 2), UNEVEN, groups=2), ["ConvTranspose", "Slice"]),
        # These need nothing.
        (conv(4, 2), ["Conv"]),
        (conv(4, 2, pads=SAME), ["Conv"]),
        (pool("mean", SAME), ["AveragePool"]),
    ],
)
def test_only_other_padding_than_same_becomes_an_operator(op, expected):
    after = lower_padding(graph := graph_of(IMAGE, [op]))
    assert kinds(after) == expected
    assert_same(graph, after, "tflite")


def test_an_unevenly_padded_average_needs_a_fixed_size():
    with pytest.raises(UnsupportedError, match="--input-shape"):
        lower_padding(graph_of((None, 7, 4), [pool("mean", UNEVEN)]))


@pytest.mark.parametrize(
    "op",
    [
        conv(4, 2, pads=SAME),
        conv(4, 8, groups=4),
        transposed((3, 2), (2, 3), UNEVEN),
        transposed((4, 4), (2, 2), SAME, groups=2),
    ],
)
def test_only_plain_unpadded_convolutions_are_left(op):
    after = lower_convolutions(graph := graph_of(IMAGE, [op]))
    (left,) = (node.op for node in after if isinstance(node.op, ops.Linear))
    assert type(left) is ops.Conv
    assert not left.window.padded
    assert left.weights.groups in (1, left.weights.outputs)
    assert_same(graph, after)
