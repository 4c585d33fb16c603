"""The real page in real Chromium, with both real runtimes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import edgeopt
from edgeopt.benchmarking.devices.browser import models as page_models
from edgeopt.benchmarking.devices.browser.device import _rules
from edgeopt.benchmarking.devices.browser.server import LOOPBACK, Exchange, Server, link_to
from edgeopt.errors import EdgeoptError
from edgeopt.formats.tflite.builder import serialise
from tests.benchmarking import browsers
from tests.benchmarking.browsers import benchmark, wait_for_end
from tests.benchmarking.models import dense, weights, write_onnx, write_tflite

LITERT, ORT = "LiteRT.js (WebAssembly)", "onnxruntime-web (WebAssembly)"
# A 1 ms clock, and no relaxed SIMD, which LiteRT.js finds out by trying a tiny module.
LIKE_IOS = """{
  const fine = performance.now.bind(performance);
  performance.now = () => Math.floor(fine());
  const instantiate = WebAssembly.instantiate;
  WebAssembly.instantiate = (code, imports) =>
    code.byteLength < 100 ? Promise.reject(new Error()) : instantiate(code, imports);
}"""
# Hides the tab during the first timed round, and spoils what is measured meanwhile, so that the
# host would refuse it. Headless Chromium never hides a tab of itself.
HIDE_ONCE = """
  const setHidden = (value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  };
  window.timed = [];
  const send = Worker.prototype.postMessage;
  Worker.prototype.postMessage = function (message) {
    if (message.task === "time" && timed.push(message.model.label) === 1) {
      const receive = this.onmessage;
      this.onmessage = (event) => {
        if (event.data.result) {
          event.data.result.means = [-1];
          setTimeout(() => setHidden(false), 200);
        }
        receive(event);
      };
      setHidden(true);
    }
    send.call(this, message);
  };
