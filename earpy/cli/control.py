"""`earpy control`."""

from contextlib import closing
from pathlib import Path

import click
import msgspec

from earpy.cli.common import Command, config_option, load_users_config
from earpy.config.model import Config
from earpy.core.protocol import Status
from earpy.runtime.daemon_client import DaemonClient, DaemonUnavailable

PATIENCE_S = 10.0  # putting everything back may wait for a GPU


def switch_off_without_daemon(config: Config) -> None:
    from earpy.daemon.folder import DaemonFolder
    from earpy.daemon.steward import switch_off_offline
    from earpy.hardware.gpus import find_gpus
    from earpy.hardware.sysfs import Sysfs

    sysfs = Sysfs(config.sysfs_root)
    switch_off_offline(sysfs, find_gpus(sysfs)[0], DaemonFolder(config.tmp_dir).state_path)


def describe(status: Status) -> str:
    reading = status.reading
    energy = f"{reading.total_j:,.0f} J {reading.quality} in {reading.covered_s:,.0f} s: "
    energy += f"jobs {status.jobs_j:,.0f} J, idle {abs(status.idle_j):,.0f} J"
    lines = [
        f"Tuning     {'switched off' if status.is_off else 'on'}, {status.mode} mode",
        f"Power cap  {f'{status.power_cap_w:g} W' if status.power_cap_w else 'none'}",
        f"Energy     {energy if reading.total_j else 'unknown'}",
        f"           from {reading.source}",
    ]
    faults = [finding for finding in status.findings if finding.kind == "service" and not finding.works]
    lines += [f"Accounts   {fault.name}: {fault.detail}" for fault in faults] or ["Accounts   are being kept"]
    for job in status.jobs:
        used = "unknown" if job.total_j is None else f"{job.total_j:,.0f} J in {job.covered_s:,.1f} s"
        remarks = ["running"] * job.is_running + ["apportioned"] * job.is_apportioned
        lines.append(f"Job        {', '.join([f'{job.job} of uid {job.uid}: {used}', *remarks])}")
    return "\n".join(lines)


@click.command(cls=Command)
@config_option
@click.option("--status", is_flag=True, expose_value=False, help="Only show the state. This is the default.")
@click.option("--off/--on", default=None, help="Put every setting back, the cap too, and allow no other; or undo that.")
@click.option(
    "--set-powercap", "cap_w", type=click.FloatRange(1, 1e5, min_open=True), metavar="WATTS", help="Cap the node."
)
@click.option("--reset-powercap", is_flag=True, help="Go back to ear.conf's cap, or to none.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the node's telemetry.")
def control(
    config_path: Path | None, off: bool | None, cap_w: float | None, reset_powercap: bool, as_json: bool
) -> None:
    """Show or change the state of this node's daemon. Changes are for root and AdminUsers."""
    if sum([off is not None, cap_w is not None, reset_powercap]) > 1:
        raise click.UsageError("give one change at a time")
    config, notes = load_users_config(config_path)
    for note in notes:
        click.echo(note, err=True)
    with closing(DaemonClient(config.socket_path, timeout_s=PATIENCE_S)) as daemon:
        try:
            if off is not None:
                status = daemon.switch(on=not off)
            else:
                status = daemon.set_power_cap(cap_w) if cap_w or reset_powercap else daemon.status()
        except DaemonUnavailable:
            if not off:
                raise
            switch_off_without_daemon(config)
            click.echo('{"is_off": true}' if as_json else "No daemon is running. Settings are back, and tuning is off.")
            return
    click.echo(msgspec.json.format(msgspec.json.encode(status)) if as_json else describe(status))
