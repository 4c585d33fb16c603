"""The `edgeopt` command."""

import click

from edgeopt.cli.bench import bench, compare, devices
from edgeopt.cli.export import fuse_export, inspect
from edgeopt.cli.train import demo, diagnose, study, train

_HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}


@click.group(
    commands=[demo, train, diagnose, study, fuse_export, inspect, bench, devices, compare],
    context_settings=_HELP,
)
@click.version_option(package_name="edgeopt")
def main() -> None:
    """Train small networks, fold their BatchNorm, export verified files and measure latency."""
