"""The model's `const` arrays."""

from collections.abc import Iterator

import numpy as np

from edgeopt.formats.c.text import number
from edgeopt.formats.c.views import View
from edgeopt.graph.graph import Names

# Compilers take a few microseconds and hundreds of bytes for each literal, and almost nothing for
# a string, so large arrays are written as their bytes.
_MOST_LITERALS = 2048
_VALUES_IN_A_LINE = 8
_BYTES_IN_A_LINE = 256
_ESCAPES = np.frombuffer("".join(f"\\{byte:03o}" for byte in range(256)).encode(), np.uint32)


_CTYPES = {"<f4": "float", "<u4": "uint32_t", "|i1": "int8_t"}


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
        return View.packed(self._arrays[key] + member, values.shape, _CTYPES[dtype])

    def definitions(self) -> Iterator[str]:
        for (content, dtype), name in self._arrays.items():
            yield from _definition(name, np.frombuffer(content, dtype), _CTYPES[dtype])


def _definition(name: str, values: np.ndarray, ctype: str) -> Iterator[str]:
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