"""


@pytest.fixture(scope="module")
def chromium():
    with browsers.chromium() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    with chromium.new_context(**browsers.PHONE) as context:
        yield context.new_page()


@pytest.fixture
def model(tmp_path):
    return dense(tmp_path / "model.onnx", [8, 8])


def on_lan(address):
    return address.replace(LOOPBACK, browsers.LAN_NAME)


def run_in(page, files, where=str, prelude="", **options):
    with browsers.page_with_prelude(prelude), benchmark(files, **options) as (address, run):
        page.goto(where(address))
        wait_for_end(page)
        return run.result()


def two_by_two(path):
    """Inputs, and outputs, of one shape and out of alphabetical order: a swap goes unrefused."""
    nodes = [("Gemm", ["z", "w", "c"], "h"), ("Add", ["h", "a"], "y"), ("Relu", ["h"], "b")]
    inputs = [(name, "float32", [None, 16]) for name in "za"]
    model = onnx.load(write_onnx(path, nodes, inputs, {"w": weights(16, 16), "c": weights(16)}))
    del model.graph.output[:]
    model.graph.output.extend(onnx.helper.make_tensor_value_info(n, 1, [None, 16]) for n in "yb")
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    return path


def with_signature_reordered(source, path):
    """As the stock converter writes it: under other names, and in another order."""
    model = schema.ModelT.InitFromPackedBuf(source.read_bytes())
    for ports in model.signatureDefs[0].inputs, model.signatureDefs[0].outputs:
        ports.reverse()
        for place, port in enumerate(ports):
            port.name = f"port_{place}"
    path.write_bytes(serialise(model))
    return path


def test_the_standard_comparison(page):
    result = run_in(page, None, hidden="16")
    forms = {(t.runtime, t.variant.activation, t.variant.fused) for t in result.results}
    assert len(forms) == len(result.results) == 16
    assert {timing.runtime for timing in result.results} == {LITERT, ORT}
    for timing in result.results:
        assert timing.median_us > 0 and timing.overhead_us > 0
        assert (timing.variant.fusing is not None) == timing.variant.fused
        if timing.runtime == ORT:
            assert (timing.executed.bn_ops_run == 0) == timing.variant.fused
    assert page.get_attribute("body", "data-state") == "done"
    assert page.locator("tbody tr").count() == 16


def test_the_command_with_int8_several_ports_and_an_awkward_name(page, tmp_path):
    source = two_by_two(tmp_path / f"<img src=x onerror=alert(1)>#?%{'long' * 20}.onnx")
    x = list(np.random.default_rng(0).standard_normal((2, 256, 16), np.float32))
    (plain,) = edgeopt.export(source, tmp_path / "float", formats=["tflite"]).files
    int8 = edgeopt.export(source, tmp_path / "int8", quantize="int8", data=x).files
    stock = with_signature_reordered(plain.path, tmp_path / "stock.tflite")
    files = [source, stock, *(file.path for file in int8)]
    command = [Path(sys.executable).with_name("edgeopt"), "bench", *files, "--device", "browser"]
    command += ["--host", LOOPBACK, "--runtime-dir", browsers.RUNTIME_DIR, "--json"]
    command += ["--max-seconds", "0.01", "-o", tmp_path / "out"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as cli:
        page.goto(on_lan(next(line for line in cli.stderr if line.startswith("http://"))))
        wait_for_end(page)
        output, log = cli.communicate()
    assert cli.returncode == 0, log
    record = json.loads(output)
    assert [result["runtime"] for result in record["results"]] == [ORT, LITERT, LITERT, ORT]
    assert record["hardware"]["pinned_cores"] is None
    assert not page.evaluate("isSecureContext")
    assert source.name in page.inner_text("tbody") and not page.locator("img").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_bn_is_kept_in_a_file_marked_unfused_and_its_folding_is_seen_in_others(page, tmp_path):
    nodes = [("Conv", ["x", "w"], "c"), ("BatchNormalization", ["c", *"gbmv"], "y")]
    constants = {"w": weights(4, 4, 3, 3), **dict.fromkeys("gbmv", np.abs(weights(4)))}
    inputs = [("x", "float32", [1, 4, 8, 8])]
    files = [
        write_onnx(tmp_path / f"{marked}.onnx", nodes, inputs, constants, unfused=marked)
        for marked in (True, False)
    ]
    assert [timing.executed.bn_ops_run for timing in run_in(page, files).results] == [1, 0]


def test_hidden_rounds_are_dropped_and_orders_vary(page, tmp_path):
    files = [dense(tmp_path / f"{index}.onnx", [8, 8]) for index in range(6)]
    page.add_init_script(HIDE_ONCE)
    result = run_in(page, files)
    assert any("the tab was hidden: 1." in note for note in result.notes)
    assert "hidden: 1" in page.inner_text("#dropped")
    timed = [label for label in page.evaluate("timed") if label.endswith(".onnx")]
    rounds = [tuple(timed[at : at + 6]) for at in range(0, len(timed), 6)]
    assert len(rounds) == result.results[0].loads + 1
    assert all(len(set(order)) == 6 for order in rounds) and len(set(rounds)) > 1


def test_a_browser_like_ios_with_the_runtime_from_another_origin(page, tmp_path, monkeypatch):
    fetched = []

    def stand_in_for_cdn(route):
        fetched.append(re.sub(r"@[\d.]+/", "/", route.request.url.removeprefix(page_models.CDN)))
        path = f"{browsers.RUNTIME_DIR}/node_modules{fetched[-1]}"
        route.fulfill(path=path, headers={"Access-Control-Allow-Origin": "*"})

    monkeypatch.setattr(page_models, "CDN", "https://cdn.test/npm")
    page.route(f"{page_models.CDN}/**", stand_in_for_cdn)
    result = run_in(
        page, [dense(tmp_path / "m.tflite", [8, 8])], on_lan, LIKE_IOS, runtime_dir=None
    )
    assert fetched[-1].endswith("compat_internal.wasm")
    assert result.hardware["clock_step_us"] == 1000
    assert result.results[0].median_us > 0 and result.results[0].p99_us is None


def test_loops_outlast_a_coarse_clock_and_rotate_their_inputs(page):
    server = Server(LOOPBACK, 0, Exchange(timeout=1))
    try:
        page.goto(link_to(*server.server_address, server.token))
        means, fed = page.evaluate(
            """async (rules) => {
              const { Timer } = await import("./protocol.js");
              const fed = [];
              performance.now = () => Math.floor(0.037 * fed.length);
              const runner = { call: (feed) => fed.push(feed) };
              const timer = new Timer(runner, [0, 1, 2], rules, () => {});
              return [(await timer.timeLoad(0, false)).means, fed.slice(0, 7)];
            }""",
            _rules(tick=1e-3),
        )
    finally:
        server.stop()
    assert means == pytest.approx([37e-6] * len(means), rel=0.025) and len(means) > 1
    assert fed == [0, 1, 2, 0, 1, 2, 0]


def test_threads_pace_sustain_and_ops_outside_the_delegate(page, tmp_path):
    wide = [("x", "float32", [1, 100_000])]
    tflite = write_tflite(tmp_path / "m.tflite", [("SIGN", ["x"], "y")], wide)
    files = [tflite, write_onnx(tmp_path / "m.onnx", [("Sin", ["x"], "y")], wide)]
    result = run_in(page, files, threads=2, pace=5, sustain=0.1)
    assert all(timing.p99_us > 0 and len(timing.sustained) > 1 for timing in result.results)
    assert result.results[0].delegation == "XNNPACK, in part"


def test_outputs_that_differ_from_the_hosts_stop_the_run(page, model):
    garble = """if (self.FileReaderSync)
      FileReaderSync.prototype.readAsDataURL = (blob) => `,${btoa("A".repeat(blob.size))}`;"""
    with pytest.raises(EdgeoptError, match=f"{model.name} was not timed: its outputs .* differ"):
        run_in(page, [model], prelude=garble)
    assert not any(page.locator("tbody td:last-child").all_inner_texts())


def test_threads_and_pace_are_refused_where_the_browser_cannot_give_them(page, model):
    with pytest.raises(EdgeoptError, match="use --threads 1"):
        run_in(page, [model], on_lan, threads=2)
    blunt = "performance.now = () => 10 * Math.floor(Date.now() / 10);"
    with pytest.raises(EdgeoptError, match="leave --pace out"):
        run_in(page, [model], prelude=blunt, pace=1)


def test_a_runtime_that_does_not_arrive_is_reported_on_both_sides(page, model):
    page.route("**/*.wasm", lambda route: route.abort())
    with pytest.raises(EdgeoptError, match=r"cannot download onnxruntime-web .* --runtime-dir"):
        run_in(page, [model])
    assert page.inner_text("#status").startswith("Stopped: cannot download")


def test_leaving_the_page_keeps_the_rounds_already_measured(page, model):
    with benchmark([model], max_seconds=60) as (address, run):
        page.add_init_script(
            """const send = fetch;
            let timed = 0;
            window.fetch = (kind, options) => {
              if (kind === "answer" && options.body.includes('"rounds"') && ++timed === 3) {
                window.stalled = true;
                return new Promise(() => {});
              }
              return send(kind, options);
            };"""
        )
        page.goto(address)
        page.wait_for_function("window.stalled", timeout=120_000)
        page.goto("about:blank")
        with pytest.raises(EdgeoptError, match="the page was closed") as fault:
            run.result()
    assert fault.value.result.processes == 2
