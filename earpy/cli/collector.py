"""`earpy collector`."""

from pathlib import Path

import click

from earpy.cli.common import Command, config_option
from earpy.dataplane.trouble import log_as


@click.command(cls=Command)
@config_option
def collector(config_path: Path | None) -> None:
    """Run a collector in the foreground.

    It stores the records that nodes send over the bus, and answers eacct and ereport. Several may run at once. Without
    a BusUrl none is needed: `earpy daemon` starts one beside itself. SIGHUP reloads the admins of ear.conf.
    """
    from earpy.collector.alone import run_collector  # `earpy --help` need not wait for SQLAlchemy

    log_as("collector")
    run_collector(config_path)
