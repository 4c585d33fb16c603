"""`edgeopt compare`."""

import click

from edgeopt.cli.shell import Outcome, shell


@click.command()
@click.argument("files", nargs=-1, type=click.Path(), metavar="A.json B.json...")
@click.option(
    "--fail-above",
    type=float,
    metavar="PERCENT",
    help="Exit with 1 if a model is this much slower than in the first run, or is missing.",
)
@shell
def compare(files: tuple[str, ...], fail_above: float | None) -> Outcome:
    """Set saved runs of `bench` against the first. Takes bench.json files or their folders."""
    from edgeopt.benchmarking import across_runs
    from edgeopt.report.compare_tables import compare_view

    result = across_runs.compare(files, fail_above=fail_above)
    failure = None if result.passed else f"the gate failed: {' '.join(result.failures)}"
    return Outcome(result.to_dict(), compare_view(result), failure)
