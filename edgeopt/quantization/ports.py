"""Gives an input or output a float step of its own, where one int8 scale cannot serve its features.

Both rewrites are exact: the step is undone in the weights next to it.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from edgeopt.graph import AffineMap, Blocked, Graph, Node, PortScale, QuantParams, Tensor
from edgeopt.graph.ops import Affine, Cast, Linear
from edgeopt.passes.fold_affine import fold_affine
from edgeopt.quantization.gate import noise_share
from edgeopt.quantization.int8 import Int8Plan

# Features whose ranges differ by more than this are worth a trial.
_UNEVEN = 4
# A float step costs time, so it must cut the noise to this share.
_WORTHWHILE = 0.7


def scale_ports(
    graph: Graph,
    values: Callable[[Graph, Tensor], np.ndarray],
    noise: Callable[[Graph], float],
    negligible: float,
    outputs_too: bool,
) -> tuple[Graph, list[str]]:
    """`noise` measures a graph in int8. Also gives a note on each port that changed."""
    notes = []
    # Outputs go first, or their noise could hide what an input's step gains.
    for name in graph.outputs if outputs_too else ():
        if scaled := _scaled_output(graph, name, values(graph, graph.outputs[name]), negligible):
            graph = scaled
            notes.append(f"Output '{name}' is rescaled in float last: its channels differ widely.")
    for name in graph.inputs:
        trials = _input_trials(graph, name, values(graph, inner_input(graph, name)))
        if trials and (plain := noise(graph)) > negligible:
            losses = [noise(trial) for trial in trials]
            if min(losses) < _WORTHWHILE * plain:
                graph = trials[int(np.argmin(losses))]
                notes.append(
                    f"Input '{name}' is normalised in float first: with one int8 scale, its "
                    "widest or steadiest features would erase the others."
                )
    return graph, notes


def _scaled_output(graph: Graph, name: str, values: np.ndarray, negligible: float) -> Graph | None:
    """None unless rounding the output to one scale would, by itself, be noise that matters."""
    extent = next(_extents(values, [tuple(range(values.ndim - 1))], floor=1), None)
    if extent is None:
        return None
    quant = QuantParams.covering(values.min(), values.max())
    matters = noise_share(values, quant.real(quant.quantize(values))) > negligible / 2
    return _with_scaled_output(graph, name, extent) if matters else None


def _input_trials(graph: Graph, name: str, values: np.ndarray) -> list[Graph]:
    """The first two ways of scaling that the weights can undo: by element, or else by channel."""
    channels = (tuple(a for a in range(values.ndim) if a != c) for c in (values.ndim - 1, 1))
    # A constant feature gets weights of almost nothing; its value goes into the bias.
    extents = _extents(values, list(dict.fromkeys([(0,), *channels])), floor=1e-9)
    scaled = (_with_scaled_input(graph, name, extent) for extent in extents)
    return list(islice(filter(None, scaled), 2))


def _extents(
    values: np.ndarray, choices: list[tuple[int, ...]], floor: float
) -> Iterator[AffineMap]:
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
        yield AffineMap.of(np.where(constant, least, half), middle, values.ndim)
        yield AffineMap.of(np.where(constant, least, deviation), mean, values.ndim)
        # Without a shift, which zero padding would block.
        yield AffineMap.of(np.maximum(np.abs(middle) + half, least), 0, values.ndim)


def port_scales(plan: Int8Plan) -> dict[str, PortScale]:
    """How to go between real values and int8 ports, with the float steps beside them folded in."""
    if not plan.ports:
        return {}
    graph, scales, (inputs, outputs) = plan.graph, {}, plan.ports
    inside = set(plan.nodes())

    def whole(nodes: list[Node], rank: int) -> AffineMap:
        change = AffineMap.identity(rank)
        for node in nodes:
            if isinstance(node.op, Affine) and node not in inside:
                change = change.then(node.op.map)
        return change

    for name, tensor in graph.inputs.items():
        quant = plan.port_quant(inputs[name])
        change = whole(front(graph, name), tensor.rank)
        divisor = np.where(change.scale == 0, 1e-30, change.scale)
        scales[name] = PortScale.of(
            quant, AffineMap.of(1 / divisor, -change.shift / divisor, tensor.rank)
        )
    for name, tensor in graph.outputs.items():
        quant = plan.port_quant(outputs[name])
        scales[name] = PortScale.of(quant, whole(back(graph, name), tensor.rank))
    return scales


def front(graph: Graph, name: str, kinds: Any = Affine | Cast) -> list[Node]:
    """The casts and constant steps that an input goes through before anything else."""
    nodes, tensor = [], graph.inputs[name]
    while (reader := graph.only_reader(tensor)) and isinstance(reader.op, kinds):
        nodes.append(reader)
        tensor = reader.output
    return nodes


def back(graph: Graph, name: str, kinds: Any = Affine | Cast) -> list[Node]:
    """The same just ahead of an output."""
    nodes: list[Node] = []
    tensor = graph.outputs[name]
    while (node := tensor.producer) and isinstance(node.op, kinds):
        if len(tensor.readers) > bool(nodes):
            break
        nodes.insert(0, node)
        tensor = node.input
    return nodes


def inner_input(graph: Graph, name: str, kinds: Any = Affine | Cast) -> Tensor:
    return next((node.output for node in reversed(front(graph, name, kinds))), graph.inputs[name])


def inner_output(graph: Graph, name: str, kinds: Any = Affine | Cast) -> Tensor:
    return next((node.input for node in back(graph, name, kinds)), graph.outputs[name])


def _step(extent: AffineMap) -> Affine:
    """Undoes `extent`. Its role keeps folding from moving it."""
    return Affine(
        AffineMap.of(1 / extent.scale, -extent.shift / extent.scale, extent.rank), "centring"
    )


def _with_scaled_input(graph: Graph, name: str, extent: AffineMap) -> Graph | None:
    """`extent` turns -1..1 into the input's values. None if no weights can take it."""
    anchor = inner_input(graph, name)
    scaled: dict[Tensor, Tensor] = {}

    def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        for place, tensor in enumerate(node.inputs):
            if tensor is anchor:
                if not scaled:
                    unit = new.add(f"{name}/normalise", _step(extent), inputs[place])
                    scaled[anchor] = new.add(f"{name}/restore", Affine(extent, "lowering"), unit)
                inputs[place] = scaled[anchor]  # the copy of the node then reads this
        return None

    folded, folds = fold_affine(graph.rewritten(rule), keep_source=True)
    gone = all(result.ops == 0 for result in folds if result.role == "lowering")
    return folded if gone else None


def _with_scaled_output(graph: Graph, name: str, extent: AffineMap) -> Graph | None:
    """`extent` turns -1..1 into the output's values. None unless weights give them directly."""
    last = graph.outputs[name].producer
    if not last or not isinstance(last.op, Linear) or last.output.readers:
        return None
    try:
        op = last.op.absorb_output(_step(extent).map)
    except Blocked:
        return None

    def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        if node is not last:
            return None
        return new.add(f"{name}/restore", Affine(extent), new.add(node.name, op, *inputs))

    return graph.rewritten(rule)
