"""How a phase answers the knobs, from the trials so far, and how sure that is. It needs no learning phase.

A Gaussian process for the logarithms of time and of power. Each knob adds a piecewise-linear curve over its depth,
the logarithm of the default over the setting. Slopes of neighbouring pieces are alike, so a few trials speak for
the settings between them, and little for those beyond.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import msgspec
import numpy as np

from earpy.core.policy import History, Trial
from earpy.core.signature import KNOBS, Resource, Setting, Signature
from earpy.models.mix import Vector

KNOTS = np.array([0, 0.03, 0.07, 0.12, 0.18, 0.26, 0.36, 0.5, 0.7, 1.0, 1.5, 3.0])
WIDTHS = np.diff(KNOTS)
REMEMBERED_ERROR = 0.015  # another input may answer differently
CONTRADICTION = 0.06
LONE_WINDOW_DOUBT = 0.25  # of its slowdown, which may have been a stall
SERVES: dict[str, set[Resource]] = {
    "cpu_khz": {"cpu"},
    "uncore_khz": {"memory", "network"},
    "package_limit_w": {"cpu"},
    "gpu_mhz": {"gpu"},
    "gpu_memory_mhz": {"gpu"},
    "gpu_limit_w": {"gpu"},
    "waiting_khz": set(),
}


class Prior(NamedTuple):
    """Standard deviations, but for the first two."""

    slope: float
    curve: float  # of the depth's square: time grows ever faster, and power falls ever less
    slope_error: float
    bend: float  # the slope's change over a depth of 1
    roughness: float  # the value's
    first_step: float  # leaving turbo may do much more than its nominal size
    own: float  # what a setting does unlike its neighbours
    interaction: float


TIME = Prior(0.25, 0.15, 0.35, 0.5, 0.03, 0.012, 0.003, 0.3)
POWER = Prior(-0.7, 0.15, 0.6, 0.6, 0.06, 0.05, 0.004, 0.3)
NEEDED_SLOPE, UNNEEDED_SLOPE = 0.6, 0.05


class Prediction(NamedTuple):
    """Ratios to the default setting, and their relative standard errors."""

    time: Vector
    power: Vector
    time_error: Vector
    power_error: Vector


@cache
def covariance(prior: Prior, knob_count: int) -> Vector:
    """Of the weights of `features`."""
    middles = KNOTS[:-1] + WIDTHS / 2
    slopes = prior.slope_error**2 + prior.bend**2 * np.minimum.outer(middles, middles)
    curves = np.kron(np.eye(knob_count), slopes + np.diag(prior.roughness**2 / WIDTHS))
    others = [prior.first_step**2] * knob_count + [prior.interaction**2] * (knob_count * (knob_count - 1) // 2)
    whole = np.diag([0.0] * len(curves) + others)
    whole[: len(curves), : len(curves)] = curves
    return whole


def features(depths: Vector) -> Vector:
    pieces = np.minimum(depths[:, :, None] - KNOTS[:-1], WIDTHS)
    pieces[:, :, 1:] = np.maximum(pieces[:, :, 1:], 0)  # the first piece goes on above the default
    pairs = [depths[:, [one]] * depths[:, [other]] for one, other in combinations(range(depths.shape[1]), 2)]
    return np.hstack([pieces.reshape(len(depths), -1), depths > 0, *pairs])


def trusted_memory(history: History) -> list[Trial]:
    """The last run's trials, unless this run has shown that it is different."""
    own = {trial.setting: trial for trial in history.trials}
    for trial in history.remembered:
        if seen := own.get(trial.setting):
            allowed = CONTRADICTION + 2 * history.noise / seen.seconds**0.5
            if max(abs(seen.slowdown - trial.slowdown), abs(seen.power_ratio - trial.power_ratio)) > allowed:
                return []
    return history.remembered


class Response:
    def __init__(self, history: History, signature: Signature) -> None:
        default = history.default.values()
        self._columns = [index for index, knob in enumerate(KNOBS) if knob in default]
        self._default = np.array(list(default.values()), float)
        self._time_slopes = np.array([self._time_slope(knob, signature) for knob in default])
        trials = [*history.trials, *trusted_memory(history)]
        self._tried = self._depths([trial.setting for trial in trials])
        slowdown, power, seconds, windows = (
            np.array([(t.slowdown, t.power_ratio, t.seconds, t.windows) for t in trials], float).reshape(-1, 4).T
        )
        self._time, self._power = np.log1p(slowdown), np.log(power)
        self._variance = history.noise**2 / seconds
        self._variance[len(history.trials) :] += REMEMBERED_ERROR**2
        self._stall_variance = (LONE_WINDOW_DOUBT * self._time * (windows == 1)) ** 2
        # All of this run's trials share the error of its references.
        is_own = np.arange(len(trials)) < len(history.trials)
        self._shared = history.noise**2 / history.reference_s * np.outer(is_own, is_own)

    @staticmethod
    def _time_slope(knob: str, signature: Signature) -> float:
        if not SERVES[knob]:
            return UNNEEDED_SLOPE
        if signature.needs:
            return UNNEEDED_SLOPE if SERVES[knob].isdisjoint(signature.needs) else NEEDED_SLOPE
        return TIME.slope

    def _depths(self, settings: Sequence[Setting]) -> Vector:
        values = np.array([msgspec.structs.astuple(setting) for setting in settings], float).reshape(-1, len(KNOBS))
        depths: Vector = np.log(self._default / values[:, self._columns])
        depths[np.isnan(depths)] = 0.0  # a knob that is left at its default
        return depths

    def predict(self, settings: Sequence[Setting]) -> Prediction:
        depths, count = np.vstack([self._tried, self._depths(settings)]), len(self._tried)
        described = features(depths)
        keys = depths @ np.sqrt(np.arange(2, 2 + depths.shape[1]))
        is_same, changed = keys[:count, None] == keys, np.count_nonzero(depths, axis=1)

        squares = (np.minimum(depths, 1.0) * depths).sum(axis=1)

        def fit(prior: Prior, slopes: Vector, seen: Vector, variance: Vector) -> tuple[Vector, Vector]:
            weighted, own = described @ covariance(prior, depths.shape[1]), (prior.own * changed) ** 2
            kernel, expected = weighted[:count] @ described.T + is_same * own, depths @ slopes + prior.curve * squares
            gains = np.linalg.solve(kernel[:, :count] + self._shared + np.diag(variance), kernel[:, count:])
            spread = (weighted * described).sum(axis=1)[count:] + own[count:] - (gains * kernel[:, count:]).sum(axis=0)
            return np.exp(expected[count:] + (seen - expected[:count]) @ gains), np.sqrt(np.maximum(spread, 0))

        time, time_error = fit(TIME, self._time_slopes, self._time, self._variance + self._stall_variance)
        power_slopes = np.full(depths.shape[1], POWER.slope / depths.shape[1])
        power, power_error = fit(POWER, power_slopes, self._power, self._variance)
        return Prediction(time, power, time_error, power_error)
