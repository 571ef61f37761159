"""A job's energy on this node: from the daemon, else from what its user may read, else estimated."""

import time
from contextlib import suppress

from earpy.core.errors import EarpyError
from earpy.core.protocol import READING_GAP_S
from earpy.core.readings import NodeReading
from earpy.core.records import EnergyTotals
from earpy.hardware.meter import NodeMeter
from earpy.runtime.daemon_client import DaemonClient
from earpy.runtime.power import SlowTotals


def plus_difference(total: float | None, after: float | None, before: float | None) -> float | None:
    return None if total is None or after is None or before is None else total + after - before


class EnergyAccount:
    """Keeps to the kind of figure that it began with. Time without one is left uncovered, never filled in."""

    def __init__(self, daemon: DaemonClient, meter: NodeMeter) -> None:
        self._daemon = daemon
        self._meter = meter
        self._is_apportioned = False
        self._last = {reading.meter: reading for reading in self._read()}
        best = next(iter(self._last.values()))
        self._gpu_busy_s = 0.0
        self.totals = EnergyTotals(quality=best.quality, source=best.source, lag_s=best.lag_s)
        self.problem = self._meter.problem if best.quality == "estimated" else None

    def _read(self) -> list[NodeReading]:
        """The better first. Our own meter runs all the time, to bridge an outage of the daemon on an unshared node."""
        readings = []
        with suppress(EarpyError):
            reply = self._daemon.read()
            if reply.reading.quality != "estimated":  # the daemon's estimate is of the whole node; ours is of the job
                self._is_apportioned |= reply.is_apportioned
                readings.append(reply.reading)
        return readings if self._is_apportioned else [*readings, self._meter.read()]

    def give_up(self) -> None:
        """What was to be measured is over, so the next sample adds nothing."""
        self._last = {}

    def sample_to_the_end(self) -> EnergyTotals:
        """The daemon may give a reading that is a moment old, which would leave out the job's last work."""
        end_s = time.monotonic()
        self.sample()
        if any(reading.time_s < end_s for reading in self._last.values()):
            time.sleep(READING_GAP_S)
            self.sample()
        return self.totals

    def sample(self) -> EnergyTotals:
        readings, totals = self._read(), self.totals
        for reading in readings:
            last = self._last.get(reading.meter)
            if last and last.source == totals.source:
                if reading.gpu_busy_s is not None and last.gpu_busy_s is not None:
                    self._gpu_busy_s += reading.gpu_busy_s - last.gpu_busy_s
                self.totals = (SlowTotals if reading.has_slow_parts else EnergyTotals)(
                    quality=totals.quality,
                    source=reading.source,
                    is_apportioned=self._is_apportioned,
                    covered_s=totals.covered_s + reading.covered_s - last.covered_s,
                    total_j=totals.total_j + reading.total_j - last.total_j,
                    cpu_j=plus_difference(totals.cpu_j, reading.cpu_j, last.cpu_j),
                    dram_j=plus_difference(totals.dram_j, reading.dram_j, last.dram_j),
                    gpu_j=plus_difference(totals.gpu_j, reading.gpu_j, last.gpu_j),
                    memory_bytes=plus_difference(totals.memory_bytes, reading.memory_bytes, last.memory_bytes),
                    gpu_busy_s=None if reading.gpu_busy_s is None else self._gpu_busy_s,
                    lag_s=reading.lag_s,
                )
                break
        self._last = {reading.meter: reading for reading in readings}
        return self.totals
