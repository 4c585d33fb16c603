"""The adb route: the real client, and a private server, against a stand-in device."""

import json
import os
import subprocess
from contextlib import ExitStack
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
from rich.console import Console

import edgeopt
from edgeopt.benchmarking import sampling
from edgeopt.benchmarking.devices import benchmark_tool
from edgeopt.benchmarking.results import Incomplete, Settings
from edgeopt.report.bench_tables import bench_view
from tests import commands
from tests.benchmarking.boards import eventually, free_port, script, server
from tests.benchmarking.models import dense
from tests.benchmarking.phones import Phone, benchmark_model
from tests.benchmarking.remote_runs import AWKWARD, QUICK, before_process, c_export
from tests.c_programs import need


@pytest.fixture
def plug_in(tmp_path_factory, monkeypatch):
    """Gives a function that attaches a new phone to an adb server which looks for no others."""
    need("adb", "qemu-aarch64", "qemu-arm")
    folder, port = tmp_path_factory.mktemp("adb"), free_port()
    for name in "ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS", "ANDROID_SERIAL":
        monkeypatch.delenv(name, raising=False)
    for name in "ADB_EMU", "ADB_MDNS", "ADB_USB", "ADB_LOCAL_TRANSPORT_MAX_PORT":
        monkeypatch.setenv(name, "0")
    monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(port))
    monkeypatch.setattr(benchmark_tool, "_cache", lambda: folder / "cache")
    phones = []

    def plug_in(**options):
        phones.append(phone := Phone(folder / str(len(phones)), **options))
        stack.callback(phone.switch_off)
        subprocess.run(["adb", "connect", phone.serial], capture_output=True, check=True)
        return phone

    private = os.environ | {"HOME": str(folder), "ANDROID_SDK_HOME": str(folder)}  # for its keys
    with server(["adb", "nodaemon", "server"], port, env=private), ExitStack() as stack:
        yield plug_in
        for phone in phones:
            assert not list(phone.scratch.iterdir()), "something was left on the phone"


@pytest.fixture
def tool(tmp_path):
    return benchmark_model(tmp_path)


@pytest.fixture
def tflite(tmp_path):
    return dense(tmp_path / f"{AWKWARD}.tflite", [8, 16, 4])


def test_the_standard_comparison_runs_tflite_and_aarch64_c(plug_in, tool, tmp_path):
    phone = plug_in()
    result = edgeopt.bench(device="adb", tool=tool, hidden="8", output=tmp_path, **QUICK)
    assert [timing.runtime for timing in result.results] == ["LiteRT"] * 8 + ["C"] * 8
    assert phone.emulated == ["qemu-aarch64"] * 8
    assert max(timing.output_error for timing in result.results) < 1e-4
    tflite, c = result.results[0], result.results[8]
    assert (tflite.p90_us, tflite.executed, tflite.delegation) == (None, None, "XNNPACK, all ops")
    assert min(c.p90_us, c.p95_us, tflite.p95_us) > 0
    assert c.executed.bn_ops_run > 0
    assert result.hardware["cpu"] == "Stand-in (QEMU)"
    assert result.hardware["celsius_start"] == 31.2
    console = Console(width=200, record=True)
    console.print(bench_view(result))
    shown = console.export_text()
    for words in "use --device browser", "cannot tell whether LiteRT kept", "only the p95":
        assert words in shown


@pytest.mark.parametrize(
    ("abi", "triple"), [("armeabi-v7a", "arm-linux-musleabihf"), ("x86_64", "x86_64-linux-musl")]
)
def test_c_with_int8_ports_runs_on_other_processors(plug_in, tmp_path, abi, triple):
    if abi == "x86_64" and os.uname().machine != abi:
        pytest.skip("this computer is not x86-64")
    plug_in(abi=abi)
    data = np.random.default_rng(0).standard_normal((400, 24), np.float32)
    file = c_export(tmp_path, quantize="int8", io="int8", data=data, max_drop=100)
    result = edgeopt.bench(file, device="adb", **QUICK)
    assert result.versions["C"].endswith(triple)
    assert result.results[0].output_error < 0.02


def test_it_pins_to_the_big_core_and_waits_for_a_hot_phone(plug_in, tflite, tool, monkeypatch):
    little, *_, big = [*sorted(os.sched_getaffinity(0))] * 2
    phone = plug_in()
    for core, capacity in (little, 300), (big, 1024):
        phone.write(f"sys/devices/system/cpu/cpu{core}/cpu_capacity", capacity)
    phone.write(f"sys/devices/system/cpu/cpu{big}/cpufreq/scaling_governor", "schedutil")
    cooled, seen = phone.root / "cooled", phone.root / "seen"
    script(
        phone.programs / "dumpsys",
        f"[ -e {cooled} ] && echo '  temperature: 350' || echo 'Thermal Status: 2'",
    )
    monkeypatch.setattr(sampling, "sleep", lambda _: cooled.touch())
    watched = script(
        tool.with_name("watched"), f'grep Cpus_allowed_list /proc/$$/status >{seen}\n{tool} "$@"'
    )
    options = {"pace": 1, "sustain": 0.05, **QUICK}
    result = edgeopt.bench(tflite, device=f"adb:{phone.serial}", tool=watched, **options)
    assert seen.read_text().split()[1] == str(big)
    facts = result.hardware
    assert (facts["pinned_cores"], facts["governor"], facts["celsius_start"]) == (
        [big],
        "schedutil",
        35,
    )
    assert not any("was hot" in note for note in result.notes)
    assert result.results[0].sustained[-1][0] >= 0.05


