"""EAR's rules, on exact programs and through the engine's tuner."""

import itertools

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpy.core.errors import PluginFailed
from earpy.core.model_choice import ModelChoice
from earpy.core.signature import Setting
from earpy.kit.apps import App, Point
from earpy.kit.player import play
from earpy.kit.scenarios import Conditions
from earpy.models.files import make_model, places, store_model
from earpy.runtime.isolation import open_policy
from tests.model_support import CLOCKS_KHZ, TOP_KHZ, history_at, training_samples, window

LOW_DEFAULT_KHZ = 2_400_000
NO_COUNTERS = dict.fromkeys(("cpi", "memory_bytes_per_s", "bytes_per_instruction"))


@pytest.fixture(scope="module")
def coefficients(tmp_path_factory):
    choice = ModelChoice(coefficients_dir=str(tmp_path_factory.mktemp("coefficients")))
    model = make_model("ear_linear", choice)
    model.fit(training_samples())
    store_model(model, places(model)[0])
    return choice


@pytest.fixture(scope="module")
def none(tmp_path_factory):
    return ModelChoice(coefficients_dir=str(tmp_path_factory.mktemp("empty")))


class Job:
    """Runs in windows of one second, at whatever its policy asks for."""

    def __init__(self, name, choice, default_khz=TOP_KHZ, **terms):
        self.policy, self.history = open_policy(name, choice), history_at(default_khz, **{"limit": 0.05} | terms)
        self.khz, self.time_s, self.reason = default_khz, 0, None

    def run(self, seconds, compute_share, at_khz=None, **changes):
        """The clocks that were asked for, each with the seconds for which it was."""
        clocks = []
        for _ in range(seconds):
            self.time_s += 1
            clocks.append(self.khz)
            signature = window(at_khz or self.khz, compute_share, time_s=self.time_s, **changes)
            decision = self.policy.decide(signature, self.history)
            self.khz, self.reason = decision.setting.cpu_khz, decision.reason
        return [(khz, len(list(run))) for khz, run in itertools.groupby(clocks)]


@pytest.mark.parametrize("counters", [{}, NO_COUNTERS])
def test_it_steps_down_once_a_long_window_and_one_back_at_the_limit(none, counters):
    job = Job("ear_min_energy", none)
    steps = [(khz, 9) for khz in CLOCKS_KHZ[:6]]  # 2.5 GHz is 6% slower
    assert job.run(100, 0.3, **counters) == [*steps, (2_600_000, 46)]
    assert job.reason == "one step back: 2.50 GHz was 6.0% slower than the default"


def test_it_steps_back_when_energy_rises(none):
    job = Job("ear_min_energy", none)
    assert job.run(30, 0.3, power_w=200.0) == [(TOP_KHZ, 9), (2_900_000, 9), (TOP_KHZ, 12)]
    assert "more energy" in job.reason


def test_it_stays_at_the_last_step_if_all_pass(none):
    assert Job("ear_min_energy", none).run(120, 0.05)[-1] == (2_000_000, 30)


def test_cpu_bound_code_is_not_searched(none):
    assert Job("ear_min_energy", none).run(30, 0.95, core_cpi=0.4) == [(TOP_KHZ, 30)]
    assert Job("min_time", none, LOW_DEFAULT_KHZ).run(30, 0.95, core_cpi=0.4) == [(LOW_DEFAULT_KHZ, 9), (TOP_KHZ, 21)]


def test_with_coefficients_it_goes_to_the_least_energy_at_once(coefficients):
    job = Job("ear_min_energy", coefficients)
    assert job.run(60, 0.3) == [(TOP_KHZ, 9), (2_600_000, 51)]
    assert job.reason.endswith("less energy, 4.6% slower")


def test_coefficients_without_counters_leave_the_steps(coefficients):
    assert Job("ear_min_energy", coefficients).run(12, 0.3, **NO_COUNTERS) == [(TOP_KHZ, 9), (2_900_000, 3)]


def test_a_changed_program_is_judged_again_from_the_default(coefficients, none):
    projecting, stepping = Job("ear_min_energy", coefficients), Job("ear_min_energy", none)
    projecting.run(27, 0.3)
    assert projecting.run(30, 0.9) == [(2_600_000, 9), (TOP_KHZ, 9), (2_900_000, 12)]
    stepping.run(72, 0.3, **NO_COUNTERS)
    assert stepping.run(20, 0.3, iteration_s=2.0, **NO_COUNTERS)[:2] == [(2_600_000, 9), (TOP_KHZ, 9)]


