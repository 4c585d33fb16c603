import pytest

from edgeopt.formats.tflite.lowering import lowered
from edgeopt.graph import ops
from tests.graphs import assert_same, batch_norm, dense, graph_of, kinds


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.Activation("selu"), ["elu", "prelu"]),  # the scale went into the weights
        (ops.Activation("elu", 0.3), ["elu", "prelu"]),
        (ops.Activation("leaky_relu", 1.5), ["prelu"]),
        (ops.Activation("hard_sigmoid", 0.2), ["relu6"]),
        # TFLite has these.
        (ops.Activation("elu"), ["elu"]),
        (ops.Activation("leaky_relu", 0.2), ["leaky_relu"]),
    ],
)
def test_what_tflite_lacks_is_rewritten(op, expected):
    after = lowered(graph := graph_of([3], [dense(3, 4), op, dense(4, 2)]), fused=True)
    assert kinds(after) == ["Dense", *expected, "Dense"]
    assert_same(graph, after)


def test_an_unfused_model_keeps_its_batch_norm():
    graph = graph_of([3], [dense(3, 4), batch_norm(4), ops.Activation("selu"), dense(4, 2)])
    assert kinds(lowered(graph, fused=False)) == ["Dense", "BatchNorm", "elu", "prelu", "Dense"]
