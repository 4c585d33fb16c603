"""The list of devices, for the terminal."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from edgeopt.benchmarking.devices.listing import Listed
from edgeopt.errors import printable
from edgeopt.report.bench_tables import table


def devices_view(found: Sequence[Listed]) -> RenderableType:
    rows = [
        [printable(each.device), ", ".join(each.formats) or "nothing", printable(each.name)]
        for each in found
    ]
    problems = [
        Text(printable(f"{each.device}: {problem}"), "yellow")
        for each in found
        for problem in each.problems
    ]
    return Group(table("Devices for `bench --device`", ["Device", "Runs", "Name"], rows), *problems)
