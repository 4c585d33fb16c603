"""The small functions that kernels are made of, each written once for every vector width.

`$` stands for the width. Width 1 is plain `float`; the others are the compilers' portable vectors,
which run on any processor. Only the functions that a model uses are written out.
"""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgeopt.codegen.text import number
from edgeopt.graph import FUNCTIONS


class Intrinsics(NamedTuple):
    """Faster bodies for primitives, used where the compiler defines `guard`. The first wins."""

    guard: str
    header: str
    bodies: dict[str, str]


@dataclass(frozen=True)
class Processor:
    name: str
    macro: str  # what a compiler for it defines
    widths: tuple[int, ...]  # its vector sizes in floats, widest first
    registers: int
    batch_rows: int  # how many samples go in one pass
    flags: str = ""
    dot_flags: str = ""  # for the int8 instructions that only some of its kind have
    intrinsics: dict[int, list[Intrinsics]] = field(default_factory=dict)  # by width
    # How many independent sums keep the multiply-add units busy: their number times their latency.
    chains: int = 8
    byte: str = "int8_t"  # how int8 tensors are stored between layers

    @property
    def lanes(self) -> int:
        return self.widths[0]

    @property
    def command(self) -> str:
        return f"cc -O2 {self.flags}".strip()

    def widest_within(self, channels: int) -> int:
        return next(width for width in self.widths if width <= channels)


class _Primitive(NamedTuple):
    signature: str
    body: str
    scalar_body: str | None = None
    comment: str | None = None


def _exponential_series() -> str:
    """Horner steps for (expm1(t) - t) / t^2 on |t| <= ln(2) / 2, good to float32's last place."""
    reach = math.log(2) / 2
    taylor = np.polynomial.Polynomial([1 / math.factorial(n) for n in range(2, 14)])
    fitted = np.polynomial.Chebyshev.interpolate(taylor, 4, (-reach, reach))
    coefficients = np.asarray(fitted.convert(kind=np.polynomial.Polynomial).coef, float)
    c = [f"splat$({number(each)})" for each in coefficients]
    # In two halves, which halves the time that a single vector waits.
    return (
        "const f32x$ square = t * t;\n"
        f"const f32x$ high = fma$(square, {c[4]}, fma$(t, {c[3]}, {c[2]}));\n"
        f"return fma$(square, fma$(square, high, fma$(t, {c[1]}, {c[0]})), t);"
    )


def _cast(to: str) -> str:
    return f"{to} b;\nCOPY(&b, &a, sizeof b);\nreturn b;"


