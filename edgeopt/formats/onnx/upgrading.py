"""Old opsets -> opset 13. ONNX's converter does most of it; this mends what that gets wrong."""

import copy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference, version_converter

from edgeopt.errors import EdgeoptError, explained
from edgeopt.formats.onnx.carried import (
    BASE_OPSET,
    label,
    opsets_of,
    subgraphs,
    training_error,
    with_inner_nodes,
)
from edgeopt.graph import Names

OLDEST_RUN_OPSET = 7  # ONNX Runtime has no kernels for earlier ones
_RESIZE_MODES_OPSET = 11


def runnable(model: onnx.ModelProto) -> onnx.ModelProto:
    """Opset 6 as opset 7, which spells broadcasting as NumPy does. Other models as they are.

    ONNX's converter refuses a free batch here, and leaves PRelu's slopes on the wrong axis.
    """
    if opsets_of(model).get("") != OLDEST_RUN_OPSET - 1:
        return model
    known = shape_inference.infer_shapes(model).graph
    typed = (each for each in (*known.input, *known.value_info, *known.output))
    shapes = {each.name: each.type.tensor_type for each in typed}
    ranks = {name: len(kind.shape.dim) for name, kind in shapes.items() if kind.HasField("shape")}
    ranks |= {tensor.name: len(tensor.dims) for tensor in known.initializer}
    names, nodes = Names([*shapes, *ranks, *(n for node in known.node for n in node.output)]), []
    for node in model.graph.node:
        old = _take_attributes(node, "broadcast", "is_test", "height_scale", "width_scale")
        if old.get("is_test") == 0:
            raise training_error(node)
        if "height_scale" in old:
            scales = [1.0, 1.0, old["height_scale"], old["width_scale"]]
            node.attribute.append(helper.make_attribute("scales", scales))
        axis = _take_attributes(node, "axis").get("axis") if "broadcast" in old else None
        if node.op_type == "PRelu" and ranks.get(node.input[1]) == 1:
            axis = 1
        if axis is not None:
            if not {*node.input} <= set(ranks):
                raise EdgeoptError(
                    f"{label(node)} broadcasts over a tensor of unknown rank; "
                    "export the model at opset 7 or later."
                )
            whole, part = (ranks[name] for name in node.input)
            if added := list(range(part, whole - axis % whole)):
                widened = names.fresh(f"{node.input[1]}/widened")
                nodes.append(helper.make_node("Unsqueeze", [node.input[1]], [widened], axes=added))
                node.input[1] = widened
        nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    next(each for each in model.opset_import if not each.domain).version = OLDEST_RUN_OPSET
    return model


def _take_attributes(node: onnx.NodeProto, *names: str) -> dict[str, Any]:
    taken = [each for each in node.attribute if each.name in names]
    values = {each.name: helper.get_attribute_value(each) for each in taken}
    for each in taken:
        node.attribute.remove(each)
    return values


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    old, model = opsets_of(model)[""], runnable(model)
    del model.graph.value_info[:]  # often stale, and the converter would trust it
    way_out = f"export it at opset {BASE_OPSET} or later"
    with explained(f"the model cannot be upgraded from opset {old}", way_out):
        model = version_converter.convert_version(model, BASE_OPSET)
    if old < _RESIZE_MODES_OPSET:
        _restore_old_sampling(model.graph, {})
    return model


def _restore_old_sampling(graph: onnx.GraphProto, outer: dict[str, onnx.TensorProto]) -> None:
    """The converter samples elsewhere than the old operator did.

    That took the pixel before where it enlarged an axis, and the one after where it shrank it.
    """
    constants, nodes = outer | {tensor.name: tensor for tensor in graph.initializer}, []
    names = Names([*constants, *(name for n in with_inner_nodes(graph.node) for name in n.output)])

    def resize(like: onnx.NodeProto, rounding: str, scales: np.ndarray | None) -> onnx.NodeProto:
        node = copy.copy(like)
        sampling = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        _take_attributes(node, *sampling)
        node.attribute.extend(helper.make_attribute(*item) for item in sampling.items())
        if scales is not None:
            node.input[2] = names.fresh(f"{node.input[2]}/{rounding}")
            value = numpy_helper.from_array(scales)
            nodes.append(helper.make_node("Constant", [], [node.input[2]], value=value))
        nodes.append(node)
        return node

    for node in graph.node:
        for body in subgraphs(node):
            _restore_old_sampling(body, constants)
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        if node.op_type != "Resize":
            nodes.append(node)
            continue
        nearest = all(each.s == b"nearest" for each in node.attribute if each.name == "mode")
        stored = constants.get(node.input[2])
        scales = np.ones(1) if stored is None else numpy_helper.to_array(stored)
        if not nearest or scales.min() >= 1:
            resize(node, "floor", None)
        elif scales.max() <= 1:
            resize(node, "ceil", None)
        else:
            shrunk = resize(node, "ceil", np.minimum(scales, 1))
            shrunk.name, shrunk.output[0] = "", names.fresh(f"{node.output[0]}/shrunk")
            resize(node, "floor", np.maximum(scales, 1)).input[0] = shrunk.output[0]
    del graph.node[:]
    graph.node.extend(nodes)
