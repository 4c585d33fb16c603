"""Finding a compiler, and building with those of other systems."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import edgeopt
from edgeopt.errors import UnsupportedError
from edgeopt.runtimes import compiler
from edgeopt.runtimes.compiled import library_of
from edgeopt.runtimes.compiler import words_in
from tests.c_programs import need, succeed

MODEL = Path(__file__).parents[1] / "fixtures" / "onnx" / "mlp.onnx"
MINGW = "x86_64-w64-mingw32"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return edgeopt.export(MODEL, tmp_path_factory.mktemp("c"), formats="c")["c"].path


def test_the_library_links_for_windows_and_needs_no_other(source, tmp_path, monkeypatch):
    need(f"{MINGW}-gcc")
    monkeypatch.setenv("CC", f"{MINGW}-gcc")
    monkeypatch.setattr(compiler, "NATIVE", "-march=haswell")
    (tmp_path / "model.dll").write_bytes(library_of(source))
    tables = succeed(f"{MINGW}-objdump", "--private-headers", tmp_path / "model.dll")
    assert set(re.findall(r"\bedgeopt_\w+", tables)) == {"edgeopt_batch", "edgeopt_time"}
    assert set(re.findall(r"DLL Name: (\S+)", tables)) == {"KERNEL32.dll", "msvcrt.dll"}


def test_the_library_links_for_apple_silicon(source, monkeypatch):
    monkeypatch.setenv("CC", shlex.join([*compiler.ZIG, "-target", "aarch64-macos"]))
    monkeypatch.setattr(compiler, "NATIVE", "-mcpu=apple_m1")
    library = library_of(source)
    assert library.startswith(b"\xcf\xfa\xed\xfe")  # Mach-O
    assert b"_edgeopt_batch\0" in library
    assert b"_edgeopt_time\0" in library


def test_a_compiler_that_only_offers_to_install_one_is_passed_over(source, tmp_path, monkeypatch):
    stub = tmp_path / "cc"
    stub.write_text("#!/bin/sh\necho 'No developer tools were found' >&2\nexit 1\n")
    stub.chmod(0o755)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shutil.which("cc") == str(stub)
    assert compiler.compiler() == compiler.ZIG
    monkeypatch.setattr(compiler, "find_spec", lambda _: None)
    with pytest.raises(UnsupportedError, match="there is no C compiler"):
        edgeopt.load(source)


@pytest.mark.parametrize(
    ("value", "message"), [("no-such-cc -O1", "names no-such-cc"), ('"gcc', "check its quotes")]
)
def test_a_wrong_cc_is_named(source, monkeypatch, value, message):
    monkeypatch.setenv("CC", value)
    with pytest.raises(edgeopt.EdgeoptError, match=rf"\$CC .*{message}"):
        edgeopt.load(source)


def test_a_blank_cc_counts_as_unset(source, monkeypatch):
    need("cc")
    monkeypatch.setenv("CC", " ")
    runner = edgeopt.load(source)
    assert runner(np.zeros(runner.inputs[0].default_shape())).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("system", "value", "words"),
    [
        ("win32", r'"C:\My Tools\cc.exe" -IC:\c#\lib', [r"C:\My Tools\cc.exe", r"-IC:\c#\lib"]),
        ("linux", r"/my\ tools/cc '-DA=b c'", ["/my tools/cc", "-DA=b c"]),
    ],
)
def test_commands_are_split_as_their_system_spells_paths(monkeypatch, system, value, words):
    monkeypatch.setenv("CC", value)
    monkeypatch.setattr(sys, "platform", system)
    assert words_in("CC") == words
