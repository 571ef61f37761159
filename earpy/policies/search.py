"""Searches all knobs online for the cheapest mix of two settings within the slowdown limit.

It plays the mix that would be best if every doubt turned out well. Either that is right, or the doubt shrinks.
"""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from earpy.core.policy import Decision, History, Policy
from earpy.core.signature import Setting, Signature
from earpy.models.mix import Vector, best_mix
from earpy.models.online import Response

OPTIMISM = 1.2  # standard errors
LEAST_GAIN = 0.005  # a hope smaller than this is not worth leaving the default for
LEAST_IMPROVEMENT = 0.002  # or changing the choice
SURE_ERROR = 0.015
PATIENCE, LONGEST_PATIENCE = 0.1, 12  # a choice stands for this share of the phase's windows so far
MOST_STEPS = 24
REMEMBERED_PHASES = 64


class Choice(NamedTuple):
    decision: Decision
    default: Setting
    windows: int  # of this phase, when it was made
    stands_for: int


def thinned(steps: tuple[int, ...], default: int) -> list[int]:
    slower = [step for step in steps if step < default]
    return [default, *slower[:: -(-len(slower) // MOST_STEPS) or 1]]


def candidates(history: History, anchors: list[Setting]) -> list[Setting]:
    """The default first; then what was tried, and each knob's steps with the others as in an anchor."""
    settings = [history.default, *anchors, *(trial.setting for trial in (*history.trials, *history.remembered))]
    for knob, steps in history.steps.items():
        for anchor in {anchor.replace(**{knob: None}): None for anchor in (history.default, *anchors)}:
            settings += [anchor.replace(**{knob: step}) for step in thinned(steps, getattr(history.default, knob))]
    return list(dict.fromkeys(settings))


class Search(Policy):
    aim: ClassVar[str]  # what `cost` is, for the job's user

    def __init__(self) -> None:
        self._choices: dict[int, Choice] = {}
        self._windows: dict[int, int] = {}

    @abstractmethod
    def cost(self, time: Vector, power: Vector) -> Vector:
        """Of an iteration, from ratios to the default setting."""

    def decide(self, signature: Signature, history: History) -> Decision:
        if history.phase not in self._windows and len(self._windows) >= REMEMBERED_PHASES:
            self._choices, self._windows = {}, {}
        windows = self._windows[history.phase] = self._windows.get(history.phase, 0) + 1
        last = self._choices.get(history.phase)
        if last and last.default != history.default:
            last = None
        if last and history.trials and windows < last.windows + last.stands_for:
            return last.decision
        decision, is_sure = self._choose(signature, history, last.decision if last else None)
        stands_for = min(int(PATIENCE * windows), LONGEST_PATIENCE) if is_sure else 1
        self._choices[history.phase] = Choice(decision, history.default, windows, stands_for)
        return decision

    def _choose(self, signature: Signature, history: History, last: Decision | None) -> tuple[Decision, bool]:
        default, longest = history.default, 1 + history.limit
        if not history.trials and (start := self._remembered_best(history)):
            return Decision(start, "starting from what this program needed last time"), False
        anchors = [last.setting, last.fallback or last.setting] if last else []
        settings = candidates(history, anchors)
        expected = Response(history, signature).predict(settings)
        # A lower setting may seem faster than the default, but that is not hoped for.
        time = np.maximum(expected.time * (1 - OPTIMISM * expected.time_error), np.minimum(expected.time, 1.0))
        cost = self.cost(time, expected.power * np.exp(-OPTIMISM * expected.power_error))
        hope = best_mix(time, cost, longest)
        if hope.cost > 1 - LEAST_GAIN:
            return Decision(default, f"no other setting lowers {self.aim} within the {history.limit:.1%} limit"), True

        chosen = [hope.slow, hope.fast]
        if anchors:
            kept = [settings.index(anchor) for anchor in anchors]
            if time[kept].min() <= longest and best_mix(time[kept], cost[kept], longest).cost < (
                hope.cost + LEAST_IMPROVEMENT
            ):
                chosen = kept
        slow, fast = (settings[index] for index in chosen)
        # A probe that the limit does not allow yet is better made shallower, by the guard, than put off.
        fallback = fast if fast != slow and history.trials else None
        if np.hypot(expected.time_error, expected.power_error)[chosen].max() > SURE_ERROR:
            return Decision(slow, f"trying {slow.describe(default)}", fallback), False
        time = expected.time[chosen]
        mix = best_mix(time, self.cost(time, expected.power[chosen]), max(longest, time.min()))
        reason = f"expects {1 - mix.cost:.1%} less {self.aim}, {mix.time - 1:.1%} slower"
        return Decision(slow, reason + (f", mixed with {fast.describe(default)}" if fallback else ""), fallback), True

    def _remembered_best(self, history: History) -> Setting | None:
        if not history.remembered:
            return None
        time, power = np.array([(1, 1), *((1 + t.slowdown, t.power_ratio) for t in history.remembered)]).T
        best = best_mix(time, self.cost(time, power), 1 + history.limit)
        return history.remembered[best.slow - 1].setting if best.slow else None
