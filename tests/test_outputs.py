"""A file under a name of ours is replaced only if we wrote it, and no folder ends up mixed."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import edgeopt
from edgeopt.errors import EdgeoptError
from edgeopt.files import sha256
from edgeopt.training.recipe import Recipe
from edgeopt.workflows.demo import run_demo
from tests.formats.onnx.models import model
from tests.test_safe_writes import TRAINING, X, contents, dense

STUDY = TRAINING | {
    "activations": "relu",
    "folds": 2,
    "jobs": 1,
    "format": "tflite",
    "max_seconds": 0.1,
}
# An export that dies outright at its n-th change to the folder.
KILLED = """
import os, sys
import edgeopt
count, source, out = sys.argv[1:]
left = int(count)
def watch(event, arguments):
    global left
    place = {"os.rename": 1, "os.remove": 0}.get(event)
    if place is not None and os.path.dirname(arguments[place]) == out:
        left -= 1
        if left < 0:
            os._exit(9)
sys.addaudithook(watch)
edgeopt.export(source, out, formats="onnx,tflite")
"""


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("export", name) for name in ("m.c", "m.h", "m.report.json")),
        ("bench", "bench.csv"),
        ("diagnose", "diagnosis.png"),
        *(("study", name) for name in ("best.toml", "best.keras", "best.c", "study.html")),
        *(
            ("demo", name)
            for name in ("bench.csv", "best.toml", "exported/elu.c", "trained/selu.keras")
        ),
    ],
)
def test_a_users_file_stops_the_command_before_any_work(command, name, tmp_path):
    source, out = dense(tmp_path / "m.onnx", 3), tmp_path / "out"
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    call = {
        "export": lambda: edgeopt.export(source, out, formats="c"),
        "bench": lambda: edgeopt.bench(source, output=out),
        "diagnose": lambda: edgeopt.diagnose(Recipe(), output=out),
        "study": lambda: edgeopt.study(output=out),
        "demo": lambda: run_demo(out),
    }[command]
    with pytest.raises(EdgeoptError, match=r"not written by edgeopt.*--force"):
        call()
    assert [path.read_text() for path in out.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.parametrize("name", ["m.c", "m.h", "m.report.json"])
def test_our_own_file_is_replaced_until_it_is_edited(name, tmp_path):
    source, out = dense(tmp_path / "m.onnx", 3), tmp_path / "out"
    for _ in range(2):
        edgeopt.export(source, out, formats="c")
    (out / name).write_text((out / name).read_text().replace("float", "FLOAT"))
    before = contents(out)
    with pytest.raises(EdgeoptError, match="has changed"):
        edgeopt.export(source, out, formats="c")
    assert contents(out) == before
    edgeopt.export(source, out, formats="c", force=True)
    assert contents(out) != before


def test_a_read_only_model_is_kept(tmp_path):
    (model := tmp_path / "m.keras").write_text("precious")
    model.chmod(0o444)
    with pytest.raises(EdgeoptError, match="read-only"):
        edgeopt.train(output=model, **TRAINING)
    assert model.read_text() == "precious"
    edgeopt.train(output=model, force=True, **TRAINING)
    assert edgeopt.load(model)(X).shape == (60, 2)


def test_formats_add_up_for_one_model_and_give_way_to_another(tmp_path):
    source, out = dense(tmp_path / "m.onnx", 3), tmp_path / "out"
    for format in "c", "tflite", "onnx":
        edgeopt.export(source, out, formats=format)
    assert set(contents(out)) == {"m.c", "m.h", "m.tflite", "m.onnx", "m.report.json"}
    header = (out / "m.h").read_text()
    (out / "m.h").write_text("edited")
    with pytest.raises(EdgeoptError, match=r"m\.h .*has changed"):
        edgeopt.export(dense(source, 5), out, formats="onnx")
    (out / "m.h").write_text(header)
    edgeopt.export(source, out, formats="onnx")
    assert set(contents(out)) == {"m.onnx", "m.report.json"}


def test_a_model_in_memory_is_known_again_by_its_weights(tmp_path):
    model = edgeopt.train(**TRAINING).model
    for format in "tflite", "onnx":
        edgeopt.export(model, tmp_path, formats=format, name="m")
    assert set(contents(tmp_path)) == {"m.tflite", "m.onnx", "m.report.json"}
    model.set_weights([weight * 2 for weight in model.get_weights()])
    edgeopt.export(model, tmp_path, formats="keras", name="m")
    edgeopt.export(tmp_path / "m.keras", tmp_path, formats="onnx")  # an input is never removed
    assert set(contents(tmp_path)) == {"m.keras", "m.onnx", "m.report.json"}


def test_a_kill_at_any_step_leaves_one_models_files_and_the_next_run_works(tmp_path):
    source, first = dense(tmp_path / "m.onnx", 3), tmp_path / "first"
    edgeopt.export(source, first, formats="onnx,tflite,c")
    old, _ = contents(first), dense(source, 5)
    for count in itertools.count():
        out = shutil.copytree(first, tmp_path / str(count))
        if not subprocess.run([sys.executable, "-c", KILLED, str(count), source, out]).returncode:
            break
        left = {name: content for name, content in contents(out).items() if name[0] != "."}
        assert len({old[name] == content for name, content in left.items()}) <= 1
        assert "m.report.json" not in left or {"m.onnx", "m.tflite"} <= set(left)
        edgeopt.export(source, out, formats="onnx")
        assert set(contents(out)) - {"m.tflite"} == {"m.onnx", "m.report.json"}
    assert count > 6


def test_an_export_of_version_1_is_known_as_ours(tmp_path):
    report = json.loads((Path(__file__).parent / "fixtures/version1/m.report.json").read_text())
    (out := tmp_path / "out").mkdir()
    (out / "m.tflite").write_text("as it was written")
    report["files"][0]["sha256"] = sha256(out / "m.tflite")
    (out / "m.report.json").write_text(json.dumps(report))
    edgeopt.export(dense(tmp_path / "m.onnx", 3), out, formats="onnx")
    assert set(contents(out)) == {"m.onnx", "m.report.json"}


def test_a_study_replaces_its_own_winner_and_quotes_the_ram_that_it_ships(tmp_path):
    options = STUDY | {"format": "c", "output": tmp_path}
    result = edgeopt.study(**options)
    ram = result.recommended.cost.ram_bytes
    assert ram < 1000
    assert f"_WORKSPACE_BYTES {ram}\n" in (tmp_path / "best.h").read_text()
    assert ".edgeopt-" not in (tmp_path / "best.report.json").read_text()
    edgeopt.export(tmp_path / "best.keras", tmp_path, formats="c", target="cortex-m")
    assert not edgeopt.study(budget_flash=10, **options).shipment
    assert set(contents(tmp_path)) == {"study.html", "study.json"}


def test_fixing_a_size_for_one_format_makes_no_other_model(tmp_path):
    onnx.save(model("y = Conv(x, w)", "N,2,T", w=(3, 2, 3)), source := tmp_path / "m.onnx")
    edgeopt.export(source, out := tmp_path / "out", formats="onnx")
    edgeopt.export(source, out, formats="c", input_shape=(2, 9))
    assert set(contents(out)) == {"m.onnx", "m.c", "m.h", "m.report.json"}
