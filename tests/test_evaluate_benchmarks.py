"""What the `policies` and `live-saving` benchmarks compute. No test here depends on speed."""

import pytest

from benchmarks import live_saving, policies
from benchmarks.sweep_sets import find_sets
from earpy.core.errors import EarpyError
from earpy.kit.player import Run

HEADER = "machine,app,cpu_mhz,time_s,power_w"
ROWS = ["n,memory,2400,100,100", "n,memory,2000,102,80", "n,compute,2400,100,100", "n,compute,2000,120,70"]
CPIS = [2.0, 1.7, 0.5, 0.5]


@pytest.fixture
def sweep_set(tmp_path):
    folder = tmp_path / "cpu" / "small"
    folder.mkdir(parents=True)
    (folder / "sweep-eval.csv").write_text("\n".join([HEADER, *ROWS]))
    other_case = ["n,memory,2400,700,50,9,1", "n,memory,2000,710,40,9,1"]
    counted = [f"{row},{cpi},8" for row, cpi in zip(ROWS, CPIS, strict=True)]
    (folder / "sweep.csv").write_text("\n".join([f"{HEADER},cpi,threads", *other_case, *counted]))
    return find_sets(tmp_path)[0]


def values(figures):
    return {each.name: each.value for each in figures}


def test_counters_come_from_the_full_sweeps_matching_case(sweep_set):
    assert (sweep_set.name, sweep_set.device, sweep_set.has_counters) == ("small", "CPU", True)
    assert [counters["cpi"] for app in sweep_set.apps for counters in app.counters.values()] == CPIS


def test_a_folder_without_sweeps_is_named(tmp_path):
    with pytest.raises(EarpyError, match="--data"):
        find_sets(tmp_path)


def test_an_app_is_left_out_of_its_own_coefficients(sweep_set, tmp_path):
    memory = sweep_set.apps[:1]
    found = values(policies.fitted_baselines("case", sweep_set, memory, tmp_path, 1))
    assert found["EAR, fitted to the other apps: saves"] == pytest.approx(0, abs=0.01)
    assert found["EAR, fitted to all apps: saves"] == pytest.approx(18, abs=0.5)


def test_every_set_weighs_the_same():
    def app(saving, slowdown):
        return [Run(saving, slowdown, 0.2, 0.05, saving, (0.0, 0.15), None, [], [])]

    sets = [[app(0.1, 0.0)] * 9, [app(0.2, 0.06)]]
    found = values([*policies.savings("case", sets), *policies.promises("case", sets, is_judged=True)])
    assert found["share of the best mix unsaved"] == pytest.approx(25)
    assert found["runs over the limit"] == found["intervals that miss the saving"] == 50


def test_a_live_saving_is_against_the_same_steps_without_earpy():
    tuned, plain = [live_saving.Measured(41.6, 850, 0.14)], [live_saving.Measured(40, 1000, None)]
    assert list(values(live_saving.compare("case", tuned, plain, 0.2)).values()) == pytest.approx([15, 14, 20, 25, 4])
