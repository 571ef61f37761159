"""Heavy I/O outside any loop, as a loop of its own whose iterations are megabytes.

Bytes show what a lower clock costs only if they are all that the job is waiting for. So a process that computes
beside the I/O rules the phase out.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from earpy.core.loops import Progress
from earpy.hardware.processes import read_process_file

IO_LOOP = -1  # the program's own loops are never negative
ITERATION_BYTES = 1e6
HEAVY_BYTES_PER_S = 10e6
# Of a process's time, in its own code and outside MPI. A lower clock stretches that part, so the phase then bears more.
MOST_COMPUTING_TO_BEGIN, MOST_COMPUTING = 0.35, 0.7
MOST_GPU_USE = 0.1
PAUSE_S, PAUSE_A_PROCESS_S = 0.5, 0.05  # after a false alarm, so that looking costs a computing job next to nothing
SHORTEST_SPAN_S = 0.25  # CPU time comes in ticks of 10 ms
CALLS_A_PERIOD = 8  # bytes show only when a call returns, so a window must hold many calls
SCOUTS = 8
TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class Traffic(NamedTuple):
    time_s: float
    moved_bytes: int
    calls: int


class Look(NamedTuple):
    traffic: Traffic
    computed_s: dict[int, float]
    gpu_busy_s: float


def read_traffic(now_s: float, pids: list[int]) -> Traffic:
    """A child's figures pass to its parent when it ends, so the sum over a tree stays whole."""
    moved_bytes = calls = 0
    for pid in pids:
        with suppress(OSError, ValueError):
            read, written, reads, writes = map(int, read_process_file(pid, "io").split()[1:8:2])
            moved_bytes, calls = moved_bytes + read + written, calls + reads + writes
    return Traffic(now_s, moved_bytes, calls)


def user_seconds(pid: int) -> float:
    """With that of children that have ended, which may have been too brief to be seen."""
    with suppress(OSError, IndexError):
        fields = read_process_file(pid, "stat").rpartition(b") ")[2].split()
        return (int(fields[11]) + int(fields[13])) / TICKS_PER_S
    return 0.0


def bytes_per_s(before: Traffic, after: Traffic) -> float:
    return (after.moved_bytes - before.moved_bytes) / (after.time_s - before.time_s)


class IoPhase:
    def __init__(self, mpi_seconds: Callable[[float], dict[int, float]], gpu_busy_s: Callable[[], float]) -> None:
        """Both give running totals; the first by process, at a time."""
        self._mpi_seconds, self._gpu_busy_s = mpi_seconds, gpu_busy_s
        self._scouted: Traffic | None = None
        self._look: Look | None = None  # at all processes, which is taken only once the scouts have seen heavy I/O
        self._progress: Progress | None = None
        self._is_new = True  # the scouts have not yet answered since the loop stopped
        self._paused_until_s = 0.0

    @property
    def is_suspected(self) -> bool:
        """Worth another look soon."""
        return self._progress is None and bool(self._look or (self._scouted and self._is_new))

    def forget(self) -> None:
        self._scouted = self._look = self._progress = None
        self._is_new = True

    def follow(self, now_s: float, pids: list[int]) -> Progress | None:
        """For as long as no loop advances; otherwise call forget()."""
        if self._look is None:
            self._scout(now_s, pids)
        elif now_s - self._look.traffic.time_s >= SHORTEST_SPAN_S:
            self._judge(self._look, self._take_look(now_s, pids))
        elif self._progress:
            self._advance(read_traffic(now_s, pids), self._progress.period_s)
        return self._progress

    def _scout(self, now_s: float, pids: list[int]) -> None:
        before = self._scouted
        if not pids or now_s < self._paused_until_s or (before and now_s - before.time_s < SHORTEST_SPAN_S):
            return
        scouts = pids[:: -(-len(pids) // SCOUTS)]
        self._scouted, self._is_new = read_traffic(now_s, scouts), self._is_new and before is None
        if before and bytes_per_s(before, self._scouted) >= HEAVY_BYTES_PER_S * len(scouts) / len(pids):
            self._look = self._take_look(now_s, pids)

    def _take_look(self, now_s: float, pids: list[int]) -> Look:
        traffic, mpi_s = read_traffic(now_s, pids), self._mpi_seconds(now_s)
        return Look(traffic, {pid: user_seconds(pid) - mpi_s.get(pid, 0.0) for pid in pids}, self._gpu_busy_s())

    def _judge(self, before: Look, after: Look) -> None:
        span_s = after.traffic.time_s - before.traffic.time_s
        computed_s = (total_s - before.computed_s.get(pid, 0.0) for pid, total_s in after.computed_s.items())
        most_computing = MOST_COMPUTING if self._progress else MOST_COMPUTING_TO_BEGIN
        is_computing = max(computed_s, default=0.0) > most_computing * span_s
        uses_gpu = after.gpu_busy_s - before.gpu_busy_s > MOST_GPU_USE * span_s
        rate_per_s = bytes_per_s(before.traffic, after.traffic)
        if is_computing or uses_gpu or rate_per_s < HEAVY_BYTES_PER_S:
            self.forget()
            self._paused_until_s = after.traffic.time_s + PAUSE_S + PAUSE_A_PROCESS_S * len(after.computed_s)
            return
        call_s = span_s / max(after.traffic.calls - before.traffic.calls, 1)
        self._look = after
        self._advance(after.traffic, max(ITERATION_BYTES / rate_per_s, CALLS_A_PERIOD * call_s))

    def _advance(self, traffic: Traffic, period_s: float) -> None:
        iterations = traffic.moved_bytes / ITERATION_BYTES
        if not self._progress or iterations > self._progress.iterations:
            self._progress = Progress(IO_LOOP, iterations, traffic.time_s, period_s)
