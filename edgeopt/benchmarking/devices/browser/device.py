"""Any browser as a device: a page runs the models in WebAssembly and posts the samples back."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from edgeopt.benchmarking import protocol
from edgeopt.benchmarking.devices.base import Device, Model, Opened, Plan, Process
from edgeopt.benchmarking.devices.browser.models import (
    RUNTIMES,
    Order,
    addresses,
    describe,
    describe_idle,
    executed,
)
from edgeopt.benchmarking.devices.browser.server import (
    LOOPBACK,
    Exchange,
    Server,
    announce,
    link_to,
    page_text,
)
from edgeopt.benchmarking.protocol import Load
from edgeopt.benchmarking.results import Settings
from edgeopt.errors import EdgeoptError, explained
from edgeopt.runtimes.base import Spec

LOOP_TICKS = 50  # of the browser's clock, so that its rounding is at most 2% of a loop
SINGLE_CALL_TICKS = 10  # a shorter call cannot be timed alone
COMPILE_SECONDS = 0.03  # that each model runs untimed in a new worker
_DELEGATION = {True: "XNNPACK, all ops", False: "XNNPACK, in part", None: None}


# What the page posts comes over the network, so nothing about it is assumed.
_Number = Annotated[float, Meta(ge=0, lt=1e9)]
_Positive = Annotated[float, Meta(gt=0, lt=1e9)]


class _Browser(msgspec.Struct):
    agent: str
    cores: Annotated[int, Meta(ge=0)]
    isolated: bool  # cross-origin isolation gives threads, and a finer clock
    tick: _Positive  # the step of its clock, in seconds


class _Checked(msgspec.Struct):
    outputs: list[list[bytes]]
    ops: list[str]
    delegated: bool | None
    call: _Number


class _Load(msgspec.Struct, rename="camel"):
    load: _Number
    first_call: _Number
    steady: bool
    means: Annotated[list[_Positive], Meta(min_length=1)]
    singles: list[_Number]


class _Timed(msgspec.Struct):
    rounds: Annotated[list[list[_Load]], Meta(min_length=1)]
    idle: list[_Load]
    dropped: Annotated[int, Meta(ge=0)]


class _Sustained(msgspec.Struct):
    points: Annotated[list[tuple[_Number, _Number]], Meta(min_length=1)]
    dropped: Annotated[int, Meta(ge=0)]


def _well_formed() -> AbstractContextManager[None]:
    way_out = "run again, in an up-to-date browser"
    return explained("the page sent a malformed answer", way_out, ValueError, msgspec.MsgspecError)


class BrowserDevice(Device):
    options = ("pace", "sustain", "host", "port", "runtime_dir")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._exchange = Exchange(settings.timeout)
        self._server: Server | None = None
        self._orders: list[Order] = []
        self._idle_orders: dict[str, Order] = {}
        self._dropped = 0

    def formats(self) -> dict[str, str | None]:
        no_c = "a browser runs only TFLite and ONNX; time C with --device adb or ssh://HOST"
        return {**dict.fromkeys(RUNTIMES), "c": no_c}

    def connect(self) -> None:
        self._host = self.settings.host or LOOPBACK
        self._server = Server(self._host, self.settings.port or 0, self._exchange)

    def close(self) -> None:
        if self._server:
            self._exchange.end()
            self._server.stop()
            self._server = None

    def load(self, models: Sequence[Model]) -> list[Opened]:
        assert self._server
        publish = self._server.publish
        folder = Path(self.settings.runtime_dir) if self.settings.runtime_dir else None
        runtimes = {
            format: {"name": runtime.name, "files": addresses(runtime, folder, publish)}
            for format, runtime in RUNTIMES.items()
            if any(model.format == format for model in models)
        }
        described = [describe(model, publish) for model in models]
        self._idle_orders = {RUNTIMES[f].label: describe_idle(f, publish) for f in runtimes}
        self._meet_browser(self._server)
        self._exchange.ask(
            "start",
            runtimes=runtimes,
            threads=self.settings.threads,
            rules=_rules(self._browser.tick),
            labels=[model.label for model in models],
        )
        return [
            self._check(model, *described[at], at / len(models)) for at, model in enumerate(models)
        ]

    def _meet_browser(self, server: Server) -> None:
        address = link_to(self._host, server.server_address[1], server.token)
        announce(address, for_phone=bool(self.settings.host))
        with _well_formed():
            self._browser = msgspec.convert(self._exchange.wait_for_page(), _Browser)
        if self.settings.threads > 1 and not self._browser.isolated:
            raise EdgeoptError(
                "browsers give threads only to a page on localhost or https; use --threads 1, "
                "or open the link on localhost (on Android, through `adb reverse`)."
            )

    def _ask[T](self, kind: type[T], task: str, **details: Any) -> T:
        with _well_formed():
            return msgspec.convert(self._exchange.ask(task, **details), kind)

    def _check(self, model: Model, order: Order, outputs: list[Spec], fraction: float) -> Opened:
        pace = (self.settings.pace or 0) / 1000
        answer = self._ask(_Checked, "check", model=order, pace=pace, fraction=fraction)
        with _well_formed():
            calls = range(min(order["calls"], protocol.CHECKED_CALLS))
            arrays = [
                [np.frombuffer(each, spec.dtype) for each, spec in zip(call, outputs, strict=True)]
                for call, _ in zip(answer.outputs, calls, strict=True)
            ]
        # Decided once: deciding at each load would keep only the slow loads' calls.
        singles = answer.call >= SINGLE_CALL_TICKS * self._browser.tick
        if pace and not singles:
            raise EdgeoptError(
                f"--pace times calls one by one, and {model.label} is too quick for this "
                f"browser's clock, which moves in steps of {self._tick_us} µs; leave --pace out."
            )
        self._orders.append(order | {"singles": singles})
        runtime = RUNTIMES[model.format]
        ran = executed([*map(page_text, answer.ops)], model.on_host.executed)
        delegation = _DELEGATION[answer.delegated]
        return Opened(runtime.label, runtime.version, arrays, ran, delegation=delegation)

    @property
    def _tick_us(self) -> int:
        return round(1e6 * self._browser.tick)

    def hardware(self) -> dict[str, Any]:
        return {
            "cpu": f"WebAssembly in {page_text(self._browser.agent)}",
            "logical_cores": self._browser.cores or None,
            "pinned_cores": None,
            "clock_step_us": self._tick_us,
        }

    def run_process(self, plan: Plan) -> Process:
        models = {"models": self._orders, "idleModels": list(self._idle_orders.values())}
        answer = self._ask(_Timed, "time", **models, seconds=plan.seconds, pace=plan.pace)
        self._dropped = answer.dropped
        with _well_formed():
            by_model = list(zip(self._orders, *answer.rounds, strict=True))
            idle = dict(zip(self._idle_orders, (load.means for load in answer.idle), strict=True))
        loads = [[Load(*msgspec.structs.astuple(each)) for each in own] for _, *own in by_model]
        return Process(loads, idle)

    def sustain(self, index: int, seconds: float, pace: float) -> list[protocol.Point]:
        job = {"model": self._orders[index], "seconds": seconds, "pace": pace}
        answer = self._ask(_Sustained, "sustain", **job)
        self._dropped = answer.dropped
        return [protocol.Point(*point) for point in answer.points]

    def notes(self) -> list[str]:
        notes = [
            "These are WebAssembly times, not those of a native app. A browser does not tell its "
            "chip, cores, governor or temperature."
        ]
        if not all(order["singles"] for order in self._orders):
            notes.append(
                f"The browser's clock moves in steps of {self._tick_us} µs, so calls under "
                f"{SINGLE_CALL_TICKS * self._tick_us} µs have no percentiles, and first calls "
                "and load times are rounded."
            )
        if self._dropped:
            notes.append(
                f"Rounds dropped and repeated because the tab was hidden: {self._dropped}."
            )
        return notes


def _rules(tick: float) -> dict[str, float]:
    """The protocol's constants, for page/protocol.js."""
    shared = {name: value for name, value in vars(protocol).items() if name.isupper()}
    loop_seconds = max(protocol.LOOP_SECONDS, LOOP_TICKS * tick)
    return shared | {"LOOP_SECONDS": loop_seconds, "COMPILE_SECONDS": COMPILE_SECONDS}
