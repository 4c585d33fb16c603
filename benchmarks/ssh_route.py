"""The ssh route against the local one, through a real OpenSSH server on loopback.

Run as `python -m benchmarks.ssh_route`, on a quiet machine.
"""

import os
import shlex
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import edgeopt
from benchmarks.common import Targets, header, row, save_summary
from edgeopt.runtimes.compiler import ZIG
from tests.benchmarking.boards import loopback_board, why_no_board
from tests.benchmarking.models import dense

WIDTHS = [784, 300, 100, 10]
TURNS = 3  # the routes take turns, so that the machine's drift favours neither
SECONDS = 4
WITHIN = 0.15


def main() -> None:
    if reason := why_no_board():
        sys.exit(f"Cannot start the server: {reason}.")
    with tempfile.TemporaryDirectory() as scratch, loopback_board(Path(scratch)) as board:
        os.environ["EDGEOPT_SSH"] = board.ssh
        os.environ["CC"] = shlex.join(ZIG)  # the routes are compared, not two compilers
        files = [dense(Path(scratch, f"dense.{suffix}"), WIDTHS) for suffix in ("tflite", "onnx")]
        files.append(edgeopt.export(files[1], scratch, formats="c").files[0].path)
        common = {"max_seconds": SECONDS, "cores": str(max(os.sched_getaffinity(0)))}
        local, remote = [], []
        for _ in range(TURNS):
            local.append(edgeopt.bench(files, **common).results)
            over_ssh = {"device": board.address, "remote_python": sys.executable}
            remote.append(edgeopt.bench(files, **common, **over_ssh).results)
    report(
        {
            timing.runtime: [
                geometric_mean(run[index].median_us for run in route) for route in (local, remote)
            ]
            for index, timing in enumerate(local[0])
        }
    )


def report(times: dict[str, list[float]]) -> None:
    """`times` has each runtime's microseconds here, then over ssh."""
    targets, changes = Targets(), {}
    header("runtime", "local µs", "ssh µs", "ratio")
    for runtime, (here, there) in times.items():
        row(runtime, f"{here:.2f}", f"{there:.2f}", f"{there / here:.3f}")
        changes[runtime] = there / here - 1
    measured = ", ".join(f"{runtime} {change:+.1%}" for runtime, change in changes.items())
    met = all(abs(change) <= WITHIN for change in changes.values())
    targets.expect(met, f"times over ssh are within {WITHIN:.0%} of local ones ({measured})")
    save_summary("ssh_route", targets.summary())
    targets.finish()


if __name__ == "__main__":
    main()
