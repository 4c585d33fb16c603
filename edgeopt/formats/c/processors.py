"""What the generator knows about a processor. It decides speed only, never the answers."""

from dataclasses import dataclass

from edgeopt.errors import UsageError
from edgeopt.formats.c.intrinsics import CORTEX_M, NEON, X86, Intrinsics


@dataclass(frozen=True)
class Processor:
    name: str
    macro: str  # what a compiler for it defines
    flags: str
    dot_flags: str  # for the int8 instructions that only some of its kind have
    widths: tuple[int, ...]  # its vector sizes in floats, widest first
    registers: int
    batch_rows: int  # how many samples go in one pass
    intrinsics: dict[int, list[Intrinsics]]
    # How many independent sums keep the multiply-add units busy: their number times their latency.
    chains: int = 8

    @property
    def byte(self) -> str:
        """How int8 tensors are stored inside: x86 multiplies unsigned bytes by signed ones."""
        return "uint8_t" if self.intrinsics is X86 else "int8_t"

    @property
    def lanes(self) -> int:
        return self.widths[0]

    @property
    def command(self) -> str:
        return f"cc -O2 {self.flags}".strip()

    def widest_within(self, channels: int) -> int:
        return next(width for width in self.widths if width <= channels)


_AVX512 = "-mavx512f -mavx512vl -mavx512bw -mfma"
PROCESSORS = {
    each.name: each
    for each in (
        Processor("avx512", "__AVX512BW__", _AVX512, "-mavx512vnni", (16, 8, 4, 1), 32, 48, X86),
        Processor("avx2", "__AVX2__", "-mavx2 -mfma", "-mavxvnni", (8, 4, 1), 16, 48, X86),
        Processor("neon", "__aarch64__", "", "-march=armv8.2-a+dotprod", (4, 1), 32, 24, NEON),
        Processor("generic", "__VERSION__", "", "", (4, 1), 16, 24, {}),
        Processor("cortex-m", "__thumb__", "-ffp-contract=fast", "", (1,), 16, 1, CORTEX_M, 2),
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
    return next(each for each in PROCESSORS.values() if each.macro in macros)
