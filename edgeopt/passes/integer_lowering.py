"""Rewrites the int8 operators that TFLite lacks, in terms that XNNPACK and TFLite Micro run.

    elu(x, a)        = leaky(elu(x, 1), a)
    leaky(x, a > 1)  = -a * leaky(-x, 1 / a)        the factor folds into the next weights
    hard_sigmoid(x)  = a x + 1/2                    on a grid that ends at 0 and 1
    hard_swish(x)    = x (x + 3) / 6                the sum on a grid that ends at 0 and 6

int8 PRELU would serve for the first two, but is not delegated; nor is int8 HARD_SWISH. The negation
is a MUL, because LiteRT's int8 NEG ignores the zero point.
"""

from dataclasses import replace

import numpy as np

from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.grids import Grid
from edgeopt.graph.maps import Map, constant
from edgeopt.graph.window import Window


def lower_integers(graph: Graph) -> Graph:
    return graph.rewritten(_activation).rewritten(_absorbing_factors).rewritten(_affine).rewritten()


def _times(factor: float, rank: int) -> ops.Affine:
    return ops.Affine(Map.of(factor, 0, rank), "lowering")


def _activation(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    op, grid, name = node.op, node.output.grid, node.name
    if not isinstance(op, ops.Activation) or not grid:
        return None
    (tensor,) = inputs
    if op.function == "swish":
        gate = graph.add(
            f"{name}/gate", ops.Activation("sigmoid"), tensor, grid=Grid(1 / 256, -128)
        )
        return graph.add(name, ops.Multiply(), tensor, gate, grid=grid)
    if op.function == "hard_swish":
        shift = ops.Affine(Map.of(1, 3, tensor.rank))
        gate = graph.add(f"{name}/gate", shift, tensor, grid=Grid.covering(0, 6))
        sixfold = graph.add(name, ops.Multiply(), tensor, gate, grid=grid.times(6))
        return graph.add(f"{name}/scale", _times(1 / 6, tensor.rank), sixfold, grid=grid)
    if op.function == "hard_sigmoid":
        line = ops.Affine(Map.of(op.alpha, 0.5, tensor.rank))
        return graph.add(name, line, tensor, grid=grid)
    if op.function in ("relu", "clip") and (tensor.grid != grid or op.kind == "clip"):
        # The grid's ends do the clipping. RELU6 itself would not move the values onto it.
        return graph.add(name, ops.Requantize(grid), tensor)
    if op.function not in ("elu", "selu", "leaky_relu") or (op.function, op.alpha) == ("elu", 1):
        return None
    factor, slope = (ops.SELU_SCALE, ops.SELU_ALPHA) if op.function == "selu" else (1.0, op.alpha)
    if op.function != "leaky_relu":
        low = max(grid.low / factor / slope, -1) if slope > 0 else -1
        unit = Grid.covering(low, grid.high / factor)
        tensor, name = graph.add(name, ops.Activation("elu"), tensor, grid=unit), f"{name}/alpha"
    if slope <= 0:
        prelu = ops.Activation("prelu", slopes=constant(slope, tensor.rank))
        return graph.add(name, prelu, tensor, grid=grid)
    if slope <= 1:
        return graph.add(name, ops.Activation("leaky_relu", slope), tensor, grid=grid)
    assert tensor.grid
    factor *= -slope
    tensor = graph.add(
        f"{name}/negate", _times(-1, tensor.rank), tensor, grid=tensor.grid.times(-1)
    )
    gentle = ops.Activation("leaky_relu", 1 / slope)
    tensor = graph.add(name, gentle, tensor, grid=grid.times(1 / factor))
    return graph.add(f"{name}/scale", _times(factor, tensor.rank), tensor, grid=grid)


def _absorbing_factors(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    """Weights take over the factor ahead of them, past a reshape too."""
    if not isinstance(node.op, ops.Linear):
        return None
    (tensor,) = inputs
    reshaped = tensor.producer and isinstance(tensor.producer.op, ops.Reshape)
    before = tensor.producer.input.producer if reshaped and tensor.producer else tensor.producer
    if not (before and tensor.grid and isinstance(before.op, ops.Affine)):
        return None
    change = before.op.map
    if before.op.role != "lowering" or change.shifts or change.axes:
        return None
    unscaled = before.input
    if reshaped:
        unscaled = graph.add(f"{node.name}/reshape", ops.Reshape(tensor.shape[1:]), unscaled)
    op = node.op.absorb_input(Map.of(change.scale.item(), 0, tensor.rank))
    return graph.add(node.name, op, unscaled, grid=node.output.grid)


def _affine(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    """A MUL's constant has one scale for all channels, so a depthwise kernel is more exact."""
    op, grid = node.op, node.output.grid
    if not isinstance(op, ops.Affine) or not grid or not op.map.scales:
        return None
    (tensor,), change = inputs, op.map
    channels, window = tensor.shape[-1] or 0, (1,) * (tensor.rank - 2)
    if len(window) in (1, 2) and change.axes == {tensor.rank - 1}:
        scale, shift = (np.broadcast_to(a.ravel(), channels) for a in (change.scale, change.shift))
        weights = ops.Weights.of(scale.reshape(*window, 1, channels), shift, channels)
        return graph.add(node.name, ops.Conv(weights, Window.valid(window)), tensor, grid=grid)
    # Beside a port, features can differ by any factor, so each becomes a channel of its own.
    sample = tensor.shape[1:]
    if change.scale.size > 1 and None not in sample and tensor.grid and _follows_a_port(node):
        sizes = [size or 0 for size in sample]
        scale, shift = (np.broadcast_to(a[0], sizes).ravel() for a in (change.scale, change.shift))
        # Where one step of the input spans the whole output many times over, nothing is left.
        heard = np.abs(scale) * tensor.grid.scale < 16 * (grid.high - grid.low)
        weights = ops.Weights.of((scale * heard).reshape(1, 1, 1, -1), shift * heard, len(scale))
        tensor = graph.add(f"{node.name}/features", ops.Reshape((1, 1, len(scale))), tensor)
        tensor = graph.add(node.name, ops.Conv(weights, Window.valid((1, 1))), tensor, grid=grid)
        return graph.add(f"{node.name}/restore", ops.Reshape(sample), tensor)
    if not change.shifts:
        return None
    between = Grid.covering(grid.low - change.shift.max(), grid.high - change.shift.min())
    if tensor.grid and change.scale.size == 1 and change.scale.item():
        between = tensor.grid.times(change.scale.item())
    tensor = graph.add(
        f"{node.name}/scale", replace(op, map=change.scale_only()), tensor, grid=between
    )
    return graph.add(node.name, replace(op, map=change.shift_only()), tensor, grid=grid)


def _follows_a_port(node: Node) -> bool:
    before = node.input.producer
    return not before or (isinstance(before.op, ops.Affine) and _follows_a_port(before))
