"""Decides which inputs and outputs need a scale for each feature, and describes int8 ports."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from edgeopt.exporting.calibration import observe
from edgeopt.exporting.gate import noise_share
from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.grids import Grid, PortScale
from edgeopt.graph.maps import Map
from edgeopt.graph.ops import Affine
from edgeopt.passes import port_scaling
from edgeopt.passes.integers import IntegerPlan

# Features whose ranges differ by more than this are worth a trial.
_UNEVEN = 4
# A float step costs time, so it must cut the noise to this share.
_WORTHWHILE = 0.7


def scale_ports(
    graph: Graph,
    samples: Sequence[np.ndarray],
    scratch: Path,
    noise: Callable[[Graph], float],
    negligible: float,
    outputs_too: bool,
) -> tuple[Graph, list[str]]:
    """`noise` measures a graph in int8. Also gives a note on each port that changed."""
    notes = []
    # Outputs go first, or their noise could hide what an input's step gains.
    for name in graph.outputs if outputs_too else ():
        if scaled := _scaled_output(graph, name, samples, scratch, negligible):
            graph = scaled
            notes.append(f"Output '{name}' is rescaled in float last: its channels differ widely.")
    for name in graph.inputs:
        trials = _input_trials(graph, name, samples, scratch)
        if trials and (plain := noise(graph)) > negligible:
            losses = [noise(trial) for trial in trials]
            if min(losses) < _WORTHWHILE * plain:
                graph = trials[int(np.argmin(losses))]
                notes.append(
                    f"Input '{name}' is normalised in float first: with one int8 scale, its "
                    "widest or steadiest features would erase the others."
                )
    return graph, notes


def _scaled_output(
    graph: Graph, name: str, samples: Sequence[np.ndarray], scratch: Path, negligible: float
) -> Graph | None:
    """None unless rounding the output to one grid would, by itself, be noise that matters."""
    values = _values(graph, graph.outputs[name], samples, scratch)
    spread = next(_spreads(values, [tuple(range(values.ndim - 1))], floor=1), None)
    if spread is None:
        return None
    grid = Grid.covering(values.min(), values.max())
    rounded = (grid.quantize(values).astype(float) - grid.zero_point) * grid.scale
    matters = noise_share(values, rounded) > negligible / 2
    return port_scaling.with_scaled_output(graph, name, spread) if matters else None


def _input_trials(
    graph: Graph, name: str, samples: Sequence[np.ndarray], scratch: Path
) -> list[Graph]:
    """The first two ways of scaling that the weights can undo: by element, or else by channel."""
    values = _values(graph, port_scaling.inner_input(graph, name), samples, scratch)
    channels = (tuple(a for a in range(values.ndim) if a != c) for c in (values.ndim - 1, 1))
    # A constant feature gets weights of almost nothing; its value goes into the bias.
    spreads = _spreads(values, list(dict.fromkeys([(0,), *channels])), floor=1e-9)
    scaled = (port_scaling.with_scaled_input(graph, name, spread) for spread in spreads)
    return list(islice(filter(None, scaled), 2))


def _values(
    graph: Graph, tensor: Tensor, samples: Sequence[np.ndarray], scratch: Path
) -> np.ndarray:
    steps = observe(graph, [tensor], samples, scratch)
    return np.concatenate([np.atleast_1d(step[0]) for step in steps])


def _spreads(values: np.ndarray, choices: list[tuple[int, ...]], floor: float) -> Iterator[Map]:
    """Maps from -1..1 to each feature's values, for each choice of axes that features share.

    A constant feature is given `floor` times the narrowest other range.
    """
    if values.dtype != np.float32 or values.ndim < 2:
        return
    for axes in choices:
        low, high = (f(values, axes, keepdims=True).astype(float) for f in (np.min, np.max))
        middle, half = (high + low) / 2, (high - low) / 2
        if max(high.max(), 0) - min(low.min(), 0) <= _UNEVEN * 2 * half.min() or not half.any():
            continue
        constant = half <= 1e-6 * np.abs(middle)
        least = floor * half[~constant].min(initial=half.max())
        mean, deviation = (f(values, axes, float, keepdims=True) for f in (np.mean, np.std))
        yield Map.of(np.where(constant, least, half), middle, values.ndim)
        yield Map.of(np.where(constant, least, deviation), mean, values.ndim)
        # Without a shift, which zero padding would block.
        yield Map.of(np.maximum(np.abs(middle) + half, least), 0, values.ndim)


def port_scales(plan: IntegerPlan) -> dict[str, PortScale]:
    """How to go between real values and int8 ports, with the float steps beside them folded in."""
    if not plan.ports:
        return {}
    graph, scales, (inputs, outputs) = plan.graph, {}, plan.ports
    inside = set(plan.nodes())

    def whole(nodes: list[Node], rank: int) -> Map:
        change = Map.identity(rank)
        for node in nodes:
            if isinstance(node.op, Affine) and node not in inside:
                change = change.then(node.op.map)
        return change

    for name, tensor in graph.inputs.items():
        grid = plan.port_grid(inputs[name])
        change = whole(port_scaling.front(graph, name), tensor.rank)
        divisor = np.where(change.scale == 0, 1e-30, change.scale)
        scales[name] = PortScale.of(grid, Map.of(1 / divisor, -change.shift / divisor, tensor.rank))
    for name, tensor in graph.outputs.items():
        grid = plan.port_grid(outputs[name])
        scales[name] = PortScale.of(grid, whole(port_scaling.back(graph, name), tensor.rank))
    return scales
