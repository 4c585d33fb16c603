"""From the text of `--device` to a connected device, and `edgeopt.devices`: what is attached."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from pkgutil import resolve_name

from edgeopt.benchmarking.devices.adb import attached
from edgeopt.benchmarking.devices.base import Device
from edgeopt.benchmarking.results import DEVICE_OPTIONS, Settings
from edgeopt.errors import EdgeoptError, UsageError

SPELLINGS = "local, adb[:SERIAL], ssh://[USER@]HOST[:PORT] or browser"
_ROUTES = {
    "local": "local:LocalDevice",
    "browser": "browser.device:BrowserDevice",
    "ssh://.*": "ssh:SshDevice",
    "adb(:.*)?": "adb:AdbDevice",
}
TIMEOUT = 30.0


def _route(text: str) -> type[Device]:
    for spelling, route in _ROUTES.items():
        if re.fullmatch(spelling, text, re.DOTALL):
            return resolve_name(f"{__package__}.{route}")
    raise UsageError(f"there is no device {text!r}; use {SPELLINGS}.")


@contextmanager
def connected(settings: Settings) -> Iterator[Device]:
    route = _route(settings.device)
    for option in DEVICE_OPTIONS:
        value = getattr(settings, option)
        if option not in route.options and value is not None and value is not False:
            flag = option.replace("_", "-")
            raise UsageError(f"--{flag} does not apply to --device {settings.device}; drop it.")
    with closing(route(settings)) as device:
        device.connect()
        yield device


@dataclass(frozen=True)
class Listed:
    device: str  # as --device takes it
    name: str = ""
    formats: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def devices(boards: str | Iterable[str] = (), *, remote_python: str | None = None) -> list[Listed]:
    """This computer, attached Android devices, the ssh:// `boards`, and the browser route."""
    base = Settings(timeout=TIMEOUT)
    boards = [boards] if isinstance(boards, str) else list(boards)
    for board in boards:
        if not board.startswith("ssh://"):
            raise UsageError(f"{board!r} is not a board's address; write ssh://[USER@]HOST[:PORT].")
    found = [_look_at(base)]
    try:
        # With none attached, looking at plain `adb` gives the reason.
        names = [f"adb:{serial}" for serial in attached(TIMEOUT)] or ["adb"]
        found += [_look_at(replace(base, device=name)) for name in names]
    except EdgeoptError as error:
        found.append(Listed("adb", problems=[str(error)]))
    found += [_look_at(replace(base, device=each, remote_python=remote_python)) for each in boards]
    browser = Listed("browser", "any phone or computer that opens a link", ["tflite", "onnx"])
    return [*found, browser]


def _look_at(settings: Settings) -> Listed:
    try:
        with connected(settings) as device:
            formats, hardware = device.formats(), device.hardware()
    except UsageError:
        raise
    except EdgeoptError as error:
        return Listed(settings.device, problems=[str(error)])
    cores = "+".join(str(len(cluster)) for cluster in hardware["clusters"])
    count = "1 core" if cores == "1" else cores and f"{cores} cores"
    facts = hardware["cpu"], hardware["architecture"], count
    return Listed(
        settings.device,
        ", ".join(filter(None, facts)),
        [format for format, reason in formats.items() if not reason],
        [f"no {format}: {reason}." for format, reason in formats.items() if reason],
    )
