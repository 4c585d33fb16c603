"""The ssh route, against a real OpenSSH server on loopback."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import edgeopt
from edgeopt.benchmarking.devices import connected
from edgeopt.benchmarking.devices.ssh import ssh_command
from edgeopt.benchmarking.results import Incomplete, Settings
from tests import commands
from tests.benchmarking.boards import eventually, loopback_board, script, why_no_board
from tests.benchmarking.models import dense, weights, write_onnx
from tests.benchmarking.remote_runs import AWKWARD, QUICK, before_process, c_export
from tests.c_programs import need

pytestmark = pytest.mark.skipif(bool(why_no_board()), reason=str(why_no_board()))


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    with loopback_board(tmp_path_factory.mktemp("board")) as board:
        monkeypatch.setenv("EDGEOPT_SSH", board.ssh)
        script(board.programs / "python3", f'exec {sys.executable} "$@"')
        yield board
        assert not list(board.scratch.iterdir()), "something was left on the board"


def hang_after(board, launches):
    """Its Python hangs after so many launches. Returns the file that then holds its process id."""
    script(
        board.programs / "python3",
        "echo >>~/launches\n"
        f'[ "$(wc -l <~/launches)" -le {launches} ] && exec {sys.executable} "$@"\n'
        "echo $$ >~/hung; exec sleep 100",
    )
    return board.home / "hung"


def has_ended(pid_file):
    return not Path("/proc", pid_file.read_text().strip(), "cwd").exists()


def test_the_standard_comparison_runs_in_every_format(board):
    result = edgeopt.bench(device=board.address, hidden="8", **QUICK)
    assert len(result.results) == 24
    assert {timing.runtime for timing in result.results} == {"LiteRT", "ONNX Runtime", "C"}
    assert result.overhead_removed
    assert len(result.hardware["pinned_cores"]) == 1
    for timing in result.results:
        assert timing.output_error < 1e-4
        assert bool(timing.executed.bn_ops_run) is not timing.variant.fused


def test_a_board_with_tflite_runtime_and_no_onnx_package(board, tmp_path):
    if "EDGEOPT_OLD_PYTHON" not in os.environ:
        pytest.skip("EDGEOPT_OLD_PYTHON is not set; `make old-runtimes` builds one")
    nodes = [("Conv", ["x", "w"], "c"), ("Mul", ["c", "scale"], "y")]
    graph = (
        nodes,
        [("x", "float32", [1, 3, 8, 8])],
        {"w": weights(4, 3, 3, 3), "scale": weights(4, 1, 1)},
    )
    files = [
        dense(tmp_path / "m.tflite", [8, 16, 4]),
        write_onnx(tmp_path / "marked.onnx", *graph, unfused=True),
        write_onnx(tmp_path / "plain.onnx", *graph),
    ]
    python = os.environ["EDGEOPT_OLD_PYTHON"]
    result = edgeopt.bench(files, device=board.address, remote_python=python, **QUICK)
    tflite, marked, plain = result.results
    assert (tflite.runtime, result.versions[tflite.runtime]) == ("tflite-runtime", "2.14.0")
    assert result.versions["numpy"].startswith("1.")
    assert (marked.executed.bn_ops_run, plain.executed.bn_ops_run) == (1, 0)
    assert max(timing.output_error for timing in result.results) < 1e-4


def test_awkward_names_pacing_sustaining_and_the_boards_sensors(board, tmp_path):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    files = [dense(folder / f"{AWKWARD}.tflite", [8, 4]), c_export(folder)]
    script(board.programs / "vcgencmd", "echo throttled=0x50005")
    (board.home / ".bashrc").write_text("printf 'Welcome'\n")
    options = (
        "--pace",
        2,
        "--sustain",
        0.1,
        "--max-seconds",
        0.01,
        "--remote-python",
        "~/bin/python3",
    )
    result = commands.run_json("bench", *files, "--device", board.address, *options, cwd=tmp_path)
    assert [row["model"] for row in result["results"]] == [str(file) for file in files]
    for row in result["results"]:
        assert row["single_calls"] == 5 * row["loads"]
        assert row["sustained"][-1][0] >= 0.1
        assert len(row["sustained"]) <= 0.1 / 0.002
    assert (tmp_path / "edgeopt-bench" / "sustain.png").read_bytes().startswith(b"\x89PNG")
    assert result["hardware"]["under_voltage"]
    assert any("under-voltage" in note for note in result["notes"])


def test_a_board_without_a_runtime_says_so_and_still_runs_c(board, tmp_path):
    (board.home / "onnxruntime.py").write_text("raise ImportError('No module named onnxruntime')")
    script(board.programs / "python3", f'PYTHONPATH=~ exec {sys.executable} "$@"')
    with pytest.raises(edgeopt.EdgeoptError, match=r"install onnxruntime, or .*--remote-python"):
        edgeopt.bench(dense(tmp_path / "m.onnx", [3, 2]), device=board.address)
    bare = {"device": board.address, "remote_python": f"/no/{AWKWARD}"}
    with pytest.raises(edgeopt.EdgeoptError, match=r"install Python 3\.9"):
        edgeopt.bench(tmp_path / "m.onnx", **bare)
    assert edgeopt.bench(c_export(tmp_path), **bare, **QUICK).results[0].output_error < 1e-4


def test_an_unknown_host_key_is_refused(board, tmp_path):
    (board.home / "known_hosts").write_text("")
    model = dense(tmp_path / "m.onnx", [3, 2])
    message = commands.failure("bench", model, "--device", board.address, cwd=tmp_path)
    assert "cannot reach" in message
    assert "Host key verification failed" in message


def test_a_host_that_has_a_remote_command(board, tmp_path):
    with (board.home / "ssh_config").open("a") as config:
        config.write("RemoteCommand tmux attach\nRequestTTY force\n")
    script(board.programs / "python3", f'exec {sys.executable} "$@"')
    model = dense(tmp_path / "m.onnx", [3, 2])
    assert edgeopt.bench(model, device=board.address, max_seconds=0.1).results[0].median_us > 0


@pytest.mark.parametrize("tools", ["", "busybox "])
def test_files_travel_without_head_c_and_base64(board, tools, tmp_path):
    need(*tools.split())
    for name in "head", "base64":
        script(board.programs / name, "echo 'applet not found' >&2; exit 127")
    for name in ("dd", "od") if tools else ():
        script(board.programs / name, f'exec busybox {name} "$@"')
    (sent := tmp_path / "sent").write_bytes(bytes(range(256)) * 40 + bytes(99))
    with connected(Settings(board.address)) as device:
        device.shell.put(sent, "copy")
        assert device.shell.get("copy") == sent.read_bytes()


def test_a_full_disk(board, tmp_path):
    script(board.programs / "head", 'exec /usr/bin/head "$@" >/dev/full')
    with pytest.raises(edgeopt.EdgeoptError, match=r"No space left.*free some space"):
        edgeopt.bench(dense(tmp_path / "m.onnx", [3, 2]), device=board.address)


def test_a_hang_is_ended_and_the_finished_processes_are_kept(board, tmp_path, monkeypatch):
    hung = hang_after(board, 4)  # the probe, the inspection, and two that time
    before_process(monkeypatch, 2, lambda device: setattr(device.shell, "_timeout", 1))
    with pytest.raises(Incomplete, match=r"no answer for 1 s.*Kept its 2") as caught:
        edgeopt.bench(dense(tmp_path / "m.onnx", [3, 2]), device=board.address, output=tmp_path)
    saved = json.loads((tmp_path / "bench.json").read_text())
    assert "no answer" in saved["incomplete"]
    assert saved["results"][0]["process_us"] == caught.value.result.results[0].process_us
    eventually(lambda: has_ended(hung))


def test_ctrl_c_keeps_the_finished_processes_and_cleans_the_board(board, tmp_path):
    hung, model = hang_after(board, 5), dense(tmp_path / "m.onnx", [3, 2])
    with subprocess.Popen(
        [sys.executable, "-m", "edgeopt", "bench", model, "--device", board.address],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as bench:
        eventually(hung.exists, 60)
        os.killpg(bench.pid, signal.SIGINT)  # as a terminal does, so ssh gets it too
        output, log = bench.communicate()
    assert bench.returncode == 1
    assert "INCOMPLETE" in output
    assert log.splitlines()[-1].startswith("Error: interrupted by Ctrl-C. Kept its 3")
    eventually(lambda: has_ended(hung))


def test_a_lost_link_leaves_the_board_to_clean_up_by_itself(board, tmp_path, monkeypatch):
    def cut(device):
        (board.home / "user.pub").write_text("")  # no second connection either
        device.shell._channel._process.kill()

    before_process(monkeypatch, 2, cut)
    with pytest.raises(Incomplete, match="lost the connection"):
        edgeopt.bench(c_export(tmp_path), device=board.address)
    eventually(lambda: not list(board.scratch.iterdir()))


@pytest.mark.parametrize(
    "address", ["ssh://", "ssh://-oProxyCommand=x", "ssh://a;b", "ssh://-x@pi", "ssh://pi:99999"]
)
def test_an_address_never_becomes_an_option(address):
    with pytest.raises(edgeopt.UsageError, match="is not an address"):
        ssh_command(address)


def test_an_address_is_spelt_out_for_ssh(monkeypatch):
    monkeypatch.delenv("EDGEOPT_SSH", raising=False)
    assert ssh_command("ssh://pi") == ["ssh", "-T", "-o", "RemoteCommand=none", "--", "pi", "sh"]
    assert ssh_command("ssh://me@[::1]:22")[4:] == ["-l", "me", "-p", "22", "--", "::1", "sh"]
