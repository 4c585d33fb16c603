"""A fault in our own code is never blamed on the user's file."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import edgeopt
from edgeopt.cli.main import main
from tools.fuzz_models import outcome_of

FIXTURES = Path(__file__).parent / "fixtures"
PLACES = [
    ("onnx/mlp.onnx", "edgeopt.formats.onnx.reader._Reader._apply"),
    ("onnx/mlp_opset7.onnx", "edgeopt.formats.onnx.upgrading._restore_old_sampling"),
    ("keras2/nested_h5.h5", "edgeopt.formats.keras.keras2.translation._without_idle"),
    ("keras2/nested_h5.h5", "edgeopt.formats.keras.keras2.weights._share_by_scope"),
    ("keras2/nested_zip.keras", "edgeopt.formats.keras.reader.Reader._native"),
]


def bug(*args, **kwargs):
    raise KeyError("our own")


@pytest.mark.parametrize(("name", "place"), PLACES)
def test_it_is_raised_as_it_is_and_fails_the_fuzzer(name, place, monkeypatch, tmp_path):
    monkeypatch.setattr(place, bug)
    with pytest.raises(KeyError, match="our own"):
        edgeopt.inspect(path := Path(shutil.copy(FIXTURES / name, tmp_path)))
    cases = SimpleNamespace(export_and_compare=edgeopt.export)
    assert outcome_of(cases, path, tmp_path / "out").kind == "traceback"


def test_the_command_says_whose_fault_it_is(monkeypatch):
    monkeypatch.setattr(PLACES[0][1], bug)
    result = CliRunner().invoke(main, ["inspect", str(FIXTURES / PLACES[0][0])])
    assert result.exit_code == 1
    assert "a bug in edgeopt" in result.output
