"""From the text of `--device` to a connected device."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module

from edgeopt.benchmarking.devices.base import Device
from edgeopt.benchmarking.settings import DEVICE_OPTIONS, Settings
from edgeopt.errors import UsageError

SPELLINGS = "local, adb[:SERIAL], ssh://[USER@]HOST[:PORT] or browser"


def _route(text: str) -> type[Device]:
    if text == "local":
        module, name = "local", "LocalDevice"
    elif text == "browser":
        module, name = "browser.device", "BrowserDevice"
    elif text.startswith("ssh://"):
        module, name = "ssh", "SshDevice"
    elif text.partition(":")[0] == "adb":
        module, name = "adb", "AdbDevice"
    else:
        raise UsageError(f"there is no device {text!r}; use {SPELLINGS}.")
    return getattr(import_module(f"{__package__}.{module}"), name)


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
