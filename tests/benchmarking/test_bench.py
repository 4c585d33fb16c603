"""`edgeopt bench` on real files. Nothing here asserts a measured time."""

import ast
import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import edgeopt
from edgeopt.benchmarking.results import Candidate
from edgeopt.report.bench_tables import bench_view
from tests import commands
from tests.benchmarking.models import dense, weights, write_onnx, write_tflite

OPENERS = "tests.benchmarking.openers"
QUICK = {"max_seconds": 0.01}


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_command_reports_each_file_in_order_and_writes_three_files(tmp_path):
    names = ["=sum.tflite", "[bold]$x^$.onnx"]
    for name in names:
        dense(tmp_path / name, [8, 16, 4])
    result = commands.run_json("bench", *names, "--max-seconds", 0.01, cwd=tmp_path)

    first, second = result["results"]
    assert [first["model"], second["model"]] == names
    assert (first["ratio"], first["ratio_ci"], first["verdict"]) == (1, [1, 1], "same")
    assert second["ratio"] == pytest.approx(second["median_us"] / first["median_us"])
    assert second["size_bytes"] == (tmp_path / names[1]).stat().st_size
    assert (first["partitions"], second["partitions"]) == (1, None)
    for key in "p90_us", "p99_us", "load_ms", "first_call_us", "overhead_us":
        assert min(first[key], second[key]) > 0
    assert {"LiteRT", "ONNX Runtime", "python", "edgeopt"} <= set(result["versions"])
    assert result["hardware"]["cpu"]

    folder = tmp_path / "edgeopt-bench"
    assert {path.name for path in folder.iterdir()} == {"bench.json", "bench.csv", "bench.png"}
    assert json.loads((folder / "bench.json").read_text()) == result
    assert (folder / "bench.png").read_bytes().startswith(b"\x89PNG")
    rows = list(csv.DictReader((folder / "bench.csv").read_text().splitlines()))
    assert [row["model"] for row in rows] == ["'=sum.tflite", names[1]]
    assert float(rows[1]["ratio_ci_high"]) == second["ratio_ci"][1]


def test_files_with_unusual_inputs_run_and_say_what_was_assumed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [
        write_onnx(
            tmp_path / "tokens.onnx",
            [("Gather", ["table", "ids"], "e"), ("Where", ["mask", "e", "fill"], "y")],
            [("ids", "int64", ["n", "t"]), ("mask", "bool", ["n", "t"]), ("fill", "float32", [])],
            {"table": weights(2)},
        ),
        write_tflite(
            tmp_path / "int8.tflite",
            [("LOGISTIC", ["x"], "y")],
            [("x", "uint8", [4, None])],
            quantization=(1 / 256, 0),
        ),
    ]
    result = edgeopt.bench(files, threads=2, **QUICK)
    assert [timing.input_shapes for timing in result.results] == [
        {"ids": (1, 128), "mask": (1, 128), "fill": ()},
        {"x": (4, 128)},
    ]
    notes = "\n".join(result.notes)
    assert "input 'ids' were set to 128" in notes
    assert "fixed at 4" in notes
    assert set(tmp_path.iterdir()) == set(files)

    with_data = edgeopt.bench(files[1], data=np.full((9, 5), 0.5), **QUICK)
    assert with_data.results[0].input_shapes == {"x": (4, 5)}
    assert "set to 128" not in "\n".join(with_data.notes)


def test_bn_survives_in_a_marked_file_and_its_folding_is_flagged_in_another(tmp_path):
    nodes = [("Conv", ["x", "w"], "c"), ("Mul", ["c", "scale"], "y")]
    graph = nodes, [("x", "float32", [1, 3, 8, 8])]
    constants = {"w": weights(4, 3, 3, 3), "scale": weights(4, 1, 1)}
    marked = write_onnx(tmp_path / "marked.onnx", *graph, constants, unfused=True)
    plain = write_onnx(tmp_path / "plain.onnx", *graph, constants)
    result = edgeopt.bench([marked, plain], **QUICK)
    assert [timing.executed.bn_ops_run for timing in result.results] == [1, 0]
    (note,) = (note for note in result.notes if "folded" in note)
    assert note.startswith(f"{plain}: ONNX Runtime folded 1 of 1")


