"""Finds a model's error on programs that were left out of its fit."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Literal

import msgspec

from earpy.core.errors import EarpyError
from earpy.core.model import Model, Projection, Samples
from earpy.core.policy import History, Trial
from earpy.core.signature import KNOBS, Setting, Signature

MOST_FOLDS = 10
DOUBTFUL_ERROR, POOR_ERROR = 0.04, 0.08  # the levels at which EAR's tools warn
TRIAL_S = 10.0
MOST_TRIALS = 8

Verdict = Literal["good", "doubtful", "poor", "unknown"]


class Errors(msgspec.Struct, frozen=True):
    """Mean absolute errors of projections from the default setting, as fractions. None if there were none."""

    time: float | None
    power: float | None
    energy: float | None
    worst: float | None  # of any one time or power
    projected: int
    asked: int

    @property
    def verdict(self) -> Verdict:
        if self.time is None or self.power is None:
            return "unknown"
        error = max(self.time, self.power)
        return "good" if error < DOUBTFUL_ERROR else "doubtful" if error < POOR_ERROR else "poor"


Miss = Projection | None  # what was projected, over what was measured


def folds_of(samples: Samples) -> list[list[str]]:
    """The programs to leave out together."""
    if len(samples) < 2:
        raise EarpyError(f"learning needs two programs that ran at two settings or more, and there are {len(samples)}")
    names = list(samples)
    return [names[first::MOST_FOLDS] for first in range(min(len(names), MOST_FOLDS))]


def left_out_misses(make_model: Callable[[], Model], samples: Samples, left_out: list[str]) -> dict[str, list[Miss]]:
    model = make_model()
    model.fit({name: runs for name, runs in samples.items() if name not in left_out})
    if model.needs_fitting:  # it is the stored model that policies will get
        content, model = model.dump(), make_model()
        model.restore(content)
    return {name: list(misses_of(model, samples[name])) for name in left_out}


def misses_of(model: Model, runs: list[Signature]) -> Iterator[Miss]:
    """A model that learns from the running job is shown some settings as its trials, and asked for the others."""
    reference, others = runs[0], sorted(runs[1:], key=lambda run: list(setting_of(run).values().values()))
    shown = others[:: max(2, math.ceil(len(others) / MOST_TRIALS))] if model.uses_trials else []
    asked = [run for run in others if run not in shown]
    projections = model.project(reference, [setting_of(run) for run in asked], history_of(runs, shown[::-1]))
    for run, projection in zip(asked, projections, strict=True):
        truth = measured(run, reference)
        if projection and math.isfinite(projection.energy):
            yield Projection(projection.time / truth.time, projection.power / truth.power)
        else:
            yield None


def summarise(misses: list[Miss]) -> Errors:
    rows = [[abs(ratio - 1) for ratio in (miss.time, miss.power, miss.energy)] for miss in misses if miss]
    if not rows:
        return Errors(None, None, None, None, 0, len(misses))
    time, power, energy = map(fmean, zip(*rows, strict=True))
    return Errors(time, power, energy, max(max(row[:2]) for row in rows), len(rows), len(misses))


def setting_of(run: Signature) -> Setting:
    assert run.setting
    return run.setting


def measured(run: Signature, reference: Signature) -> Projection:
    assert run.iteration_s and run.power_w and reference.iteration_s and reference.power_w
    return Projection(run.iteration_s / reference.iteration_s, run.power_w / reference.power_w)


def history_of(runs: list[Signature], shown: list[Signature]) -> History:
    reference, default = runs[0], setting_of(runs[0])
    knobs = [knob for knob in KNOBS if knob in default.values()]
    steps = {knob: tuple(sorted({getattr(run.setting, knob) for run in runs}, reverse=True)) for knob in knobs}
    first = knobs[0]
    settings = [default.replace(**{first: step}) for step in steps[first] if step <= getattr(default, first)]
    truths = {setting_of(run): measured(run, reference) for run in shown}
    trials = [Trial(setting, 1, truth.time - 1, truth.power, TRIAL_S) for setting, truth in truths.items()]
    return History(default, settings, math.inf, trials, default, steps, reference=reference, reference_s=TRIAL_S)
