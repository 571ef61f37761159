"""A job in modelled time: what it truly does, and what its nodes' instruments show of that."""

import math
import random
from bisect import bisect
from typing import NamedTuple

from earpy.core.loops import Progress
from earpy.core.signature import Setting
from earpy.kit.apps import App
from earpy.kit.scenarios import Conditions

PACES = (1.0, 0.7, 1.4, 0.9)  # of the compute-bound phases; the first looks like the program's own at the default
LONGEST_STALL_S = 0.3


class Effect(NamedTuple):
    stretch: float
    power_w: float


class Node:
    def __init__(self, load: float, setting: Setting) -> None:
        self.load, self.setting = load, setting
        self.shown_j = self.waited_s = 0.0
        self.past: list[tuple[float, float]] = [(0.0, 0.0)]  # time and shown_j, for a meter that lags


class World:
    def __init__(self, app: App, conditions: Conditions, dice: random.Random) -> None:
        self.app, self.conditions, self._dice = app, conditions, dice
        self.nodes = [Node(load, app.default) for load in conditions.node_loads]
        self.now_s = self.work_s = self.energy_j = self.default_energy_j = 0.0
        self.progress = Progress(0, 0, 0.0, conditions.iteration_s)
        self._iterations = 0.0  # as noise lets them appear
        self._effects: dict[tuple[Setting, bool], Effect] = {}
        self._still_until_s = 0.0
        self._drift = conditions.drift * dice.choice((-1, 1))
        self._phase_ends_s: list[float] = []
        while conditions.phase_s and sum(self._phase_ends_s[-1:]) < conditions.seconds:
            self._phase_ends_s.append(sum(self._phase_ends_s[-1:]) + conditions.phase_s * dice.uniform(0.5, 1.5))
        self._default_w = self.effect(app.default, False).power_w

    @property
    def is_done(self) -> bool:
        return self.work_s >= self.conditions.seconds - 1e-9

    def achieved(self, setting: Setting) -> Setting:
        if shortfall := self.conditions.shortfall:
            lowered = {
                knob: value for knob, value in setting.values().items() if value < getattr(self.app.default, knob)
            }
            fallen = {
                knob: max((step for step in self.app.steps[knob] if step <= value * (1 - shortfall)), default=value)
                for knob, value in lowered.items()
            }
            setting = setting.replace(**fallen)
        return self.app.nearest(setting)

    def effect(self, setting: Setting, is_compute_bound: bool) -> Effect:
        if (setting, is_compute_bound) not in self._effects:
            default, achieved = self.app.default, self.achieved(setting)
            point = self.app.points[achieved]
            stretch = point.time_s / self.app.points[default].time_s
            if is_compute_bound:
                stretch = max(stretch, *(value / getattr(achieved, knob) for knob, value in default.values().items()))
            self._effects[setting, is_compute_bound] = Effect(stretch, point.power_w + self.conditions.host_power_w)
        return self._effects[setting, is_compute_bound]

    def switch(self, node: Node, setting: Setting) -> None:
        if setting != node.setting:
            node.setting, self._still_until_s = setting, max(self._still_until_s, self.now_s + self.conditions.switch_s)

    def run_until(self, time_s: float) -> None:
        while self.now_s < time_s - 1e-12 and not self.is_done:
            is_still = self.now_s < self._still_until_s - 1e-12
            self._step(min(time_s, self._still_until_s) - self.now_s if is_still else time_s - self.now_s, is_still)

    def _step(self, span_s: float, is_still: bool) -> None:
        conditions, dice = self.conditions, self._dice
        phase = bisect(self._phase_ends_s, self.work_s + 1e-9)
        effects = [self.effect(node.setting, bool(phase % 2)) for node in self.nodes]
        stretch = max(node.load * effect.stretch for node, effect in zip(self.nodes, effects, strict=True))
        speed = 0.0 if is_still else 1 / stretch
        if speed:
            end_s = min([conditions.seconds, *self._phase_ends_s[phase : phase + 1]])
            span_s = min(span_s, (end_s - self.work_s) / speed)
        # Another program's stall costs the same at any setting, so it is work that shows no iterations.
        stalled_s = 0.0
        if conditions.stalls_per_s and speed and dice.random() < conditions.stalls_per_s * span_s:
            stalled_s = min(dice.uniform(0, LONGEST_STALL_S), span_s)
        work_s = (span_s - stalled_s) * speed + stalled_s

        blur_s = conditions.noise * math.sqrt(span_s)
        pace = (PACES[phase // 2 % len(PACES)] if phase % 2 else 1.0) * (
            1 + self._drift * self.work_s / conditions.seconds
        )
        period_s = conditions.iteration_s * pace
        self._count(span_s, speed * max(span_s - stalled_s + dice.gauss(0, blur_s), 0.0) / period_s, period_s * stretch)
        self.now_s, self.work_s = self.now_s + span_s, self.work_s + work_s
        for node, effect in zip(self.nodes, effects, strict=True):
            self.energy_j += effect.power_w * span_s
            self.default_energy_j += self._default_w * work_s
            node.shown_j += effect.power_w * max(span_s + dice.gauss(0, blur_s), 0.0)
            node.waited_s += span_s * (1 - node.load * effect.stretch * speed)
            if conditions.meter_lag_s:
                node.past.append((self.now_s, node.shown_j))

    def _count(self, span_s: float, iterations: float, period_s: float) -> None:
        before, self._iterations = self._iterations, self._iterations + iterations
        if (whole := math.floor(self._iterations)) > self.progress.iterations:
            self.progress = Progress(0, whole, self.now_s + span_s * (whole - before) / iterations, period_s)
