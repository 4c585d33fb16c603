"""Runs the benchmarks and writes what they print into docs/performance.md, with the README's chart.

Each block of that page names its script. Give names to run only those. A name may bring its
script's arguments with it, as "latency selu tiny".
"""

import re
import shutil
import subprocess
import sys

from benchmarks.common import CHART, MISSED, ROOT

PAGE = ROOT / "docs" / "performance.md"
BLOCK = re.compile(r"<!-- benchmarks\.(\w+) -->\n.*?<!-- end -->", re.DOTALL)


def with_block(page: str, name: str, text: str) -> str:
    block = f"<!-- benchmarks.{name} -->\n\n{text.strip()}\n\n<!-- end -->"
    return BLOCK.sub(lambda found: block if found[1] == name else found[0], page)


def main(calls: list[str]) -> int:
    known, status = BLOCK.findall(PAGE.read_text("utf-8")), 0
    for name, *arguments in map(str.split, calls or known):
        if name not in known:
            sys.exit(f"The page has no block for {name}; it has {', '.join(known)}.")
        command = [sys.executable, "-X", "utf8", "-m", f"benchmarks.{name}", *arguments]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8")
        if done.returncode not in (0, MISSED):
            sys.exit(f"{name} failed, so its block stays as it was.")
        print(done.stdout, flush=True)
        PAGE.write_text(with_block(PAGE.read_text("utf-8"), name, done.stdout), "utf-8")
        if name == "latency":
            shutil.copy(CHART, PAGE.parent)
        status = status or done.returncode
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
