"""Weighs each window against the references before and after it: time lost, energy saved, and how surely."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from earpy.core.records import Outcome
from earpy.runtime.tuning.evidence import Noise, Sample

GUARD_ERRORS = 2.0
MOST_ENTRIES = 256  # without a reference; far more than the schedule leaves between two
PRIOR_REFERENCES = 4  # the windows' own noise counts as this many, where the references scatter more


class Entry(NamedTuple):
    time_s: float
    span_s: float
    iterations: float
    energy_j: float


class Level(NamedTuple):
    """An iteration at the default setting."""

    iteration_s: float
    iteration_j: float
    seconds: float  # of measurement

    @staticmethod
    def of(sample: Sample) -> "Level":
        return Level(math.exp(sample.time), math.exp(sample.energy), sample.seconds)


@dataclass(slots=True)
class Sums:
    lost_s: float = 0.0
    saved_j: float = 0.0
    # The variances of the two, in units of a one-second window's.
    lost_variance: float = 0.0
    saved_variance: float = 0.0


@dataclass
class Stretch:
    """A loop's windows since its last reference."""

    level: Level  # the phase's, by all its references, until the next one allows better
    anchor: Level
    anchor_time_s: float
    anchor_weight_s: float = 0.0  # of earlier windows that were judged by the anchor
    entries: list[Entry] = field(default_factory=list)
    total: Entry = Entry(0.0, 0.0, 0.0, 0.0)  # noqa: RUF009

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        _, span_s, iterations, energy_j = self.total
        self.total = Entry(0.0, span_s + entry.span_s, iterations + entry.iterations, energy_j + entry.energy_j)


def weigh(sums: Sums, entry: Entry, level: Level) -> None:
    sums.lost_s += entry.span_s - entry.iterations * level.iteration_s
    sums.saved_j += entry.iterations * level.iteration_j - entry.energy_j
    count_error(sums, entry.span_s, level)


def count_error(sums: Sums, variance: float, level: Level) -> None:
    sums.lost_variance += variance
    sums.saved_variance += variance * (level.iteration_j / level.iteration_s) ** 2


class Ledger:
    """Interpolating between references cancels the program's own drift."""

    def __init__(self) -> None:
        self.noise = Noise()
        self._settled = Sums()
        self._open: dict[int, Stretch] = {}
        self._scatter = Sums()  # between one reference and the next, which also shows slow wandering
        self._steps = 0
        self._doubted_s = self._doubted_variance_j2 = 0.0

    def add(self, loop: int, entry: Entry, level: Level) -> None:
        stretch = self._open.setdefault(loop, Stretch(level, level, entry.time_s))
        stretch.level = level
        stretch.add(entry)
        if len(stretch.entries) >= MOST_ENTRIES:
            self.close(loop)

    def add_reference(self, loop: int, time_s: float, sample: Sample, level: Level) -> None:
        after, weight_s = Level.of(sample), 0.0
        if stretch := self._open.get(loop):
            before, gap_s = stretch.anchor, max(time_s - stretch.anchor_time_s, 1e-9)
            for entry in stretch.entries:
                share = min((entry.time_s - stretch.anchor_time_s) / gap_s, 1.0)
                iteration_s = before.iteration_s + share * (after.iteration_s - before.iteration_s)
                iteration_j = before.iteration_j + share * (after.iteration_j - before.iteration_j)
                weigh(self._settled, entry, Level(iteration_s, iteration_j, 0.0))
                weight_s += share * entry.span_s
            before_weight_s = stretch.anchor_weight_s + stretch.total.span_s - weight_s
            count_error(self._settled, before_weight_s**2 / before.seconds, before)
            per_second = 1 / before.seconds + 1 / after.seconds
            self._scatter.lost_variance += math.log(after.iteration_s / before.iteration_s) ** 2 / per_second
            self._scatter.saved_variance += math.log(after.iteration_j / before.iteration_j) ** 2 / per_second
            self._steps += 1
        self._open[loop] = Stretch(level, after, time_s, weight_s)

    def close(self, loop: int) -> None:
        """No later reference will be of the same phase."""
        if stretch := self._open.pop(loop, None):
            self._weigh_open(self._settled, stretch)

    def add_estimate(self, lost_s: float, saved_j: float = 0.0) -> None:
        """For time that says nothing of its own."""
        self._settled.lost_s += lost_s
        self._settled.saved_j += saved_j

    def add_doubt(self, lost_s: float, wasted_j: float) -> None:
        """For what may or may not have been lost beyond what is booked. The guard counts all, the outcome half."""
        self.add_estimate(lost_s / 2, -wasted_j / 2)
        self._doubted_s += lost_s / 2
        self._doubted_variance_j2 += (wasted_j / 2) ** 2

    @staticmethod
    def _weigh_open(sums: Sums, stretch: Stretch) -> None:
        weigh(sums, stretch.total, stretch.level)
        count_error(sums, stretch.anchor_weight_s**2 / stretch.anchor.seconds, stretch.anchor)
        # The level's references have also judged the windows before these, so the errors add in full.
        judged_s = max(stretch.level.seconds - stretch.anchor.seconds, 0.0)
        shared = 2 * stretch.total.span_s * math.sqrt(sums.lost_variance / stretch.level.seconds) * bool(judged_s)
        count_error(sums, stretch.total.span_s**2 / stretch.level.seconds + shared, stretch.level)

    def _sums(self) -> Sums:
        settled = self._settled
        sums = Sums(settled.lost_s, settled.saved_j, settled.lost_variance, settled.saved_variance)
        for stretch in self._open.values():
            self._weigh_open(sums, stretch)
        return sums

    def _margin(self, errors: float, variance: float, noise: float, scatter: float) -> float:
        """Widened as Student's is while the noise is known from few windows."""
        noise = max(noise, (PRIOR_REFERENCES * noise + scatter) / (PRIOR_REFERENCES + self._steps))
        return errors * (1 + 2 / self.noise.windows) * math.sqrt(variance * noise)

    def lost_at_most_s(self) -> float:
        sums = self._sums()
        margin_s = self._margin(GUARD_ERRORS, sums.lost_variance, self.noise.time, self._scatter.lost_variance)
        return max(sums.lost_s, 0.0) + self._doubted_s + margin_s

    def outcome(self) -> Outcome:
        sums = self._sums()
        margin_j = self._margin(1.96, sums.saved_variance, self.noise.energy, self._scatter.saved_variance)
        margin_j = math.hypot(margin_j, 1.96 * math.sqrt(self._doubted_variance_j2))
        return Outcome(saved_j=sums.saved_j, saved_margin_j=margin_j, lost_s=sums.lost_s)
