"""The browser route's host side, with an HTTP client in place of the page."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import MagicMock
from urllib.parse import urlsplit

import msgspec
import pytest

import edgeopt
from edgeopt.benchmarking.devices.browser import device
from edgeopt.benchmarking.devices.browser.models import CDN, PINS, RUNTIMES, addresses, executed
from edgeopt.benchmarking.devices.browser.server import (
    LOOPBACK,
    MAX_BYTES,
    Exchange,
    Server,
    announce,
    link_to,
)
from edgeopt.errors import EdgeoptError, UnsupportedError, UsageError
from edgeopt.runtimes.base import Executed
from tests.benchmarking.browsers import RUNTIME_DIR, benchmark
from tests.benchmarking.models import dense, write_tflite

BROWSER = {"agent": "Test", "cores": 2, "isolated": False, "tick": 0.001}
LOAD = {"load": 0.1, "firstCall": 0, "steady": True, "means": [1e-5], "singles": []}


def request(address, body=None, headers=()):
    parts = urlsplit(address)
    with closing(HTTPConnection(parts.netloc, timeout=20)) as connection:
        connection.request("GET" if body is None else "POST", parts.path, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.read()


def post(address, content, ticket=""):
    status, body = request(address, json.dumps({"ticket": ticket, "content": content}))
    return json.loads(body) if status == 200 else status


@pytest.fixture
def server():
    server = Server(LOOPBACK, 0, Exchange(timeout=1))
    server.link = link_to(*server.server_address, server.token)
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Not through `timeout`, which would also hurry the host's own look at the models."""
    monkeypatch.setattr(device, "Exchange", lambda timeout: Exchange(timeout=2))


@pytest.fixture
def model(tmp_path):
    return dense(tmp_path / "model.onnx", [4, 4])


def test_only_published_files_are_served_and_only_behind_the_token(server, tmp_path):
    for name in "runtime.js", "private.js":
        (tmp_path / name).write_text(name)
    name = server.publish(tmp_path / "runtime.js")
    assert request(server.link + name) == (200, b"runtime.js")
    assert b"edgeopt bench" in request(server.link)[1]
    root = server.link.removesuffix(f"{server.token}/")
    unpublished = ["private.js", f"{name}/../private.js", "../server.py", "%2e%2e/package.json"]
    for address in (
        root,
        root + name,
        f"{root}wrong/{name}",
        *(server.link + n for n in unpublished),
    ):
        assert request(address)[0] == 404
    assert post(f"{root}wrong/join", BROWSER) == 404


def test_a_run_belongs_to_the_first_page(server):
    assert post(server.link + "answer", {}) == 409
    ticket = post(server.link + "join", BROWSER)["ticket"]
    assert post(server.link + "join", BROWSER) == 409
    assert post(server.link + "leave", {}, "another") == 409
    assert post(server.link + "ping", {}, ticket) == {"ticket": ticket}
    assert server.exchange.wait_for_page() == BROWSER


def test_malformed_and_oversized_posts_are_refused(server):
    for body in "", "{", "[]", '{"ticket": 1}', "[" * 5000:
        assert request(server.link + "join", body)[0] == 400
    for kind in "ping", "answer":
        assert request(server.link + kind, "", {"Content-Length": MAX_BYTES[kind] + 1})[0] == 413


@pytest.mark.parametrize(
    "change",
    [{"means": []}, {"means": [0]}, {"means": [float("nan")]}, {"load": "1"}, {"singles": None}],
)
def test_impossible_samples_are_refused(change):
    assert msgspec.convert(LOAD, device._Load).means == [1e-5]
    with pytest.raises(EdgeoptError, match="malformed answer"), device._well_formed():
        msgspec.convert(LOAD | change, device._Load)


def test_nobody_comes_and_the_server_ends(model):
    with benchmark([model], runtime_dir=None) as (address, run):
        assert urlsplit(address).hostname == "127.0.0.1"
        assert request(address)[0] == 200
        with pytest.raises(EdgeoptError, match="no browser opened the link within 2 s"):
            run.result()
    with pytest.raises(ConnectionRefusedError):
        request(address)


