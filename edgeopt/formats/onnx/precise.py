"""The source model in float64.

ONNX Runtime lacks most float64 kernels, so ONNX's reference implementation does the arithmetic.
That is wrong in corners of other operators (pools with `ceil_mode`, grouped ConvTranspose), and a
wrong answer here would widen the tolerance. Those stay with ONNX Runtime, in float32.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from edgeopt.formats.onnx.carried import names_read
from edgeopt.formats.onnx.convolution import convolve
from edgeopt.formats.onnx.preparing import Prepared
from edgeopt.formats.onnx.single import in_reference, in_runtime
from edgeopt.formats.onnx.upgrading import opsets_of
from edgeopt.runtimes.base import Runner, Spec

_IN_FLOAT64 = {
    "Add", "BatchNormalization", "Clip", "Concat", "Conv", "Div", "Elu", "Flatten", "Gather",
    "Gemm", "GlobalAveragePool", "HardSigmoid", "Identity", "LeakyRelu", "MatMul", "Max", "Min",
    "Mul", "Neg", "PRelu", "ReduceMax", "ReduceMean", "Relu", "Reshape", "Selu", "Sigmoid", "Slice",
    "Softmax", "Split", "Squeeze", "Sub", "Sum", "Tanh", "Transpose", "Unsqueeze",
}  # fmt: skip
# Before this opset, the reference's BN mixes in the statistics of the batch.
_INFERENCE_BN_OPSET = 15


class Float64Runner(Runner):
    """Without `widen`, every operator runs in ONNX Runtime and in float32."""

    def __init__(self, prepared: Prepared, *, widen: bool = True) -> None:
        self._wide_ops = _IN_FLOAT64 if widen else set()
        self._graph, self._constants = prepared.model.graph, prepared.constants
        self._opsets = opsets_of(prepared.model)
        needed, self._steps = {port.name for port in self._graph.output}, []
        for node in reversed(self._graph.node):
            reads = names_read(node)
            self._steps.append((node, reads, set(reads) - needed))
            needed.update(reads)
        self._steps.reverse()
        self.outputs = [Spec(port.name, (), np.dtype(float)) for port in self._graph.output]

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        values = self._constants | {s.name: a for s, a in zip(self.inputs, arrays, strict=True)}
        # The tensors that are float32 in the source, whatever we hold them in.
        floats = {name for name, array in values.items() if array.dtype == np.float32}
        for node, reads, last_read in self._steps:
            wide = not node.domain and node.op_type in self._wide_ops and reads[0] in floats
            dtype = np.float64 if wide else np.float32
            operands = {n: np.asarray(values[n], dtype if n in floats else None) for n in reads}
            results = self._run_node(node, operands, wide)
            for name, array in zip(filter(None, node.output), results, strict=True):
                values[name] = array
                if wide or array.dtype == np.float32:
                    floats.add(name)
            for name in last_read:
                del values[name]
        outputs = (port.name for port in self._graph.output)
        return [values[n].astype(np.float64) if n in floats else values[n] for n in outputs]

    def _run_node(
        self, node: onnx.NodeProto, operands: dict[str, np.ndarray], wide: bool
    ) -> list[np.ndarray]:
        if not wide:
            return in_runtime(node, {}, operands, self._opsets).session.run(None, {})
        if node.op_type == "Conv":
            return [convolve(node, *(operands[name] for name in node.input if name))]
        opsets = {"": _INFERENCE_BN_OPSET} if node.op_type == "BatchNormalization" else self._opsets
        return in_reference(node, operands, opsets)
