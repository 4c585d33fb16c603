"""Finds a C compiler, and builds generated models with it."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from edgeopt.errors import EdgeoptError, UnsupportedError

NATIVE = "-mcpu=native" if platform.machine().lower() in ("aarch64", "arm64") else "-march=native"
ZIG = (sys.executable, "-m", "ziglang", "cc")


def find_compiler() -> tuple[str, ...] | None:
    """The command in $CC, else the system's compiler, else the one in the ziglang package."""
    if os.environ.get("CC"):
        command = tuple(shlex.split(os.environ["CC"]))
        return command if shutil.which(command[0]) else None
    if found := next(filter(shutil.which, ("cc", "gcc", "clang")), None):
        return (found,)
    return ZIG if find_spec("ziglang") else None


def compiler() -> tuple[str, ...]:
    command = find_compiler()
    if not command:
        raise UnsupportedError(
            "C files are compiled to be verified and run, and no compiler was found; install gcc "
            "or clang, or run `pip install ziglang`."
        )
    return command


def run_compiler(command: Sequence[str | Path]) -> str:
    done = subprocess.run(command, input="", capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise EdgeoptError(f"the C compiler failed: {cause[:300]}")
    return done.stdout


@cache
def native_macros(command: tuple[str, ...]) -> dict[str, str]:
    """What the compiler defines for this computer: its instruction sets, and its own version."""
    listing = run_compiler([*command, NATIVE, "-dM", "-E", "-x", "c", os.devnull])
    return dict(re.findall(r"^#define (\w+) (.*)$", listing, re.MULTILINE))


def build_library(sources: Sequence[Path], library: Path) -> None:
    """$CFLAGS replaces the flag that selects this computer's instruction sets."""
    flags = shlex.split(os.environ.get("CFLAGS", NATIVE))
    files = [source.absolute() for source in sources]  # so that no name reads as an option
    run_compiler([*compiler(), "-O2", *flags, "-shared", "-fPIC", *files, "-o", library])