def test_no_device_an_unauthorised_one_and_two(plug_in, tflite):
    def message(device):
        with pytest.raises(edgeopt.EdgeoptError) as caught:
            edgeopt.bench(tflite, device=device)
        return str(caught.value)

    assert "no Android device is attached" in message("adb")
    locked = plug_in(authorised=False)
    assert "allow USB debugging" in message("adb")
    phone = plug_in()
    assert "2 devices are attached" in message("adb")
    assert f"adb:{phone.serial}" in message("adb:other")

    listed = {each.device: each for each in edgeopt.devices()}
    assert listed["local"].formats == ["tflite", "onnx", "c"]
    assert listed[f"adb:{phone.serial}"].formats == ["c"]
    assert "--download-tool" in listed[f"adb:{phone.serial}"].problems[0]
    assert listed[f"adb:{locked.serial}"].formats == []
    assert f"adb:{locked.serial} is not authorised" in commands.run("devices").stdout


def test_what_cannot_run_names_the_way_out(plug_in, tflite, tool, tmp_path):
    phone = plug_in()
    wrong = script(tmp_path / "wrong", f'{tool} "$@"; head -c 16 /dev/zero >outputs')
    broken = script(tmp_path / "broken", "echo 'ERROR: Failed to load'; exit 1")
    picky = script(tmp_path / "picky", "echo 'ERROR: TfLiteGpuDelegate Init: no'; exit 1")
    for file, options, words in [
        (tflite, {"tool": picky, "gpu": True}, "GPU delegate rejects.*drop --gpu"),
        (dense(tmp_path / "m.onnx", [3, 2]), {}, "use --device browser"),
        (tflite, {}, "add --download-tool"),
        (tflite, {"tool": tool, "gpu": True}, "GPU delegate took no part"),
        (tflite, {"tool": wrong}, "not timed: its outputs on the device differ"),
        (tflite, {"tool": broken}, "ERROR: Failed to load"),
    ]:
        with pytest.raises(edgeopt.EdgeoptError, match=words):
            edgeopt.bench(file, device="adb", **options)
    phone.full = True
    with pytest.raises(edgeopt.EdgeoptError, match=r"No space left.*free some space"):
        edgeopt.bench(tflite, device="adb", tool=tool)


def test_a_pulled_cable_keeps_the_finished_processes(plug_in, tmp_path, monkeypatch):
    phone = plug_in()
    before_process(monkeypatch, 2, lambda _: phone.unplug())
    with pytest.raises(Incomplete, match=r"lost the connection.*check the cable"):
        edgeopt.bench(c_export(tmp_path), device="adb", output=tmp_path, **QUICK)
    assert json.loads((tmp_path / "bench.json").read_text())["processes"] == 2
    eventually(lambda: not list(phone.scratch.iterdir()))


def test_a_hung_tool_is_ended(plug_in, tflite, tmp_path):
    plug_in()
    pid = tmp_path / "pid"
    hung = script(tmp_path / "hung", f"echo $$ >{pid}; exec sleep 100")
    with pytest.raises(edgeopt.EdgeoptError, match=r"adb:.* gave no answer for 3 s"):
        edgeopt.bench(tflite, device="adb", tool=hung, timeout=3)
    eventually(lambda: not os.path.exists(f"/proc/{pid.read_text().strip()}/cwd"))  # noqa: PTH110


def test_the_tool_is_downloaded_once_whole_and_only_when_asked(tmp_path, monkeypatch):
    served = tmp_path / "android_aarch64_benchmark_model"
    web = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    Thread(target=web.serve_forever, daemon=True).start()
    monkeypatch.setattr(benchmark_tool, "DOWNLOADS", f"http://127.0.0.1:{web.server_port}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    asked = Settings(download_tool=True)
    try:
        with pytest.raises(edgeopt.EdgeoptError, match=r"404.*--tool"):
            benchmark_tool.find_tool(asked, "aarch64")
        served.write_text("<html>Sign in to this network</html>")
        with pytest.raises(edgeopt.EdgeoptError, match="not a program"):
            benchmark_tool.find_tool(asked, "aarch64")
        assert "--download-tool" in benchmark_tool.why_no_tool(Settings(), "aarch64")
        served.write_bytes(b"\x7fELF and the rest")
        cached = benchmark_tool.find_tool(asked, "aarch64")
    finally:
        web.shutdown()
        web.server_close()
    assert cached.read_bytes() == served.read_bytes()
    assert benchmark_tool.why_no_tool(Settings(), "aarch64") is None
    assert benchmark_tool.find_tool(Settings(), "aarch64") == cached
    assert "build one" in benchmark_tool.why_no_tool(asked, "x86_64")
