"""Builds a generated model into a static program for another machine, with ziglang."""

import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeopt.runtimes.c_header import describe
from edgeopt.runtimes.compiled import write_sources
from edgeopt.runtimes.compiler import ZIG, run_compiler

_OLDEST_ARM = "arm1176jzf_s"  # a Raspberry Pi Zero's
# The name in /proc/cpuinfo -> zig's.
_X86_FEATURES = {
    **{name: name for name in ("avx", "avx2", "fma", "avx512f", "avx512vl", "avx512bw")},
    **{"sse4_2": "sse4_2", "popcnt": "popcnt", "bmi1": "bmi", "bmi2": "bmi2"},
    **{"avx512dq": "avx512dq", "avx512_vnni": "avx512vnni", "avx_vnni": "avxvnni"},
}


class Platform(NamedTuple):
    triple: str
    cpu: str  # with no instruction set that the machine lacks
    tuning: str  # the `export(target=...)` that suits it


def platform_for(architecture: str, features: set[str]) -> Platform | None:
    """`architecture` is as `uname -m` gives it, and `features` are those of /proc/cpuinfo."""
    if architecture == "aarch64":
        cpu = "generic+dotprod" if "asimddp" in features else "generic"
        return Platform("aarch64-linux-musl", cpu, "neon")
    if architecture.startswith(("armv6", "armv7", "armv8")):
        cpu = "cortex_a8" if "neon" in features else _OLDEST_ARM
        if "asimd" in features or {"neon", "vfpv4", "idiva"} <= features:
            cpu = "cortex_a7"
        return Platform("arm-linux-musleabihf", cpu, "generic")
    if architecture == "x86_64":
        cpu = "+".join(
            ["x86_64", *(zig for name, zig in _X86_FEATURES.items() if name in features)]
        )
        tuning = "avx512" if "avx512bw" in features else "avx2" if "avx2" in features else "generic"
        return Platform("x86_64-linux-musl", cpu, tuning)
    return None


def why_no_cross_compiler() -> str | None:
    return None if find_spec("ziglang") else "C is cross-compiled; run `pip install ziglang`"


def compiler_version() -> str:
    return f"zig {version('ziglang')}"


def static_program(path: Path, platform: Platform) -> bytes:
    """The model with the `main` of harness.c."""
    description = describe(path)
    ports = [*description["inputs"], *description["outputs"]]
    sizes = ", ".join(str(int(prod(shape)) * np.dtype(kind).itemsize) for _, shape, kind in ports)
    layout = (
        f"#define PORT_BYTES {{{sizes}}}\n"
        f"#define INPUTS {len(description['inputs'])}\n"
        f"#define WORKSPACE_BYTES {int(description['workspace_bytes'])}\n"
    )
    with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
        model, harness = write_sources(path, Path(scratch), layout)
        compiled, program = Path(scratch, "model.o"), Path(scratch, "program")
        zig = [*ZIG, "-target", platform.triple, "-O2"]
        run_compiler([*zig, f"-mcpu={platform.cpu}", "-c", "-g0", model, "-o", compiled])
        # zig builds a C library for each processor that it links for, slowly: one serves them all.
        oldest = [f"-mcpu={_OLDEST_ARM}"] if platform.triple.startswith("arm-") else []
        run_compiler([*zig, *oldest, "-static", "-s", compiled, harness, "-o", program])
        return program.read_bytes()
