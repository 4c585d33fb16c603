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


class Constants:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._arrays: dict[bytes, str] = {}

    @property
    def size(self) -> int:
        return sum(map(len, self._arrays))

    def add(self, name: str, values: np.ndarray) -> View:
        """Equal arrays are stored once."""
        content = np.asarray(values, "<f4").tobytes()
        if content not in self._arrays:
            self._arrays[content] = self._names.fresh(name)
        member = ".values" if values.size > _MOST_LITERALS else ""
        return View.packed(self._arrays[content] + member, values.shape)

    def definitions(self) -> Iterator[str]:
        for content, name in self._arrays.items():
            yield from definition(name, np.frombuffer(content, "<f4"))


def definition(name: str, values: np.ndarray) -> Iterator[str]:
    if values.size <= _MOST_LITERALS:
        yield f"static const float {name}[{values.size}] ALIGNED = {{\n{literals(values)}}};\n"
        return
    members = f"char bytes[{values.nbytes + 1}]; float values[{values.size}];"
    yield f"static const union {{ {members} }} {name} ALIGNED = {{\n"
    content = values.view(np.uint8)
    for start in range(0, len(content), _BYTES_IN_A_LINE):
        yield f'"{_ESCAPES[content[start : start + _BYTES_IN_A_LINE]].tobytes().decode()}"\n'
    yield "};\n"


def literals(values: np.ndarray) -> str:
    texts = [number(value) for value in values.ravel().tolist()]
    rows = (texts[at : at + _VALUES_IN_A_LINE] for at in range(0, len(texts), _VALUES_IN_A_LINE))
    return "".join(f"  {', '.join(row)},\n" for row in rows)
