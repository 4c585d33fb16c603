"""Finds a C compiler, and builds generated models with it."""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from edgeopt.errors import EdgeoptError, UnsupportedError
from edgeopt.runtimes.variables import words_in

NATIVE = "-mcpu=native" if platform.machine().lower() in ("aarch64", "arm64") else "-march=native"
ZIG = (sys.executable, "-m", "ziglang", "cc")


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


def run_compiler(command: Sequence[str | Path]) -> str:
    try:
        done = subprocess.run(
            command, input="", capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise EdgeoptError(f"cannot start the C compiler {command[0]}: {error}") from error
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
