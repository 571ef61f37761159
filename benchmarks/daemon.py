"""The daemon's CPU time, memory, speed of steering and power cap, on a simulated node of 128 cores and 4 GPUs."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from benchmarks.daemon_process import DaemonProcess
from benchmarks.daemon_week import CPUS, EVERY_CONTROL, GPUS, SOCKETS, measure_week
from benchmarks.estimates import Estimate, bootstrap, mean, median
from benchmarks.job import verify
from benchmarks.results import Figure, figure
from benchmarks.usage import Part, read_memory
from benchmarks.workbench import Workbench
from earpy.core.controls import Controls
from earpy.core.protocol import Occupy
from earpy.hardware.cpufreq import MAX_FILE
from earpy.hardware.sysfs import Sysfs
from earpy.runtime.daemon_client import DaemonClient
from earpy.sim.node import SimulatedNode
from earpy.sim.tree import policy_folder

TARGET_CPU_PERCENT, TARGET_MB, TARGET_APPLY_MS, TARGET_SETTLE_S = 0.5, 60.0, 10.0, 3.0
CAP_W, CAP_TOLERANCE = 1150.0, 0.02
# Shares of CPUs and GPUs. All but idle would draw more than the cap.
LOADS = {"idle": (0.0, 0.0), "full": (1.0, 1.0), "mostly CPU": (1.0, 0.3), "mostly GPU": (0.2, 1.0)}
LOAD_ORDER = ("idle", "full", "mostly CPU", "mostly GPU", "mostly CPU", "full", "mostly GPU", "full")
LOOK_EVERY_S = 0.02
# The kernel gives no process more CPUs than the machine has.
WIDE_EARPY = (
    sys.executable,
    "-c",
    f"import os, runpy; os.sched_getaffinity = lambda pid: set(range({CPUS})); "
    "runpy.run_module('earpy', None, '__main__')",
)


def measure(workbench: Workbench) -> Iterator[Figure]:
    workbench.notes.append(
        f"The node is simulated: {SOCKETS} sockets, {CPUS} cores and {GPUS} GPUs, in files under /dev/shm. "
        f"The daemon is a real process, changed in one way: sched_getaffinity tells it that a job has all {CPUS} cores."
    )
    # Like /sys and /run, the node's files and the daemon's journal are in memory.
    with tempfile.TemporaryDirectory(prefix="earpy-benchmark-", dir="/dev/shm") as folder:
        yield from measure_in(replace(workbench, folder=Path(folder)))


def measure_in(workbench: Workbench) -> Iterator[Figure]:
    yield from measure_week(workbench)  # first, while no freed memory can hide growth
    with ExitStack() as stack:
        # Unthreaded, or the simulator would take turns with the client that is being timed.
        node, _, client = start(stack, workbench.folder / "steering", threaded=False)
        yield from steering(node, client, requests=300 if workbench.quick else 2000)
    with ExitStack() as stack:
        node, daemon, client = start(stack, workbench.folder / "live", threaded=True)
        seconds = 3 if workbench.quick else 30
        yield cpu_share("no job", daemon, client, seconds)
        node.set_load(*LOADS["full"])
        occupy(client)
        client.set_controls([os.getpid()], EVERY_CONTROL)
        yield cpu_share("a job holds every control", daemon, client, seconds)
        client.set_controls([os.getpid()], Controls())
        client.set_power_cap(CAP_W)
        yield cpu_share("a job under a power cap", daemon, client, seconds)
        client.status()
        yield from memory(daemon)
        yield from power_cap(workbench, node, client)


def start(stack: ExitStack, folder: Path, *, threaded: bool) -> tuple[SimulatedNode, DaemonProcess, DaemonClient]:
    node = stack.enter_context(SimulatedNode(folder / "sys", range(CPUS), SOCKETS, GPUS, 0.0, threaded))
    daemon = stack.enter_context(DaemonProcess(node, WIDE_EARPY))
    return node, daemon, stack.enter_context(daemon.client())


def occupy(client: DaemonClient) -> None:
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(GPUS)))}
    client.occupy(Occupy(job="benchmark", pids=[os.getpid()], gpu_variables=gpus))


def steering(node: SimulatedNode, client: DaemonClient, requests: int) -> Iterator[Figure]:
    sysfs, pids = Sysfs(node.root), [os.getpid()]
    occupy(client)
    top_khz = client.describe(pids).found["cpu_khz"]
    times_ms: dict[str, list[float]] = {"taking a lease": [], "changing it": [], "giving it back": []}
    for _ in range(requests // len(times_ms)):
        for each_ms, khz in zip(times_ms.values(), (2_000_000, 1_500_000, None), strict=True):
            started_s = time.perf_counter()
            client.set_controls(pids, Controls(cpu_khz=khz))
            each_ms.append(1000 * (time.perf_counter() - started_s))
            limits_khz = {sysfs.read_int(f"{policy_folder(cpu)}/{MAX_FILE}") for cpu in node.cpus}
            verify(limits_khz == {khz or top_khz}, f"the daemon answered, but the cores are at {limits_khz} kHz")
    case = f"A clock for all {CPUS} simulated cores, from sending the request to its answer"
    for name, each_ms in times_ms.items():
        yield figure(case, f"{name}, median", "ms", median(each_ms))
        yield figure(case, f"{name}, p99", "ms", bootstrap(float, each_ms, quantile=0.99), TARGET_APPLY_MS)


def cpu_share(name: str, daemon: DaemonProcess, client: DaemonClient, seconds: int) -> Figure:
    parts = [Part(daemon.process.pid), Part(daemon.guardian().pid)]
    marks = []
    for _ in range(seconds + 1):
        client.read()
        time.sleep(1)
        marks.append((sum(part.cpu_s() for part in parts), time.monotonic()))
    percents = [100 * (after[0] - before[0]) / (after[1] - before[1]) for before, after in pairwise(marks)]
    case = "Share of one core, daemon and guardian, with the simulated node read each second"
    return figure(case, name, "%", mean(percents), TARGET_CPU_PERCENT)


def memory(daemon: DaemonProcess) -> Iterator[Figure]:
    daemon_mb = read_memory(daemon.process.pid).resident_mb
    guardian_mb = daemon.guardian().memory_full_info().uss / 1e6  # it is a fork, and shares the rest
    case = "Resident memory after that"
    yield figure(case, "daemon", "MB", Estimate(daemon_mb))
    yield figure(case, "the guardian's own pages", "MB", Estimate(guardian_mb))
    yield figure(case, "together", "MB", Estimate(daemon_mb + guardian_mb), TARGET_MB)


def power_cap(workbench: Workbench, node: SimulatedNode, client: DaemonClient) -> Iterator[Figure]:
    order, watched_s = (LOAD_ORDER[:3], 4.0) if workbench.quick else (LOAD_ORDER, 8.0)
    case = f"Time until simulated power stays within {CAP_TOLERANCE:.0%} of a {CAP_W:g} W cap, above or below"
    node.set_load(*LOADS[order[0]])
    time.sleep(watched_s / 2)
    late_errors = []
    for before, after in pairwise(order):
        client.read()
        node.set_load(*LOADS[after])
        stepped_s, settled_s = time.monotonic(), 0.0
        while (elapsed_s := time.monotonic() - stepped_s) < watched_s:
            if (error := abs(node.power_w() / CAP_W - 1)) > CAP_TOLERANCE:
                settled_s = elapsed_s + LOOK_EVERY_S
            if elapsed_s > TARGET_SETTLE_S:
                late_errors.append(100 * error)
            time.sleep(LOOK_EVERY_S)
        yield figure(case, f"{before} to {after}", "s", Estimate(settled_s), TARGET_SETTLE_S)
    case = f"Distance of simulated power from the cap, from {TARGET_SETTLE_S:g} s after each step"
    yield figure(case, "mean", "%", Estimate(fmean(late_errors)))
    yield figure(case, "worst", "%", Estimate(max(late_errors)), 100 * CAP_TOLERANCE)
    workbench.notes.append(
        f"The node's true power is watched for {watched_s:g} s after each step of load, in real time."
    )