def test_a_phase_that_returns_keeps_its_choice(coefficients):
    job = Job("ear_min_energy", coefficients)
    job.run(20, 0.3)
    job.history = msgspec.structs.replace(job.history, phase=1)
    assert job.run(3, 0.9)[-1][0] == TOP_KHZ
    job.history = msgspec.structs.replace(job.history, phase=0)
    assert job.run(5, 0.3)[-1] == (2_600_000, 4)


def test_io_takes_the_lowest_clock_and_busy_gpus_the_default(none):
    job = Job("ear_min_energy", none)
    assert job.run(18, 0.3, io_bytes_per_s=50e6) == [(TOP_KHZ, 9), (2_000_000, 9)]
    assert job.run(20, 0.3) == [(2_000_000, 9), (TOP_KHZ, 9), (2_900_000, 2)]
    assert Job("ear_min_energy", none).run(30, 0.1, gpu_use=0.8) == [(TOP_KHZ, 30)]


def test_a_step_that_never_runs_is_given_up(none):
    job = Job("ear_min_energy", none)
    assert job.run(80, 0.3, at_khz=TOP_KHZ) == [(TOP_KHZ, 9), (2_900_000, 61), (TOP_KHZ, 10)]
    assert "not allowed to run" in job.reason


@pytest.mark.parametrize("has_model", [True, False])
def test_min_time_rises_while_the_gain_ratio_holds(coefficients, none, has_model):
    # A share of 0.75 gains 0.758, 0.752, 0.746, ... of each step above 2.4 GHz.
    choice = coefficients if has_model else none
    for threshold, expected_khz in [(0.7, TOP_KHZ), (0.75, 2_600_000), (0.9, LOW_DEFAULT_KHZ)]:
        job = Job("min_time", choice, LOW_DEFAULT_KHZ, threshold=threshold)
        assert job.run(90, 0.75)[-1][0] == expected_khz


def test_min_time_says_why_it_has_nothing_to_do(none):
    job = Job("min_time", none)
    assert job.run(30, 0.9) == [(TOP_KHZ, 30)]
    assert "DefaultPstate" in job.reason


def test_min_time_energy_slows_what_it_does_not_speed_up(coefficients):
    for name, compute_share, expected_khz in [
        ("min_time_energy", 0.9, TOP_KHZ),
        ("min_time_energy", 0.2, 2_000_000),
        ("min_time", 0.2, LOW_DEFAULT_KHZ),
    ]:
        assert Job(name, coefficients, LOW_DEFAULT_KHZ).run(40, compute_share)[-1] == (
            expected_khz,
            40 if expected_khz == LOW_DEFAULT_KHZ else 31,
        )


@settings(max_examples=25)
@given(
    st.sampled_from(["ear_min_energy", "min_time", "min_time_energy"]),
    st.booleans(),
    st.lists(st.tuples(st.integers(1, 30), st.floats(0.02, 1), st.sampled_from([None, 1.0, 900.0])), max_size=5),
)
def test_each_rule_keeps_to_its_side_of_the_default(coefficients, none, name, has_model, stretches):
    job = Job(name, coefficients if has_model else none, LOW_DEFAULT_KHZ)
    clocks = {khz for seconds, share, power_w in stretches for khz, _ in job.run(seconds, share, power_w=power_w)}
    lowest = LOW_DEFAULT_KHZ if name == "min_time" else CLOCKS_KHZ[-1]
    highest = LOW_DEFAULT_KHZ if name == "ear_min_energy" else TOP_KHZ
    assert clocks <= {khz for khz in CLOCKS_KHZ if lowest <= khz <= highest}


def test_broken_coefficients_are_named(tmp_path):
    (tmp_path / "island0").mkdir()
    (tmp_path / "island0/coeffs.default").write_bytes(bytes(10))
    with pytest.raises(PluginFailed, match=r"island0/coeffs\.default: its 10 bytes"):
        open_policy("min_time", ModelChoice(coefficients_dir=str(tmp_path)))


@pytest.mark.parametrize("model", [None, "online"])
def test_it_saves_on_a_gpu_clock_through_the_tuner(none, model):
    runs = {khz // 2000: window(khz, 0.15) for khz in CLOCKS_KHZ}
    app = App("", "training", {Setting(gpu_mhz=mhz): Point(run.iteration_s, run.power_w) for mhz, run in runs.items()})
    policy = open_policy("ear_min_energy", msgspec.structs.replace(none, name=model))
    run = play(policy, app, Conditions(seconds=300, noise=0.005), seed=1)
    assert run.failure is None
    assert run.saving > 0.5 * run.best_saving
    assert run.slowdown < 0.055
