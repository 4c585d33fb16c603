"""The sizes inside the bodies of If, Loop and Scan, which the reader carries without entering."""

import onnx

from edgeopt.formats.limits import refuse_if_huge
from edgeopt.formats.onnx.carried import subgraphs
from edgeopt.formats.onnx.ports import declared_shape


def refuse_huge_bodies(prepared_model: onnx.ModelProto) -> None:
    if not _bodies(prepared_model):
        return
    model = onnx.ModelProto()
    model.CopyFrom(prepared_model)
    # Inference hands a body the types of the constants around it, but not their values.
    outer = {tensor.name: tensor for tensor in model.graph.initializer}
    for body in _bodies(model):
        read = {name for node in body.node for name in node.input}
        own = {each.name for each in (*body.input, *body.initializer)}
        body.initializer.extend(outer[name] for name in (read - own) & outer.keys())
    try:
        model = onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError, onnx.checker.ValidationError:
        return  # the reader names the node that is at fault
    for body in _bodies(model):
        for value in (*body.value_info, *body.output):
            refuse_if_huge(f"tensor '{value.name}'", declared_shape(value), batched=False)


def _bodies(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [body for node in model.graph.node for body in subgraphs(node)]
