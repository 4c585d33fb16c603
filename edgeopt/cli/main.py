"""The `edgeopt` command."""

import click

from edgeopt.cli.bench import bench
from edgeopt.cli.compare import compare
from edgeopt.cli.demo import demo
from edgeopt.cli.devices import devices
from edgeopt.cli.diagnose import diagnose
from edgeopt.cli.export import fuse_export, inspect
from edgeopt.cli.study import study
from edgeopt.cli.train import train
from edgeopt.startup import prefer_lean_keras


@click.group(
    commands=[demo, train, diagnose, study, fuse_export, inspect, bench, devices, compare],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="edgeopt")
def main() -> None:
    """Train small networks, fold their BatchNorm, export verified files and measure latency."""
    prefer_lean_keras()
