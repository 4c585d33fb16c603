"""The functions that a generated model offers, and its header."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeopt.errors import UnsupportedError
from edgeopt.formats.c.text import identifier, number, quoted
from edgeopt.graph.graph import Graph, Names, Tensor
from edgeopt.graph.grids import PortScale

HEADER_VERSION = 1
_CTYPES = {"float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def ctype(tensor: Tensor) -> str:
    if tensor.dtype not in _CTYPES:
        raise UnsupportedError(f"C has no {tensor.dtype} type.")
    return _CTYPES[tensor.dtype]


def _literal(text: str) -> str:
    """A C string. Octal escapes stand for all that could end it, or form a comment or trigraph."""
    plain = re.compile(r"[\w .,:+%-]", re.ASCII)
    stored = text.encode(errors="replace")
    return '"' + "".join(chr(b) if plain.match(chr(b)) else f"\\{b:03o}" for b in stored) + '"'


def declared_scales(header: Path, shapes: Sequence[Sequence[int]], dtype: str) -> list[PortScale]:
    """What a header's macros say of each integer port, whose samples have these shapes."""
    pattern = r"^#define \w+_SCALE(S?) (.*)\n#define \w+ (.*)"
    found = re.findall(pattern, header.read_text(encoding="ascii"), re.MULTILINE)
    scales = []
    for (by_feature, *texts), shape in zip(found, shapes, strict=True):
        scale, other = (np.array(re.findall(r"[-+\d.e]+", text), float) for text in texts)
        if by_feature:
            scales.append(PortScale(np.resize(scale, shape), np.resize(other, shape), None, dtype))
        else:
            scales.append(PortScale.uniform(scale.item(), int(other.item()), dtype=dtype))
    return scales


@dataclass(frozen=True)
class Port:
    """`parameter` is its name in C, and `size` the values in one sample."""

    name: str
    parameter: str
    tensor: Tensor
    is_input: bool

    @property
    def size(self) -> int:
        return math.prod(size or 0 for size in self.tensor.shape[1:])

    @property
    def declaration(self) -> str:
        return f"{'const ' * self.is_input}{ctype(self.tensor)} *{self.parameter}"


class Interface:
    def __init__(self, graph: Graph, stem: str) -> None:
        self.prefix = identifier(stem, "model")
        self.macro = self.prefix.upper()
        self.ports = []
        self._scales: dict[str, PortScale] = graph.origin.get("port_scales", {})
        self._card = graph.origin.get("card")
        names = Names()
        for side, tensors in ("input", graph.inputs), ("output", graph.outputs):
            for name, tensor in tensors.items():
                parameter = (
                    side if len(tensors) == 1 else identifier(f"{side}_{name}", side).lower()
                )
                self.ports.append(Port(name, names.fresh(parameter), tensor, side == "input"))
        self.parameters = ", ".join(port.declaration for port in self.ports)
        self.run = f"void {self.prefix}_run({self.parameters}, void *workspace)"
        self.run_batch = (
            f"void {self.prefix}_run_batch({self.parameters}, size_t count, void *workspace)"
        )

    def declarations(self) -> str:
        return f"""\
#ifdef __cplusplus
extern "C" {{
#endif

/* One sample. The workspace must be 64-byte aligned, and each thread needs its own; it keeps
   nothing between calls. Inputs and outputs need no special alignment, and must not overlap. */
{self.run};

/* `count` samples, stored one after another. */
{self.run_batch};

/* In the file that `--self-test` adds. Returns 0 if the model gives its known answers. */
int {self.prefix}_self_test(void);

#ifdef __cplusplus
}}
#endif
"""

    def _scale_macros(self, port: Port) -> str:
        if not (scale := self._scales.get(port.name)):
            return ""
        name = f"{self.macro}_{port.parameter.upper()}"
        if scale.zero_point is not None:
            return (
                "\n/* real = (stored - ZERO_POINT) * SCALE */\n"
                f"#define {name}_SCALE {number(scale.scale.item())}\n"
                f"#define {name}_ZERO_POINT ({scale.zero_point})\n"
            )
        # The features repeat from the first axis along which they differ.
        first = next((axis for axis, size in enumerate(scale.scale.shape) if size > 1), -1)
        shape = (*scale.scale.shape[:first], *(n or 1 for n in port.tensor.shape[1:][first:]))
        scales, offsets = (np.broadcast_to(a, shape).ravel() for a in (scale.scale, scale.offset))
        return (
            "\n/* real[i] = stored[i] * SCALES[i % FEATURES] + OFFSETS[i % FEATURES] */\n"
            f"#define {name}_FEATURES {scales.size}\n"
            f"#define {name}_SCALES {{{', '.join(map(number, scales))}}}\n"
            f"#define {name}_OFFSETS {{{', '.join(map(number, offsets))}}}\n"
        )

    def _name_macros(self) -> str:
        if not (card := self._card):
            return ""
        lines = [f"TARGET_NAME {_literal(card.target)}"] if card.target else []
        for kind, names in ("FEATURE", card.features), ("CLASS", card.classes):
            if names:
                items = "".join(f"  {_literal(str(name))}, \\\n" for name in names)
                lines += [f"{kind}_COUNT {len(names)}", f"{kind}_NAMES {{ \\\n{items}}}"]
        macros = "".join(f"#define {self.macro}_{line}\n" for line in lines)
        return macros and f"\n/* UTF-8 names, in the order of the inputs and outputs. */\n{macros}"

    def header(self, workspace_bytes: int, facts: dict[str, object]) -> str:
        def described(is_input: bool) -> list[object]:
            ports = (port for port in self.ports if port.is_input == is_input)
            return [[port.name, port.tensor.shape[1:], port.tensor.dtype] for port in ports]

        description = {
            "version": HEADER_VERSION,
            "prefix": self.prefix,
            "workspace_bytes": workspace_bytes,
            "inputs": described(True),
            "outputs": described(False),
        }
        sizes = "".join(
            f"#define {self.macro}_{port.parameter.upper()}_SIZE {port.size} "
            f"/* {quoted(port.name)}: {' x '.join(map(str, port.tensor.shape[1:] or [1]))} */\n"
            for port in self.ports
        )
        return f"""\
/* Generated by edgeopt. */
#ifndef EDGEOPT_{self.macro}_H
#define EDGEOPT_{self.macro}_H

#include <stddef.h>
#include <stdint.h>

#define {self.macro}_WORKSPACE_BYTES {workspace_bytes}

/* Values in one sample, in row-major order. */
{sizes}{"".join(map(self._scale_macros, self.ports))}{self._name_macros()}
{self.declarations()}
/* For edgeopt.load: {quoted(description | facts)} */

#endif
"""
