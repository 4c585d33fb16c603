"""`edgeopt compare`, on a real run's file with chosen times written into it."""

import json

import numpy as np
import pytest
import scipy.stats

import edgeopt
from tests import commands
from tests.benchmarking.models import dense

STEADY = np.array([99, 100, 101, 100] * 3)


@pytest.fixture(scope="module")
def real_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    edgeopt.bench(dense(folder / "m.tflite", [3, 2]), output=folder, max_seconds=0.01)
    return folder


@pytest.fixture
def save(real_run, tmp_path):
    def save(name, times, **changes):
        run = json.loads((real_run / "bench.json").read_text())
        run["results"] = [
            run["results"][0]
            | {"model": model, "process_us": list(map(float, us)), "overhead_us": 20}
            for model, us in times.items()
        ]
        (tmp_path / name).write_text(json.dumps(run | changes))
        return tmp_path / name

    return save


def test_a_run_is_the_same_as_itself(real_run):
    result = edgeopt.compare([real_run, real_run / "bench.json"], fail_above=0)
    assert [(each.ratio, each.verdict) for each in result.results] == [(1, "same")]
    assert result.passed


def test_the_interval_is_welchs(save):
    before, after = STEADY, np.array([120, 150, 135, 128])
    (change,) = edgeopt.compare([save("a", {"m": before}), save("b", {"m": after})]).results
    welch = scipy.stats.ttest_ind(np.log(after), np.log(before), equal_var=False)
    assert change.ratio_ci == pytest.approx(np.exp(welch.confidence_interval()))


def test_the_gate_shows_its_table_and_fails_only_above_the_limit(save):
    first = save("a.json", {"old/[red]m": STEADY, "old/n": STEADY})
    second = save("b.json", {"new/n": STEADY, "new/[red]m": 1.2 * STEADY})
    done = commands.run("compare", first, second, "--fail-above", 10)
    assert done.returncode == 1
    assert "new/[red]m is 20.0% slower" in done.stderr
    assert ["[red]m", "100", "120", "1.200"] in [
        line.split()[:4] for line in done.stdout.splitlines()
    ]
    result = commands.run_json("compare", first, second, "--fail-above", 25)
    assert [row["verdict"] for row in result["results"]] == ["slower", "same"]
    assert result["passed"]


def test_noise_does_not_fail_the_gate_but_what_it_cannot_judge_does(save):
    first = save("a", {"m": STEADY, "n": STEADY})

    def failures(times, **changes):
        return " ".join(
            edgeopt.compare([first, save("b", times, **changes)], fail_above=5).failures
        )

    assert not failures({"m": [70, 180, 120], "n": STEADY})
    assert "lacks n" in failures({"m": STEADY})
    assert "incomplete" in failures({"m": STEADY, "n": STEADY}, incomplete="lost the connection.")


def test_call_overhead_is_taken_off_beside_a_native_run_and_differences_are_noted(save):
    native = save("b", {"m.c": STEADY - 20}, overhead_removed=True, threads=4)
    result = edgeopt.compare([save("a", {"m.tflite": STEADY}), native])
    assert result.results[0].ratio == pytest.approx(1)
    for words in "overhead is taken off", "differs in threads", "matched by their order":
        assert words in " ".join(result.notes)


@pytest.mark.parametrize(
    ("times", "changes", "words"),
    [
        ({"m": STEADY}, {"format_version": 2}, "newer edgeopt"),
        ({"m": STEADY}, {"hardware": None}, "damaged"),
        ({"m": STEADY}, {"pace_ms": "soon"}, "damaged"),
        ({"m": [1, float("nan")]}, {}, "damaged"),
        ({"m": [1, -1]}, {}, "damaged"),
        ({"m": [1]}, {}, "damaged"),
        ({}, {}, "damaged"),
        ({"x": STEADY, "y": STEADY}, {}, "neither by name nor in number"),
    ],
)
def test_a_file_that_cannot_be_compared_is_refused(save, times, changes, words):
    with pytest.raises(edgeopt.EdgeoptError, match=words):
        edgeopt.compare([save("a", {"m": STEADY}), save("b", times, **changes)])


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format_version": 1, "res', b"\x89PNG\xff"])
def test_other_content_is_refused(real_run, tmp_path, content):
    (tmp_path / "b").write_bytes(content)
    with pytest.raises(edgeopt.EdgeoptError, match="damaged"):
        edgeopt.compare([real_run, tmp_path / "b"])


def test_a_wrong_call(real_run):
    assert "at least two" in commands.failure("compare", real_run, code=2)
    assert "does not exist" in commands.failure("compare", real_run, real_run / "none.json")
