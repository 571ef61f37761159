"""`earpy policy evaluate`, on sweeps whose answers can be worked out by hand."""

import json
import os
import pty
import signal
import subprocess
from xml.etree import ElementTree

import psutil
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from earpy.cli.main import main
from earpy.kit import player_process
from earpy.kit.player import Run
from earpy.kit.plot import COLUMNS, axis
from earpy.kit.scenarios import SCENARIOS, simulated_apps
from earpy.kit.scores import score
from tests.node_support import wait_for
from tests.support import EARPY

# At the lower clock, `memory` takes 2% longer for 18.4% less energy. `compute` takes 20% longer for 16% less,
# so a quarter of its work fits within 5%, and saves 4%.
SWEEP = """machine,app,cpu_mhz,time_s,power_w
node,memory,2400,100,100
node,memory,2000,102,80
node,compute,2400,100,100
node,compute,2000,120,70
"""
PLUGIN = """import ctypes, os, random, sys
from earpy.core.policy import Decision, Policy

class Mine(Policy):
    def decide(self, signature, history):
        {body}
"""
SLOWEST = 'return Decision(history.settings[-1], "always")'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    (tmp_path / "sweep.csv").write_text(SWEEP)
    return tmp_path


@pytest.fixture
def plugin(folder):
    def write(body, before=""):
        (folder / "mine.py").write_text(before + PLUGIN.format(body=body))
        return "mine.py"

    return write


def evaluate(policy, *options, sweep=("--sweep", "sweep.csv")):
    return CliRunner().invoke(main, ["policy", "evaluate", policy, "--workers=1", "--seeds=1", *sweep, *options])


def figures(*arguments, **options):
    done = evaluate(*arguments, "--json", **options)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_min_energy_comes_near_the_best_mix_within_its_limit():
    found = figures("min_energy", "--seeds=3")
    assert [app["oracle_saving"] for app in found["apps"]] == pytest.approx([0.184, 0.04])
    assert found["oracle_saving"] == pytest.approx(0.112)
    assert 0.8 * 0.112 < found["saving"] < 0.115
    assert (found["over_limit"], found["runs"], found["limit"], found["quality"]) == (0, 6, 0.05, "simulated")
    assert found["interval_coverage"] > 0.6


def test_a_policy_that_only_watches_saves_nothing():
    found = figures("monitoring")
    assert (found["saving"], found["slowdown"], found["over_limit"]) == pytest.approx((0, 0, 0), abs=1e-9)


def test_the_guard_holds_a_reckless_plugin_and_without_it_the_sweep_shows_through(plugin):
    guarded, free = figures(plugin(SLOWEST), "--limit=0.1"), figures("mine.py", "--no-guard")
    assert guarded["over_limit"] == 0 and 0.05 < guarded["worst_slowdown"] <= 0.105
    assert guarded["apps"][1]["oracle_saving"] == pytest.approx(0.08)
    assert free["over_limit"] == 0.5
    assert [app["slowdown"] for app in free["apps"]] == pytest.approx([0.02, 0.2], abs=0.005)
    assert [app["saving"] for app in free["apps"]] == pytest.approx([0.184, 0.16], abs=0.005)


def test_a_hosts_power_shrinks_the_saving():
    memory = figures("min_energy", "--host-power=100", "--seconds=120")["apps"][0]
    assert memory["oracle_saving"] == pytest.approx(1 - 1.02 * 180 / 200)
    assert 0.04 < memory["saving"] < 0.085


def test_figures_depend_on_neither_workers_nor_a_plugins_state_and_its_output_stays_out_of_them(plugin, capfd):
    body = 'seen.append(print("thinking")); return Decision(random.choice(history.settings[: len(seen)]), "dice")'
    policy = plugin(body, before="seen = []\n")
    one, two = (figures(policy, "--seconds=30", "--seeds=3", f"--workers={count}") for count in (1, 2))
    assert one == two
    assert one["apps"][0]["worst_slowdown"] > one["apps"][0]["slowdown"]
    assert "thinking" not in capfd.readouterr().out


def test_without_a_sweep_it_plays_the_simulated_apps_in_every_scenario():
    found = figures("min_energy", "--seconds=5", sweep=())
    assert [group["scenario"] for group in found["groups"]] == list(SCENARIOS)
    assert len(found["apps"]) == len(SCENARIOS) * len(simulated_apps())
    assert found["conditions"]["noisy"]["noise"] == 0.05 and found["conditions"]["noisy"]["seconds"] == 5


def test_each_node_of_a_job_has_its_own_instance(plugin):
    body = "assert signature.time_s >= getattr(self, 'seen_s', 0); self.seen_s = signature.time_s; " + SLOWEST
    assert figures(plugin(body), "--scenario=skewed-nodes", "--seconds=60")["saving"] > 0


