"""Builds generated C into programs for this and other processors, and runs them."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def need_sanitizers(compiler):
    """Their libraries come in a package of their own."""
    need(compiler)
    if not _links_sanitizers(compiler):
        pytest.skip(f"the sanitizers of {compiler} are not installed")


@functools.cache
def _links_sanitizers(compiler):
    command = [compiler, *SANITIZERS, "-x", "c", "-", "-o", os.devnull]
    return not subprocess.run(command, input=b"int main(){}", capture_output=True).returncode


def succeed(*command):
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def self_test_program(model, *compiler):
    """`model` is a .c file that was exported with its self-test."""
    need(compiler[0])
    program, test = model.with_suffix(".exe"), model.with_name(f"{model.stem}_test.c")
    succeed(*compiler, f"-D{model.stem.upper()}_SELF_TEST_MAIN", model, test, "-o", program)
    return program


def on_aarch64(model, *flags):
    need("qemu-aarch64")
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-musl"]
    return ["qemu-aarch64", self_test_program(model, *zig, *flags, "-O2", *STRICT)]


def on_cortex_m4(model):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    core = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
    layout = "-Wl,--section-start=.vectors=0,-Ttext=0x100,-Tdata=0x20000000,-e,reset"
    startup = Path(__file__).parent / "codegen" / "cortex_m_startup.c"
    compiler = ["arm-none-eabi-gcc", *core, "-O2", *STRICT, "-nostartfiles", layout, startup]
    board = ["-machine", "mps2-an386", "-nographic", "-semihosting", "-monitor", "none"]
    return ["qemu-system-arm", *board, "-kernel", self_test_program(model, *compiler)]
