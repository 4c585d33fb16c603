import pytest

from edgeopt.graph import ops
from edgeopt.passes.propagate_layout import propagate_layout
from tests.graphs import assert_same, batch_norm, conv, dense, graph_of, kinds

FIRST, LAST = ops.Transpose.channels_first(4), ops.Transpose.channels_last(4)
ELU, IMAGE = ops.Activation("elu"), (6, 7, 3)


@pytest.mark.parametrize(
    ("chain", "transposes"),
    [
        ([FIRST, ELU, LAST], 0),
        ([conv(3, 4), FIRST, ELU, ops.Pad(((0, 0), (0, 0), (1, 1), (1, 1))), LAST, conv(4, 2)], 0),
        ([FIRST, ops.Reduce("mean", (2, 3))], 0),
        ([FIRST, ELU], 1),  # the output is in the other order
        ([ops.Transpose((0, 2, 1, 3)), conv(3, 4)], 1),  # so is what the convolution reads
        ([FIRST, ops.Reshape((18, 7)), ELU], 1),  # the reshape joins axes that are stored apart
    ],
)
def test_data_moves_only_where_it_must(chain, transposes):
    after = propagate_layout(graph := graph_of(IMAGE, chain))
    assert kinds(after).count("Transpose") == transposes
    assert_same(graph, after)


def test_nchw_takes_one_transpose_at_each_end():
    graph = graph_of(IMAGE, [conv(3, 4), batch_norm(4, 4), dense(4, 5), conv(5, 2)])
    after = propagate_layout(graph, channels_first=True)
    assert kinds(after) == ["Transpose", "Conv", "BatchNorm", "Conv", "Conv", "Transpose"]
    assert after["Conv"].output.shape == (None, 4, 4, 5)


def test_a_sequence_becomes_one_row_for_a_format_without_1d():
    graph = graph_of((9, 3), [conv(3, 4, (3,)), ELU, conv(4, 2, (3,))])
    after = propagate_layout(graph, only_2d=True)
    assert kinds(after) == ["Reshape", "Conv", "elu", "Conv", "Reshape"]
    assert_same(graph, after)
