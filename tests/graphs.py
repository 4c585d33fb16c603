"""Small graphs that are built by hand, and run in a real runtime."""

import tempfile
from pathlib import Path

import numpy as np

from edgeopt.exporting.registry import target_for
from edgeopt.exporting.targets import Settings
from edgeopt.graph import AffineMap, Graph, Window, ops


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def dense(inputs, outputs):
    return ops.Dense(ops.Weights.of(values(inputs, outputs), values(outputs, seed=1)))


def conv(inputs, outputs, size=(3, 3), pads=None, groups=1, strides=None):
    weights = ops.Weights.of(values(*size, inputs // groups, outputs), values(outputs), groups)
    window = Window.valid(size, strides)
    return ops.Conv(weights, window.with_pads(pads) if pads else window)


def affine(scale, shift, rank=2, role="arithmetic"):
    return ops.Affine(AffineMap.of(scale, shift, rank), role)


def batch_norm(channels, rank=2, signs=1):
    scale = signs * (0.5 + np.abs(values(channels, seed=2)))
    return affine(scale, values(channels, seed=3), rank, "batch_norm")


def graph_of(sample, build):
    """`build` is a list of operators, or takes (add, x) and gives the output or a tuple of them."""
    graph = Graph()
    result = graph.add_input("x", (None, *sample))

    def add(op, *inputs):
        return graph.add(op.kind, op, *inputs)

    if isinstance(build, list):
        for op in build:
            result = add(op, result)
    else:
        result = build(add, result)
    outputs = result if isinstance(result, tuple) else (result,)
    graph.outputs = {f"y{index}": tensor for index, tensor in enumerate(outputs)}
    return graph


def kinds(graph):
    return [node.op.kind for node in graph]


def run(graph, x=None, format="onnx"):
    x = values(4, *graph.inputs["x"].shape[1:], seed=9) if x is None else x
    target = target_for(format, Settings())
    with tempfile.TemporaryDirectory() as folder:
        target.write(graph, path := Path(folder, "m" + target.suffix))
        return target.open(path).run([x])


def assert_same(before, after, format="onnx"):
    for old, new in zip(run(before), run(after, format=format), strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-4, atol=1e-4)
