"""The instruction sets, a file each. One decides speed only, never the answers."""

from edgeopt.codegen.isa.cortex_m import CORTEX_M
from edgeopt.codegen.isa.neon import NEON
from edgeopt.codegen.isa.primitives import Processor
from edgeopt.codegen.isa.x86 import AVX2, AVX512
from edgeopt.errors import UsageError

_GENERIC = Processor("generic", macro="__VERSION__", widths=(4, 1), registers=16, batch_rows=24)
# The first that a compiler's macros fit is the host's.
PROCESSORS = {each.name: each for each in (AVX512, AVX2, NEON, _GENERIC, CORTEX_M)}
_SYNONYMS = {"aarch64": "neon", "arm64": "neon", "scalar": "cortex-m", "cortex-m4": "cortex-m"}


def processor_named(name: str) -> Processor:
    key = name.lower().replace("_", "-").removeprefix("x86-64-").removeprefix("aarch64-")
    key = _SYNONYMS.get(key, key).replace("avx-", "avx")
    if key not in PROCESSORS:
        raise UsageError(f"--target takes host, {', '.join(PROCESSORS)}; not '{name}'.")
    return PROCESSORS[key]


def processor_for(macros: set[str]) -> Processor:
    return next(each for each in PROCESSORS.values() if each.macro in macros)
