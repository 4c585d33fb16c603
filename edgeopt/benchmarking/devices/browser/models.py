"""Tells the page about a model: where its files are, and how to call it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgeopt.benchmarking.devices.base import Model
from edgeopt.errors import UnsupportedError
from edgeopt.runtimes.base import Spec
from edgeopt.runtimes.ops import ARITHMETIC, Executed

Order = dict[str, Any]
Publish = Callable[[bytes], str]  # gives the address at which the page finds the bytes

_LITERT_JS_TYPES = ("float32", "int32", "uint8")


def describe(model: Model, publish: Publish) -> tuple[Order, list[Spec]]:
    """The model's entry in a job, and its outputs."""
    if model.format == "tflite":
        return _tflite(model.label, model.path.read_bytes(), model.feeds, publish)
    import onnx

    content = onnx.load(model.path).SerializeToString()  # now with any external weights inside
    return _onnx(model.label, content, model.feeds, publish, model.options.get("keep_bn", False))


def describe_idle(format: str, publish: Publish) -> Order:
    """A model that does nothing, whose time is the runtime's call overhead."""
    from edgeopt.runtimes import litert, ort

    label, feeds = "an empty model", [np.ones((1, 1), np.float32)]
    if format == "tflite":
        return _tflite(label, litert.IDLE_MODEL, feeds, publish)[0]
    return _onnx(label, ort.IDLE_MODEL, feeds, publish)[0]


def executed(ops: list[str], on_host: Executed | None) -> Executed | None:
    """From the names of the ops that ran in the browser, where those are enough to tell."""
    if not ops or not on_host:
        return None
    if sorted(ops) == sorted(on_host.ops):
        return on_host
    kept = min(ops.count("BatchNormalization"), on_host.bn_ops_in_file)
    if kept < on_host.bn_ops_in_file and any(op.lower() in ARITHMETIC for op in ops):
        return None  # a Mul or an Add may or may not be what is left of a BatchNorm
    return on_host._replace(ops=ops, bn_ops_run=kept)


def _onnx(
    label: str, content: bytes, feeds: Sequence[np.ndarray], publish: Publish, keep_bn: bool = False
) -> tuple[Order, list[Spec]]:
    from edgeopt.runtimes.ort import BN_FOLDS, OrtRunner

    runner = OrtRunner(content, optimise=False)
    for spec in runner.outputs:
        if spec.dtype.kind not in "biuf":
            raise UnsupportedError(
                f"{label}: the page cannot return '{spec.name}', which is text; drop that output."
            )
    order = _order(label, "onnx", content, [spec.name for spec in runner.inputs], feeds, publish)
    return order | {"disabledRewrites": BN_FOLDS if keep_bn else []}, runner.outputs


def _tflite(
    label: str, content: bytes, feeds: Sequence[np.ndarray], publish: Publish
) -> tuple[Order, list[Spec]]:
    from edgeopt.runtimes.litert import LiteRTRunner

    runner = LiteRTRunner(content)
    for spec in *runner.inputs, *runner.outputs:
        if spec.dtype.name not in _LITERT_JS_TYPES:
            raise UnsupportedError(
                f"{label}: LiteRT.js takes only {', '.join(_LITERT_JS_TYPES)} inputs and outputs, "
                f"and '{spec.name}' is {spec.dtype}; export it with float ones."
            )
    inputs = runner.interpreter.get_input_details()
    for port, stack in zip(inputs, feeds, strict=True):
        if (stored := tuple(port["shape"].tolist())) != stack.shape[1:]:
            raise UnsupportedError(
                f"{label}: LiteRT.js cannot resize '{port['name']}' from {stored} to "
                f"{stack.shape[1:]}; export it with a fixed shape, or time it as ONNX."
            )
    # LiteRT.js knows ports by their names in the first signature, if the file has one.
    signatures = list(runner.interpreter._get_full_signature_list().values())
    signature = signatures[0] if signatures else {}

    def names(side: str, ports: list[dict[str, Any]]) -> list[str]:
        aliases = {index: name for name, index in signature.get(side, {}).items()}
        return [aliases.get(port["index"], port["name"]) for port in ports]

    order = _order(label, "tflite", content, names("inputs", inputs), feeds, publish)
    outputs = names("outputs", runner.interpreter.get_output_details())
    return order | {"outputs": outputs}, runner.outputs


def _order(
    label: str,
    format: str,
    content: bytes,
    names: Sequence[str],
    feeds: Sequence[np.ndarray],
    publish: Publish,
) -> Order:
    inputs = [
        {"name": name, "dtype": s.dtype.name, "shape": s.shape[1:], "file": publish(s.tobytes())}
        for name, s in zip(names, feeds, strict=True)
    ]
    calls = len(feeds[0]) if feeds else 1
    return {
        "label": label,
        "format": format,
        "file": publish(content),
        "inputs": inputs,
        "calls": calls,
    }
