"""Where the benchmarks keep their files, and how they print tables and targets, as Markdown."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build" / "benchmarks"
CHART = WORK / "speed.png"
MISSED = 3  # the exit status; a crash gives 1


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


class Targets:
    """Collects targets, prints each beside its figure, and fails the run if one is missed."""

    def __init__(self) -> None:
        self.lines: list[tuple[bool, str]] = []

    def expect(self, met: bool, text: str) -> None:
        self.lines.append((bool(met), text))

    def finish(self) -> None:
        print()
        for met, text in self.lines:
            print(f"- {'Met' if met else '**Missed**'}: {text}")
        sys.exit(0 if all(met for met, _ in self.lines) else MISSED)
