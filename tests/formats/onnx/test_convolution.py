import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from edgeopt.formats.onnx.reference import convolve, in_runtime


@st.composite
def convolutions(draw):
    rank, groups = draw(st.integers(1, 3)), draw(st.integers(1, 3))

    def sizes(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    options = {"group": groups, "strides": sizes(1, 3)}
    if rule := draw(st.sampled_from([None, None, "VALID", "SAME_UPPER", "SAME_LOWER"])):
        options["auto_pad"] = rule
    else:  # ONNX Runtime takes no dilations beside auto_pad
        options |= {"pads": sizes(0, 2, 2 * rank), "dilations": sizes(1, 2)}
    inputs, outputs = sizes(1, 3, 2)
    shapes = {
        "x": (2, groups * inputs, *sizes(5, 8)),
        "w": (groups * outputs, inputs, *sizes(1, 3)),
    }
    if draw(st.booleans()):
        shapes["b"] = (groups * outputs,)
    return helper.make_node("Conv", list(shapes), ["y"], **options), shapes


@settings(max_examples=300, derandomize=True, deadline=None)
@given(convolutions())
def test_it_agrees_with_onnx_runtime(case):
    node, shapes = case
    generator = np.random.default_rng(0)
    arrays = {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    (expected,) = in_runtime(node, {}, arrays, {"": 17}).session.run(None, {})
    actual = convolve(node, *(array.astype(float) for array in arrays.values()))
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4)
