"""The programs that `earpy learn` measures, from bound by the core to bound by memory.

Run as a module it is one worker. It runs the kernel that its input last named, and answers each line of input
with its count of iterations and the time, at the end of an iteration. It ends when its input does.
"""

import os
import select
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earpy.hardware.cpufreq import current_khz
from earpy.hardware.sysfs import CPU_FOLDER, Sysfs
from earpy.sim import tree
from earpy.sim.model import MAX_KHZ, Clocks, Workload

Iteration = Callable[[], object]

IN_CACHE = 2**13  # numbers
IN_MEMORY = 2**23  # 64 MiB an array, for each CPU


def numbers(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape)


def matrix() -> Iteration:
    left, product = numbers(256, 256), numbers(256, 256)
    return lambda: np.matmul(left, left, out=product)


def sines() -> Iteration:
    angles, results = numbers(IN_CACHE), numbers(IN_CACHE)
    return lambda: [np.sin(angles, out=results) for _ in range(20)]


def integers() -> Iteration:
    return lambda: sum(number * number % 7 for number in range(20_000))


def sort() -> Iteration:
    return partial(np.sort, numbers(4 * IN_CACHE), kind="stable")


def fourier() -> Iteration:
    signal = numbers(IN_MEMORY // 16).astype(complex)
    return partial(np.fft.fft, signal, out=np.empty_like(signal))


def stencil() -> Iteration:
    grid, result = numbers(IN_MEMORY // 4096, 2048), numbers(IN_MEMORY // 4096 - 2, 2046)

    def iteration() -> None:
        np.add(grid[:-2, 1:-1], grid[2:, 1:-1], out=result)
        np.add(result, grid[1:-1, :-2], out=result)
        np.add(result, grid[1:-1, 2:], out=result)

    return iteration


def stream() -> Iteration:
    return partial(np.add, numbers(IN_MEMORY), numbers(IN_MEMORY), out=numbers(IN_MEMORY))


def gather() -> Iteration:
    places = np.random.default_rng(0).integers(IN_MEMORY, size=IN_MEMORY // 16)
    return partial(np.take, numbers(IN_MEMORY), places)


KERNELS = {kernel.__name__: kernel for kernel in (matrix, sines, integers, sort, fourier, stencil, stream, gather)}


class SimulatedKernel(NamedTuple):
    """Real code does not follow a simulated clock, and a simulated node has no counters. These have both."""

    workload: Workload
    core_cpi: float  # without the waits for memory

    @property
    def instructions(self) -> float:
        """In one iteration."""
        return self.workload.iteration_s * self.workload.compute_share * MAX_KHZ * 1000 / self.core_cpi

    @property
    def memory_bytes(self) -> float:
        return self.workload.iteration_s * (1 - self.workload.compute_share) * SIMULATED_BYTES_PER_S


SIMULATED_BYTES_PER_S = 10e9
SIMULATED_KERNELS = {
    f"compute-{share:.0%}": SimulatedKernel(Workload(0.005, share), core_cpi)
    for share, core_cpi in [(1.0, 0.4), (0.8, 0.7), (0.6, 0.3), (0.4, 0.6), (0.25, 0.35), (0.1, 0.5)]
}


class SimulatedRun:
    """Spins, and counts the time that passes as work at the node's clocks. A busy machine does not disturb that."""

    def __init__(self, sysfs: Sysfs, cpu: int, workload: Workload) -> None:
        self._sysfs, self._cpu, self._workload = sysfs, cpu, workload
        self._uncore = tree.uncore_folder(sysfs.read_int(f"{CPU_FOLDER}/cpu{cpu}/topology/physical_package_id"))
        self._last_s = time.monotonic()

    def __call__(self) -> float:
        cpu_khz = current_khz(self._sysfs.root, [self._cpu]) or MAX_KHZ
        clocks = Clocks(cpu_khz, self._sysfs.read_int(f"{self._uncore}/current_freq_khz"))
        before_s, self._last_s = self._last_s, time.monotonic()
        return (self._last_s - before_s) / sum(self._workload.durations(clocks))


def open_kernel(name: str, cpu: int, simulated_root: Path | None) -> Callable[[], float]:
    """Each call of the result does some iterations, and says how many."""
    if simulated_root:
        return SimulatedRun(Sysfs(simulated_root), cpu, SIMULATED_KERNELS[name].workload)
    iteration = KERNELS[name]()

    def once() -> float:
        iteration()
        return 1.0

    return once


def serve(cpu: int, simulated_root: Path | None) -> None:
    os.sched_setaffinity(0, [cpu])
    count, kernel = 0.0, None
    while True:
        is_asked = select.select([sys.stdin], [], [], 0 if kernel else None)[0]
        if kernel:
            count += kernel()
        if not is_asked:
            continue
        now_s = time.monotonic()
        if not (line := sys.stdin.readline()):
            return
        if name := line.strip():
            kernel = None  # frees the last one's arrays first
            kernel = open_kernel(name, cpu, simulated_root)
        print(count, now_s, flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
