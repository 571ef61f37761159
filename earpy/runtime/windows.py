"""Turns two looks at a running job into the signature of the window between them."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from earpy.core.loops import Progress
from earpy.core.records import EnergyTotals
from earpy.core.signature import Resource, Setting, Signature
from earpy.hardware.counters import CounterTotals, ProcessCounters
from earpy.hardware.cpufreq import current_khz
from earpy.hardware.processes import Usage, affinity
from earpy.runtime.daemon_client import DaemonClient
from earpy.runtime.energy import EnergyAccount
from earpy.runtime.io_phase import IO_LOOP
from earpy.runtime.job import Job
from earpy.runtime.power import WindowPower
from earpy.runtime.subjects import Subject

# Samples keep a window's cost the same on a node of hundreds of ranks.
CLOCK_SAMPLE_PROCESSES = 4
MPI_SAMPLE_RANKS = 16


@dataclass(frozen=True)
class Snapshot:
    """Times are since the job began. Progress and energy count from `settled_s`, and the rest from `time_s`."""

    time_s: float
    settled_s: float
    progress: Progress | None
    energy: EnergyTotals
    mpi_s: float = 0.0
    active_s: float = 0.0
    io_bytes: float | None = None
    counters: CounterTotals | None = None
    cpu_s: float | None = None
    cpu_khz: int | None = None
    declared: tuple[str | None, tuple[Resource, ...]] = (None, ())  # a window's end may belong to the next phase


class Observer:
    def __init__(self, subject: Subject, daemon: DaemonClient, job: Job) -> None:
        self._subject = subject
        self._sysfs_root = Path(job.sysfs_root)
        self._usage = Usage()
        self._counters = ProcessCounters()
        self._counted_pids: list[int] = []
        self.origin_s = job.monotonic_origin_s()
        self._account = EnergyAccount(daemon, job.open_meter(lambda: self._usage.cpu_seconds(subject.pids())))
        self.power = WindowPower()
        self.sampled_s = self.now_s()
        self.sensor_problem = self._account.problem

    def now_s(self) -> float:
        return time.monotonic() - self.origin_s

    @property
    def energy(self) -> EnergyTotals:
        """As of the latest sample."""
        return self._account.totals

    def sample_energy(self) -> EnergyTotals:
        """Also renews the lease."""
        totals = self._account.sample()
        self.sampled_s = self.now_s()
        self.power.add(self.sampled_s, totals)
        return totals

    def snapshot(self, progress: Progress | None) -> Snapshot:
        now_s, pids, step = self.now_s(), self._subject.pids(), self._subject.step
        if pids != self._counted_pids:
            self._counted_pids = pids
            for pid in pids:
                self._counters.add(pid)
        mpi_s, active_s = step.seconds(self.origin_s + now_s, MPI_SAMPLE_RANKS) if step else (0.0, 0.0)
        energy, counters = self.sample_energy(), self._counters.read()
        return Snapshot(
            now_s,
            now_s,
            progress,
            energy,
            mpi_s,
            active_s,
            self._usage.io_bytes(pids),
            counters,
            self._usage.cpu_seconds(pids) if counters and energy.memory_bytes is not None else None,
            current_khz(self._sysfs_root, affinity(pids[:CLOCK_SAMPLE_PROCESSES])),
            step.declared() if step else (None, ()),
        )

    def refresh(self, start: Snapshot, progress: Progress) -> Snapshot:
        return replace(start, settled_s=self.now_s(), progress=progress, energy=self.sample_energy())

    def signature(self, start: Snapshot, end: Snapshot, setting: Setting | None) -> Signature:
        covered_s = end.energy.covered_s - start.energy.covered_s
        iterations, iteration_s = pace_between(start.progress, end.progress)
        cpi, instructions_per_s = instructions_between(start, end)
        memory_bytes_per_s = rate(end.energy.memory_bytes, start.energy.memory_bytes, covered_s)
        phase, needs = start.declared
        if start.progress and start.progress.loop == IO_LOOP:
            phase, needs = phase or "I/O", needs or ("io",)
        # The reading that first shows a GPU in use also brings what it drew before the window.
        has_late_energy = start.energy.gpu_busy_s is None and end.energy.gpu_busy_s is not None
        return Signature(
            time_s=end.time_s,
            duration_s=end.time_s - start.settled_s,
            setting=setting,
            iterations=iterations,
            iteration_s=iteration_s,
            mpi_share=share(rate(end.mpi_s, start.mpi_s, end.active_s - start.active_s)),
            power_w=None if has_late_energy else self.power.between(start.energy, end.energy),
            cpu_khz=end.cpu_khz,
            io_bytes_per_s=rate(end.io_bytes, start.io_bytes, end.time_s - start.time_s),
            cpi=cpi,
            memory_bytes_per_s=memory_bytes_per_s,
            bytes_per_instruction=rate(memory_bytes_per_s, 0.0, instructions_per_s),
            gpu_power_w=None if has_late_energy else rate(end.energy.gpu_j, start.energy.gpu_j, covered_s),
            gpu_use=share(rate(end.energy.gpu_busy_s, start.energy.gpu_busy_s, covered_s)),
            phase=phase,
            needs=needs,
        )


def rate(after: float | None, before: float | None, span: float) -> float | None:
    return None if after is None or before is None or span <= 0 else (after - before) / span


def share(sampled: float | None) -> float | None:
    """Samples scatter beyond 0 and 1."""
    return None if sampled is None else min(max(sampled, 0.0), 1.0)


def pace_between(start: Progress | None, end: Progress | None) -> tuple[float | None, float | None]:
    """The iterations done, and the time of each."""
    if start and end and start.loop == end.loop:
        done = end.iterations - start.iterations
        if done >= 1 and end.time_s > start.time_s:
            return done, (end.time_s - start.time_s) / done
    return None, None


def instructions_between(start: Snapshot, end: Snapshot) -> tuple[float | None, float]:
    """Cycles for each, and how many the job ran in a second; 0 if that is unknown."""
    if not (start.counters and end.counters):
        return None, 0.0
    cycles, span_s = end.counters.cycles - start.counters.cycles, end.time_s - start.time_s
    cpi = rate(cycles, 0.0, end.counters.instructions - start.counters.instructions)
    # On a large node only some threads are counted, and CPU time gives the cycles of all.
    all_cycles_per_s = (rate(end.cpu_s, start.cpu_s, span_s) or 0.0) * (end.cpu_khz or 0) * 1e3
    return cpi, max(rate(cycles, 0.0, span_s) or 0.0, all_cycles_per_s) / cpi if cpi else 0.0
