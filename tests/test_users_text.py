"""Names of layers, files, classes and columns stay text in everything that edgeopt writes."""

import csv
import html
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from rich.console import Console

import edgeopt
from edgeopt.benchmarking.results import Candidate
from edgeopt.errors import printable
from edgeopt.report.bench_tables import bench_view
from edgeopt.report.diagnosis_tables import diagnosis_view
from edgeopt.report.export_tables import export_view
from edgeopt.report.study_tables import study_view
from edgeopt.report.training_tables import summary
from edgeopt.runtimes.compiler import compiler
from edgeopt.training.recipe import read_recipe
from edgeopt.workflows.bench import bench_outputs, save_results
from tests.formats.onnx.models import bn, model, statistics

ODD = "=\"'[bold]<b>&$\\no{$%s:smile:中\x1b[31m\x7f"
ODDER = f"{ODD}*/ /*??/[/x]"  # no file has such a name
CLASSES = sorted([f"{ODDER}\nline", "-1+2\\", "@x"])
X = np.random.default_rng(0).normal(size=(90, 4)).astype(np.float32)

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such file names"),
    pytest.mark.filterwarnings("ignore:Glyph"),
]


def shown(view):
    Console(file=(screen := io.StringIO()), width=1000).print(view)
    assert "\x1b" not in screen.getvalue()
    return screen.getvalue()


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("odd") / f"{ODD}.csv"
    frame = pd.DataFrame(X, columns=[f"{ODDER}{place}" for place in range(4)])
    frame.assign(**{ODDER: np.array(CLASSES)[X[:, :3].argmax(axis=1)]}).to_csv(path, index=False)
    return path


@pytest.fixture
def source(tmp_path):
    network = model(f"h = MatMul(x, w) y = {bn('h')}", w=(4, 4), **statistics())
    first, last = network.graph.node
    network.graph.input[0].name = first.input[0] = f"{ODDER}\nin"
    network.graph.output[0].name = last.output[0] = f"{ODDER}\\"
    first.name, last.name = f"{ODDER} product", f"{ODDER}\nbn"
    onnx.save(network, path := tmp_path / f"{ODD}.onnx")
    return path


def test_classes_and_columns_reach_c_and_the_terminal(table, tmp_path):
    trained = edgeopt.train(data=table, target=ODDER, hidden="8", epochs=1)
    assert printable(f"classification of {ODDER}") in shown(summary(trained))
    exported = edgeopt.export(
        trained.model, tmp_path, formats="c", name="m", quantize="int8", data=table, max_drop=100
    )
    assert printable(CLASSES[1]) in shown(export_view(exported))
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "m_int8.h"\n'
        "static const char *classes[] = M_INT8_CLASS_NAMES, *features[] = M_INT8_FEATURE_NAMES;\n"
        'int main(void) { printf("%s|%s|%s", M_INT8_TARGET_NAME, classes[1], features[3]); }\n'
    )
    build = [*compiler(), "-std=c99", "-Wall", "-Werror", "main.c", "-o", "main"]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "main").decode() == f"{ODDER}|{CLASSES[1]}|{ODDER}3"

    copy = table.with_suffix(".keras")
    trained.model.save(copy)
    diagnosis = edgeopt.diagnose(copy, data=table, target=ODDER, output=tmp_path)
    assert printable(str(copy)) in shown(diagnosis_view(diagnosis))


def test_layers_and_ports_in_c_and_the_terminal(source, tmp_path):
    result = edgeopt.export(source, tmp_path / "out", formats="c", self_test=True)
    assert printable(f"{ODDER}\nbn") in shown(export_view(result))
    assert edgeopt.load(result["c"].path).inputs[0].name == f"{ODDER}\nin"
    for path in result["c"].paths:
        check = [*compiler(), "-std=c99", "-Werror=comment", "-Werror=trigraphs", "-c", "-x", "c"]
        subprocess.run([*check, "-", "-o", tmp_path / "o"], input=path.read_bytes(), check=True)


def test_a_terminal_that_lacks_a_letter_shows_its_escape(source):
    command = [sys.executable, "-m", "edgeopt", "inspect", source]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert printable(ODDER).encode("cp1252", "backslashreplace") in printed


def test_a_benchmarks_table_csv_and_charts(source, tmp_path):
    labels = [ODD, "+1", "-1", "@a,b\nc"]
    result = edgeopt.bench([Candidate(source, label) for label in labels], max_seconds=0.01)
    sustained = [replace(each, sustained=[(0, 1), (1, 2)]) for each in result.results]
    result = save_results(
        replace(result, results=sustained, inputs=ODD), bench_outputs(tmp_path, [], False)
    )
    assert printable(ODD) in shown(bench_view(result))
    with (tmp_path / "bench.csv").open(newline="", encoding="utf-8") as file:
        assert [row["model"] for row in csv.DictReader(file)] == [f"'{each}" for each in labels]
    assert json.loads((tmp_path / "bench.json").read_bytes())["results"][0]["model"] == ODD


def test_a_studys_page_and_recipe(table, tmp_path):
    quick = {"activations": "relu", "bn": "none", "hidden": "4", "epochs": 1, "folds": 2, "jobs": 1}
    result = edgeopt.study(
        data=table, target=ODDER, output=tmp_path, format="onnx", max_seconds=0.01, **quick
    )
    page = result.page.read_text(encoding="utf-8")
    assert not re.search("<b>|\x1b", page)
    assert printable(ODDER) in html.unescape(page)
    assert printable(str(table)) in shown(study_view(result))
    recipe = read_recipe(result.shipment.recipe)
    assert (recipe.data, recipe.target) == (str(table), ODDER)
