"""`earpy run`."""

import os
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from earpy.cli.common import Command, config_option, load_users_config
from earpy.cli.outputs import Outputs, deliver, reporters_from_environment, tracers_from_environment
from earpy.core.errors import EarpyError
from earpy.core.grants import Wish
from earpy.core.registry import SHIPPED_POLICIES, Kind, locate_plugin
from earpy.runtime.publishing import locate_output

LEAST_KHZ = 100_000  # anything lower was meant as MHz or GHz


def check_report_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Tries it now, rather than after a day's run, and leaves an earlier report as it is."""
    if path and not path.exists():
        try:
            path.touch()
            path.resolve().unlink()
        except OSError as error:
            raise click.BadParameter(f"cannot write {path}: {error.strerror}") from error
    return path


def check_plugin(kind: Kind, context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    try:
        return name and locate_plugin(kind, name)
    except EarpyError as error:
        raise click.BadParameter(str(error)) from error


def check_outputs(kind: Kind, context: click.Context, option: click.Parameter, requests: tuple[str, ...]) -> list[str]:
    try:
        return [locate_output(kind, request) for request in dict.fromkeys(requests)]
    except EarpyError as error:
        raise click.BadParameter(str(error)) from error


def check_limit(context: click.Context, option: click.Parameter, limit: float | None) -> float | None:
    if limit is not None and not 0 <= limit <= 1:
        raise click.BadParameter(f"{limit:g} is not a fraction from 0 to 1; 5% is 0.05")
    return limit


def check_khz(context: click.Context, option: click.Parameter, khz: int | None) -> int | None:
    if khz is not None and khz < LEAST_KHZ:
        raise click.BadParameter(f"{khz} is too low for a clock in kHz; 2.4 GHz is 2400000")
    return khz


ON_OR_OFF = click.Choice(["on", "off"], case_sensitive=False)
OUTPUT_FILE = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)

report_option = click.option(
    "--json",
    "report_path",
    type=OUTPUT_FILE,
    callback=check_report_path,
    metavar="FILE",
    help="Also write the full report to FILE.",
)


@click.command(cls=Command, context_settings={"allow_interspersed_args": False})
@config_option
@report_option
@click.option(
    "--ear",
    type=ON_OR_OFF,
    default="on",
    help="With off, nothing is preloaded or changed; energy is still reported.",
)
@click.option(
    "--ear-policy",
    callback=partial(check_plugin, "policy"),
    metavar="NAME",
    help=f"{', '.join(SHIPPED_POLICIES)}, an installed policy or a Python file.",
)
@click.option(
    "--ear-policy-th",
    type=float,
    callback=check_limit,
    metavar="FRACTION",
    help="The slowdown limit, such as 0.05. For min_time, the least gain ratio.",
)
@click.option("--ear-cpufreq", type=int, callback=check_khz, metavar="KHZ", help="The job's default CPU clock.")
@click.option("--ear-tag", metavar="NAME", help="One of the site's energy tags: a fixed clock, and no tuning.")
@click.option("--ear-verbose", type=int, default=0, metavar="0|1", help="With 1, list every decision.")
@click.option(
    "--model",
    callback=partial(check_plugin, "model"),
    metavar="NAME",
    help="The model of a policy that projects with one: a name or a Python file.",
)
@click.option("--shadow", is_flag=True, help="Report what the policy would do, and stay at the default setting.")
@click.option(
    "--recollection",
    type=ON_OR_OFF,
    default="on",
    envvar="EARPY_RECOLLECTION",
    help="With off, neither start from this program's last run nor remember this one.",
)
@click.option(
    "--record",
    "recording_path",
    type=OUTPUT_FILE,
    callback=check_report_path,
    metavar="FILE",
    help="Write every window and decision to FILE, for `earpy policy replay`.",
)
@click.option(
    "--reporter",
    "reporters",
    multiple=True,
    callback=partial(check_outputs, "reporter"),
    metavar="NAME[=TARGET]",
    help="Also hand the report to jsonl, csv or a plugin. May be repeated.",
)
@click.option(
    "--tracer",
    "tracers",
    multiple=True,
    callback=partial(check_outputs, "tracer"),
    metavar="NAME[=PATH]",
    help="Write a trace with paraver, perfetto or a plugin. May be repeated.",
)
@click.option(
    "--engine",
    type=click.Choice(["auto", "embedded", "helper"]),
    default="auto",
    envvar="EARPY_ENGINE",
    help="Where the engine runs. A program with its own Python always gets a helper.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    config_path: Path | None,
    report_path: Path | None,
    ear: str,
    ear_policy: str | None,
    ear_policy_th: float | None,
    ear_cpufreq: int | None,
    ear_tag: str | None,
    ear_verbose: int,
    model: str | None,
    shadow: bool,
    recollection: str,
    recording_path: Path | None,
    reporters: list[str],
    tracers: list[str],
    engine: str,
    command: tuple[str, ...],
) -> NoReturn:
    """Run COMMAND, measure and tune it, and print a summary on standard error.

    For example: earpy run -- mpirun -n 2 lmp -in in.melt
    """
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy loads; the job gets the environment that we were given
    from earpy.runtime.child import CannotRun, exit_as, find_program
    from earpy.runtime.launcher import Options, run_job
    from earpy.runtime.recollection import default_path

    if shadow and ear == "off":
        raise click.UsageError("--shadow needs the engine, which --ear=off leaves out")
    if report_path and recording_path and report_path.resolve() == recording_path.resolve():
        raise click.UsageError(f"--json and --record would both write {report_path}")
    reporters, tracers = reporters or reporters_from_environment(), tracers or tracers_from_environment()
    outputs = Outputs(report_path, recording_path, reporters, tracers, is_verbose=ear_verbose > 0)
    options = Options(
        enabled=ear == "on",
        wish=Wish(ear_policy, ear_policy_th or None, ear_cpufreq, ear_tag, model),
        engine_mode=engine,
        is_shadow=shadow,
        is_recorded=outputs.needs_recording,
        recollection_path=default_path() if recollection == "on" else None,
    )
    try:
        find_program(command[0])
        config, notes = load_users_config(config_path)
        status, results = run_job(list(command), config, options, notes)
    except CannotRun as error:
        click.echo(f"Error: {error}", err=True)
        exit_as(error.exit_code)
    signal.set_wakeup_fd(-1)  # the job's relay has closed its socket, and a reporter's end is a signal too
    with suppress(OSError):  # a closed standard error must not cost the job its status
        if isinstance(results, str):
            click.echo(f"earpy: the job has no report, because earpy failed: {results}", err=True)
        else:
            deliver(results.report, results.recording, outputs, bars_plugins=results.bars_plugins)
    exit_as(status)
