"""One GPU's latest reading, and its energy in steps."""

import math

from earpy.core.findings import Finding
from earpy.hardware.carry import Carry, Direct, Step
from earpy.hardware.gpu import Gpu, GpuReading
from earpy.hardware.sampler import Pace, Sampler, turn_at
from earpy.hardware.screen import LONGEST_SILENCE_S
from earpy.hardware.sensor import DEFAULT_PERIOD_S, FAST_PERIOD_S, Energy

NEWCOMER_S = 3.0  # a new process's load is sampled fast for this long, by when its job may have asked for that


class GpuDevice:
    def __init__(self, gpu: Gpu) -> None:
        self.sample = gpu.read


class GpuFeed:
    def __init__(self, gpu: Gpu, pace: Pace) -> None:
        self.gpu = gpu
        period_s = DEFAULT_PERIOD_S if pace.threaded else FAST_PERIOD_S
        self.sampler = Sampler[GpuReading](
            gpu.uuid, lambda time_s: GpuDevice(gpu), pace, period_s=period_s, turn=turn_at(gpu)
        )
        self.power_w: float | None = None  # the last known, however old
        self._threaded = pace.threaded
        self._advanced_s = pace.clock()
        self._energy: Energy | None = None
        self._track: Carry | Direct | None = None
        self.is_hurried = False
        self._pids: set[int] = set()
        self._newcomer_s = -math.inf

    def choose_period(self, now_s: float) -> None:
        """A new process's first energy was not predicted. It comes in one step, or it would pass for later power."""
        pids = set(sample.value.pids) if (sample := self.sampler.latest) else set()
        if pids - self._pids and not self.sampler.is_fast:
            self._newcomer_s = now_s
            if isinstance(self._track, Carry):
                self._track.settle()
        self._pids = pids
        is_fast = self.is_hurried or not self._threaded or now_s < self._newcomer_s + NEWCOMER_S
        self.sampler.set_period(FAST_PERIOD_S if is_fast else DEFAULT_PERIOD_S)

    def is_live(self, now_s: float) -> bool:
        return now_s - self._advanced_s <= LONGEST_SILENCE_S

    def step(self, now_s: float) -> Step:
        if (sample := self.sampler.latest) is None:
            return Step(0.0, 0.0)
        last, energy = self._energy, Energy(sample.value.covered_s, sample.value.energy_j)
        self._energy = energy
        if last and energy.covered_s > last.covered_s:
            self._advanced_s = sample.time_s
            self.power_w = (energy.total_j - last.total_j) / (energy.covered_s - last.covered_s)
        if sample.value.power_w is not None:
            self.power_w = sample.value.power_w
        if self._track is None:
            self._track = Carry(now_s, sample.time_s, energy, LONGEST_SILENCE_S) if self._threaded else Direct(energy)
        return self._track.step(now_s, sample.time_s, energy)

    def reading(self, now_s: float) -> GpuReading | None:
        """A GPU that has stopped answering keeps its totals and its processes; its present state is unknown."""
        if (sample := self.sampler.latest) is None:
            return None
        if now_s - sample.time_s <= LONGEST_SILENCE_S:
            return sample.value
        return sample.value._replace(power_w=None, utilisation=None, clock_mhz=None, temperature_c=None)

    def finding(self, now_s: float) -> Finding:
        name, reading = f"GPU {self.gpu.uuid}", self.reading(now_s)
        if reading is None or not self.is_live(now_s):
            remedy = "Look for the driver's errors in the kernel log."
            return Finding("sensor", name, False, f"{self.gpu.name} gives no energy or power.", remedy)
        how = "integrated power" if reading.is_integrated else "energy counter"
        return Finding("sensor", name, True, f"{self.gpu.name}, {how}")
