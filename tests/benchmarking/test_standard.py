import numpy as np
import pytest

import edgeopt
from edgeopt.benchmarking import standard
from edgeopt.benchmarking.results import Settings
from edgeopt.training.recipe import Recipe


def test_the_standard_comparison_sets_each_form_against_its_own_baselines():
    result = edgeopt.bench(hidden="12x3", max_seconds=0.01).to_dict()
    rows = {(row["runtime"], row["activation"], row["fused"]): row for row in result["results"]}
    assert list(rows) == [
        (runtime, activation, fused)
        for runtime in ("LiteRT", "ONNX Runtime", "C")
        for activation in ("relu", "leaky_relu", "elu", "selu")
        for fused in (False, True)
    ]
    assert result["overhead_removed"]
    assert result["network"] == "784 inputs, hidden 12x3"

    def over(row, baseline):
        return pytest.approx(row["median_us"] / baseline["median_us"])

    for (runtime, activation, fused), row in rows.items():
        unfused, relu = rows[runtime, activation, False], rows[runtime, "relu", fused]
        assert row["ratio"] == over(row, result["results"][0])
        assert row["fusing_ratio"] == (over(row, unfused) if fused else None)
        assert row["activation_ratio"] == (None if row is relu else over(row, relu))
        assert row["marked_unfused"] is not fused
        assert row["bn_ops_run"] == row["bn_ops_in_file"]
        assert row["bn_ops_run"] == 0 if fused else row["bn_ops_run"] >= 4


def test_with_no_compiler_the_demos_comparison_leaves_c_out_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    monkeypatch.setattr(standard, "ACTIVATIONS", ["relu"])
    recipe = Recipe().overridden({"hidden": "4"})
    x = np.random.default_rng(0).standard_normal((64, 3), np.float32)
    files = standard.export_forms(lambda _: standard._network(recipe, x), tmp_path, x, "", False)
    result = standard.compare_forms(files, recipe, Settings(max_seconds=0.01))
    assert {timing.runtime for timing in result.results} == {"LiteRT", "ONNX Runtime"}
    assert result.notes[0].startswith("No c: $CC names no-such-cc")
