"""Runs the benchmarks, and copies their summaries and charts into docs/performance.md.

Each block of that page names its script. Give names to run only those. A name may bring its
script's arguments with it, as "latency selu tiny". The full tables go to the terminal.
"""

import re
import shutil
import subprocess
import sys

from benchmarks.common import CHARTS, MISSED, ROOT, SUMMARIES

PAGE = ROOT / "docs" / "performance.md"
BLOCK = re.compile(r"<!-- benchmarks\.([\w.]+) -->\n.*?<!-- end -->", re.DOTALL)


def update_page() -> None:
    """Blocks without a saved summary stay as they are."""

    def updated(block: re.Match[str]) -> str:
        summary = SUMMARIES / f"{block[1]}.md"
        if not summary.exists():
            return block[0]
        return f"<!-- benchmarks.{block[1]} -->\n\n{summary.read_text('utf-8')}\n\n<!-- end -->"

    PAGE.write_text(BLOCK.sub(updated, PAGE.read_text("utf-8")), "utf-8")
    if (SUMMARIES / CHARTS).exists():
        shutil.copytree(SUMMARIES / CHARTS, PAGE.parent / CHARTS, dirs_exist_ok=True)


def main(calls: list[str]) -> int:
    blocks, status = BLOCK.findall(PAGE.read_text("utf-8")), 0
    known = list(dict.fromkeys(block.partition(".")[0] for block in blocks))
    for name, *arguments in map(str.split, calls or known):
        if name not in known:
            sys.exit(f"The page has no block for {name}; it has {', '.join(known)}.")
        shutil.rmtree(SUMMARIES, ignore_errors=True)
        command = [sys.executable, "-X", "utf8", "-m", f"benchmarks.{name}", *arguments]
        done = subprocess.run(command, cwd=ROOT)
        if done.returncode not in (0, MISSED):
            sys.exit(f"{name} failed, so the page stays as it was.")
        if SUMMARIES.exists():
            update_page()
        else:
            print(f"{name} ran only some of its cases, so the page stays as it was.")
        status = status or done.returncode
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
