"""`edgeopt demo`."""

from pathlib import Path

import click

from edgeopt.cli.options import force_option
from edgeopt.cli.shell import Outcome, shell


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    default="edgeopt-demo",
    show_default=True,
    help="Folder for the models, their exports and the results.",
)
@force_option
@shell
def demo(output: Path, force: bool) -> Outcome:
    """Train four small networks, export them, compare their latency, and end with a study."""
    from rich.console import Group

    from edgeopt.report.bench_tables import bench_view
    from edgeopt.report.study_tables import study_view
    from edgeopt.workflows.demo import run_demo

    result = run_demo(output, force=force, progress=True)
    return Outcome(result.to_dict(), Group(bench_view(result.comparison), study_view(result.study)))
