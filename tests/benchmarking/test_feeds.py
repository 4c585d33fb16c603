import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt import EdgeoptError
from edgeopt.benchmarking.preparing import make_feeds
from edgeopt.runtimes.base import FREE_DIMENSION, Spec

SPECS = st.builds(
    Spec,
    st.just("x"),
    st.lists(st.none() | st.integers(1, 4), max_size=3).map(tuple),
    st.sampled_from(["float32", "float16", "int8", "uint8", "int64", "bool"]).map(np.dtype),
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(SPECS, min_size=1, max_size=3))
def test_random_feeds_fit_their_inputs_and_vary(specs):
    for spec, stack in zip(specs, make_feeds(specs, {}, None), strict=True):
        assert (stack.dtype, stack.ndim) == (spec.dtype, len(spec.shape) + 1)
        for axis, size in enumerate(spec.shape):
            assert stack.shape[axis + 1] == (size or (FREE_DIMENSION if axis else 1))
        assert (stack != stack[0]).any()


def test_data_sets_free_dimensions_and_fills_a_fixed_batch():
    rows = np.arange(15.0).reshape(3, 5)
    (stack,) = make_feeds([Spec("x", (2, None), np.dtype("float32"))], {}, rows)
    np.testing.assert_array_equal(stack[:2], [rows[[0, 1]], rows[[2, 0]]])


def test_real_values_are_quantized_for_a_quantized_input():
    spec = Spec("x", (None, 3), np.dtype("int8"))
    (stack,) = make_feeds([spec], {"x": (0.5, -10)}, np.array([[0.0, 1.4, 900.0]]))
    assert stack[0].tolist() == [[-10, -7, 127]]


def test_text_inputs_are_refused_by_name():
    with pytest.raises(EdgeoptError, match="'words' is not numeric"):
        make_feeds([Spec("words", (None,), np.dtype(object))], {}, None)
