"""The pilot, the guard and the searching policies on simulated programs, in modelled time."""

import random
from dataclasses import replace
from statistics import mean

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpy.core.policy import Decision, Policy
from earpy.core.signature import Setting, Signature
from earpy.core.turns import Choices, Situation, Turn, Window
from earpy.kit.apps import App, Point
from earpy.kit.player import ModelledRig, fly, play
from earpy.kit.scenarios import SCENARIOS, Conditions, simulated_apps
from earpy.kit.world import World
from earpy.policies.energy_delay import EnergyDelay
from earpy.policies.min_energy import MinEnergy
from earpy.runtime.tuning.schedule import START_SPREAD_S, Schedule
from earpy.runtime.tuning.tuner import Terms, Tuner

APPS = {app.name: app for app in simulated_apps()}
STEPS_KHZ = tuple(range(3_000_000, 900_000, -100_000))
CHOICES = Choices(Setting(STEPS_KHZ[0]), {"cpu_khz": STEPS_KHZ})


def clock_app(compute_share, static_share=0.55):
    points = {}
    for khz in STEPS_KHZ:
        clock = khz / STEPS_KHZ[0]
        points[Setting(khz)] = Point(1 + compute_share * (1 / clock - 1), static_share + (1 - static_share) * clock**2)
    return App("test", f"share {compute_share}", points)


class Erratic(Policy):
    def __init__(self, seed=0):
        self.random = random.Random(seed)

    def decide(self, signature, history):
        wild = {knob: self.random.randrange(0, steps[0]) for knob, steps in history.steps.items()}
        return Decision(Setting(**wild), "whim", self.random.choice([None, history.settings[-1]]))


class Slowest(Policy):
    def decide(self, signature, history):
        return Decision(history.settings[-1], "as slow as it gets")


class Watcher(MinEnergy):
    def __init__(self):
        super().__init__()
        self.seen = []

    def decide(self, signature, history):
        self.seen.append((history.phase, len(history.trials)))
        return super().decide(signature, history)


@settings(max_examples=40, deadline=None)
@given(st.floats(0, 1), st.floats(0.005, 0.3), st.sampled_from([0.001, 0.1, 3]), st.floats(1, 100), st.integers(0, 999))
def test_the_limit_holds_whenever_the_job_ends_whatever_a_policy_chooses(share, limit, iteration_s, seconds, seed):
    conditions = Conditions(seconds=seconds, noise=0, limit=limit, iteration_s=iteration_s)
    assert play(Erratic(seed), clock_app(share), conditions, seed).slowdown <= limit + 1e-9


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("policy", [MinEnergy, Slowest])
def test_the_limit_holds_in_every_scenario(policy, scenario):
    conditions = SCENARIOS[scenario]
    conditions = conditions if conditions.iteration_s > 1 else replace(conditions, seconds=min(conditions.seconds, 150))
    for name in ("mixed", "compute-bound", "gpu-compute-bound"):
        run = play(policy(), APPS[name], conditions, seed=1)
        assert run.failure is None
        assert run.slowdown <= 0.055, name


def test_the_limit_holds_where_turbo_makes_a_step_cost_more_than_its_size():
    app = App("test", "turbo", {Setting(2_401_000): Point(1, 200), Setting(2_400_000): Point(1.3, 120)})
    for conditions in (Conditions(seconds=60), Conditions(iteration_s=20)):
        assert play(Slowest(), app, conditions, seed=0).slowdown <= 0.055


@pytest.mark.parametrize("name", ["memory-bound", "mixed", "cache-bound", "gpu-memory-bound"])
def test_min_energy_gets_most_of_the_best_mix(name):
    runs = [play(MinEnergy(), APPS[name], Conditions(), seed) for seed in range(3)]
    assert mean(run.saving for run in runs) > 0.65 * runs[0].best_saving


def test_mixing_saves_where_no_single_setting_is_within_the_limit():
    app = App("test", "coarse", {Setting(2_250_000): Point(1, 200), Setting(2_000_000): Point(1.12, 150)})
    run = play(MinEnergy(), app, Conditions(), seed=0)
    assert run.saving > 0.85 * run.best_saving > 0.05
    assert run.decisions[-1].fallback == app.default


