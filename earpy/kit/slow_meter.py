"""A modelled node meter that lags, carried forward by the daemon's own code."""

import math
from bisect import bisect

from earpy.core.records import EnergyTotals
from earpy.hardware.carry import Carry
from earpy.hardware.sensor import Energy
from earpy.kit.world import Node, World

PERIOD_S = 1.0
REST_SHARE = 0.4  # of the app's lowest power, which no fast counter sees
BEFORE_S = 30  # the daemon has run for this long, with the node at that power


class SlowMeter:
    def __init__(self, world: World, node: Node) -> None:
        self._world, self._node = world, node
        self._least_w = min(point.power_w for point in world.app.points.values()) + world.conditions.host_power_w
        self._time_s, self._total_j = -float(BEFORE_S), 0.0
        self._carry = Carry(self._time_s, *self._sample(self._time_s), longest_s=BEFORE_S)
        for time_s in range(1 - BEFORE_S, 1):
            self._step(time_s)
        self._total_j = 0.0

    def _shown_j(self, time_s: float) -> float:
        past = self._node.past
        if time_s <= 0:
            return time_s * self._least_w
        index = min(bisect(past, (time_s, math.inf)), len(past) - 1)
        (before_s, before_j), (after_s, after_j) = past[index - 1], past[index]
        return before_j + (after_j - before_j) * (time_s - before_s) / (after_s - before_s)

    def _fast_j(self, time_s: float) -> float:
        return self._shown_j(time_s) - REST_SHARE * self._least_w * time_s

    def _sample(self, time_s: float) -> tuple[float, Energy]:
        sampled_s = math.floor(time_s / PERIOD_S) * PERIOD_S
        total_j = self._shown_j(sampled_s - self._world.conditions.meter_lag_s)
        return sampled_s, Energy(covered_s=sampled_s, total_j=total_j)

    def _step(self, time_s: float) -> None:
        fast_j = self._fast_j(time_s) - self._fast_j(self._time_s)
        seen_j = fast_j if self._world.conditions.has_fast_counters else None
        self._total_j += self._carry.step(time_s, *self._sample(time_s), seen_j).used_j
        self._time_s = time_s

    def totals(self) -> EnergyTotals:
        now_s, conditions = self._world.now_s, self._world.conditions
        while self._time_s < now_s:
            self._step(min(math.floor(self._time_s / PERIOD_S + 1) * PERIOD_S, now_s))
        return EnergyTotals(
            quality="simulated",
            source="a modelled meter",
            covered_s=now_s,
            total_j=self._total_j,
            cpu_j=self._fast_j(now_s) if conditions.has_fast_counters else None,
            dram_j=None,
            gpu_j=None,
            lag_s=conditions.meter_lag_s + PERIOD_S,
        )
