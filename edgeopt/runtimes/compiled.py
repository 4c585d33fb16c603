"""Generated C files, compiled for another machine, or for this one and called by ctypes."""

import _ctypes
import ctypes
import math
import os
import re
import sysconfig
import tempfile
import weakref
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from edgeopt.errors import EdgeoptError, about, explained
from edgeopt.files import sha256
from edgeopt.runtimes.base import Executed, Feed, Runner, Spec, Timer
from edgeopt.runtimes.compiler import (
    OLDEST_ARM,
    ZIG,
    Platform,
    build_library,
    compiler,
    native_macros,
    run_compiler,
)
from edgeopt.serialisation import from_json

_DTYPES = {"float": "float32", "double": "float64"}
_SUFFIX = sysconfig.get_config_var("SHLIB_SUFFIX") or ".dll"
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t


class Description(msgspec.Struct):
    """What the header beside a generated file says about it. A port is (name, sample, dtype)."""

    prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_]+\Z")]
    workspace_bytes: int
    inputs: list[tuple[str, list[Annotated[int, Meta(ge=0)]], str]]
    outputs: list[tuple[str, list[Annotated[int, Meta(ge=0)]], str]]
    fused: bool
    bn_ops: int
    ops: list[str]


def describe(path: Path) -> Description:
    source, header = path.with_suffix(".c"), path.with_suffix(".h")
    for each in source, header:
        if not each.is_file():
            raise EdgeoptError(f"{each} does not exist; a C export is a .c and a .h together.")
    text = header.read_text(encoding="ascii", errors="replace")
    if not (found := re.search(r"For edgeopt\.load: (\{.*\}) \*/", text)):
        raise EdgeoptError(
            f"{header} is truncated, or not from `edgeopt fuse-export --format c`; export it again."
        )
    description = from_json(found[1], Description, header, "export it again")
    if not _agrees_with(text, description):
        raise EdgeoptError(f"{header} is damaged; export it again.")
    return description


def _agrees_with(header: str, description: Description) -> bool:
    """Buffers are sized by the description, so a wrong one would let the model overrun them."""
    prefix, sides = description.prefix, (("const ", description.inputs), ("", description.outputs))
    macros = dict(re.findall(rf"^#define {prefix.upper()}_(\w+) (\d+)", header, re.MULTILINE))
    parameters = "".join(re.findall(rf"^void {prefix}_run\((.*), void \*workspace\)", header, re.M))
    declared = [
        (const, _DTYPES.get(ctype, ctype[:-2]), macros.get(f"{name.upper()}_SIZE"))
        for const, ctype, name in re.findall(r"(const )?(\w+) \*(\w+)", parameters)
    ]
    described = [
        (c, dtype, str(math.prod(shape))) for c, ports in sides for _, shape, dtype in ports
    ]
    return declared == described and macros.get("WORKSPACE_BYTES") == str(
        description.workspace_bytes
    )


def library_of(path: Path) -> bytes:
    """A shared library for the generated file. The latest few are remembered by content."""
    describe(path)  # refuses a damaged pair of files
    source = path.with_suffix(".c")
    settings = (sha256(source), compiler(), os.environ.get("CFLAGS"))
    remembered = _remembered(settings)
    if not remembered:
        with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
            library = Path(scratch, "model" + _SUFFIX)
            with about(f"{source} may be truncated or edited"):
                build_library(write_sources(path, Path(scratch)), library)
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


def _harness(description: Description) -> str:
    prefix, count = description.prefix, len(description.inputs) + len(description.outputs)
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
            [Spec(name, (None, *shape), np.dtype(dtype)) for name, shape, dtype in ports]
            for ports in (description.inputs, description.outputs)
        )
        # A copy of its own, so that every load puts the weights in fresh memory.
        folder = tempfile.TemporaryDirectory(prefix="edgeopt-")
        copy = Path(folder.name, "model" + _SUFFIX)
        copy.write_bytes(Path(library).read_bytes() if library else library_of(path))
        with explained(f"{path} is truncated or not its header's", "export it again", OSError):
            self._library = ctypes.CDLL(str(copy))
        weakref.finalize(self, _unload, self._library._handle, folder)
        self._batch = self._library.edgeopt_batch
        self._batch.argtypes, self._batch.restype = (_POINTER, _SIZE, _POINTER), None
        self._ports = _POINTER * (len(self.inputs) + len(self.outputs))
        self._workspace = _aligned(description.workspace_bytes)
        self._workspace_address = self._workspace.ctypes.data

    @property
    def version(self) -> str:  # type: ignore[override]
        macros = native_macros(compiler())
        return ("" if "__clang__" in macros else "gcc ") + macros["__VERSION__"].strip('"')

    def _results(self, count: int) -> list[np.ndarray]:
        return [np.empty((count, *shape), dtype) for _, shape, dtype in self._description.outputs]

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
        return Executed(facts.ops, facts.bn_ops, facts.bn_ops, not facts.fused)


class _LibraryTimer(Timer):
    def __init__(self, runner: CRunner, feeds: Sequence[Feed]) -> None:
        self._runner, self._next = runner, 0
        results = runner._results(1)
        self._rows = [[*map(np.ascontiguousarray, feed), *results] for feed in feeds]
        self._table = np.array([[each.ctypes.data for each in row] for row in self._rows], np.uintp)
        self._time = runner._library.edgeopt_time
        self._time.argtypes = (_POINTER, *[_SIZE] * 4, _POINTER, _POINTER)
        self._time.restype = _SIZE

    def loops(self, loops: int, calls: int) -> list[float]:
        seconds = np.empty(loops)
        feeds = self._table.ctypes.data, len(self._table), self._next
        workspace = self._runner._workspace_address
        self._next = self._time(*feeds, loops, calls, workspace, seconds.ctypes.data)
        return seconds.tolist()


def static_program(path: Path, platform: Platform) -> bytes:
    """The model with the `main` of harness.c."""
    description = describe(path)
    ports = [*description.inputs, *description.outputs]
    sizes = ", ".join(str(math.prod(shape) * np.dtype(kind).itemsize) for _, shape, kind in ports)
    layout = (
        f"#define PORT_BYTES {{{sizes}}}\n"
        f"#define INPUTS {len(description.inputs)}\n"
        f"#define WORKSPACE_BYTES {description.workspace_bytes}\n"
    )
    with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
        model, harness = write_sources(path, Path(scratch), layout)
        compiled, program = Path(scratch, "model.o"), Path(scratch, "program")
        zig = [*ZIG, "-target", platform.triple, "-O2"]
        run_compiler([*zig, f"-mcpu={platform.cpu}", "-c", "-g0", model, "-o", compiled])
        # zig builds a C library for each processor that it links for, slowly: one serves them all.
        oldest = [f"-mcpu={OLDEST_ARM}"] if platform.triple.startswith("arm-") else []
        run_compiler([*zig, *oldest, "-static", "-s", compiled, harness, "-o", program])
        return program.read_bytes()
