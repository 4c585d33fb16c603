"""Writing C text: indentation, loops, numbers, `const` arrays, and users' names made harmless."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from edgeopt.codegen.arena import CTYPES, View
from edgeopt.graph import Names

# Compilers take a few microseconds and hundreds of bytes for each literal, and almost nothing for
# a string, so large arrays are written as their bytes.
_MOST_LITERALS = 2048
_VALUES_IN_A_LINE = 8
_BYTES_IN_A_LINE = 256
_ESCAPES = np.frombuffer("".join(f"\\{byte:03o}" for byte in range(256)).encode(), np.uint32)


class Code:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, opening: str = "") -> Iterator[None]:
        self.line(f"{opening} {{".lstrip(" "))
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, index: str, size: int | str, step: int = 1) -> Iterator[str | None]:
        """Covers `size` in whole steps, the last one moved back to overlap if it would not fit.

        Yields the index, or None where one step is all and no loop is written.
        """
        if size == step:
            yield None
            return
        whole = step == 1 or (isinstance(size, int) and size % step == 0)
        counter = index if whole else f"{index}_"
        advance = f"{counter}++" if step == 1 else f"{counter} += {step}"
        with self.block(f"for (ptrdiff_t {counter} = 0; {counter} < {size}; {advance})"):
            if counter != index:
                last = size - step if isinstance(size, int) else f"{size} - {step}"
                self.line(f"const ptrdiff_t {index} = {counter} < {last} ? {counter} : {last};")
            yield index


def plus(base: str, offset: int = 0, terms: Iterable[tuple[str | None, int]] = ()) -> str:
    """`base + index * stride + ... + offset`, without the parts that are zero."""
    parts = [i if stride == 1 else f"{i} * {stride}" for i, stride in terms if i and stride]
    return " + ".join([base, *parts, *([str(offset)] if offset else [])])


def number(value: float) -> str:
    """The shortest literal that gives exactly this float32. Infinity becomes the largest one."""
    largest = float(np.finfo(np.float32).max)
    return f"{np.float32(min(max(value, -largest), largest))!s}f"


def identifier(name: str, fallback: str) -> str:
    plain = re.sub(r"[^0-9A-Za-z_]", "_", name)
    return plain if plain[:1].isalpha() else f"{fallback}_{plain}".rstrip("_")


def quoted(value: object) -> str:
    """JSON on one line that cannot end a comment, form a trigraph or look like a call."""
    return re.sub(r"[*?(]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value))


class Constants:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._arrays: dict[tuple[bytes, str], str] = {}

    @property
    def size(self) -> int:
        return sum(len(content) for content, _ in self._arrays)

    def add(self, name: str, values: np.ndarray) -> View:
        """Equal arrays are stored once."""
        dtype = "<f4" if values.dtype.kind == "f" else values.dtype.str
        key = np.asarray(values, dtype).tobytes(), dtype
        if key not in self._arrays:
            self._arrays[key] = self._names.fresh(name)
        member = ".values" if values.size > _MOST_LITERALS else ""
        return View.packed(self._arrays[key] + member, values.shape, CTYPES[np.dtype(dtype).name])

    def definitions(self) -> Iterator[str]:
        for (content, dtype), name in self._arrays.items():
            yield from _definition(name, np.frombuffer(content, dtype))


def _definition(name: str, values: np.ndarray) -> Iterator[str]:
    ctype = CTYPES[values.dtype.name]
    if values.size <= _MOST_LITERALS:
        yield f"static const {ctype} {name}[{values.size}] ALIGNED = {{\n{literals(values)}}};\n"
        return
    members = f"char bytes[{values.nbytes + 1}]; {ctype} values[{values.size}];"
    yield f"static const union {{ {members} }} {name} ALIGNED = {{\n"
    content = values.view(np.uint8)
    for start in range(0, len(content), _BYTES_IN_A_LINE):
        yield f'"{_ESCAPES[content[start : start + _BYTES_IN_A_LINE]].tobytes().decode()}"\n'
    yield "};\n"


def literals(values: np.ndarray) -> str:
    spelt = number if values.dtype.kind == "f" else hex if values.dtype == np.uint32 else str
    texts = [spelt(value) for value in values.ravel().tolist()]
    rows = (texts[at : at + _VALUES_IN_A_LINE] for at in range(0, len(texts), _VALUES_IN_A_LINE))
    return "".join(f"  {', '.join(row)},\n" for row in rows)
