"""Cores, sensors, output checks, pacing and drift: what makes a device's figures trustworthy."""

import os
from fnmatch import fnmatch
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import edgeopt
from edgeopt.benchmarking import protocol, sampling
from edgeopt.benchmarking.devices import local
from edgeopt.benchmarking.devices.base import Opened, Process, Sensors
from edgeopt.benchmarking.devices.local import LocalDevice
from edgeopt.benchmarking.devices.machine import Machine
from edgeopt.benchmarking.preparing import output_error
from edgeopt.benchmarking.sampling import Samples
from edgeopt.runtimes.base import Executed
from edgeopt.runtimes.compiler import platform_for
from tests.benchmarking.models import dense

CPUS, ZONE = "/sys/devices/system/cpu", "/sys/class/thermal/thermal_zone"
PHONE = {
    "/proc/self/status": "Cpus_allowed_list:\t0-7\n",
    "/proc/cpuinfo": "Features\t: fp asimd\nFeatures\t: fp asimd asimddp\nHardware\t: Chip 9\n",
    f"{CPUS}/online": "0-2,4-7\n",
    **{
        f"{CPUS}/cpu{core}/cpufreq/cpuinfo_max_freq": f"{clock}\n"
        for core, clock in enumerate([900_000] * 4 + [2_400_000] * 3 + [3_000_000])
    },
    **{f"{ZONE}0/type": "cpu-1\n", f"{ZONE}0/temp": "81500\n"},
    **{f"{ZONE}1/type": "modem\n", f"{ZONE}1/temp": "99000\n"},
    **{f"{ZONE}2/type": "cpu-hw-trip-0\n", f"{ZONE}2/temp": "105000\n"},
    "/sys/class/hwmon/hwmon1/in0_lcrit_alarm": "1\n",
}


def machine(files):
    return Machine(
        lambda asked: {p: t for p, t in files.items() if any(fnmatch(p, a) for a in asked)}
    )


@pytest.mark.parametrize(
    ("wanted", "threads", "cores"),
    [
        (None, 1, [7]),
        ("big", 3, [4, 5, 7]),
        ("little", 2, [0, 1]),
        ("0,4-5", 1, [0, 4, 5]),
        ("all", 4, None),
    ],
)
def test_cores_are_chosen_by_cluster(wanted, threads, cores):
    assert machine(PHONE).choose_cores(wanted, threads) == cores


@pytest.mark.parametrize("wanted", ["3", "8", "5-4", "fast", "0;ls", ""])
def test_cores_that_cannot_be_used_are_refused(wanted):
    with pytest.raises(edgeopt.UsageError, match="--cores takes"):
        machine(PHONE).choose_cores(wanted, 1)


def test_a_machine_is_described_and_a_silent_one_is_not_guessed_at():
    phone = machine(PHONE)
    assert (phone.name, phone.clusters) == ("Chip 9", [[7], [4, 5, 6], [0, 1, 2]])
    assert phone.features == {"fp", "asimd"}
    assert phone.sensors() == Sensors(81.5, hot=True, under_voltage=True)
    assert (machine({}).choose_cores(None, 1), machine({}).sensors()) == (None, Sensors())


@pytest.mark.parametrize(
    ("architecture", "features", "cpu", "tuning"),
    [
        ("aarch64", "asimd", "generic", "neon"),
        ("aarch64", "asimd asimddp", "generic+dotprod", "neon"),
        ("armv6l", "vfp", "arm1176jzf_s", "generic"),
        ("armv7l", "neon vfpv3", "cortex_a8", "generic"),
        ("x86_64", "sse2", "x86_64", "generic"),
        ("x86_64", "avx2 fma", "x86_64+avx2+fma", "avx2"),
    ],
)
def test_c_is_built_for_just_the_instructions_that_are_there(architecture, features, cpu, tuning):
    assert platform_for(architecture, set(features.split()))[1:] == (cpu, tuning)


