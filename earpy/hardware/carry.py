"""Turns a sensor's samples into small steps of energy, also between the samples of a slow one."""

import math
from collections import deque
from typing import NamedTuple

from earpy.hardware.sensor import Energy

# With fast counters, the rest of the node is fitted over about this long, and differences from the meter are paid over
# as long. Any shorter, and the meter's lag after a change of load would show as power.
SETTLE_S = 30.0
ALONE_SETTLE_S = 1.0
MOST_OWED_S = 5.0  # of the node's power: lag explains no more, so the excess is paid at once
SHORTEST_FIRST_S = 2.0  # a counter's first step can hold energy from before it was opened
SHORTEST_GAP_S = 1.5  # less may be a difference between the meter's clock and ours


class Step(NamedTuple):
    covered_s: float
    used_j: float


class Direct:
    """For a sensor that is sampled for each reading."""

    def __init__(self, energy: Energy) -> None:
        self._last = energy

    def step(self, now_s: float, sampled_s: float, energy: Energy, fast_j: float | None = None) -> Step:
        last, self._last = self._last, energy
        return Step(energy.covered_s - last.covered_s, energy.total_j - last.total_j)


class Carry:
    """Predicts a slow meter as the fast counters plus a fitted rest. The steps add up to the meter's own total.

    Beyond `longest_s` after its last sample nothing is predicted or covered. What was predicted until then stands.
    """

    def __init__(self, now_s: float, sampled_s: float, energy: Energy, longest_s: float) -> None:
        self._longest_s = longest_s
        self._sampled_s, self._energy = sampled_s, energy
        self._fast = deque([(now_s, 0.0)])  # the fast counters' total at each recent step
        self._has_fast = False
        self._fast_at_sample_j = 0.0
        self._metered = self._given = Step(0.0, 0.0)
        self._fit: Step | None = None  # decaying sums of the rest; None until the first interval
        self._meter_w = self._predicted_w = 0.0
        self._pays_at_once = False

    def settle(self) -> None:
        """The next step pays all that is owed, so that the later ones show the present power."""
        self._pays_at_once = True

    def step(self, now_s: float, sampled_s: float, energy: Energy, fast_j: float | None = None) -> Step:
        """`fast_j` is what the fast counters counted since the last step, or None without any."""
        before_s, fast_before_j = self._fast[-1]
        self._fast.append((now_s, fast_before_j + (fast_j or 0.0)))
        if self._has_fast != (fast_j is not None):
            self._has_fast = fast_j is not None
            self._fit = self._fit and Step(0.0, 0.0)
        if energy.covered_s > self._energy.covered_s:
            self._take(sampled_s, energy)
        step = self._advance(now_s, now_s - before_s, fast_j or 0.0)
        self._given = Step(self._given.covered_s + step.covered_s, self._given.used_j + step.used_j)
        while len(self._fast) > 1 and self._fast[1][0] < now_s - self._longest_s:
            self._fast.popleft()
        return step

    def _rest_w(self) -> float | None:
        return self._fit.used_j / self._fit.covered_s if self._fit and self._fit.covered_s else None

    def _take(self, sampled_s: float, energy: Energy) -> None:
        span_s, used_j = energy.covered_s - self._energy.covered_s, energy.total_j - self._energy.total_j
        elapsed_s, fast_j = sampled_s - self._sampled_s, self._fast_at(sampled_s)
        bridged_s = 0.0
        if elapsed_s - span_s > SHORTEST_GAP_S:
            carried_s = min(self._given.covered_s - self._metered.covered_s, elapsed_s)
            bridged_s = max(carried_s - span_s, 0.0)
        elif self._fit is None and span_s < SHORTEST_FIRST_S:
            self._fit = Step(0.0, 0.0)
        elif elapsed_s > 0:
            kept = math.exp(-span_s / SETTLE_S) if self._has_fast else 0.0
            rest_j = used_j - (fast_j - self._fast_at_sample_j) * span_s / elapsed_s
            fit = self._fit or Step(0.0, 0.0)
            self._fit = Step(kept * fit.covered_s + span_s, kept * fit.used_j + rest_j)
        self._metered = Step(
            self._metered.covered_s + span_s + bridged_s, self._metered.used_j + used_j + bridged_s * self._predicted_w
        )
        self._sampled_s, self._energy, self._fast_at_sample_j = sampled_s, energy, fast_j
        self._meter_w = used_j / span_s

    def _advance(self, now_s: float, elapsed_s: float, fast_j: float) -> Step:
        rest_w = self._rest_w()
        age_s = 0.0 if rest_w is None else min(max(now_s - self._sampled_s, 0.0), self._longest_s)
        span_s = self._metered.covered_s + age_s - self._given.covered_s
        if span_s <= 1e-9:
            return Step(0.0, 0.0)
        owed_j = self._metered.used_j - self._given.used_j
        if rest_w is None:
            return Step(span_s, max(owed_j, 0.0))
        if age_s:
            predicted_j = self._fast_at(self._sampled_s + age_s) - self._fast_at_sample_j + rest_w * age_s
            self._predicted_w = max(predicted_j / age_s, 0.0)
            owed_j += predicted_j
        live_s = min(span_s, elapsed_s)  # the remainder is time that the meter has made up for
        used_j = (live_s * (fast_j / elapsed_s + rest_w) if live_s > 0 else 0.0) + (span_s - live_s) * self._meter_w
        owed_j -= used_j
        most_j, self._pays_at_once = 0.0 if self._pays_at_once else MOST_OWED_S * self._meter_w, False
        deferred_j = min(max(owed_j, -most_j), most_j)
        deferred_j *= max(1 - span_s / (SETTLE_S if self._has_fast else ALONE_SETTLE_S), 0.0)
        return Step(span_s, max(used_j + owed_j - deferred_j, 0.0))

    def _fast_at(self, time_s: float) -> float:
        later_s, later_j = self._fast[-1]
        for earlier_s, earlier_j in reversed(self._fast):
            if earlier_s <= time_s:
                share = (time_s - earlier_s) / (later_s - earlier_s) if later_s > time_s else 0.0
                return earlier_j + share * (later_j - earlier_j)
            later_s, later_j = earlier_s, earlier_j
        return later_j
