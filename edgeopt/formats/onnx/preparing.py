"""Brings any model to one form: sorted, without local functions, and at opset 13 or later.

The weights are taken out first, because each of ONNX's tools copies the model several times.
"""

import graphlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from edgeopt.errors import EdgeoptError, explained
from edgeopt.formats.onnx.carried import (
    BASE_OPSET,
    label,
    names_read,
    opsets_of,
    training_error,
    with_inner_nodes,
)
from edgeopt.formats.onnx.upgrading import upgraded
from edgeopt.formats.source import MOST_NODES, BadModelError

# Constants up to this size may be shapes, axes or scales, which shape inference needs to see.
SMALL = 1024


@dataclass(frozen=True)
class Prepared:
    """`model` lists its constants as inputs, and holds only the small ones itself.

    `stand_ins` gives, for a tensor that the upgrade flattened, the original's name for it.
    """

    model: onnx.ModelProto
    constants: dict[str, np.ndarray]
    stand_ins: dict[str, str]
    rewritten: bool  # whether any operator may differ from the source's

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        return [port for port in self.model.graph.input if port.name not in self.constants]


def prepare(model: onnx.ModelProto) -> Prepared:
    """Uses `model` up."""
    constants = _take_constants(model.graph)
    # A message holds on to the memory of its deleted fields; a copy does not.
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for each in (*model.opset_import, *model.graph.node):
        if each.domain == "ai.onnx":
            each.domain = ""
    if "" not in opsets_of(model):
        model.opset_import.append(helper.make_opsetid("", BASE_OPSET))
    _sort(model.graph)
    before = [node.SerializeToString() for node in model.graph.node]
    model = inlined(model)
    for node in with_inner_nodes(model.graph.node):
        _refuse_training(node)
        _rename_retired_sampling(node)
    original = _flattened(model)
    rewritten = before != [node.SerializeToString() for node in model.graph.node]
    if opsets_of(model)[""] < BASE_OPSET:
        rewritten = True
        model = upgraded(model)
    constants |= {t.name: _array(t) for t in model.graph.initializer if t.name not in constants}
    stand_ins = {new: old for new, old in _flattened(model).items() if new not in original}
    return Prepared(model, constants, stand_ins, rewritten)


def _flattened(model: onnx.ModelProto) -> dict[str, str]:
    flattens = (node for node in model.graph.node if node.op_type == "Flatten")
    return {
        new: old for node in flattens for new, old in zip(node.output, node.input, strict=False)
    }


def _take_constants(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    if graph.sparse_initializer:
        raise EdgeoptError("the model has sparse initializers; export it with dense ones.")
    constants = {tensor.name: _array(tensor) for tensor in graph.initializer}
    others = []
    for node in graph.node:
        form = (node.op_type, len(node.output), [attribute.name for attribute in node.attribute])
        if form == ("Constant", 1, ["value"]):
            node.attribute[0].t.name = node.output[0]
            constants[node.output[0]] = _array(node.attribute[0].t)
        elif node.op_type == "Constant" and len(node.attribute) > 1:
            raise EdgeoptError(f"{label(node)} has several values; export the model again.")
        else:
            others.append(node)
    inputs = [port for port in graph.input if port.name not in constants]
    del graph.node[:], graph.input[:], graph.initializer[:]
    graph.node.extend(others)
    graph.input.extend(inputs)
    for name, array in constants.items():
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        # Models of IR version 3 must list every initializer as an input.
        graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
        if array.size <= SMALL:
            graph.initializer.append(numpy_helper.from_array(array, name))
    return constants


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    fault = f"tensor '{tensor.name}' does not hold the {list(tensor.dims)} values that it declares"
    with explained(fault, "the file is corrupt, so export it again"):
        array = numpy_helper.to_array(tensor)
    # A lone NaN may be a marker for missing values.
    if array.dtype.kind == "f" and array.size > 1 and np.isnan(array.min()):
        raise BadModelError(f"weights '{tensor.name}' hold NaN; use an earlier checkpoint.")
    return array


def _sort(graph: onnx.GraphProto) -> None:
    nodes = list(graph.node)
    producers = {port.name: -1 for port in graph.input}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise EdgeoptError(f"tensor '{name}' is defined twice; export the model again.")
            producers[name] = index
    if len({port.name for port in graph.output}) < len(graph.output):
        raise EdgeoptError("the model lists an output twice; export it with each output once.")
    reads = [names_read(node) for node in nodes]
    for names in (*reads, [port.name for port in graph.output]):
        for name in names:
            if name not in producers:
                raise EdgeoptError(f"nothing defines tensor '{name}'; export the model again.")
    needs = {index: [producers[name] for name in names] for index, names in enumerate(reads)}
    if all(need < index for index, each in needs.items() for need in each):
        return
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        culprit = label(nodes[error.args[1][0]])
        raise BadModelError(f"the graph has a cycle through {culprit}; export it again.") from error
    del graph.node[:]
    graph.node.extend(nodes[index] for index in order if index >= 0)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    bodies["", "", ""] = model.graph.node
    calls = {
        key: [(node.domain, node.op_type, node.overload) for node in with_inner_nodes(body)]
        for key, body in bodies.items()
    }
    sizes: dict[tuple[str, str, str], int] = {}
    with explained("the model's functions form a cycle", "export it again", kind=BadModelError):
        order = list(graphlib.TopologicalSorter(calls).static_order())
    for key in order:
        sizes[key] = sum(sizes[called] for called in calls.get(key, ())) or 1
    if sizes["", "", ""] > MOST_NODES:
        raise BadModelError(
            f"the model's functions unfold to over {MOST_NODES:,} nodes; export a smaller model."
        )
    with explained("the model's functions cannot be inlined", "export it without them"):
        return inliner.inline_local_functions(model, convert_version=True)


def _refuse_training(node: onnx.NodeProto) -> None:
    if node.op_type == "BatchNormalization":
        flagged = any(each.name == "training_mode" and each.i for each in node.attribute)
        # Before opset 14, giving out the statistics was the only sign of training.
        if flagged or any(node.output[1:]):
            raise training_error(node)


def _rename_retired_sampling(node: onnx.NodeProto) -> None:
    """Opset 13 dropped what tf2onnx writes: floor((i + 0.5) / s) is half_pixel rounded half up."""
    if node.op_type != "Resize":
        return
    given = {attribute.name: attribute for attribute in node.attribute}
    renamed = {
        "coordinate_transformation_mode": (b"tf_half_pixel_for_nn", b"half_pixel"),
        "nearest_mode": (b"floor", b"round_prefer_ceil"),
    }
    nearest = "mode" not in given or given["mode"].s == b"nearest"
    if nearest and all(key in given and given[key].s == old for key, (old, _) in renamed.items()):
        for key, (_, new) in renamed.items():
            given[key].s = new