def test_a_silent_page_ends_the_run_and_the_default_source_is_the_cdn(model):
    with benchmark([model], runtime_dir=None) as (address, run):
        ticket = post(address + "join", BROWSER)["ticket"]
        job = post(address + "next", {}, ticket)["job"]
        with pytest.raises(EdgeoptError, match="silent for 2 s"):
            run.result()
    package = f"onnxruntime-web@{PINS['onnxruntime-web']}"
    assert list(job["runtimes"]) == ["onnx"]
    assert job["runtimes"]["onnx"]["files"]["api"].startswith(f"{CDN}/{package}/dist/")


def test_the_pages_words_cannot_drive_the_terminal(server):
    ticket = post(server.link + "join", BROWSER)["ticket"]
    server.exchange.wait_for_page()
    post(server.link + "fail", "out of\nmemory\x1b[2J", ticket)
    with pytest.raises(EdgeoptError, match=r"^in the browser: out of memory \[2J$"):
        server.exchange.ask("time")


def test_every_cdn_address_names_a_file_of_a_pinned_package():
    if not RUNTIME_DIR.is_dir():
        pytest.skip("the WebAssembly runtimes are missing; run `make web-runtimes`")
    for runtime in RUNTIMES.values():
        for address in addresses(runtime, None, str).values():
            package, _, rest = address.removeprefix(f"{CDN}/").rpartition("@")
            version, _, path = rest.partition("/")
            installed = RUNTIME_DIR / "node_modules" / package
            assert json.loads((installed / "package.json").read_text())["version"] == version
            assert (installed / path).is_file()


def test_a_runtime_dir_without_the_pinned_runtime_gets_the_command(model, tmp_path):
    (tmp_path / "onnxruntime-web").mkdir()
    (tmp_path / "onnxruntime-web" / "package.json").write_text('{"version": "1.0.0"}')
    with pytest.raises(UsageError, match=r"npm install .*onnxruntime-web@\d"):
        edgeopt.bench([model], device="browser", runtime_dir=tmp_path)


def test_a_busy_port_is_named(model, server):
    port = server.server_address[1]
    with pytest.raises(EdgeoptError, match=f"cannot listen on 127.0.0.1, port {port}"):
        edgeopt.bench([model], device="browser", port=port)


@pytest.mark.parametrize(
    ("port", "message"),
    [(("x", "int8", [1, 4]), "'x' is int8"), (("x", "float32", [1, None]), "cannot resize 'x'")],
)
def test_what_litert_js_cannot_take_is_refused_before_the_link(tmp_path, capsys, port, message):
    path = write_tflite(tmp_path / "m.tflite", [("RELU", ["x"], "y")], [port], quantization=(1, 0))
    with pytest.raises(UnsupportedError, match=message):
        edgeopt.bench([path], device="browser")
    assert "http://" not in capsys.readouterr().err


def test_the_qr_code_comes_with_host_and_the_flag_without(capsys):
    announce("http://127.0.0.1:1/token/", for_phone=False)
    plain = capsys.readouterr().err
    announce("http://127.0.0.1:1/token/", for_phone=True)
    scanned = capsys.readouterr().err
    assert "--host" in plain and "█" not in plain
    assert "█" in scanned and "\nhttp://127.0.0.1:1/token/\n" in scanned


def test_links_name_an_address_that_a_phone_can_use(monkeypatch):
    fake = MagicMock()
    fake().__enter__().getsockname.return_value = ("192.168.1.7", 5)
    monkeypatch.setattr(socket, "socket", fake)
    assert link_to("0.0.0.0", 80, "t") == "http://192.168.1.7:80/t/"
    assert link_to("::1", 80, "t") == "http://[::1]:80/t/"


@pytest.mark.parametrize(
    ("ops", "kept"),
    [
        (["Conv", "BatchNormalization", "BatchNormalization", "Add"], 2),
        (["Conv", "BatchNormalization"], 1),
        (["Mul", "Conv", "Reorder"], 1),  # as on the host
        (["Conv", "Mul"], None),
        ([], None),
    ],
)
def test_bn_is_counted_only_where_op_names_tell(ops, kept):
    found = executed(ops, Executed(["Reorder", "Conv", "Mul"], 2, 1, True))
    assert (found and found.bn_ops_run) == kept