def test_outputs_must_agree_more_closely_in_float_than_when_quantized():
    def error(actual, op="ADD"):
        host = Opened("", "", [[np.array([[10, np.nan]])]], Executed([op], 0, 0, False))
        model = SimpleNamespace(label="m", inputs=[], on_host=host)
        return output_error(model, [[np.array(actual)]], gpu=False)

    assert error([10.01, np.nan]) == pytest.approx(0.001)
    assert error([10.5, np.nan], "QUANTIZE") == pytest.approx(0.05)
    for wrong in [10.5, np.nan], [np.nan, np.nan], [10, 0], [10]:
        with pytest.raises(edgeopt.EdgeoptError, match="m was not timed"):
            error(wrong)


def test_a_device_that_stays_hot_is_timed_after_a_bounded_wait_and_flagged(monkeypatch):
    waits, told = [], []
    monkeypatch.setattr(sampling, "sleep", waits.append)
    watch = sampling.Watch(lambda: Sensors(85, hot=True), told.append)
    watch.cool_down()
    assert (sum(waits), len(told)) == (sampling.COOLING_SECONDS, 1)
    assert "was hot" in next(watch.notes())


class ColdAfterGaps:
    def __init__(self):
        self.gaps = []
        self.pause = self.gaps.append

    def loop(self, calls):
        return calls * 1e-5

    def singles(self, calls):
        return [3e-5] * calls


def test_paced_calls_each_follow_a_gap_and_alone_make_the_time():
    load = protocol.time_load(timer := ColdAfterGaps(), 0, pace=0.02)
    assert load.loop_means == load.singles == [3e-5] * len(timer.gaps)
    assert timer.gaps == [0.02] * protocol.PACED_CALLS


@pytest.mark.parametrize(("paced", "expected"), [(False, [9, 8, 1]), (True, [8, 8, 8])])
def test_a_paced_runs_overhead_comes_from_all_its_processes(paced, expected):
    samples = Samples(1, ["python"], paced)
    for overhead in 1e-6, 2e-6, 9e-6:
        samples.add(Process([[protocol.Load(0, 0, True, [1e-5], [])]], {"python": [overhead]}))
    assert samples.process_us[0] == pytest.approx(expected)
    assert len(samples.loads[0]) == 3


def test_a_sustained_run_lasts_as_long_as_asked():
    points = protocol.sustain(ColdAfterGaps(), 5, 0, count().__next__)
    assert [point.at for point in points] == [1, 2, 3, 4, 5]
    assert [point.call for point in points] == pytest.approx([1e-5] * 5)


@pytest.mark.parametrize(("growth", "flagged"), [(1.0, False), (1.1, True)])
def test_drift_is_flagged(tmp_path, monkeypatch, growth, flagged):
    def run_process(_, plan):
        times = [1e-5 * growth**plan.seed]
        return Process([[protocol.Load(0, 0, True, times, times)]], {})

    monkeypatch.setattr(LocalDevice, "run_process", run_process)
    notes = edgeopt.bench(dense(tmp_path / "m.tflite", [3, 2])).notes
    assert any("drifted by +" in note for note in notes) is flagged


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gpu": True}, "--gpu does not apply"),
        ({"port": 0}, "--port does not apply"),
        ({"pace": 0}, "pace must be above 0"),
        ({"sustain": float("nan")}, "sustain must be above 0"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(options, words):
    with pytest.raises(edgeopt.UsageError, match=words):
        edgeopt.bench("m.onnx", **options)


def test_without_proc_or_affinity_a_run_is_unpinned_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_read", lambda _: {})
    for function in "sched_getaffinity", "sched_setaffinity":
        monkeypatch.delattr(os, function, raising=False)
    model = dense(tmp_path / "m.tflite", [3, 2])
    result = edgeopt.bench(model, max_seconds=0.1)
    assert (result.hardware["pinned_cores"], result.hardware["clusters"]) == (None, [])
    assert any("cannot be pinned" in note for note in result.notes)
    with pytest.raises(edgeopt.UsageError, match="drop --cores"):
        edgeopt.bench(model, cores="0")
