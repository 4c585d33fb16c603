import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.graph import Window, ops
from edgeopt.passes.fold_affine import fold_affine, keep_large_subtractions
from tests.graphs import affine, assert_same, batch_norm, conv, dense, graph_of, kinds, run

RELU, ELU = ops.Activation("relu"), ops.Activation("elu")
IMAGE, PADDED = (6, 6, 3), ((1, 1), (1, 1))
MAX_POOL = ops.Pool("max", Window.valid((2, 2)))


def folded(graph, **options):
    after, folds = fold_affine(graph, **options)
    assert_same(graph, after)
    return kinds(after), [(fold.outcome, fold.ops) for fold in folds]


@pytest.mark.parametrize(
    ("sample", "chain"),
    [
        ([3], [dense(3, 4), batch_norm(4)]),
        ([3], [ELU, batch_norm(3), dense(3, 4)]),
        ([3], [dense(3, 4), RELU, affine([1, 2, 3, 4], 0)]),
        (IMAGE, [conv(3, 4), MAX_POOL, batch_norm(4, 4)]),
        (IMAGE, [ELU, batch_norm(3, 4), ops.Reshape((108,)), dense(108, 2)]),
    ],
)
def test_folds_whole(sample, chain):
    others = [op.kind for op in chain if not isinstance(op, ops.Affine)]
    assert folded(graph_of(sample, chain)) == (others, [("folded", 0)])


@pytest.mark.parametrize(
    ("sample", "chain", "result"),
    [
        ([3], [dense(3, 4), ELU, batch_norm(4), ELU, dense(4, 2)], ("kept", 2)),
        ([3], [dense(3, 4), RELU, affine(-2, 0)], ("kept", 1)),
        ([3], [batch_norm(3)], ("kept", 2)),
        (IMAGE, [ELU, batch_norm(3, 4), conv(3, 4, pads=PADDED)], ("reduced", 1)),
        (IMAGE, [conv(3, 4), MAX_POOL, batch_norm(4, 4, signs=-1)], ("reduced", 1)),
        (IMAGE, [conv(3, 4), affine(np.arange(1, 5)[:, None], 0, 4)], ("kept", 1)),
    ],
)
def test_keeps_what_the_algebra_demands(sample, chain, result):
    assert folded(graph_of(sample, chain))[1] == [result]


def test_an_output_ahead_of_it_is_not_changed():
    graph = graph_of([3], lambda add, x: (y := add(dense(3, 4), x), add(batch_norm(4), y)))
    assert folded(graph)[1] == [("kept", 2)]


def test_another_branch_undoes_it_but_not_for_int8():
    def build(add, x):
        y = add(dense(3, 4), x)
        return add(ELU, add(batch_norm(4), y)), add(dense(4, 2), y)

    assert folded(graph_of([3], build))[1] == [("folded", 0)]
    assert folded(graph_of([3], build), for_integers=True)[1] == [("kept", 2)]


def test_only_lowering_moves_when_the_source_is_kept():
    graph = graph_of([3], [batch_norm(3), dense(3, 4), affine(2, 0, role="lowering")])
    assert folded(graph, keep_source=True)[0] == ["BatchNorm", "Dense"]


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ([affine(1, -1e6), dense(3, 2)], ["Affine", "Dense"]),
        ([affine(1, -10), dense(3, 2)], ["Dense"]),
        ([dense(3, 3), ELU, affine(1, -1e6), dense(3, 2)], ["Dense", "elu", "Dense"]),
    ],
)
def test_a_large_mean_is_subtracted_first_only_from_raw_inputs(chain, expected):
    assert kinds(fold_affine(keep_large_subtractions(graph_of([3], chain)))[0]) == expected


STEPS = [RELU, ELU, dense(3, 3), conv(3, 3, pads=PADDED), conv(3, 3, (1, 1))]
STEPS += [batch_norm(3, 4), batch_norm(3, 4, np.array([1, -1, 1])), affine(0, 1, 4), ops.Add()]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), min_size=2, max_size=8))
def test_any_graph_keeps_its_values_and_gains_no_operation(steps):
    def build(add, x):
        tensors = [x]
        for op, other in steps:
            joined = [tensors[other % len(tensors)]] if isinstance(op, ops.Add) else []
            tensors.append(add(op, tensors[-1], *joined))
        return tensors[-1]

    def cost(graph):
        return sum(node.op.map.cost for node in graph if isinstance(node.op, ops.Affine))

    graph = graph_of((3, 3, 3), build)
    after, _ = fold_affine(graph)
    assert cost(after) <= cost(graph)
    (old,), (new,) = run(graph), run(after)
    np.testing.assert_allclose(new, old, atol=1e-4 * max(np.abs(old).max(), 1))