def test_where_nothing_can_be_saved_it_goes_back_to_the_default():
    runs = [play(MinEnergy(), clock_app(1.0, static_share=0.9), Conditions(), seed) for seed in range(5)]
    assert mean(run.saving for run in runs) > -0.005
    assert mean(run.slowdown for run in runs) < 0.01
    assert sum("no other setting" in run.decisions[-1].reason for run in runs) >= 4


def test_energy_delay_keeps_time_that_buys_too_little():
    app = App("test", "poor bargain", {Setting(2_400_000): Point(1, 100), Setting(2_200_000): Point(1.04, 94)})
    quiet = Conditions(noise=0.003)
    assert play(MinEnergy(), app, quiet, seed=0).slowdown > 0.03
    assert play(EnergyDelay(), app, quiet, seed=0).slowdown < 0.005


def test_a_phase_that_returns_finds_its_trials():
    watcher = Watcher()
    play(watcher, clock_app(0.1), Conditions(phase_s=60, noise=0.005), seed=0)
    entries = [after for before, after in zip(watcher.seen, watcher.seen[1:], strict=False) if before[0] != after[0]]
    assert 1 < len({phase for phase, _ in watcher.seen}) < len(entries)
    assert any(trials > 0 for _, trials in entries)


def test_the_last_run_gives_a_short_one_a_head_start():
    app = APPS["memory-bound"]
    remembered, short = play(MinEnergy(), app, Conditions(), seed=0).recollection, Conditions(seconds=30)
    warm = [play(MinEnergy(), app, short, seed, remembered) for seed in range(12)]
    assert mean(run.saving for run in warm) > mean(play(MinEnergy(), app, short, seed).saving for seed in range(12))


def test_a_memory_of_another_input_neither_breaks_the_limit_nor_sticks():
    remembered = play(MinEnergy(), clock_app(0.0), Conditions(), seed=0).recollection
    run = play(MinEnergy(), clock_app(1.0, static_share=0.9), Conditions(), 0, remembered)
    assert run.slowdown < 0.02
    assert run.saving > -0.01


def test_stalls_do_not_stop_the_saving():
    calm, runs = (
        [play(MinEnergy(), clock_app(0.1), Conditions(seconds=60, stalls_per_s=rate), seed) for seed in range(10)]
        for rate in (0.0, 0.1)
    )
    assert mean(run.saving for run in runs) > 0.75 * mean(run.saving for run in calm) > 0.4 * runs[0].best_saving
    assert max(run.slowdown for run in runs) <= 0.055


def test_the_interval_holds_for_a_run_of_few_long_iterations():
    runs = [play(MinEnergy(), clock_app(0.4), SCENARIOS["long-iterations"], seed) for seed in range(30)]
    assert mean(run.told_interval[0] <= run.saving <= run.told_interval[1] for run in runs) >= 0.9


def test_nodes_that_wait_are_slowed_further_than_the_critical_one():
    balanced, unequal = (
        play(MinEnergy(), clock_app(0.6), Conditions(seconds=200, node_loads=loads, skew_s=0.1), seed=0)
        for loads in ((1, 1, 1, 1, 0.9), (1, 0.6, 0.6, 0.6, 0.9))
    )
    assert unequal.saving > balanced.saving + 0.03
    assert max(balanced.slowdown, unequal.slowdown) <= 0.055


def test_the_interval_holds_the_true_saving_nine_times_in_ten():
    runs = [play(MinEnergy(), clock_app(0.15), Conditions(seconds=60), seed) for seed in range(60)]
    assert mean(run.told_interval[0] <= run.saving <= run.told_interval[1] for run in runs) >= 0.9
    assert mean(run.told_interval[1] - run.told_saving for run in runs) < 0.3 * mean(run.saving for run in runs)


@given(st.floats(0.001, 30), st.floats(0.96, 1.04), st.floats(-START_SPREAD_S, START_SPREAD_S), st.text(max_size=8))
def test_no_node_tunes_during_anothers_reference_though_each_has_its_own_start(period_s, error, later_s, job_id):
    choices = Choices(CHOICES.default, CHOICES.steps, is_whole_job=False)
    origin_s, references = 1.8e9, 0
    for age_s in (3.3 + index * max(3 * period_s, 1) for index in range(100)):
        one = Schedule(job_id, 0.0, origin_s).next_slot(Situation(age_s, 0, period_s, choices))
        other = Schedule(job_id, 0.0, origin_s + later_s).next_slot(
            Situation(age_s - later_s, 0, period_s * error, choices)
        )
        assert not one.is_reference or other.is_reference or other.is_others_reference
        references += one.is_reference
    assert 3 <= references <= 25


