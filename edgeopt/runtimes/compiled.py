"""Generated C files, compiled for this computer and called through ctypes."""

import _ctypes
import ctypes
import os
import sysconfig
import tempfile
import weakref
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.files import sha256
from edgeopt.runtimes.base import Feed, Runner, Spec
from edgeopt.runtimes.c_header import describe
from edgeopt.runtimes.compiler import build_library, compiler, native_macros
from edgeopt.runtimes.ops import Executed
from edgeopt.runtimes.timer import NativeTimer, Timer

_SUFFIX = sysconfig.get_config_var("SHLIB_SUFFIX") or ".dll"
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t


def library_of(path: Path) -> bytes:
    """A shared library for the generated file. The latest few are remembered by content."""
    describe(path)  # refuses a damaged pair of files
    source = path.with_suffix(".c")
    settings = (sha256(source), compiler(), os.environ.get("CFLAGS"))
    remembered = _remembered(settings)
    if not remembered:
        with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
            library = Path(scratch, "model" + _SUFFIX)
            try:
                build_library(write_sources(path, Path(scratch)), library)
            except EdgeoptError as error:
                raise EdgeoptError(f"{source} may be truncated or edited: {error}") from error
            remembered.append(library.read_bytes())
    return remembered[0]


@lru_cache(maxsize=32)
def _remembered(_settings: object) -> list[bytes]:
    return []


def write_sources(path: Path, folder: Path, definitions: str = "") -> list[Path]:
    """The model and its harness, under plain names: zig cannot take every path."""
    model, harness = folder / "model.c", folder / "harness.c"
    model.write_bytes(path.with_suffix(".c").read_bytes())
    harness.write_text(definitions + _harness(describe(path)), encoding="utf-8")
    return [model, harness]


def _harness(description: dict[str, Any]) -> str:
    prefix, count = description["prefix"], len(description["inputs"]) + len(description["outputs"])
    pointers = "void *, " * count
    arguments = "".join(f"port[{index}], " for index in range(count))
    return (
        "#include <stddef.h>\n"
        f"void {prefix}_run({pointers}void *);\n"
        f"void {prefix}_run_batch({pointers}size_t, void *);\n"
        f"#define PORTS {count}\n"
        f"#define RUN(port, work) {prefix}_run({arguments}work)\n"
        f"#define RUN_BATCH(port, count, work) {prefix}_run_batch({arguments}count, work)\n"
    ) + Path(__file__).with_name("harness.c").read_text(encoding="utf-8")


def _aligned(size: int) -> np.ndarray:
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size]


def _unload(handle: int, folder: tempfile.TemporaryDirectory[str]) -> None:
    (getattr(_ctypes, "dlclose", None) or vars(_ctypes)["FreeLibrary"])(handle)
    folder.cleanup()


class CRunner(Runner):
    runtime = "C"
    native = True

    def __init__(self, path: Path, library: str | None = None) -> None:
        """`library` is the file already compiled."""
        self._description = description = describe(path)
        self.inputs, self.outputs = (
            [
                Spec(name, (None, *shape), np.dtype(dtype))
                for name, shape, dtype in description[side]
            ]
            for side in ("inputs", "outputs")
        )
        # A copy of its own, so that every load puts the weights in fresh memory.
        folder = tempfile.TemporaryDirectory(prefix="edgeopt-")
        copy = Path(folder.name, "model" + _SUFFIX)
        copy.write_bytes(Path(library).read_bytes() if library else library_of(path))
        try:
            self._library = ctypes.CDLL(str(copy))
        except OSError as error:
            raise EdgeoptError(
                f"{path} is truncated or not its header's; export it again."
            ) from error
        weakref.finalize(self, _unload, self._library._handle, folder)
        self._batch = self._library.edgeopt_batch
        self._batch.argtypes, self._batch.restype = (_POINTER, _SIZE, _POINTER), None
        self._ports = _POINTER * (len(self.inputs) + len(self.outputs))
        self._workspace = _aligned(description["workspace_bytes"])
        self._workspace_address = self._workspace.ctypes.data

    @property
    def version(self) -> str:  # type: ignore[override]
        macros = native_macros(compiler())
        return ("" if "__clang__" in macros else "gcc ") + macros["__VERSION__"].strip('"')

    def _results(self, count: int) -> list[np.ndarray]:
        return [
            np.empty((count, *shape), dtype) for _, shape, dtype in self._description["outputs"]
        ]

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        count = len(arrays[0])
        results = self._results(count)
        ports = self._ports(*[array.ctypes.data for array in (*arrays, *results)])
        self._batch(ports, count, self._workspace_address)
        return results

    def timer(self, feeds: Sequence[Feed]) -> Timer:
        return _LibraryTimer(self, feeds)

    def executed(self) -> Executed:
        facts = self._description
        return Executed(facts["ops"], facts["bn_ops"], facts["bn_ops"], not facts["fused"])


class _LibraryTimer(NativeTimer):
    def __init__(self, runner: CRunner, feeds: Sequence[Feed]) -> None:
        self._runner, self._next = runner, 0
        results = runner._results(1)
        self._rows = [[*map(np.ascontiguousarray, feed), *results] for feed in feeds]
        self._table = np.array(
            [[array.ctypes.data for array in row] for row in self._rows], np.uintp
        )
        self._time = runner._library.edgeopt_time
        self._time.argtypes = (_POINTER, *[_SIZE] * 4, _POINTER, _POINTER)
        self._time.restype = _SIZE

    def _loops(self, loops: int, calls: int) -> list[float]:
        seconds = np.empty(loops)
        feeds = self._table.ctypes.data, len(self._table), self._next
        self._next = self._time(
            *feeds, loops, calls, self._runner._workspace_address, seconds.ctypes.data
        )
        return seconds.tolist()
