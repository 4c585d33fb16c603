"""`edgeopt.devices`: what is attached, and what each can run."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from edgeopt.benchmarking.devices.adb import attached
from edgeopt.benchmarking.devices.lookup import connected
from edgeopt.benchmarking.settings import Settings
from edgeopt.errors import EdgeoptError, UsageError

TIMEOUT = 30.0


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
    return [
        *found,
        Listed("browser", "any phone or computer that opens a link", ["tflite", "onnx"]),
    ]


def _look_at(settings: Settings) -> Listed:
    try:
        with connected(settings) as device:
            formats, hardware = device.formats(), device.hardware()
    except UsageError:
        raise
    except EdgeoptError as error:
        return Listed(settings.device, problems=[str(error)])
    cores = "+".join(str(len(cluster)) for cluster in hardware["clusters"])
    facts = (
        hardware["cpu"],
        hardware["architecture"],
        cores and f"{cores} core{'s' * (cores != '1')}",
    )
    return Listed(
        settings.device,
        ", ".join(filter(None, facts)),
        [format for format, reason in formats.items() if not reason],
        [f"no {format}: {reason}." for format, reason in formats.items() if reason],
    )