def tuner_after_reference():
    tuner = Tuner("job", Slowest(), Terms(0.05), 0.0)
    signature = Signature(time_s=1, duration_s=1, iterations=10, iteration_s=0.1, power_w=100)
    tuner.learn(Turn(Situation(0, 0, 0.1, CHOICES), Window(CHOICES.default, True, 1, 10, signature)))
    return tuner


def test_time_after_the_last_iteration_is_charged_at_its_worst():
    tuner = tuner_after_reference()
    tuner.learn(Turn(Situation(1, 0, 0.1, CHOICES), Window(Setting(1_500_000), False, 0, 0, None, unmeasured_s=0.6)))
    assert tuner.outcome().lost_s == pytest.approx(0.3)


def test_time_spent_suspended_buys_no_slowdown():
    def slowest_khz(suspended_s):
        plans = [tuner_after_reference().plan(Situation(age_s, 0, 0.1, CHOICES, suspended_s)) for age_s in (1000, 1002)]
        return min(plan.setting.cpu_khz for plan in plans)

    assert slowest_khz(0) == STEPS_KHZ[-1]
    assert slowest_khz(999) >= 2_600_000


@pytest.mark.parametrize("policy", [MinEnergy, Slowest])
@pytest.mark.parametrize(
    "conditions", [Conditions(seconds=120, phase_s=10), Conditions(seconds=300, phase_s=30, iteration_s=2)]
)
def test_the_limit_holds_where_a_slowed_phase_runs_at_the_pace_of_the_last(policy, conditions):
    assert max(play(policy(), clock_app(0.1), conditions, seed).slowdown for seed in range(10)) <= 0.055


def test_a_policy_may_spoil_its_history_and_give_any_reason():
    class Careless(Policy):
        def decide(self, signature, history):
            history.steps.clear()
            return Decision(history.settings.pop(), b"bytes")

    run = play(Careless(), clock_app(1.0), Conditions(seconds=30), seed=0)
    assert run.failure is None and 0.02 < run.slowdown <= 0.055
    assert all(isinstance(decision.reason, str) for decision in run.decisions)


def flown(app, conditions, rig_type):
    world = World(app, conditions, random.Random(0))
    tuner = Tuner("job", Slowest(), Terms(0.05), 0.0)
    fly(world, [rig := rig_type(world, world.nodes[0], 0.0)], [tuner])
    return world, rig, tuner.outcome()


def test_a_suspension_is_neither_lost_time_nor_wasted_energy():
    class Suspended(ModelledRig):
        def progress(self):
            if 0 < self._world.now_s - 50 < 100:
                self._world.now_s += 1000
                self._node.shown_j += 1000
            return super().progress()

    world, _, outcome = flown(clock_app(0.3), Conditions(seconds=200), Suspended)
    assert outcome.lost_s == pytest.approx(world.now_s - 1000 - world.work_s, abs=3) and outcome.lost_s > 5
    assert outcome.saved_j == pytest.approx(world.default_energy_j - world.energy_j, abs=5)


def test_a_period_that_a_pause_has_stretched_does_not_hold_up_the_tuning():
    class Paused(ModelledRig):
        def progress(self):
            seen = super().progress()
            return msgspec.structs.replace(seen, period_s=300) if 20 < self._world.now_s < 22 else seen

    world, _, _ = flown(clock_app(0.3), Conditions(seconds=200), Paused)
    assert 0.03 < world.now_s / world.work_s - 1 <= 0.055


def test_a_sensor_that_dies_ends_the_tuning():
    class Blinded(ModelledRig):
        def signature(self, start, end):
            seen = super().signature(start, end)
            if seen.setting != CHOICES.default:
                self.last_tuned_s = end.time_s
            return seen if end.time_s < 50 else msgspec.structs.replace(seen, power_w=None)

    assert 40 < flown(clock_app(0.1), Conditions(seconds=400), Blinded)[1].last_tuned_s < 130


def test_a_gpu_that_appears_calls_for_a_reference():
    with_gpu = Choices(CHOICES.default.replace(gpu_mhz=1400), CHOICES.steps | {"gpu_mhz": (1400, 700)})
    plans = [tuner_after_reference().plan(Situation(1000, 0, 0.1, choices)) for choices in (CHOICES, with_gpu)]
    assert [plan.is_reference for plan in plans] == [False, True]
