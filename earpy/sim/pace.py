"""Spends real time as a program would at the simulated node's clocks."""

import ctypes
import os
import time

from earpy.core.errors import EarpyError
from earpy.hardware import simulated_gpu
from earpy.hardware.cpufreq import current_khz
from earpy.hardware.sysfs import CPU_FOLDER, Sysfs
from earpy.sim import model, tree

IO_BLOCK = bytes(2**20)
LEAST_LOAD_CHANGE = 0.002

_current_cpu = ctypes.CDLL(None).sched_getcpu


class GpuContext:
    """Puts this process on a card, until it exits."""

    def __init__(self, sysfs: Sysfs, rank: int) -> None:
        cards = len(sysfs.names(simulated_gpu.FOLDER))
        if not cards:
            raise EarpyError(f"{sysfs.root} has no GPU. Start the simulated node with --gpus 1.")
        self._sysfs, self._folder = sysfs, tree.gpu_folder(rank % cards)
        path = sysfs.root / tree.gpu_users_folder(rank % cards) / str(os.getpid())
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
        self._load = -1.0

    def clock_mhz(self) -> int:
        return self._sysfs.read_int(f"{self._folder}/clock_mhz")

    def show_load(self, load: float) -> None:
        if abs(load - self._load) >= LEAST_LOAD_CHANGE:
            self._load = load
            os.pwrite(self._descriptor, b"%07d\n" % round(load * 1e6), 0)  # of one width, so it is never seen empty


class Pace:
    def __init__(self, sysfs: Sysfs, workload: model.Workload, rank: int) -> None:
        self._sysfs, self._workload, self._rank = sysfs, workload, rank
        self._gpu = GpuContext(sysfs, rank) if workload.gpu_share else None
        self._sink = os.open(os.devnull, os.O_WRONLY)
        self._sockets: dict[int, int | None] = {}

    def compute(self) -> None:
        """One step's work."""
        started_s = time.perf_counter()
        clocks = self._clocks()
        if self._gpu:
            clocks = clocks._replace(gpu_mhz=self._gpu.clock_mhz())
            whole_s = sum(self._workload.durations(clocks))  # the card rests while this rank waits for the first
            self._gpu.show_load(self._workload.durations(clocks, self._rank).gpu_s / whole_s if whole_s else 0.0)
        _spend(started_s, self._workload.durations(clocks, self._rank))

    def write_block(self) -> None:
        """The kernel counts its bytes as I/O, and no disk is worn."""
        started_s = time.perf_counter()
        if self._gpu:
            self._gpu.show_load(0.0)
        os.write(self._sink, IO_BLOCK)
        _spend(started_s, model.IO_WORKLOAD.durations(self._clocks()))

    def _clocks(self) -> model.Clocks:
        """A CPU outside the node is never slowed."""
        sysfs, cpu = self._sysfs, _current_cpu()
        if cpu not in self._sockets:
            self._sockets[cpu] = sysfs.read_optional_int(f"{CPU_FOLDER}/cpu{cpu}/topology/physical_package_id")
        if (socket := self._sockets[cpu]) is None:
            return model.Clocks()
        uncore_khz = sysfs.read_optional_int(f"{tree.uncore_folder(socket)}/current_freq_khz")
        return model.Clocks(current_khz(sysfs.root, [cpu]) or model.MAX_KHZ, uncore_khz or model.UNCORE_MAX_KHZ)


def _spend(started_s: float, durations: model.Durations) -> None:
    # Sleeping comes first, so that the spinning absorbs a late wake-up.
    if (asleep_s := started_s + durations.gpu_s + durations.blocked_s - time.perf_counter()) > 0:
        time.sleep(asleep_s)
    until_s = started_s + sum(durations)
    while time.perf_counter() < until_s:
        pass
