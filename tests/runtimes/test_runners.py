from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgeopt
from edgeopt.runtimes import litert, ort
from tests.benchmarking.models import weights, write_onnx, write_tflite


def difference(folder, kind, batch):
    write, op = (write_onnx, "Sub") if kind == "onnx" else (write_tflite, "SUB")
    inputs = [(name, "float32", [batch, 3]) for name in "ab"]
    return edgeopt.load(write(folder / f"{batch}.{kind}", [(op, ["a", "b"], "y")], inputs))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.sampled_from(["onnx", "tflite"]), st.none() | st.integers(1, 4), st.integers(1, 9))
def test_any_batch_runs_whatever_the_files_batch_size(tmp_path_factory, kind, batch, rows):
    runner = difference(tmp_path_factory.mktemp("model"), kind, batch)
    a, b = weights(2, rows, 3)
    for result in runner(a, b), runner([a, b]), runner(b=b, a=a), runner({"b": b, "a": a}):
        np.testing.assert_array_equal(result, a - b)


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_a_wrong_shape_names_the_input(tmp_path, kind):
    with pytest.raises(edgeopt.EdgeoptError, match=r"'b' takes shape \(batch, 3\)"):
        difference(tmp_path, kind, None)(weights(2, 3), weights(2, 4))


def test_the_timed_path_really_runs_the_model_on_each_feed(tmp_path):
    runner = difference(tmp_path, "tflite", None)
    feeds = weights(3, 2, 5, 3)
    timer, (output,) = runner.timer(feeds), runner.interpreter.get_output_details()
    for a, b in feeds:
        timer.loop(1)
        np.testing.assert_array_equal(runner.interpreter.get_tensor(output["index"]), a - b)


def test_the_models_that_measure_overhead_do_nothing():
    idle = litert.LiteRTRunner(litert.IDLE_MODEL), ort.OrtRunner(ort.IDLE_MODEL)
    assert [runner.executed().ops for runner in idle] == [[], ["Identity"]]
    assert [runner([7.0]).tolist() for runner in idle] == [[7.0], [7.0]]


def test_a_tflite_file_opens_although_its_free_dimension_cannot_be_1(tmp_path):
    nodes, inputs = [("RESHAPE", ["x", "pairs"], "y")], [("x", "float32", [None, None])]
    path = write_tflite(tmp_path / "m.tflite", nodes, inputs, {"pairs": np.int32([-1, 2])})
    runner = edgeopt.load(path)
    assert runner.executed().ops == ["RESHAPE"]
    assert runner([[1, 2, 3, 4]]).tolist() == [[1, 2], [3, 4]]


@pytest.mark.skipif(not psutil.LINUX, reason="reads the memory map")
def test_on_windows_a_loaded_tflite_file_is_not_held_open(tmp_path, monkeypatch):
    monkeypatch.setattr(litert, "sys", SimpleNamespace(platform="win32"))
    runner = difference(tmp_path, "tflite", None)
    assert not any(str(tmp_path) in each.path for each in psutil.Process().memory_maps())
    assert runner([[3, 2, 1]], [[1, 1, 1]]).tolist() == [[2, 1, 0]]