_UNARY = "f32x$ {}(f32x$ a)"
_BINARY = "f32x$ {}(f32x$ a, f32x$ b)"
# Ordered so that each uses only those above it.
_PRIMITIVES = {
    "load": _Primitive(
        "f32x$ {}(const float *p)", "f32x$ a;\nCOPY(&a, p, sizeof a);\nreturn a;", "return *p;"
    ),
    "store": _Primitive("void {}(float *p, f32x$ a)", "COPY(p, &a, sizeof a);", "*p = a;"),
    "splat": _Primitive(
        "f32x$ {}(float a)", "const f32x$ zero = {0};\nreturn a - zero;", "return a;"
    ),
    "bits": _Primitive("u32x$ {}(f32x$ a)", "return (u32x$)a;", _cast("u32x1")),
    "from_bits": _Primitive("f32x$ {}(u32x$ a)", "return (f32x$)a;", _cast("f32x1")),
    "from_int": _Primitive(
        "f32x$ {}(u32x$ a)",
        "return __builtin_convertvector((i32x$)a, f32x$);",
        "return (float)(i32x1)a;",
    ),
    "fma": _Primitive("f32x$ {}(f32x$ a, f32x$ b, f32x$ c)", "return a * b + c;"),
    "if_less": _Primitive(
        "f32x$ {}(f32x$ a, f32x$ b, f32x$ yes, f32x$ no)",
        "const u32x$ less = (u32x$)(a < b);\n"
        "return from_bits$((less & bits$(yes)) | (~less & bits$(no)));",
        "return a < b ? yes : no;",
    ),
    "max": _Primitive(_BINARY, "return if_less$(b, a, a, b);", comment="NaN if b is."),
    "min": _Primitive(_BINARY, "return if_less$(a, b, a, b);", comment="NaN if b is."),
    "largest": _Primitive(
        _BINARY,
        "return from_bits$(bits$(max$(a, b)) | (u32x$)(a != a));",
        "return a != a ? a : max$(a, b);",
        "NaN if either is.",
    ),
    "nonzero": _Primitive(
        "uint32_t {}(f32x$ a)",
        "uint32_t lanes = 0;\n"
        "for (int i = 0; i < $; i++) lanes |= (uint32_t)(a[i] != 0.0f) << i;\nreturn lanes;",
        "return a != 0.0f;",
        "One bit for each lane that is not zero.",
    ),
    "exp_parts": _Primitive(
        "f32x$ {}(f32x$ a, f32x$ *power)",
        "a = max$(splat$(-87.0f), a);\n"
        "/* Adding 1.5 * 2^23 rounds to a whole number n, and leaves n + 127 in the low bits. */\n"
        "const f32x$ magic = splat$(12583039.0f);\n"
        f"const f32x$ rounded = fma$(a, splat$({number(math.log2(math.e))}), magic);\n"
        "const f32x$ n = from_int$(bits$(rounded) - bits$(magic));\n"
        "*power = from_bits$(bits$(rounded) << 23);\n"
        "f32x$ t = fma$(n, splat$(-0.693359375f), a);\n"
        f"t = fma$(n, splat$({number(0.693359375 - math.log(2))}), t);\n" + _exponential_series(),
        comment="For a <= 0: exp(a) = *power * (1 + result), with the result exact near zero.",
    ),
    "exp": _Primitive(
        _UNARY,
        "f32x$ power;\nconst f32x$ rest = exp_parts$(a, &power);\n"
        "return if_less$(a, splat$(-87.0f), splat$(0.0f), fma$(power, rest, power));",
    ),
    "expm1": _Primitive(
        _UNARY,
        "f32x$ power;\nconst f32x$ rest = exp_parts$(a, &power);\n"
        "return fma$(power, rest, power - 1.0f);",
    ),
}
_PRIMITIVES |= {
    name: _Primitive(f"f32x$ {{}}(f32x$ {', f32x$ '.join(('x', *row.parameters))})", row.c)
    for name, row in FUNCTIONS.items()
}


def _byte_primitives(kind: str, ctype: str) -> dict[str, _Primitive]:
    """For int8 tensors, whose bytes are stored as `ctype`."""
    bytes_type = f"typedef {ctype} bytes __attribute__((vector_size($)));\n"
    low = -128 if kind == "i8" else 0
    signed = "(u32x$)((i32x$)({0} << shift) >> 24)"
    own = signed.format("a") if kind == "i8" else "(a << shift >> 24)"
    rounded = f"bits$(clip$(a, splat$({low}.0f), splat$({low + 255}.0f)) + 12582912.0f)"
    return {
        f"widen_{kind}": _Primitive(
            f"u32x$ {{}}(const {ctype} *p)",
            bytes_type
            + "bytes b;\nCOPY(&b, p, sizeof b);\nreturn __builtin_convertvector(b, u32x$);",
            "return (u32x$)*p;",
        ),
        f"load_{kind}": _Primitive(
            f"f32x$ {{}}(const {ctype} *p)", f"return from_int$(widen_{kind}$(p));"
        ),
        f"store_{kind}": _Primitive(
            f"void {{}}({ctype} *p, f32x$ a)",
            f"narrow$(p, {rounded});",
            f"*p = ({ctype}){rounded};",
            "Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.",
        ),
        f"dot_{kind}": _Primitive(
            "u32x$ {}(u32x$ a, u32x$ b, u32x$ c)",
            f"for (int shift = 0; shift < 32; shift += 8)\n"
            f"  c += {own} * {signed.format('b')};\nreturn c;",
            comment="Adds to each lane the products of its four bytes. Those of b are signed.",
        ),
    }


_PRIMITIVES |= {
    "load_u32": _Primitive(
        "u32x$ {}(const uint32_t *p)", "u32x$ a;\nCOPY(&a, p, sizeof a);\nreturn a;"
    ),
    "nonzero_words": _Primitive(
        "uint32_t {}(const uint8_t *p)",
        "u32x$ a;\nCOPY(&a, p, sizeof a);\nreturn nonzero$(from_int$(a));",
        comment="One bit for each four bytes that are not all zero.",
    ),
    "zero": _Primitive("u32x$ {}(void)", "const u32x$ zero = {0};\nreturn zero;"),
    "splat_bytes": _Primitive(
        "u32x$ {}(const void *p)",
        "uint32_t a;\nCOPY(&a, p, sizeof a);\nreturn zero$() + a;",
    ),
    # In two steps, as gcc 12 would take each lane out by itself.
    "narrow": _Primitive(
        "void {}(void *p, u32x$ a)",
        "typedef uint16_t pairs __attribute__((vector_size(2 * $)));\n"
        "typedef uint8_t bytes __attribute__((vector_size($)));\n"
        "const bytes b = __builtin_convertvector(__builtin_convertvector(a, pairs), bytes);\n"
        "COPY(p, &b, sizeof b);",
        comment="Stores the low byte of each lane.",
    ),
    **_byte_primitives("i8", "int8_t"),
    **_byte_primitives("u8", "uint8_t"),
}
BYTE_KINDS = {"int8_t": "i8", "uint8_t": "u8"}

