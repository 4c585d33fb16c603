"""Every command and Python entry point: seconds and peak memory, beside the stock route.

Each figure is from a fresh process. A command is timed whole, with its imports, against the stock
script run whole. A call from Python is timed once TensorFlow, or its runtime, has been imported.
Give words, as `export int8`, to run only the cases whose title and size hold them all; such a
run saves no summary.
"""

import os
import shutil
import subprocess
import sys
import time
from importlib import import_module
from typing import NamedTuple

import numpy as np

import edgeopt
from benchmarks import stock_commands
from benchmarks.chart import Panel, save_chart
from benchmarks.common import ROOT, WORK, Targets, header, row, save_summary, table
from benchmarks.entry_cases import INPUTS, OUTPUT, Case, cases, make_inputs

ONLY_COMMANDS, ONLY_FUNCTIONS = ("--help", "demo"), ("fuse", "load")
DEMO_SECONDS = 90
_CALL_TIME = WORK / "entry_seconds.txt"
_SELF = ("-m", "benchmarks.entry_points")


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:,.0f} MB"


def process_cost(*arguments: object) -> Cost:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    command, log = [sys.executable, *map(str, arguments)], WORK / "entry.log"
    with log.open("wb") as sink:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=ROOT, stdout=sink, stderr=sink)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"{' '.join(command)} failed; see {log}")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Cost(time.perf_counter() - start, usage.ru_maxrss / unit)


def command_line(case: Case) -> list[object]:
    words: list[object] = ["fuse-export" if case.function == "export" else case.function]
    for first in case.first:
        words += first if isinstance(first, list) else [first]
    for key, value in case.options.items():
        words += ["--format" if key == "formats" else "--" + key.replace("_", "-"), value]
    return words


def call(case: Case, who: str) -> None:
    """Runs in the child."""
    if case.library:
        import_module(case.library)
    first, options = list(case.first), dict(case.options)
    if case.function == "load":
        first[1] = np.load(first[1])
    start = time.perf_counter()
    if who == "stock":
        options.pop("max_drop", None)
        getattr(stock_commands, case.function)(*first, **options)
    elif case.function == "load":
        edgeopt.load(first[0])(first[1])
    else:
        getattr(edgeopt, case.function)(*first, **options)
    _CALL_TIME.write_text(str(time.perf_counter() - start), "utf-8")


def costs(index: int, case: Case) -> dict[str, Cost]:
    def of_call(whole: Cost) -> Cost:
        return whole._replace(seconds=float(_CALL_TIME.read_text("utf-8")))

    found = {}
    if case.function not in ONLY_FUNCTIONS:
        found["command"] = process_cost("-m", "edgeopt", *command_line(case))
    if case.function not in ONLY_COMMANDS:
        found["Python"] = of_call(process_cost(*_SELF, "--child", index, "ours"))
    if case.stock:
        found["stock command"] = process_cost(*_SELF, "--child", index, "stock")
        found["stock Python"] = of_call(found["stock command"])
    return found


def summary_row(title: str, sizes: list[dict[str, Cost]]) -> list[str]:
    """The command's figures, or the Python call's where there is no command."""
    small, *large = ours = [found.get("command") or found["Python"] for found in sizes]
    stock = [found["stock command"].megabytes for found in sizes if "stock command" in found]
    return [
        f"`{title}`",
        f"{small.seconds:.3g}",
        f"{max(each.seconds for each in large):.3g}" if large else "",
        f"{max(each.megabytes for each in ours):,.0f}",
        f"{max(stock):,.0f}" if stock else "",
    ]


def worst_share(sizes: list[dict[str, Cost]], interface: str) -> float | None:
    """Our time over the stock route's, on the input where that is highest."""
    if interface not in sizes[0]:
        return None
    return max(found[interface].seconds / found[f"stock {interface}"].seconds for found in sizes)


def is_larger(found: dict[str, Cost]) -> bool:
    """Whether the command takes more memory than the stock script."""
    return "command" in found and found["command"].megabytes > found["stock command"].megabytes


def summarise(measured: dict[str, list[dict[str, Cost]]], targets: Targets) -> None:
    """`measured` has the costs of each entry point, from its small input to its large ones."""
    compared = {title: sizes for title, sizes in measured.items() if "stock command" in sizes[0]}
    series, losses = {}, []
    for interface, how in ("command", "as a command"), ("Python", "called from Python"):
        shares = {title: worst_share(sizes, interface) for title, sizes in compared.items()}
        series[how] = list(shares.values())
        if slower := [f"`{title}`" for title, share in shares.items() if round(share or 0, 2) > 1]:
            losses.append(f"{how}, the stock route is faster on some input for {', '.join(slower)}")
    if larger := [f"`{title}`" for title, sizes in compared.items() if any(map(is_larger, sizes))]:
        losses.append(f"the stock script takes less memory on some input for {', '.join(larger)}")
    panel = Panel("time over the stock route's (over 1 is a loss)", series, ratios=True)
    chart_title = "Time of each entry point, on the input where it compares worst"
    save_summary(
        "entry_points",
        table(
            ("entry point", "small input, s", "large input, s", "peak MB", "stock peak MB"),
            (summary_row(title, sizes) for title, sizes in measured.items()),
        ),
        save_chart("entry_points", chart_title, list(compared), panel),
        targets.summary(losses),
    )


def main(words: list[str]) -> None:
    if not (words and INPUTS.exists()):
        process_cost(
            *_SELF, "--inputs"
        )  # in a child, as a child's peak starts at its parent's size
    targets, gaps, measured = Targets(), [], {}
    header("entry point", "input", "command", "of stock", "Python", "of stock", "stock peak MB")
    for index, case in enumerate(cases()):
        if not all(word in f"{case.title} {case.size}" for word in words):
            continue
        found, cells = costs(index, case), []
        measured.setdefault(case.title, []).append(found)
        for interface in "command", "Python":
            ours, stock = found.get(interface), found.get(f"stock {interface}")
            cells += [ours or "", f"{ours.seconds / stock.seconds:.2f}" if ours and stock else ""]
            if ours and stock and ours.seconds > stock.seconds:
                gaps.append((ours.seconds - stock.seconds, f"`{case.title}`, {case.size}"))
        peak = f"{found['stock command'].megabytes:,.0f}" if case.stock else ""
        row(f"`{case.title}`", case.size, *cells, peak)
        if case.function == "demo":
            quick = found["command"].seconds < DEMO_SECONDS
            targets.expect(quick, f"the demo takes under {DEMO_SECONDS} s", quiet=True)
    gap, where = max(gaps, default=(0, "none"))
    text = f"nothing is a second behind the stock route (at most {gap:.1f} s, for {where})"
    targets.expect(gap < 1, text)
    if not words:
        summarise(measured, targets)
    targets.finish()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--inputs"]:
            make_inputs()
        case ["--child", index, who]:
            call(list(cases())[int(index)], who)
        case words:
            main(words)
