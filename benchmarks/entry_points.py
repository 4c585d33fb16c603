"""Every command and Python entry point: seconds and peak memory, beside the stock route.

Each figure is from a fresh process. A command is timed whole, with its imports, against the stock
script run whole. A call from Python is timed once TensorFlow, or its runtime, has been imported.
Give words, as `export int8`, to run only the cases whose title and size hold them all.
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
from benchmarks.common import ROOT, WORK, Targets, header, row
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


def main(words: list[str]) -> None:
    if not (words and INPUTS.exists()):
        process_cost(
            *_SELF, "--inputs"
        )  # in a child, as a child's peak starts at its parent's size
    targets, gaps = Targets(), []
    header("entry point", "input", "command", "of stock", "Python", "of stock", "stock peak MB")
    for index, case in enumerate(cases()):
        if not all(word in f"{case.title} {case.size}" for word in words):
            continue
        found, cells = costs(index, case), []
        for interface in "command", "Python":
            ours, stock = found.get(interface), found.get(f"stock {interface}")
            cells += [ours or "", f"{ours.seconds / stock.seconds:.2f}" if ours and stock else ""]
            if ours and stock and ours.seconds > stock.seconds:
                gaps.append((ours.seconds - stock.seconds, f"{case.title}, {case.size}"))
        peak = f"{found['stock command'].megabytes:,.0f}" if case.stock else ""
        row(f"`{case.title}`", case.size, *cells, peak)
        if case.function == "demo":
            targets.expect(found["command"].seconds < DEMO_SECONDS, "the demo takes under 90 s")
    gap, where = max(gaps, default=(0, "none"))
    targets.expect(gap < 1, f"nothing is a second behind the stock route: {gap:.1f} s ({where})")
    targets.finish()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--inputs"]:
            make_inputs()
        case ["--child", index, who]:
            call(list(cases())[int(index)], who)
        case words:
            main(words)