_PREAMBLE = """\
#include <stddef.h>
#include <stdint.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The weights in this file are little-endian."
#endif

#ifdef __GNUC__
#define ALIGNED __attribute__((aligned(64)))
/* Without optimisation, every inlined call would keep its own room on the stack. */
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline, unused))
#else
#define INLINE static inline __attribute__((unused))
#endif
#define LAYER static __attribute__((noinline))
#define COPY __builtin_memcpy
/* Large arrays are strings, which compile far faster than lists of numbers. */
#pragma GCC diagnostic ignored "-Woverlength-strings"
#else
#define COPY(to, from, size) \\
  for (size_t byte = 0; byte < (size); byte++) ((char *)(to))[byte] = ((const char *)(from))[byte]
#define ALIGNED
#define INLINE static inline
#define LAYER static
#endif
"""
# The functions are all static, so it does not matter how wide vectors would be passed.
_QUIET_ABI = """
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#endif
#pragma GCC diagnostic ignored "-Wpsabi"
"""
_CALL = re.compile(rf"\b({'|'.join(sorted(_PRIMITIVES, key=len, reverse=True))})_x(\d+)\(")


def call(name: str, width: int, *arguments: str) -> str:
    return f"{name}_x{width}({', '.join(arguments)})"


def support_code(kernels: str, processor: Processor) -> str:
    """Everything that `kernels` needs ahead of it."""
    used = {(name, int(width)) for name, width in _CALL.findall(kernels)}
    definitions: list[str] = []
    for name in reversed(_PRIMITIVES):
        for width in sorted(width for each, width in used if each == name):
            definitions.insert(0, _definition(name, width, processor))
            used |= {(each, int(size)) for each, size in _CALL.findall(definitions[0])}
    widths = sorted({width for _, width in used})
    fast = [each for name, width in used for each in _faster(name, width, processor)]
    guards = " || ".join(sorted({_condition(each.guard) for each in fast}))
    includes = [f"#if {guards}\n#include <{each.header}>\n#endif\n" for each in fast[:1]]
    quiet = _QUIET_ABI if max(widths, default=1) > 1 else ""
    return "\n".join([_PREAMBLE + quiet, *includes, "".join(map(_types, widths)), *definitions])


def _faster(name: str, width: int, processor: Processor) -> list[Intrinsics]:
    return [each for each in processor.intrinsics.get(width, ()) if name in each.bodies]


def _condition(guard: str) -> str:
    tests = re.sub(r"\w+", r"defined(\g<0>)", guard)
    return f"({tests})" if "&&" in tests else tests


def _types(width: int) -> str:
    vector = f" __attribute__((vector_size({4 * width})))" if width > 1 else ""
    elements = {"f": "float", "i": "int32_t", "u": "uint32_t"}
    return "".join(f"typedef {c} {kind}32x{width}{vector};\n" for kind, c in elements.items())


def _definition(name: str, width: int, processor: Processor) -> str:
    primitive = _PRIMITIVES[name]
    body = (width == 1 and primitive.scalar_body) or primitive.body
    body = "  " + body.replace("\n", "\n  ")
    if fast := _faster(name, width, processor):
        lead = "" if primitive.signature.startswith("void") else "return "
        branches = (f"if {_condition(each.guard)}\n  {lead}{each.bodies[name]};\n" for each in fast)
        body = f"#{'#el'.join(branches)}#else\n{body}\n#endif"
    comment = f"/* {primitive.comment} */\n" if primitive.comment else ""
    text = f"{comment}INLINE {primitive.signature.format(name + '$')} {{\n{body}\n}}\n"
    text = re.sub(r"(?<!32x)(?<=\w)\$", "_x$", text)
    return text.replace("$", str(width))
