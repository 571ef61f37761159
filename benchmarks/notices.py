"""What scheduled jobs cost the daemon: the answer to a notice, and its CPU time with a job on every core."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
import psutil

from benchmarks.daemon import cpu_share
from benchmarks.daemon_process import DaemonProcess
from benchmarks.daemon_week import CPUS, GPUS, SOCKETS
from benchmarks.estimates import bootstrap, median
from benchmarks.job import verify
from benchmarks.results import Figure, figure
from benchmarks.workbench import Workbench
from earpy.cli.simulated_site import EARPY
from earpy.core.protocol import JobBegan, JobEnded, Noted, Notice, ScheduledJob, StepBegan, StepEnded
from earpy.sim.node import SimulatedNode

TARGET_MS = 2.0
PAUSE_S = 0.025  # longer than the daemon's finest reading, so that each notice costs a sample


class DaemonWithAccounts(DaemonProcess):
    def __init__(self, node: SimulatedNode, state_dir: Path, earpy: Sequence[str] = EARPY) -> None:
        super().__init__(node, earpy)
        self.config_path.write_text(self.config_path.read_text().replace("NodeUseDB=0", f"StateDir={state_dir}"))

    def guardian(self) -> psutil.Process:
        """A fork, unlike the collector."""
        return next(child for child in self.process.children() if child.cmdline() == self.process.cmdline())


def measure(workbench: Workbench) -> Iterator[Figure]:
    jobs, seconds = (30, 5) if workbench.quick else (300, 30)
    workbench.notes.append(
        f"The node is simulated: {SOCKETS} sockets, {CPUS} cores and {GPUS} GPUs, in files under /dev/shm. "
        "The daemon is a real process that keeps accounts. Its collector's CPU time is not counted."
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="earpy-benchmark-", dir="/dev/shm")))
        node = stack.enter_context(SimulatedNode(folder / "sys", range(CPUS), SOCKETS, GPUS, 1.0, threaded=False))
        daemon = stack.enter_context(DaemonWithAccounts(node, workbench.folder / "state"))
        client = stack.enter_context(daemon.client())

        yield from answers(daemon, "alone", range(jobs), list(range(CPUS)))
        whole = job(jobs, list(range(CPUS)))
        notify(daemon, StepBegan(job=whole, time_s=time.time(), step="0", pid=os.getpid()))
        yield cpu_share("one scheduled job", daemon, client, seconds)
        notify(daemon, JobEnded(job=whole, time_s=time.time()))

        for core in range(1, CPUS):
            notify(daemon, StepBegan(job=job(jobs + core, [core]), time_s=time.time(), step="0", pid=os.getpid()))
        yield from answers(daemon, f"beside {CPUS - 1} others", range(jobs + CPUS, 2 * jobs + CPUS), [0])
        yield cpu_share(f"{CPUS - 1} scheduled jobs", daemon, client, seconds)


def job(number: int, cores: list[int]) -> ScheduledJob:
    """Complete, so that the daemon asks no scheduler of this machine's."""
    known = ScheduledJob(scheduler="slurm", id=str(number), uid=os.getuid(), cores=cores, gpus=[], is_vouched=True)
    return msgspec.structs.replace(known, started_s=int(time.time()))


def notify(daemon: DaemonProcess, notice: Notice) -> float:
    """Milliseconds from connecting to the answer."""
    packet, started_s = msgspec.json.encode(notice), time.perf_counter()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(daemon.socket_path))
        connection.send(packet)
        answer = connection.recv(4096)
        spent_ms = 1000 * (time.perf_counter() - started_s)
    verify(answer == msgspec.json.encode(Noted()), f"the daemon answered {answer!r}")
    return spent_ms


def answers(daemon: DaemonProcess, company: str, numbers: range, cores: list[int]) -> Iterator[Figure]:
    times_ms = []
    for number in numbers:
        each = job(number, cores)
        for notice in (
            JobBegan(job=each, time_s=0),
            StepBegan(job=each, time_s=0, step="0", pid=os.getpid()),
            StepEnded(job=each, time_s=0, step="0"),
            JobEnded(job=each, time_s=0),
        ):
            time.sleep(PAUSE_S)
            times_ms.append(notify(daemon, msgspec.structs.replace(notice, time_s=time.time())))
    case = "From connecting to the answer to a scheduler's notice"
    yield figure(case, f"a job {company}, median", "ms", median(times_ms), TARGET_MS)
    yield figure(case, f"a job {company}, p99", "ms", bootstrap(float, times_ms, quantile=0.99))
