import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.data.dataset import Dataset
from edgeopt.data.loading import load_inputs
from edgeopt.errors import EdgeoptError
from edgeopt.runtimes.base import Spec


def spec(*shape, name="input", dtype="float32"):
    return Spec(name, (None, *shape), np.dtype(dtype))


def samples(*shape, rows=5):
    return np.arange(rows * math.prod(shape)).reshape(rows, *shape)


GREY = [(28, 28), (784,), (28, 28, 1), (1, 28, 28)]


@pytest.mark.parametrize(
    ("stored", "wanted", "expected"),
    [(stored, wanted, wanted) for stored in GREY for wanted in GREY]
    + [
        ((4, 6), (None, None, 1), (4, 6, 1)),
        ((4, 6, 3), (None, None, 3), (4, 6, 3)),
        ((4, 6, 3), (72,), (72,)),
        ((), (1,), (1,)),
    ],
)
def test_unambiguous_reshapes(stored, wanted, expected):
    [x] = load_inputs(samples(*stored), [spec(*wanted)], 100)
    np.testing.assert_array_equal(x, np.float32(samples(*expected)), strict=True)


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        ((8, 8, 3), (3, 8, 8)),
        ((192,), (8, 8, 3)),
        ((4, 6), (6, 4)),
        ((64,), (65,)),
        ((64,), (None, None, 1)),
    ],
)
def test_other_shapes_are_named(stored, wanted):
    with pytest.raises(EdgeoptError) as caught:
        load_inputs(samples(*stored), [spec(*wanted)], 100)
    assert str(stored) in str(caught.value)
    assert str(wanted) in str(caught.value)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(np.nan, "float32"), (np.inf, "float32"), (1e300, "float32"), (0.5, "int32"), (200, "int8")],
)
def test_values_that_the_type_cannot_hold(value, dtype):
    x = np.zeros((5, 3))
    x[3, 2] = value
    with pytest.raises(EdgeoptError, match="row 3, column 2"):
        load_inputs(x, [spec(3, dtype=dtype)], 100)


def test_rows_are_a_repeatable_spread_over_the_test_part():
    data = Dataset("d", -samples(1), None, samples(1, rows=1000))
    [first], [second] = (load_inputs(data, [spec(1)], 20) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert 0 <= first.min() < 250 < 750 < first.max()


@settings(derandomize=True, max_examples=40, deadline=None)
@given(rows=st.integers(1, 60), limit=st.integers(1, 60), by_name=st.booleans())
def test_several_inputs_stay_aligned(rows, limit, by_name):
    a = samples(1, rows=rows)
    source = {"b": -a, "a": a} if by_name else [a, -a]
    first, second = load_inputs(source, [spec(1, name="a"), spec(1, name="b", dtype="i4")], limit)
    assert len(np.unique(first)) == len(first) == min(rows, limit)
    np.testing.assert_array_equal(second, np.int32(-first), strict=True)


def test_npz_named_as_the_inputs(tmp_path):
    np.savez(tmp_path / "d.npz", a=samples(2), b=samples(3), short=samples(3, rows=4))
    a, b = spec(2, name="a"), spec(3, name="b")
    assert [x.shape for x in load_inputs(tmp_path / "d.npz", [b, a], 4)] == [(4, 3), (4, 2)]
    with pytest.raises(EdgeoptError, match="arrays named a, c"):
        load_inputs(tmp_path / "d.npz", [a, spec(3, name="c")], 4)
    with pytest.raises(EdgeoptError, match=r"\[5, 4\] rows"):
        load_inputs(tmp_path / "d.npz", [a, spec(3, name="short")], 4)
