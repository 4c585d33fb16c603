import pytest

from edgeopt.graph import ops
from edgeopt.graph.functions import op
from edgeopt.passes.fuse_idioms import fuse_idioms
from edgeopt.passes.patterns import match
from tests.graphs import affine, assert_same, dense, graph_of, kinds, values

RELU, RELU6, SIGMOID = (ops.Activation(name) for name in ("relu", "clip", "sigmoid"))
TIMES, UNIT_CLIP = ops.Multiply(), ops.Activation("clip", bounds=(0, 1))


def ramp(add, x, shift=3):
    return add(RELU6, add(affine(1, shift), x))


def prelu(add, x, mirror=-1):
    negative = add(affine([-0.1, 0.2, -0.3], 0), add(RELU, add(affine(mirror, 0), x)))
    return add(ops.Add(), negative, add(RELU, x))


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda add, x: add(TIMES, x, add(SIGMOID, x)), "swish"),
        (lambda add, x: add(TIMES, add(SIGMOID, x), x), "swish"),
        (lambda add, x: add(affine(1 / 6, 0), ramp(add, x)), "hard_sigmoid"),
        ([affine(0.2, 0.5), UNIT_CLIP], "hard_sigmoid"),
        (lambda add, x: add(affine(1 / 6, 0), add(TIMES, x, ramp(add, x))), "hard_swish"),
        (lambda add, x: add(TIMES, x, add(affine(1 / 6, 0), ramp(add, x))), "hard_swish"),
        (prelu, "prelu"),
        ([RELU, ops.Activation("clip", bounds=(-1, 6))], "relu6"),
        ([affine([1, 2, 3], 0), affine(1, [3, 2, 1])], "BatchNorm"),
        ([affine(1, [3, 2, 1]), affine([1, 2, 3], 0)], "Normaliser"),
        ([ops.Dense(ops.Weights.of(values(3, 2), None)), affine(1, [1, 2])], "Dense"),
    ],
)
def test_an_idiom_becomes_one_layer(build, kind):
    after = fuse_idioms(graph := graph_of([3], build))
    assert kinds(after) == [kind]
    assert_same(graph, after)


@pytest.mark.parametrize(
    "build",
    [
        lambda add, x: add(TIMES, add(RELU, x), add(SIGMOID, x)),  # two different inputs
        lambda add, x: add(ops.Add(), x, add(SIGMOID, x)),
        lambda add, x: add(affine(1 / 6, 0), ramp(add, x, 3.001)),
        lambda add, x: add(affine(1 / 6, 1), ramp(add, x)),
        lambda add, x: add(TIMES, x, add(ops.Activation("hard_sigmoid", 0.2), x)),
        [affine([0.1, 0.2, 0.3], 0.5), UNIT_CLIP],  # a slope for each channel
        lambda add, x: prelu(add, x, mirror=-2),
        [ops.Activation("clip", bounds=(2, 3)), UNIT_CLIP],
        [dense(3, 2), affine(1, [1, 2])],  # it has a bias already
        lambda add, x: (y := add(affine([1, 2, 3], 0), x), add(affine(1, [3, 2, 1]), y)),
    ],
)
def test_a_near_miss_stays_as_it_is(build):
    graph = graph_of([3], build)
    assert kinds(fuse_idioms(graph)) == kinds(graph)


def test_an_inner_result_with_another_use_is_still_computed():
    graph = graph_of([3], lambda add, x: (gate := add(SIGMOID, x), add(TIMES, x, gate)))
    after = fuse_idioms(graph)
    assert kinds(after) == ["sigmoid", "swish"]
    assert_same(graph, after)


def test_only_sums_and_products_match_either_way_round():
    for joint, count in (ops.Add(), 1), (ops.Add(subtract=True), 0):
        graph = graph_of([3], lambda add, x, joint=joint: add(joint, add(RELU, x), x))
        pattern = getattr(op, joint.kind)("x", op.relu("x"))
        assert len(list(match(pattern, graph.outputs["y0"], {}))) == count


@pytest.mark.parametrize(("second", "found"), [(2, [2]), (3, [])])
def test_a_repeated_name_needs_equal_constants(second, found):
    output = graph_of([3], [affine(2, 0), affine(second, 0)]).outputs["y0"]
    pattern = op.Affine(op.Affine("x", scale="s"), scale="s")
    assert [each["s"].item() for each in match(pattern, output, {})] == found
