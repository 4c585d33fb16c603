"""The functions that a generated model offers, its header, and its self-test."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeopt.codegen.arena import ALIGNMENT, CTYPES
from edgeopt.codegen.text import identifier, literals, number, quoted
from edgeopt.data.card import ModelCard
from edgeopt.errors import UnsupportedError
from edgeopt.graph import Graph, Names, PortScale, Tensor, ops

HEADER_VERSION = 1
_SAMPLES = 2


def ctype(tensor: Tensor) -> str:
    if tensor.dtype not in CTYPES:
        raise UnsupportedError(f"C has no {tensor.dtype} type.")
    return CTYPES[tensor.dtype]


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
    def ctype(self) -> str:
        return ctype(self.tensor)


class Interface:
    """`scales` are those of integer ports. `card` has the names of features and classes."""

    def __init__(
        self, graph: Graph, stem: str, scales: Mapping[str, PortScale], card: ModelCard | None
    ) -> None:
        self.graph, self._scales, self._card = graph, scales, card
        self.prefix = identifier(stem, "model")
        self.macro = self.prefix.upper()
        self.ports, names = [], Names()
        for side, tensors in ("input", graph.inputs), ("output", graph.outputs):
            for name, tensor in tensors.items():
                wish = side if len(tensors) == 1 else identifier(f"{side}_{name}", side).lower()
                self.ports.append(Port(name, names.fresh(wish), tensor, side == "input"))
        self.parameters = ", ".join(
            f"{'const ' if port.is_input else ''}{port.ctype} *{port.parameter}"
            for port in self.ports
        )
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

    def header(self, workspace_bytes: int, **facts: object) -> str:
        def described(is_input: bool) -> list[object]:
            ports = (port for port in self.ports if port.is_input == is_input)
            return [[port.name, port.tensor.shape[1:], port.tensor.dtype] for port in ports]

        maps = [node.op.map for node in self.graph if isinstance(node.op, ops.Affine)]
        description = {
            "version": HEADER_VERSION,
            "prefix": self.prefix,
            "workspace_bytes": workspace_bytes,
            "inputs": described(True),
            "outputs": described(False),
            **facts,
            "bn_ops": sum(each.cost for each in maps if each.axes),
            "ops": [node.op.kind for node in self.graph],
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
/* For edgeopt.load: {quoted(description)} */

#endif
"""


def write_self_test(
    interface: Interface,
    model: Path,
    workspace_bytes: int,
    samples: Sequence[np.ndarray],
    allowed: Sequence[np.ndarray],
) -> Path:
    """`samples` has an array for each input and output; `allowed`, the error for each output."""
    samples = [array[:_SAMPLES] for array in samples]
    count = len(samples[0])
    outputs = [port for port in interface.ports if not port.is_input]

    def array(name: str, values: np.ndarray, element: str = "float") -> str:
        numbers = literals(values.astype(float) if element == "float" else values)
        return f"static const {element} {name}[{values.size}] = {{\n{numbers}}};\n"

    data = [
        array(f"known_{port.parameter}", values, port.ctype if port.is_input else "float")
        for port, values in zip(interface.ports, samples, strict=True)
    ]
    data += [array(f"allowed_{p.parameter}", a) for p, a in zip(outputs, allowed, strict=True)]
    data += [f"static {port.ctype} {port.parameter}[{port.size}];\n" for port in outputs]
    arguments = ", ".join(
        f"known_{port.parameter} + sample * {port.size}" if port.is_input else port.parameter
        for port in interface.ports
    )
    checks = "".join(
        f"    for (size_t i = 0; i < {port.size}; i++) {{\n"
        f"      const float error = (float){name}[i] - known_{name}[sample * {port.size} + i];\n"
        f"      wrong += !(error <= allowed_{name}[i] && -error <= allowed_{name}[i]);\n"
        "    }\n"
        for port, name in ((port, port.parameter) for port in outputs)
    )
    path = model.with_name(f"{model.stem}_test.c")
    path.write_text(
        f"""\
/* Generated by edgeopt. {interface.prefix}_self_test() runs the model on {count} seeded inputs and
   returns how many values differ from the source model's answers: 0 means that it works here.
   Define {interface.macro}_SELF_TEST_MAIN to get a main() as well. */
#include <stddef.h>
#include <stdint.h>

{interface.declarations()}
{"".join(data)}static float workspace[{workspace_bytes // 4}] __attribute__((aligned({ALIGNMENT})));

int {interface.prefix}_self_test(void) {{
  int wrong = 0;
  for (size_t sample = 0; sample < {count}; sample++) {{
    {interface.prefix}_run({arguments}, workspace);
{checks}  }}
  return wrong;
}}

#ifdef {interface.macro}_SELF_TEST_MAIN
int main(void) {{ return {interface.prefix}_self_test() != 0; }}
#endif
""",
        encoding="ascii",
    )
    return path
