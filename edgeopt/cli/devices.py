"""`edgeopt devices`."""

from dataclasses import asdict

import click

from edgeopt.cli.shell import Outcome, shell


@click.command()
@click.argument("boards", nargs=-1, metavar="[ssh://[USER@]HOST[:PORT]]...")
@click.option("--remote-python", metavar="PATH", help="The boards' Python.  [default: python3]")
@shell
def devices(boards: tuple[str, ...], remote_python: str | None) -> Outcome:
    """List what `bench --device` can use, and the formats that each runs."""
    from edgeopt.benchmarking.devices import listing
    from edgeopt.report.device_tables import devices_view

    found = listing.devices(boards, remote_python=remote_python)
    return Outcome({"devices": [asdict(each) for each in found]}, devices_view(found))
