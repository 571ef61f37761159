"""min_energy on measured sweeps, beside the best mix and EAR's rule, and its limit under hardships."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.estimates import Estimate, mean
from benchmarks.results import Figure, figure
from benchmarks.sweep_sets import SweepSet, find_sets, fit_coefficients, spread
from benchmarks.workbench import Workbench
from earpy.core.model_choice import ModelChoice
from earpy.kit.apps import App
from earpy.kit.evaluation import list_cases, play_cases
from earpy.kit.player import Run
from earpy.kit.player_process import Contender
from earpy.kit.scenarios import SCENARIOS, Conditions, simulated_apps
from earpy.kit.scores import score

MOST_UNSAVED_PERCENT = 20.0
MOST_OVER_LIMIT_PERCENT = 1.0
MOST_UNCOVERED_PERCENT = 10.0
HOST_POWER_W = 200.0  # assumed, for one GPU's part of a server
QUICK_APPS, QUICK_HARDSHIP_APPS, HARDSHIP_APPS = 2, 1, 12  # of each set

STEADY = SCENARIOS["steady"]
UNGUARDED = dataclasses.replace(STEADY, is_guarded=False)
MIN_ENERGY = Contender("min_energy")

Played = list[list[Run]]  # by app, then by seed


def play_apps(contender: Contender, apps: Sequence[App], conditions: Conditions, seeds: int) -> Played:
    return play_cases(contender, list_cases({None: apps}, {"benchmark": conditions}), seeds)


def percents(sets: Sequence[Played], field: str) -> list[float]:
    """For each seed, the mean over the sets of the mean over their apps."""
    means = [np.mean([[getattr(run, field) for run in runs] for runs in played], axis=0) for played in sets]
    return [100 * float(each) for each in np.mean(means, axis=0)]


def shares(sets: Sequence[Played], field: str) -> list[float]:
    found = (getattr(score([run for runs in played for run in runs]), field) for played in sets)
    return [100 * share for share in found if share is not None]


def promises(case: str, sets: Sequence[Played], *, is_judged: bool) -> Iterator[Figure]:
    over_limit = Estimate(fmean(shares(sets, "over_limit")))
    yield figure(case, "runs over the limit", "%", over_limit, MOST_OVER_LIMIT_PERCENT if is_judged else None)
    if covered := shares(sets, "interval_coverage"):
        missed = Estimate(100 - fmean(covered))
        yield figure(case, "intervals that miss the saving", "%", missed, MOST_UNCOVERED_PERCENT if is_judged else None)


def savings(case: str, sets: Sequence[Played], target: float | None = None) -> Iterator[Figure]:
    saved, best = percents(sets, "saving"), fmean(percents(sets, "best_saving"))
    yield figure(case, "best mix", "%", Estimate(best))
    yield figure(case, "min_energy saves", "%", mean(saved))
    if best > 0:
        yield figure(
            case, "share of the best mix unsaved", "%", mean([100 - 100 * each / best for each in saved]), target
        )
    yield figure(case, "slowdown", "%", mean(percents(sets, "slowdown")))


def baseline(case: str, name: str, sets: Sequence[Played]) -> Iterator[Figure]:
    yield figure(case, f"{name}: saves", "%", mean(percents(sets, "saving")))
    yield figure(case, f"{name}: runs over the limit", "%", Estimate(fmean(shares(sets, "over_limit"))))


def fitted_baselines(case: str, each: SweepSet, apps: list[App], folder: Path, seeds: int) -> Iterator[Figure]:
    """The second flatters EAR: a site's coefficients come from kernels, not from the program that is being run."""
    for name, is_left_out in (("EAR, fitted to the other apps", True), ("EAR, fitted to all apps", False)):
        played = []
        for number, app in enumerate(apps):
            peers = [peer for peer in each.apps if peer.machine == app.machine and not (is_left_out and peer is app)]
            choice = fit_coefficients(peers, folder / f"{each.name}-{is_left_out}-{number}")
            played += play_apps(Contender("ear_min_energy", choice), [app], UNGUARDED, seeds)
        yield from baseline(case, name, [played])


def measure(workbench: Workbench, data_folder: Path) -> Iterator[Figure]:
    sets, seeds = find_sets(data_folder), workbench.rounds(quick=1, full=6)
    uncalibrated = Contender("ear_min_energy", ModelChoice(coefficients_dir=str(workbench.folder)))
    with_host = dataclasses.replace(STEADY, host_power_w=HOST_POWER_W)
    ours, stepping, hosted = {}, {}, {}
    for each in sets:
        apps = spread(each.apps, QUICK_APPS) if workbench.quick else each.apps
        case = f"{each.name}: {len(apps)} apps, {each.device}"
        ours[each] = play_apps(MIN_ENERGY, apps, STEADY, seeds)
        stepping[each] = play_apps(uncalibrated, apps, UNGUARDED, seeds)
        yield from savings(case, [ours[each]])
        yield from promises(case, [ours[each]], is_judged=False)
        yield from baseline(case, "EAR, no coefficients", [stepping[each]])
        if each.has_counters:
            yield from fitted_baselines(case, each, apps, workbench.folder, seeds)
        if each.device == "GPU":
            hosted[each] = play_apps(MIN_ENERGY, apps, with_host, seeds)
            yield from savings(f"{each.name}, with {HOST_POWER_W:g} W of host", [hosted[each]])
    for device in ("CPU", "GPU", None):
        if members := [each for each in sets if device in (each.device, None)]:
            case = f"Mean over the {len(members)} {device} sets" if device else f"Mean over all {len(members)} sets"
            yield from savings(case, [ours[each] for each in members], None if device else MOST_UNSAVED_PERCENT)
            yield from promises(case, [ours[each] for each in members], is_judged=not device)
            yield from baseline(case, "EAR, no coefficients", [stepping[each] for each in members])
    if hosted:
        yield from savings(f"Mean over the GPU sets, with {HOST_POWER_W:g} W of host", list(hosted.values()))
    yield from hardships(workbench, sets, seeds)
    workbench.notes.append(
        "The apps are measured and the runs simulated: 600 s, 2% noise, a 5% limit. A round is a seed."
    )
    workbench.notes.append("EAR is ear_min_energy with no guard or references. Where no coefficients fit, it steps.")


def hardships(workbench: Workbench, sets: list[SweepSet], seeds: int) -> Iterator[Figure]:
    count = QUICK_HARDSHIP_APPS if workbench.quick else HARDSHIP_APPS
    groups = {each.name: spread(each.apps, count) for each in sets} | {"simulated": spread(simulated_apps(), count)}
    for name, conditions in SCENARIOS.items():
        runs = iter(play_apps(MIN_ENERGY, [app for apps in groups.values() for app in apps], conditions, seeds))
        played = [[next(runs) for _ in apps] for apps in groups.values()]
        case = f"Scenario {name}"
        yield figure(case, "min_energy saves", "%", mean(percents(played, "saving")))
        worst = max(run.slowdown for each in played for runs in each for run in runs)
        yield figure(case, "worst slowdown", "%", Estimate(100 * worst))
        yield from promises(case, played, is_judged=True)
    workbench.notes.append(f"Scenarios are means over the sets and the simulated apps, with at most {count} of each.")
