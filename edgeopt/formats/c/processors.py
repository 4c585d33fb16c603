"""What the generator knows about a processor. It decides speed only, never the answers."""

from dataclasses import dataclass, field

from edgeopt.errors import UsageError


@dataclass(frozen=True)
class Intrinsics:
    """Faster bodies for primitives of one width, used where the compiler defines `guard`."""

    guard: str
    header: str
    bodies: dict[str, str]


@dataclass(frozen=True)
class Processor:
    """`widths` are its vector sizes in floats, widest first. `batch_rows` go in one pass."""

    name: str
    flags: str
    widths: tuple[int, ...]
    registers: int
    batch_rows: int
    # How many independent sums keep the multiply-add units busy: their number times their latency.
    chains: int = 8
    intrinsics: dict[int, Intrinsics] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        return self.widths[0]

    @property
    def command(self) -> str:
        return f"cc -O2 {self.flags}".strip()

    def widest_within(self, channels: int) -> int:
        return next(width for width in self.widths if width <= channels)


def _x86(guard: str, prefix: str, nonzero: str) -> Intrinsics:
    # The masked form is the same instruction; the plain one draws a false warning from g++ 12.
    extreme = "_mm512_maskz_{}_ps(0xFFFF, a, b)" if prefix == "_mm512" else prefix + "_{}_ps(a, b)"
    bodies = {
        "fma": f"{prefix}_fmadd_ps(a, b, c)",
        "max": extreme.format("max"),
        "min": extreme.format("min"),
        "nonzero": nonzero.replace("$", prefix),
    }
    return Intrinsics(guard, "immintrin.h", bodies)


_MOVEMASK = "(uint32_t)$_movemask_ps($_cmp_ps(a, $_setzero_ps(), _CMP_NEQ_UQ))"
_X86 = {
    16: _x86("__AVX512F__", "_mm512", "$_cmp_ps_mask(a, $_setzero_ps(), _CMP_NEQ_UQ)"),
    8: _x86("__FMA__", "_mm256", _MOVEMASK),
    4: _x86("__FMA__", "_mm", _MOVEMASK),
}
_NEON = Intrinsics(
    "__aarch64__",
    "arm_neon.h",
    {
        "fma": "(f32x4)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b)",
        "max": "(f32x4)vmaxq_f32((float32x4_t)a, (float32x4_t)b)",
        "min": "(f32x4)vminq_f32((float32x4_t)a, (float32x4_t)b)",
        "nonzero": "vaddvq_u32(vbicq_u32((uint32x4_t){1, 2, 4, 8}, vceqzq_f32((float32x4_t)a)))",
    },
)

PROCESSORS = {
    each.name: each
    for each in (
        Processor("avx512", "-mavx512f -mavx512vl -mfma", (16, 8, 4, 1), 32, 48, intrinsics=_X86),
        Processor("avx2", "-mavx2 -mfma", (8, 4, 1), 16, 48, intrinsics=_X86),
        Processor("neon", "", (4, 1), 32, 24, intrinsics={4: _NEON}),
        Processor("generic", "", (4, 1), 16, 24),
        Processor("cortex-m", "-ffp-contract=fast", (1,), 16, 1, chains=2),
    )
}
_SYNONYMS = {"aarch64": "neon", "arm64": "neon", "scalar": "cortex-m", "cortex-m4": "cortex-m"}


def named(name: str) -> Processor:
    key = name.lower().replace("_", "-").removeprefix("x86-64-").removeprefix("aarch64-")
    key = _SYNONYMS.get(key, key).replace("avx-", "avx")
    if key not in PROCESSORS:
        raise UsageError(f"--target takes host, {', '.join(PROCESSORS)}; not '{name}'.")
    return PROCESSORS[key]


def best_for(macros: set[str]) -> Processor:
    """The first processor whose intrinsics a compiler that defines `macros` can use."""
    return next(
        each
        for each in PROCESSORS.values()
        if not each.intrinsics or each.intrinsics[each.lanes].guard in macros
    )
