"""ONNX's Conv in float64. ONNX Runtime has none, and the reference's im2col is slow."""

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper


def convolve(
    node: onnx.NodeProto, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None = None
) -> np.ndarray:
    """Follows the specification, and shares nothing with the reader that it helps to check."""
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    rank, groups, size = x.ndim - 2, given.get("group", 1), kernel.shape[2:]
    strides, dilations = (np.array(given.get(key, [1] * rank)) for key in ("strides", "dilations"))
    reach = dilations * (np.array(size) - 1) + 1
    pads = np.reshape(given.get("pads", [0, 0] * rank), (2, rank))
    if (rule := given.get("auto_pad", b"")).startswith(b"SAME"):
        total = np.maximum(
            (np.array(x.shape[2:]) - 1) // strides * strides + reach - x.shape[2:], 0
        )
        pads = np.array([total // 2, total - total // 2])[:: 1 if rule == b"SAME_UPPER" else -1]
    if pads.any():
        x = np.pad(x, [(0, 0), (0, 0), *pads.T])
    windows = sliding_window_view(x, tuple(reach), tuple(range(2, x.ndim)))
    windows = windows[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]
    # As (sample, group, the group's channels by taps, position), for one product a group.
    taps_first = np.moveaxis(windows, range(-rank, 0), range(2, 2 + rank))
    columns = taps_first.reshape(len(x), groups, kernel[0].size, -1)
    sums = kernel.reshape(groups, -1, kernel[0].size) @ columns
    result = sums.reshape(len(x), len(kernel), *windows.shape[2 : 2 + rank])
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)
