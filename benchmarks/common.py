"""Where the benchmarks keep their files, and how they report.

A script prints its full tables and every target. It also saves a summary, which
`benchmarks.figures` copies into docs/performance.md.
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build" / "benchmarks"
SUMMARIES = WORK / "summaries"  # BLOCK.md for each block of the page, and the charts
CHARTS = "charts"  # their folder, both there and in docs/
MISSED = 3  # the exit status; a crash gives 1


def _line(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join([_line(titles), "|---" * len(titles) + "|", *map(_line, rows)])


def header(*titles: str) -> None:
    print("\n" + table(titles, []))


def row(*cells: object) -> None:
    print(_line(cells), flush=True)


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {sentence}" for sentence in sentences)


def save_summary(block: str, *paragraphs: str) -> None:
    """`block` is the script's name, or SCRIPT.PART where a script answers several questions."""
    SUMMARIES.mkdir(parents=True, exist_ok=True)
    (SUMMARIES / f"{block}.md").write_text("\n\n".join(filter(None, paragraphs)), "utf-8")


class Target(NamedTuple):
    met: bool
    text: str
    quiet: bool

    def __str__(self) -> str:
        return f"{'Met:' if self.met else '**Missed** the target that'} {self.text}."


@dataclass
class Targets:
    """Collects targets, prints each beside its figure, and fails the run if one is missed."""

    lines: list[Target] = field(default_factory=list)

    def expect(self, met: bool, text: str, *, quiet: bool = False) -> None:
        """A quiet target is in the summary only if missed, as the summary shows its figure."""
        self.lines.append(Target(bool(met), text, quiet))

    def summary(self, losses: Iterable[str] = ()) -> str:
        """The bad news first."""
        missed = [str(each) for each in self.lines if not each.met]
        met = [str(each) for each in self.lines if each.met and not each.quiet]
        return bullets([*(f"**Loss:** {loss}." for loss in losses), *missed, *met])

    def finish(self) -> None:
        print("\n" + bullets(map(str, self.lines)))
        sys.exit(0 if all(each.met for each in self.lines) else MISSED)
