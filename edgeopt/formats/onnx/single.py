"""One node on its own, in ONNX's reference implementation or in ONNX Runtime."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeopt.runtimes.ort import OrtRunner


def _graph(node: onnx.NodeProto) -> onnx.GraphProto:
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    return onnx.GraphProto(name="single", node=[node], output=outputs)


def in_reference(
    node: onnx.NodeProto, arrays: dict[str, np.ndarray], opsets: dict[str, int]
) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models need none

    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(_graph(node), opsets).run(None, arrays)
    return [np.asarray(result) for result in results]


def in_runtime(
    node: onnx.NodeProto,
    types: Mapping[str, onnx.TypeProto],
    constants: Mapping[str, np.ndarray],
    opsets: dict[str, int],
) -> OrtRunner:
    """`types` are those of the operands that are not `constants`."""
    graph = _graph(node)
    graph.input.extend(helper.make_value_info(*item) for item in types.items())
    graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in constants.items())
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model = helper.make_model(graph, opset_imports=imports, ir_version=version)
    return OrtRunner(model.SerializeToString(), optimise=False)
