"""The WebAssembly runtimes: their pinned npm packages, and where the page gets their files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from edgeopt.errors import UsageError

_MANIFEST = Path(__file__).with_name("package.json")
PINS: dict[str, str] = json.loads(_MANIFEST.read_bytes())["dependencies"]
CDN = "https://cdn.jsdelivr.net/npm"
_LITERT, _ORT = "@litertjs/core", "onnxruntime-web"
_LITERT_BUILDS = {"plain": "", "compat": "_compat", "threaded": "_threaded"}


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
