"""Holds the slowdown limit, whatever a policy chooses, and whenever the job ends."""

from collections.abc import Callable
from functools import lru_cache

from earpy.core.policy import Decision
from earpy.core.signature import KNOBS, Setting
from earpy.core.turns import Choices

OTHERS_RESERVE = 0.4  # of a window: what a mix leaves unspent, for nodes that wait and can slow down for free


def knob_speed(knob: str, value: int, default: int) -> float:
    """Of a program that waits for this knob alone. Under a power limit, static power takes a growing share."""
    return min(value / default, 1.0) ** (2 if KNOBS[knob].is_power_limit else 1)


@lru_cache(256)
def least_speed(setting: Setting, default: Setting) -> float:
    return min(knob_speed(knob, getattr(setting, knob), value) for knob, value in default.values().items())


def on_offer(wanted: Setting, choices: Choices, *, may_exceed_default: bool) -> Setting:
    """Each knob rounded up to a step."""
    values = {}
    for knob, steps in choices.steps.items():
        default, value = getattr(choices.default, knob), getattr(wanted, knob)
        if value is None or value == default or (value > default and not may_exceed_default):
            values[knob] = default
        else:
            values[knob] = min((step for step in (*steps, default) if step >= value), default=max(steps[0], default))
    return Setting(**values)


def affordable_loss(limit: float, elapsed_s: float, lost_s: float, window_s: float) -> float:
    """The share of the next window that may be lost, with the whole run still within its limit at the end of it."""
    return (limit / (1 + limit) * (elapsed_s + window_s) - lost_s) / window_s


def guard(decision: Decision, choices: Choices, loss: float, worst_loss: Callable[[Setting], float]) -> Setting:
    """The choice, else its fallback, else the slowest setting towards the default that can lose at most `loss`.

    Whatever the loop did so far, the program may turn to pure computing at once, so each is judged at its worst.
    """
    last = decision.fallback or decision.setting
    reserve = OTHERS_RESERVE if decision.fallback and not choices.is_whole_job else 0.0
    if worst_loss(decision.setting) + reserve <= loss:
        return decision.setting
    if last == choices.default or worst_loss(last) <= loss:
        return last
    values = {}
    for knob, steps in choices.steps.items():
        default, wanted = getattr(choices.default, knob), getattr(last, knob)
        allowed = (step for step in steps if step >= wanted and 1 - knob_speed(knob, step, default) <= loss)
        values[knob] = min(allowed, default=default)
    raised = Setting(**values)
    return raised if worst_loss(raised) <= loss else choices.default
