"""`earpy demo`."""

import importlib.util
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import click

from earpy.cli.common import Command
from earpy.cli.run import report_option
from earpy.config.loader import load_config
from earpy.core.errors import EarpyError
from earpy.runtime.daemon_client import DaemonClient, DaemonUnavailable
from earpy.sim.node import SimulatedNode

EARPY = [sys.executable, "-P", "-m", "earpy"]
RANKS = 2
MEMORY_FOLDER = "/dev/shm"
DAEMON_START_S = 20.0


def find_mpiexec() -> Path:
    """The one that the `demo` extra puts beside this Python."""
    mpiexec = Path(sysconfig.get_path("scripts"), "mpiexec")
    if not mpiexec.exists() or not importlib.util.find_spec("mpi4py"):
        raise EarpyError("the demo needs earpy's `demo` extra, which brings an MPI. In a clone: pip install '.[demo]'")
    return mpiexec


@contextmanager
def running_daemon(config_path: Path) -> Iterator[None]:
    log_path = config_path.with_name("daemon.log")
    with ExitStack() as stack:
        log = stack.enter_context(log_path.open("w"))
        process = stack.enter_context(
            subprocess.Popen([*EARPY, "daemon", "--config", config_path], stderr=log, start_new_session=True)
        )
        stack.callback(process.terminate)
        client = stack.enter_context(closing(DaemonClient(load_config(config_path).socket_path)))
        deadline_s = time.monotonic() + DAEMON_START_S
        while True:
            with suppress(DaemonUnavailable):
                client.read()
                break
            if process.poll() is not None or time.monotonic() > deadline_s:
                raise EarpyError(f"the daemon did not start:\n{log_path.read_text()}")
            time.sleep(0.05)
        yield


@click.command(cls=Command)
@report_option
@click.option("--seconds", type=click.FloatRange(1, 3600), default=15.0, show_default=True, help="How long to run.")
@click.option(
    "--compute-share",
    type=click.FloatRange(0, 1),
    default=0.1,
    show_default=True,
    help="The part of a step that slows with the clock: 0 is memory-bound, 1 is compute-bound.",
)
@click.option("--config", metavar="FILE", expose_value=False, help="Not used: the demo writes its own ear.conf.")
def demo(report_path: Path | None, seconds: float, compute_share: float) -> None:
    """Tune a real MPI program on a simulated node, through the real daemon. Needs no root and no system MPI."""
    mpiexec = find_mpiexec()
    cpus = sorted(os.sched_getaffinity(0))[:RANKS]
    os.sched_setaffinity(0, cpus)  # the simulated node has only these
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that all is cleared away
    click.echo(f"Running {RANKS} MPI ranks for {seconds:g} s on a simulated node. All energy figures are simulated.")
    in_memory = MEMORY_FOLDER if os.access(MEMORY_FOLDER, os.W_OK) else None  # as /sys is; a disk would stall it
    with (
        tempfile.TemporaryDirectory(prefix="earpy-demo-", dir=in_memory) as name,
        SimulatedNode(Path(name, "sys"), cpus) as node,
    ):
        config_path = Path(name, "ear.conf")
        node.write_config(config_path, Path(name, "run"))
        command = [*EARPY, "run", f"--config={config_path}", "--recollection=off"]
        command += [*([f"--json={report_path}"] if report_path else []), "--"]
        # Inside a batch job, the demo's MPI must not take the allocation for its own.
        command += [str(mpiexec), "-rmk", "user", "-launcher", "fork", "-n", str(RANKS)]
        command += [sys.executable, "-P", "-m", "earpy.sim.workload", f"--sysfs={node.root}"]
        command += [f"--seconds={seconds}", f"--compute-share={compute_share}"]
        with running_daemon(config_path), subprocess.Popen(command) as job:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C ends the workload, and its summary follows
            try:
                sys.exit(job.wait())
            finally:
                job.terminate()
