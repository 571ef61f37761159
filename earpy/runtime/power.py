"""The whole node's power over a window that is shorter than its meter's lag."""

import math

from earpy.core.records import EnergyTotals

FIT_S = 120.0  # the rest of the node is a mean over about this long, in which the meter's lag counts for little
LAGS_TO_FIT = 3
MOST_DRIFT_PER_S = 0.0005  # of the node's power: windows that are compared lie seconds apart
MOST_MISMATCH_S, MOST_MISMATCH = 0.5, 0.1  # between the time that passed and the time that the meter covered


class SlowTotals(EnergyTotals, frozen=True):
    """The CPUs' part lags as the total does, so it is no fast counter."""


def fast_j(totals: EnergyTotals) -> float | None:
    """None without the packages' counter: the GPUs' alone would hide what the CPUs' settings do."""
    if totals.cpu_j is None or isinstance(totals, SlowTotals):
        return None
    return totals.cpu_j + (totals.dram_j or 0.0) + (totals.gpu_j or 0.0)


def _counters(totals: EnergyTotals) -> tuple[bool, bool, bool]:
    return fast_j(totals) is not None, totals.dram_j is not None, totals.gpu_j is not None


class WindowPower:
    """With a slow meter: the fast counters, plus the rest of the node as fitted from the meter.

    A rest that is a little wrong only scales a saving, while one that moves could pass for a saving. So it creeps.
    """

    def __init__(self) -> None:
        self._last: tuple[float, EnergyTotals] | None = None
        self._trusted_from_j = 0.0  # of the packages' counter; before that, the meter had a gap
        self._fitted_s = self._rest_j = self._total_j = 0.0  # decaying sums
        self._rest_w: float | None = None

    @property
    def lag_s(self) -> float:
        """How long after a change of setting a window's power means nothing."""
        return self._last[1].lag_s if self._last and fast_j(self._last[1]) is None else 0.0

    def add(self, time_s: float, totals: EnergyTotals) -> None:
        """For every sample, in order."""
        last, self._last = self._last, (time_s, totals)
        if last is None or not totals.lag_s:
            return
        before_s, before = last
        elapsed_s, covered_s = time_s - before_s, totals.covered_s - before.covered_s
        if _counters(before) != _counters(totals):  # what a lost counter counted is now part of the rest
            self._fitted_s = self._rest_j = self._total_j = 0.0
            self._rest_w, self._trusted_from_j = None, totals.cpu_j or 0.0
        elif abs(covered_s - elapsed_s) > max(MOST_MISMATCH_S, MOST_MISMATCH * elapsed_s) or covered_s <= 0:
            if totals.cpu_j != before.cpu_j:  # else it is the same reading twice
                self._trusted_from_j = totals.cpu_j or 0.0
        elif (counted_j := _counted_j(before, totals)) is not None:
            self._fit(covered_s, totals.total_j - before.total_j, counted_j, totals.lag_s)

    def between(self, start: EnergyTotals, end: EnergyTotals) -> float | None:
        """In watts; None if the meter did not cover the window. Both ends must have been added."""
        covered_s = end.covered_s - start.covered_s
        if covered_s <= 0:
            return None
        if not end.lag_s or fast_j(end) is None:
            return (end.total_j - start.total_j) / covered_s
        counted_j = _counted_j(start, end)
        if counted_j is None or self._rest_w is None or (start.cpu_j or 0.0) < self._trusted_from_j:
            return None
        return counted_j / covered_s + self._rest_w

    def _fit(self, span_s: float, total_j: float, counted_j: float, lag_s: float) -> None:
        kept = math.exp(-span_s / FIT_S)
        self._fitted_s = kept * self._fitted_s + span_s
        self._total_j = kept * self._total_j + total_j
        self._rest_j = kept * self._rest_j + total_j - counted_j
        fitted_w = max(self._rest_j / self._fitted_s, 0.0)
        if self._rest_w is None:
            # The daemon carries the meter forward with a fit of its own, from before the job's load upset it.
            self._rest_w = fitted_w if self._fitted_s >= MOST_MISMATCH_S else None
        elif self._fitted_s >= min(LAGS_TO_FIT * lag_s, FIT_S / 2):
            most_w = MOST_DRIFT_PER_S * span_s * self._total_j / self._fitted_s
            self._rest_w += min(max(fitted_w - self._rest_w, -most_w), most_w)


def _counted_j(start: EnergyTotals, end: EnergyTotals) -> float | None:
    start_j, end_j = fast_j(start), fast_j(end)
    return None if start_j is None or end_j is None or _counters(start) != _counters(end) else end_j - start_j
