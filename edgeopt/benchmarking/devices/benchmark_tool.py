"""Finds Google's prebuilt `benchmark_model`, and downloads it only when asked."""

import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from edgeopt.benchmarking.settings import Settings
from edgeopt.errors import EdgeoptError, brief
from edgeopt.files import atomic

DOWNLOADS = (
    "https://storage.googleapis.com/tensorflow-nightly-public/prod/tensorflow/release/lite/tools/"
    "nightly/latest"
)
_BUILDS = {"aarch64": "android_aarch64_benchmark_model", "armv7l": "android_arm_benchmark_model"}


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgeopt")


def why_no_tool(settings: Settings, architecture: str) -> str | None:
    if settings.tool is not None:
        if not Path(settings.tool).is_file():
            raise EdgeoptError(f"--tool {settings.tool} is not a file; check the path.")
        return None
    if architecture not in _BUILDS:
        return f"Google has no benchmark_model for {architecture}; build one and give it as --tool"
    if settings.download_tool or (_cache() / _BUILDS[architecture]).is_file():
        return None
    return "TFLite needs Google's benchmark_model; add --download-tool, or give it as --tool PATH"


def find_tool(settings: Settings, architecture: str) -> Path:
    if settings.tool is not None:
        return Path(settings.tool)
    target = _cache() / _BUILDS[architecture]
    if not target.is_file():
        url = f"{DOWNLOADS}/{target.name}"
        settings.tell(f"Downloading {url} to {target}")
        try:
            with urlopen(url, timeout=settings.timeout) as response:
                content = response.read()
            if not content.startswith(b"\x7fELF"):
                raise OSError("what came is not a program")
        except (OSError, HTTPException) as error:
            raise EdgeoptError(
                f"cannot download {url} ({brief(error)}); get it another way and give it as --tool."
            ) from error
        with atomic(target) as path:
            path.write_bytes(content)
    return target