def test_another_runtime_brings_its_own_loop_and_the_table_shows_its_figures(tmp_path):
    seconds = {"[red]base": 2e-6, "more": 2.2e-6, "slow": 0.1}
    for name, value in seconds.items():
        (tmp_path / name).write_text(str(value))
    candidates = [Candidate(tmp_path / name, name, f"{OPENERS}:Native") for name in seconds]
    result = edgeopt.bench(candidates, **QUICK)
    base, more, slow = result.results
    assert (base.median_us, base.p90_us, base.p99_us) == pytest.approx((2, 2, 18))
    assert (more.ratio, more.verdict, more.overhead_us) == (pytest.approx(1.1), "slower", None)
    assert base.against(slow).verdict == "faster"

    console = Console(width=80, record=True)
    console.print(bench_view(result))
    lines = [line.split() for line in console.export_text().splitlines()]
    assert ["[red]base", "native", "1", "baseline"] in lines
    assert ["more", "native", "1.100", "1.100-1.100", "slower"] in lines


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.99])
def test_a_truncated_file_is_named(tmp_path, suffix, kept):
    whole = dense(tmp_path / f"whole{suffix}", [32, 32, 4])
    cut = tmp_path / f"cut{suffix}"
    cut.write_bytes(whole.read_bytes()[: int(kept * whole.stat().st_size)])
    with pytest.raises(edgeopt.EdgeoptError, match=rf"cut\{suffix}.*(truncated|damaged)"):
        edgeopt.bench([whole, cut])


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["missing.onnx"], 1, "missing.onnx does not exist"),
        (["notes.txt"], 1, "expected a .tflite, .onnx or .c file"),
        (["m.onnx", "--data", "digits"], 1, "no inputs for m.onnx"),
        (["m.onnx", "--hidden", "10"], 2, "not both"),
        (["m.onnx", "--threads", "0"], 2, "threads must be"),
        (["m.onnx", "--device", "moon"], 2, "use local"),
        (["m.onnx", "-o", "notes.txt"], 2, "where a folder is needed"),
        (["--hidden", "wide"], 2, "hidden must look like"),
    ],
)
def test_a_wrong_call_gets_one_line_and_leaves_nothing(tmp_path, arguments, code, cause):
    dense(tmp_path / "m.onnx", [3, 2])
    (tmp_path / "notes.txt").write_text("hello")
    assert cause in commands.failure("bench", *arguments, code=code, cwd=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_model_that_rejects_made_up_inputs_points_to_data(tmp_path):
    nodes, inputs = [("Reshape", ["x", "shape"], "y")], [("x", "float32", [1, "n"])]
    path = write_onnx(tmp_path / "picky.onnx", nodes, inputs, {"shape": np.array([1, 7])})
    with pytest.raises(edgeopt.EdgeoptError, match=r"cannot run .*picky\.onnx.*--data"):
        edgeopt.bench(path)


def test_a_crash_names_the_file(tmp_path):
    good = dense(tmp_path / "good.onnx", [3, 2])
    with pytest.raises(edgeopt.EdgeoptError, match=r"crashed on bad \(signal 9"):
        edgeopt.bench([good, Candidate(good, "bad", f"{OPENERS}:crash")])


def test_ctrl_c_ends_the_worker(tmp_path):
    note = tmp_path / "pid"
    python(f"""
import signal, edgeopt
from edgeopt.benchmarking.results import Candidate
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    edgeopt.bench(Candidate({str(note)!r}, opener="{OPENERS}:interrupt_the_host"))
except KeyboardInterrupt:
    pass
""")
    with pytest.raises(ProcessLookupError):
        os.kill(int(note.read_text()), 0)


def test_timing_files_never_imports_tensorflow(tmp_path):
    path = dense(tmp_path / "m.tflite", [64, 2])
    modules = python(
        f"import sys, edgeopt; edgeopt.bench({str(path)!r}, data='digits', max_seconds=0.01);"
        "print(*sys.modules)"
    )
    assert not {"tensorflow", "keras"} & set(modules.split())


def test_the_worker_needs_only_python_3_9_numpy_and_a_runtime():
    sources = python("""
import sys, edgeopt.benchmarking.worker
import edgeopt.runtimes.litert, edgeopt.runtimes.loading, edgeopt.runtimes.ort
print(*(m.__file__ for name, m in sys.modules.items() if name.startswith("edgeopt")), sep="\\n")
assert not {"click", "onnx", "rich", "scipy"} & set(sys.modules)
""").splitlines()
    assert any(source.endswith("protocol.py") for source in sources)
    for source in sources:
        ast.parse(Path(source).read_text(), feature_version=(3, 9))
