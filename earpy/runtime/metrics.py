"""Averages windows into the signatures that the accounts keep."""

from collections import defaultdict

from earpy.core.entries import GpuMetrics, Metrics
from earpy.core.records import EnergyTotals
from earpy.core.signature import Signature
from earpy.runtime.windows import rate

SHARED_FIELDS = ("cpi", "memory_bytes_per_s", "bytes_per_instruction", "io_bytes_per_s", "vector_share", "mpi_share")


class Means:
    """Of windows, by their length. A window that lacks a figure counts for nothing in that figure's mean."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._weights_s: defaultdict[str, float] = defaultdict(float)
        self.iterations = self._iterating_s = 0.0
        self.has_windows = False

    def add(self, signature: Signature) -> None:
        self.has_windows = True
        for name in (*SHARED_FIELDS, "cpu_khz", "gpu_use"):
            if (value := getattr(signature, name)) is not None:
                self._sums[name] += value * signature.duration_s
                self._weights_s[name] += signature.duration_s
        if signature.iterations and signature.iteration_s and signature.phase != "I/O":  # which counts megabytes
            self.iterations += signature.iterations
            self._iterating_s += signature.iterations * signature.iteration_s

    @property
    def iteration_s(self) -> float | None:
        return rate(self._iterating_s, 0.0, self.iterations)

    def _mean(self, name: str) -> float | None:
        return rate(self._sums[name], 0.0, self._weights_s[name])

    def metrics(
        self, time_s: float | None, before: EnergyTotals | None, after: EnergyTotals, default_khz: int | None
    ) -> Metrics:
        before = before or EnergyTotals(quality=after.quality, source=after.source)

        def power_w(part: str) -> float | None:
            """A counter that has not moved has not been read."""
            return rate(getattr(after, part), getattr(before, part), after.covered_s - before.covered_s) or None

        cpu_khz, gpu_use = self._mean("cpu_khz"), self._mean("gpu_use")
        return Metrics(
            time_s=time_s,
            power_w=power_w("total_j"),
            cpu_power_w=power_w("cpu_j"),
            dram_power_w=power_w("dram_j"),
            cpu_khz=round(cpu_khz) if cpu_khz else None,
            default_khz=default_khz,
            gpus=() if gpu_use is None else (GpuMetrics(power_w=power_w("gpu_j"), use=gpu_use),),  # all as one
            **{name: self._mean(name) for name in SHARED_FIELDS},  # type: ignore[arg-type]
        )
