"""Finds a C compiler, for this computer or for another machine, and runs it."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from edgeopt.errors import EdgeoptError, UnsupportedError, explained

NATIVE = "-mcpu=native" if platform.machine().lower() in ("aarch64", "arm64") else "-march=native"
ZIG = (sys.executable, "-m", "ziglang", "cc")
OLDEST_ARM = "arm1176jzf_s"  # a Raspberry Pi Zero's
# The name in /proc/cpuinfo -> zig's.
_X86_FEATURES = {
    **{name: name for name in ("avx", "avx2", "fma", "avx512f", "avx512vl", "avx512bw")},
    **{"sse4_2": "sse4_2", "popcnt": "popcnt", "bmi1": "bmi", "bmi2": "bmi2"},
    **{"avx512dq": "avx512dq", "avx512_vnni": "avx512vnni", "avx_vnni": "avxvnni"},
}


def find_compiler() -> tuple[str, ...] | None:
    """The command in $CC, else the system's compiler, else the one in the ziglang package."""
    if command := tuple(words_in("CC")):
        return command if shutil.which(command[0]) else None
    for program in map(shutil.which, ("cc", "gcc", "clang")):
        if program and _works(program):
            return (program,)
    return ZIG if find_spec("ziglang") else None


@cache
def _works(program: str) -> bool:
    """A Mac without the developer tools has a `cc` all the same, which only offers to get them."""
    try:
        return bool(native_macros((program,)))
    except EdgeoptError:
        return False


def why_no_compiler() -> str | None:
    if find_compiler():
        return None
    if command := words_in("CC"):
        return f"$CC names {command[0]}, which was not found; correct or unset it"
    return "there is no C compiler; install gcc or clang, or run `pip install ziglang`"


def compiler() -> tuple[str, ...]:
    command = find_compiler()
    if not command:
        raise UnsupportedError(
            f"C files are compiled to be verified and run, but {why_no_compiler()}."
        )
    return command


def run_program(command: Sequence[str | Path], **more: Any) -> subprocess.CompletedProcess[str]:
    more.setdefault("input", "")
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", **more)


def run_compiler(command: Sequence[str | Path]) -> str:
    with explained(f"cannot start the C compiler {command[0]}", "check $CC", OSError):
        done = run_program(command)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise EdgeoptError(f"the C compiler failed: {cause[:300]}")
    return done.stdout


@cache
def native_macros(command: tuple[str, ...]) -> dict[str, str]:
    """What the compiler defines for this computer: its instruction sets, and its own version."""
    with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
        empty = Path(scratch, "empty.c")  # Windows' null device is not a file to every compiler
        empty.touch()
        listing = run_compiler([*command, NATIVE, "-dM", "-E", empty])
    return dict(re.findall(r"^#define (\w+) (.*)$", listing, re.MULTILINE))


def build_library(sources: Sequence[Path], library: Path) -> None:
    """$CFLAGS replaces the flag that selects this computer's instruction sets."""
    command = compiler()
    flags = [*words_in("CFLAGS", NATIVE), *_library_flags(native_macros(command))]
    files = [source.absolute() for source in sources]  # so that no name reads as an option
    run_compiler([*command, "-O2", *flags, *files, "-o", library])


def _library_flags(macros: dict[str, str]) -> list[str]:
    if "_WIN32" not in macros:
        return ["-shared", "-fPIC"]
    # Clang for Windows refuses -fPIC. GCC there does not align the stack for AVX (its bug 54412).
    gcc_for_x86 = "__x86_64__" in macros and "__clang__" not in macros
    return ["-shared", "-Wa,-muse-unaligned-vector-move"] if gcc_for_x86 else ["-shared"]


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
        cpu = "cortex_a8" if "neon" in features else OLDEST_ARM
        if "asimd" in features or {"neon", "vfpv4", "idiva"} <= features:
            cpu = "cortex_a7"
        return Platform("arm-linux-musleabihf", cpu, "generic")
    if architecture == "x86_64":
        present = (zig for name, zig in _X86_FEATURES.items() if name in features)
        cpu = "+".join(["x86_64", *present])
        tuning = "avx512" if "avx512bw" in features else "avx2" if "avx2" in features else "generic"
        return Platform("x86_64-linux-musl", cpu, tuning)
    return None


def why_no_cross_compiler() -> str | None:
    return None if find_spec("ziglang") else "C is cross-compiled; run `pip install ziglang`"


def compiler_version() -> str:
    return f"zig {version('ziglang')}"


def words_in(variable: str, default: str = "") -> list[str]:
    """The variable's value, split as a shell would. On Windows, a backslash is part of a path."""
    words = shlex.shlex(os.environ.get(variable, default), posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    with explained(f"${variable} cannot be read", "check its quotes", ValueError):
        return list(words)
