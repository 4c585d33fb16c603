"""Real headless Chromium at phone size, and a benchmark that waits for it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import Queue
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from playwright.sync_api import sync_playwright

import edgeopt
from edgeopt.benchmarking import sampling
from edgeopt.benchmarking.devices.browser import device, server

RUNTIME_DIR = Path(__file__).parents[2] / "build" / "web-runtimes"
PHONE = {"viewport": {"width": 375, "height": 667}, "device_scale_factor": 2, "is_mobile": True}
# Still loopback, but to the browser as insecure as plain http on a LAN.
LAN_NAME = "computer.test"
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {LAN_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    if not (RUNTIME_DIR / "node_modules").is_dir():
        pytest.skip("the WebAssembly runtimes are missing; run `make web-runtimes`")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def benchmark(files, **options):
    """Starts a run in the background. Yields its server, and its future result."""
    links = Queue()
    options = {"runtime_dir": RUNTIME_DIR, "max_seconds": 0.01, "timeout": 60, **options}
    with (
        patch.object(device, "announce", lambda address, for_phone: links.put(address)),
        patch.object(sampling, "FEWEST_PROCESSES", 2),
        ThreadPoolExecutor(1) as pool,
    ):
        run = pool.submit(edgeopt.bench, files, device="browser", **options)
        run.add_done_callback(lambda _: links.put(None))
        yield links.get() or run.result(), run


def wait_for_end(page):
    page.wait_for_selector("body:not([data-state=running])", timeout=120_000)
    return page.inner_text("#status")


@contextmanager
def page_with_prelude(script):
    """Serves a copy of the page in which `script` runs first, in the page and in each worker."""
    with TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(server.PAGE, Path(scratch, "page")))
        for entry in copy / "main.js", copy / "worker.js":
            entry.write_text(f"{script}\n{entry.read_text()}")
        with patch.object(server, "PAGE", copy):
            yield
