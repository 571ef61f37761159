"""What an evaluation found: for each app, for each sweep and scenario, and over all."""

import os
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import msgspec

from earpy.kit.player import Run

VERSION = 1
TOLERANCE = 0.005  # a run this far past its limit is not yet over it


class Score(msgspec.Struct, frozen=True, kw_only=True):
    """Fractions. Every app has the same number of runs, so a mean over runs is one over apps."""

    saving: float
    oracle_saving: float  # of the best mix, in hindsight
    over_limit: float  # share of runs
    interval_coverage: float | None  # of the runs that reported an interval, the share whose true saving is in it
    interval_width: float | None
    slowdown: float
    worst_slowdown: float
    runs: int
    runs_with_interval: int


class GroupScore(Score, frozen=True, kw_only=True):
    sweep: str | None  # None for the simulated apps
    scenario: str


class AppScore(GroupScore, frozen=True, kw_only=True):
    machine: str
    app: str


class Evaluation(Score, frozen=True, kw_only=True):
    version: int = VERSION
    quality: str = "simulated"  # the runs are, even where the apps were measured
    policy: str
    limit: float  # the usual one, for a policy without its own
    seeds: int
    conditions: dict[str, Any]  # by scenario
    groups: list[GroupScore]
    apps: list[AppScore]
    notes: list[str] = []

    def label(self, group: GroupScore) -> str:
        """What tells it from the other groups."""
        sweeps = {str(each.sweep) for each in self.groups}
        if len(sweeps) == 1:
            return group.scenario
        shared_folder = os.path.commonprefix(list(sweeps)).rpartition("/")[0]  # noqa: RUF071
        return str(group.sweep).removeprefix(f"{shared_folder}/") + f", {group.scenario}" * (len(self.conditions) > 1)


def mean_or_none(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def score(runs: Sequence[Run]) -> Score:
    told = [(run.saving, *run.told_interval) for run in runs if run.told_interval]
    return Score(
        saving=fmean(run.saving for run in runs),
        oracle_saving=fmean(run.best_saving for run in runs),
        over_limit=fmean(run.slowdown > run.limit + TOLERANCE for run in runs),
        interval_coverage=mean_or_none([low <= true <= high for true, low, high in told]),
        interval_width=mean_or_none([high - low for _, low, high in told]),
        slowdown=fmean(run.slowdown for run in runs),
        worst_slowdown=max(run.slowdown for run in runs),
        runs=len(runs),
        runs_with_interval=len(told),
    )
