"""Tells the page where the WebAssembly runtimes and the models are, and how to call them."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from edgeopt.benchmarking.devices.base import Model
from edgeopt.errors import UnsupportedError, UsageError
from edgeopt.runtimes import litert, ort
from edgeopt.runtimes.base import ARITHMETIC, Executed, Spec
from edgeopt.runtimes.litert import LiteRTRunner
from edgeopt.runtimes.ort import BN_FOLDS, OrtRunner

_MANIFEST = Path(__file__).with_name("package.json")
PINS: dict[str, str] = json.loads(_MANIFEST.read_bytes())["dependencies"]
CDN = "https://cdn.jsdelivr.net/npm"
_LITERT, _ORT = "@litertjs/core", "onnxruntime-web"
_LITERT_BUILDS = {"plain": "", "compat": "_compat", "threaded": "_threaded"}
Order = dict[str, Any]
Publish = Callable[[bytes], str]  # gives the address at which the page finds the bytes

_LITERT_JS_TYPES = ("float32", "int32", "uint8")


class Runtime(NamedTuple):
    name: str
    version: str
    files: dict[str, tuple[str, str]]  # by its role in the page: a package, and a path in it

    @property
    def label(self) -> str:
        return f"{self.name} (WebAssembly)"


RUNTIMES = {
    "tflite": Runtime(
        "LiteRT.js",
        PINS[_LITERT],
        {
            "api": (_LITERT, "dist/index.js"),
            "helper": ("@litertjs/wasm-utils", "dist/index.js"),
            **{
                f"{build}.{kind}": (_LITERT, f"wasm/litert_wasm{infix}_internal.{kind}")
                for build, infix in _LITERT_BUILDS.items()
                for kind in ("js", "wasm")
            },
        },
    ),
    "onnx": Runtime(
        _ORT,
        PINS[_ORT],
        {
            "api": (_ORT, "dist/ort.wasm.min.mjs"),
            "js": (_ORT, "dist/ort-wasm-simd-threaded.mjs"),
            "wasm": (_ORT, "dist/ort-wasm-simd-threaded.wasm"),
        },
    ),
}


def addresses(
    runtime: Runtime, folder: Path | None, publish: Callable[[Path], str]
) -> dict[str, str]:
    """Of each file, by role: on the CDN or, given an npm install, wherever `publish` puts it."""
    return {
        role: publish(_installed(folder, package, path))
        if folder
        else f"{CDN}/{package}@{PINS[package]}/{path}"
        for role, (package, path) in runtime.files.items()
    }


def _installed(folder: Path, package: str, path: str) -> Path:
    modules = folder / "node_modules" if (folder / "node_modules").is_dir() else folder
    try:
        version = json.loads((modules / package / "package.json").read_bytes())["version"]
    except OSError, ValueError, KeyError, TypeError:
        version = None
    file = modules / package / path
    if version != PINS[package] or not file.is_file():
        wanted = " ".join(f"{name}@{pin}" for name, pin in PINS.items())
        raise UsageError(
            f"--runtime-dir {folder} has no complete {package} {PINS[package]}; "
            f"run `npm install {wanted}` in it."
        )
    return file


def describe(model: Model, publish: Publish) -> tuple[Order, list[Spec]]:
    """The model's entry in a job, and its outputs."""
    if model.format == "tflite":
        return _tflite(model.label, model.path.read_bytes(), model.feeds, publish)
    content = onnx.load(model.path).SerializeToString()  # now with any external weights inside
    return _onnx(model.label, content, model.feeds, publish, model.options.get("keep_bn", False))


def describe_idle(format: str, publish: Publish) -> Order:
    """A model that does nothing, whose time is the runtime's call overhead."""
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
    file = publish(content)
    return {"label": label, "format": format, "file": file, "inputs": inputs, "calls": calls}
