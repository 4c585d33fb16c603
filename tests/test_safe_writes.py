"""A full disk or a signal in mid-write leaves earlier outputs whole, and inputs are never lost."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgeopt
from edgeopt.errors import VerificationError
from edgeopt.files import put_in_place, staging
from edgeopt.training.recipe import Recipe
from tests.formats.onnx.models import model

resource = pytest.importorskip("resource")

X = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
TRAINING = {"data": (X, X[:, 0] > 0), "hidden": "64", "bn": "none", "epochs": 2}
# The command, signalled once the model's draft is written and ahead of its report.
SIGNALLED = """
import os, signal, sys
from edgeopt.cli.main import main
from edgeopt.exporting.results import ExportResult
signal.signal(signal.SIGINT, signal.default_int_handler)
ExportResult.to_dict = lambda _: signal.raise_signal(int(sys.argv[1]))
main(sys.argv[2:])
"""


def dense(path, width=600):
    onnx.save(model("y = MatMul(x, w)", w=(4, width)), path)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("command", ["train", "tflite", "onnx", "c", "bench", "diagnose"])
def test_a_full_disk_is_named_and_changes_nothing(tmp_path, command):
    source, out = dense(tmp_path / "m.onnx"), tmp_path / "out"
    call = {
        "train": lambda: edgeopt.train(output=out / "m.keras", **TRAINING),
        "bench": lambda: edgeopt.bench(dense(source, 3), output=out, max_seconds=0.01),
        "diagnose": lambda: edgeopt.diagnose(Recipe(), output=out, **TRAINING),
    }.get(command, lambda: edgeopt.export(source, out, formats=command))
    call()
    before = contents(out)
    with pytest.raises(edgeopt.EdgeoptError, match=r"file too large.*make room"), room_for(8000):
        call()
    assert contents(out) == before
    assert not list(out.rglob(".edgeopt-*"))


def test_a_full_disk_is_named_behind_another_error(tmp_path):
    with pytest.raises(edgeopt.EdgeoptError, match=r"^cannot write: no space"), staging(tmp_path):
        native = RuntimeError("ld: final link failed: No space left on device")
        raise VerificationError("it disagrees with its source") from native


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_result_that_cannot_be_printed_is_an_error(tmp_path):
    command = [sys.executable, "-m", "edgeopt", "inspect", dense(tmp_path / "m.onnx"), "--json"]
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    message = "Error: cannot print the result: no space left on device; send it elsewhere.\n"
    assert (done.returncode, done.stderr) == (1, message)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_the_earlier_set_and_the_next_run_works(tmp_path, number):
    source, out = dense(tmp_path / "m.onnx", 3), tmp_path / "out"
    edgeopt.export(source, out, formats="onnx,c")
    before = contents(out)
    arguments = [str(int(number)), "fuse-export", dense(source, 5), "-o", out, "--format", "onnx,c"]
    done = subprocess.run([sys.executable, "-c", SIGNALLED, *arguments], capture_output=True)
    assert done.returncode
    assert b"Traceback" not in done.stderr
    assert contents(out) == before
    assert bool(list(out.glob(".edgeopt-*"))) == (number == signal.SIGKILL)
    edgeopt.export(source, out, formats="onnx,c")
    assert edgeopt.load(out / "m.c")(X).shape == (60, 5)


def test_ctrl_c_does_not_part_files_that_belong_together(tmp_path, monkeypatch):
    def interrupted(draft, target):
        draft.rename(target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), staging(tmp_path) as scratch:
        for name in "m.c", "m.h":
            (scratch / name).touch()
        put_in_place(list(scratch.iterdir()), tmp_path)
    assert set(contents(tmp_path)) == {"m.c", "m.h"}


def test_a_folder_in_the_way_stops_the_whole_set(tmp_path):
    (tmp_path / "m.h").mkdir()
    with pytest.raises(edgeopt.UsageError, match=r"m\.h is a folder"):
        edgeopt.export(dense(tmp_path / "m.onnx", 3), tmp_path, formats="c")
    assert set(contents(tmp_path)) == {"m.onnx"}


@pytest.mark.parametrize("name", ["m.h", "m_test.c", "m.report.json"])
def test_an_exports_companions_do_not_overwrite_its_data(tmp_path, name):
    np.save(tmp_path / "x.npy", X)
    data, source = shutil.copy(tmp_path / "x.npy", tmp_path / name), dense(tmp_path / "m.onnx", 3)
    before = contents(tmp_path)
    with pytest.raises(edgeopt.UsageError, match="overwrite an input"):
        edgeopt.export(source, tmp_path, formats="c", self_test=True, data=data)
    assert contents(tmp_path) == before


def test_a_benchmark_does_not_overwrite_its_data(tmp_path):
    np.savetxt(data := tmp_path / "bench.csv", X, delimiter=",")
    with pytest.raises(edgeopt.UsageError, match="overwrite an input"):
        edgeopt.bench(dense(tmp_path / "m.onnx"), data=data, output=tmp_path)