def test_a_policy_projects_with_the_chosen_model_and_the_sites_coefficients(folder):
    (folder / "ear.conf").write_text(f"CoefficientsDir={folder}\n")
    coefficients = folder / "island0" / "coeffs.default"
    coefficients.parent.mkdir()
    coefficients.write_text("FROM;TO;Available;A;B;C;D;E;F\n2400000;2000000;1;0.5;0;0;0.84;0;0\n")
    (folder / "sweep.csv").write_text(SWEEP.replace("\n", ",1\n").replace("power_w,1", "power_w,cpi"))
    options = "--no-guard", "--config=ear.conf", "--model=ear_linear"
    assert figures("ear_min_energy", *options)["worst_slowdown"] > 0.1  # it believes them, and they are wrong
    coefficients.unlink()
    assert figures("ear_min_energy", *options)["worst_slowdown"] < 0.05


def test_it_draws_on_the_terminal_and_to_a_file(folder):
    pytest.importorskip("matplotlib")
    (folder / "_$x^$.csv").write_text(SWEEP + "node,alone,2400,1,1\n")
    done = evaluate("min_energy", "--seconds=60", "--sweep=_$x^$.csv", "--plot=saving.svg")
    assert "5 simulated runs of measured apps" in done.stdout and "nothing to choose: alone" in done.stdout
    canvas = "".join(line.partition("|")[2] for line in done.stdout.splitlines())
    assert sorted(canvas.replace(":", "").replace(" ", "")) == ["*", "O", "O", "o"]
    assert ElementTree.parse(folder / "saving.svg").getroot().tag.endswith("svg")
    assert "x^" in (folder / "saving.svg").read_text()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", "line 6: ZeroDivisionError"),
        ("sys.exit(3)", "line 6: SystemExit: 3"),
        ("os._exit(0)", "line 6: it exited with status 0"),
        ("ctypes.string_at(0)", "line 6: it crashed: Segmentation fault"),
        ("return 5", "line 5: decide returned 5"),
    ],
)
def test_a_failing_plugin_is_named_with_its_line(plugin, body, message):
    done = evaluate(plugin(body), "--workers=2")
    assert done.exit_code == 1 and not done.stdout
    assert f"mine.py, {message}" in done.stderr and "(playing memory" in done.stderr.replace("compute", "memory")


def test_a_plugin_that_fails_to_load_is_named(plugin):
    assert "mine.py, line 1: ModuleNotFoundError" in evaluate(plugin(SLOWEST, before="import absent\n")).stderr


def test_a_plugin_that_hangs_in_c_is_named(plugin):
    done = evaluate(plugin("ctypes.PyDLL(None).sleep(600)"))
    assert f"mine.py, line 6: it did not return within {player_process.HANG_S:g} s" in done.stderr


def test_a_terminal_shows_progress_and_an_interrupt_leaves_no_worker():
    ours, theirs = pty.openpty()
    command = [*EARPY, "policy", "evaluate", "min_energy", "--sweep=sweep.csv", "--seeds=1000", "--workers=2"]
    with (
        psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process,
        os.fdopen(ours, "rb", 0) as terminal,
    ):
        os.close(theirs)
        try:
            shown = b""
            while b"2000 runs" not in shown:
                shown += terminal.read(1000)
            wait_for(lambda: len(process.children()) == 2 and all(each.cpu_times().user for each in process.children()))
            workers = process.children()
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 1
        finally:
            if process.poll() is None:
                process.kill()
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["min_enrgy"], "there is no policy 'min_enrgy'"),
        (["absent.py"], "cannot read the policy file"),
        (["min_energy", "--model=oracle"], "there is no model 'oracle'"),
        (["min_energy", "--sweep=absent.csv"], "cannot read the sweep absent.csv"),
        (["min_energy", "--limit=5"], "5% is 0.05"),
        (["min_energy", "--noise=nan"], "not a number"),
        (["min_energy", "--scenario=calm"], "'steady'"),
        (["min_energy", "--plot=saving.doc"], ".svg, .png, .pdf"),
        (["min_energy", "--plot=absent/saving.svg"], "there is no folder absent"),
    ],
)
def test_mistakes_get_a_clear_message(arguments, message):
    done = evaluate(*arguments)
    assert done.exit_code in (1, 2) and message in done.stderr


def test_a_run_is_over_only_half_a_point_past_its_limit_and_an_absent_interval_is_not_a_hit():
    def run(slowdown, interval):
        return Run(0.1, slowdown, 0.2, 0.05, 0.1, interval, None, [], [])

    found = score([run(0.054, (0.09, 0.11)), run(0.056, (0.11, 0.13)), run(0, None), run(0, None)])
    assert (found.over_limit, found.interval_coverage, found.runs_with_interval) == (0.25, 0.5, 2)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e4, 1e4), min_size=1, max_size=4))
def test_every_point_falls_on_the_canvas(percents):
    first, width = axis(percents, COLUMNS, 10)
    assert all(-1 <= round((value - first) / width) <= COLUMNS for value in [0, *percents])
