"""Follows one loop: tells a stall from a change of phase, and books each window where it belongs."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from earpy.core.signature import Setting, Signature
from earpy.core.turns import Turn
from earpy.runtime.tuning.evidence import DEFAULT, Phase, Sample, sample_of
from earpy.runtime.tuning.guard import least_speed
from earpy.runtime.tuning.ledger import MOST_ENTRIES, Entry, Ledger, Level
from earpy.runtime.tuning.schedule import LONG_WINDOW_S

REMEMBERED_PHASES = 8
MOST_DOUBTS = 2  # then a reference must say what has changed
LOSS_TOLERANCE = 0.05
SHORTEST_HIDING_S = 2.5  # a young job has little slack, and would do nothing but take references
MOST_MISSED_REFERENCES = 2  # in a row, as when the sensor has died; then nothing says what a setting costs
MOST_ODD_REFERENCES = 4  # a program that never settles is taken as it comes


class Surprise(NamedTuple):
    change: Setting
    sample: Sample
    entry: Entry
    worst_loss: float  # that the setting could be to blame for


@lru_cache(256)
def change_of(setting: Setting, default: Setting) -> Setting:
    return Setting(**{knob: value for knob, value in setting.values().items() if value != getattr(default, knob)})


def loss_against(level: Sample, entry: Entry) -> float:
    return 1 - entry.iterations * math.exp(level.time) / entry.span_s


class Phases:
    def __init__(self, loop: int, ledger: Ledger, numbers: Iterator[int]) -> None:
        self._loop, self._ledger, self._numbers = loop, ledger, numbers
        self.known: list[Phase] = []  # the current one last
        self._surprises: list[Surprise] = []  # the latest windows, not yet booked
        self._unconfirmed: deque[Surprise] = deque(maxlen=MOST_ENTRIES)  # booked since the last reference
        self._missed_references = 0
        self.is_outdated = False  # until the next reference
        self._doubts: Counter[Setting] = Counter()
        self._odd_references: list[Sample] = []
        self._power_w = 0.0  # of the last window

    @property
    def needs_reference(self) -> bool:
        is_in_doubt = len(self._surprises) >= MOST_DOUBTS or MOST_DOUBTS in self._doubts.values()
        is_blind = self.is_outdated or self._missed_references >= MOST_MISSED_REFERENCES
        return not self.known or is_in_doubt or is_blind or bool(self._odd_references)

    def worst_loss(self, setting: Setting, default: Setting) -> float:
        """Turbo, or a clock that falls short of the request, can cost more than the clocks' ratio."""
        if setting == default:
            return 0.0
        return max(1 - least_speed(setting, default), self.known[-1].loss(change_of(setting, default)))

    def unbooked_loss_s(self) -> float:
        return sum(
            odd.entry.span_s * max(loss_against(self.known[-1].level(), odd.entry), odd.worst_loss)
            for odd in self._surprises
        )

    def hidden_loss_s(self) -> float:
        """The most that the windows since the last reference can have lost beyond what they showed."""
        if sum(seen.entry.span_s for seen in self._unconfirmed) < SHORTEST_HIDING_S:
            return 0.0
        level = self.known[-1].level()
        return sum(
            seen.entry.span_s * (seen.worst_loss - loss_against(level, seen.entry)) for seen in self._unconfirmed
        )

    def learn(self, turn: Turn) -> None:
        window, choices = turn.window, turn.situation.choices
        signature, sample = window.signature, sample_of(window.signature)
        time_s, span_s, iterations = turn.situation.age_s + window.span_s / 2, window.span_s, window.iterations
        is_sound = bool(sample) and window.is_reference
        if window.is_reference:
            self._missed_references = 0 if sample else self._missed_references + 1
        if sample and signature and window.is_reference:
            is_sound = self._learn_reference(time_s, sample, signature, choices.is_whole_job)
            # What remains is the change of setting, which is tuning's cost too.
            span_s -= math.exp(sample.time) * (signature.iterations or 0.0)
            iterations -= signature.iterations or 0.0
        if not self.known:
            return
        phase, worst_loss = self.known[-1], self.worst_loss(window.setting, choices.default)
        self._ledger.add_estimate(window.unmeasured_s * worst_loss)
        change = change_of(window.setting, choices.default)
        shown = sample or phase.level(change if change in phase.means else DEFAULT)
        power_w = signature and signature.power_w  # known even where no whole iteration was
        before_w, self._power_w = self._power_w, power_w or math.exp(shown.energy - shown.time)
        carried_j = window.carried_s * (before_w - self._power_w) if before_w else 0.0
        entry = Entry(time_s, span_s, iterations, span_s * self._power_w + carried_j)
        if span_s <= 1e-6 or (window.is_reference and not is_sound):
            return
        if sample and not window.is_reference:
            self._learn_tuned(Surprise(change, sample, entry, worst_loss), choices.is_whole_job)
        elif choices.is_whole_job and change == DEFAULT and not phase.tuned_s:
            return  # nothing has been changed yet
        else:
            self._ledger.add(self._loop, entry, Level.of(phase.level()))

    def _learn_tuned(self, seen: Surprise, is_whole_job: bool) -> None:
        phase, noise, (change, sample, entry, worst_loss) = self.known[-1], self._ledger.noise, seen
        if is_whole_job and change in phase.means:
            residual = phase.residual(change, sample)
            is_surprise = noise.is_surprise(*residual)
            noise.add(*residual)
            if not is_surprise:
                phase.follow_drift(change, sample, noise)
        else:  # how slow a window may be depends on the other nodes too
            slowdown, _, per_second = phase.residual(DEFAULT, sample)
            slowest = -math.log(1 - worst_loss) if is_whole_job else math.inf
            is_surprise = noise.is_surprise(slowdown - min(max(slowdown, 0.0), slowest), 0.0, per_second)
        if is_surprise:
            self._doubts[change] = min(self._doubts[change] + 1, MOST_DOUBTS)
            self._surprises.append(seen)
            return
        self.book_surprises()
        self._doubts.pop(change, None)
        if change != DEFAULT:
            phase.add(change, sample)
            self._unconfirmed.append(seen)
        self._ledger.add(self._loop, entry, Level.of(phase.level()))

    def _learn_reference(self, time_s: float, sample: Sample, signature: Signature, is_whole_job: bool) -> bool:
        noise = self._ledger.noise
        alike = [phase for phase in self.known if not noise.is_surprise(*phase.residual(DEFAULT, sample))]
        if self.known and not self._odd_references and not self._surprises:
            noise.add(*self.known[-1].residual(DEFAULT, sample))
        if alike and alike[-1] is self.known[-1]:
            phase = alike[-1]
            self._believe_repeats(phase)
            phase.follow_drift(DEFAULT, sample, noise)
            phase.add(DEFAULT, sample)
        elif alike:
            phase = min(alike, key=lambda phase: abs(phase.residual(DEFAULT, sample)[0]))
            phase.add(DEFAULT, sample)
            self._move_to(phase)
        elif self.known and is_whole_job and not self._is_repeated(sample):
            self._odd_references.append(sample)
            return False
        else:
            phase = Phase(next(self._numbers), sample, signature)
            self._move_to(phase)
        self._odd_references.clear()
        self._unconfirmed.clear()
        self.is_outdated = False
        phase.signature = signature
        self._ledger.add_reference(self._loop, time_s, sample, Level.of(phase.level()))
        return True

    def _is_repeated(self, sample: Sample) -> bool:
        if not self._odd_references:
            return False
        last = self._odd_references[-1]
        residual = sample.time - last.time, sample.energy - last.energy, 1 / sample.seconds + 1 / last.seconds
        self._ledger.noise.add(*residual)
        return len(self._odd_references) >= MOST_ODD_REFERENCES or not self._ledger.noise.is_surprise(*residual)

    def _believe_repeats(self, phase: Phase) -> None:
        """The default runs as before, so a setting that surprised twice really does so."""
        repeated = {odd.change: odd for odd in self._surprises if self._doubts[odd.change] >= MOST_DOUBTS}
        for change, odd in repeated.items():
            if change == DEFAULT:
                continue
            if phase.is_established(change):
                if loss_against(phase.level(), odd.entry) > odd.worst_loss + LOSS_TOLERANCE:
                    continue  # a long stall
                for outdated in phase.means.keys() - {DEFAULT}:
                    phase.forget(outdated)
            phase.forget(change)
            phase.add(change, odd.sample)
        self.book_surprises()
        self._doubts = Counter({change: count for change, count in self._doubts.items() if count < MOST_DOUBTS})

    def book_surprises(self) -> None:
        """As stalls, such as a file system's: charged as far as the setting could be to blame."""
        for odd in self._surprises:
            phase = self.known[-1]
            loss = loss_against(phase.level(), odd.entry)
            is_one_off = phase.tuned_s and self._doubts[odd.change] < MOST_DOUBTS and odd.entry.span_s < LONG_WINDOW_S
            if phase.is_established(odd.change) or is_one_off or loss < 0:
                booked = max(min(loss, odd.worst_loss), phase.loss(odd.change))
                self._book(odd, phase, booked)
                if loss < phase.loss(odd.change) or len(self._surprises) > 1:  # no stall: a phase that came and went
                    self._doubt(odd.entry, phase, odd.worst_loss - booked)
            else:
                self._ledger.add(self._loop, odd.entry, Level.of(phase.level()))
        self._surprises.clear()

    def book_unseen(self, span_s: float) -> None:
        """Its power is known, but not how much work it did."""
        if self._power_w:
            level = self.known[-1].level()
            self._ledger.add_doubt(0.0, span_s * (self._power_w - math.exp(level.energy - level.time)))

    def _book(self, odd: Surprise, phase: Phase, loss: float) -> None:
        level = phase.level()
        shown = phase.level(odd.change) if odd.change in phase.means else odd.sample
        power_ratio = math.exp(shown.energy - shown.time - level.energy + level.time)
        self._ledger.add_estimate(odd.entry.span_s * loss, odd.entry.energy_j * ((1 - loss) / power_ratio - 1))

    def _doubt(self, entry: Entry, phase: Phase, loss: float) -> None:
        level, lost_s = phase.level(), entry.span_s * max(loss, 0.0)
        self._ledger.add_doubt(lost_s, lost_s * math.exp(level.energy - level.time))

    def _doubt_unconfirmed(self, phase: Phase) -> None:
        """A phase of shorter iterations that a setting stretches more looks like no change, until a reference."""
        surprising, lost_s, wasted_j = {odd.change for odd in self._surprises}, 0.0, 0.0
        for seen in reversed(self._unconfirmed):
            before, loss = self.known[-1].level(), loss_against(phase.level(), seen.entry)
            if seen.change in surprising or not -LOSS_TOLERANCE <= loss <= seen.worst_loss + LOSS_TOLERANCE:
                break
            hidden_s = seen.entry.span_s * max(min(loss, seen.worst_loss) - loss_against(before, seen.entry), 0.0)
            lost_s, wasted_j = lost_s + hidden_s, wasted_j + hidden_s * math.exp(before.energy - before.time)
        self._ledger.add_doubt(lost_s, wasted_j)

    def _move_to(self, phase: Phase) -> None:
        self._ledger.close(self._loop)
        self._doubt_unconfirmed(phase)
        if self._surprises:  # the first spans the change, and the others are the new phase's
            first, *later = self._surprises
            losses = [min(loss_against(phase.level(), odd.entry), first.worst_loss) for odd in later]
            is_known = bool(later) or first.change in phase.means
            losses += [self.known[-1].loss(first.change), phase.loss(first.change) if is_known else first.worst_loss]
            self._book(first, self.known[-1], max(losses))
            for odd in later:
                self._book(odd, phase, max(loss_against(phase.level(), odd.entry), 0.0))
        self._surprises.clear()
        self._doubts.clear()
        self.known = [*(known for known in self.known[-REMEMBERED_PHASES:] if known is not phase), phase]
