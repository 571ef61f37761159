"""Shim, engine and daemon together, on the simulated node."""

import json
import signal
import sys

import psutil
import pytest

from earpy.sim.model import MAX_KHZ
from tests.node_support import running_node, wait_for
from tests.support import MPICH, run_earpy
from tests.test_run import started

SLOWEST = """
from earpy.core.policy import Decision, Policy

class Slowest(Policy):
    def decide(self, signature, history):
        return {answer}
"""


@pytest.fixture
def node():
    with running_node() as running:
        yield running


def steps(node, seconds, compute_share, step_ms=10):
    return MPICH.launch(1, MPICH.compile("run_steps.c"), seconds, step_ms, compute_share, node.sysfs_root)


def true_slowdown(run):
    return float(run.stdout.split()[-1])


def is_lowered(node):
    return min(node.limits_khz().values()) < MAX_KHZ


def engine_process(launcher):
    """The helper that the launcher has forked."""
    return next(child for child in psutil.Process(launcher.pid).children() if "earpy" in child.cmdline())


@pytest.mark.parametrize("engine", ["embedded", "helper"])
def test_a_memory_bound_loop_is_slowed_and_saves_energy(node, engine):
    run = run_earpy(steps(node, 13, 0.05), "--config", node.config_path, "--engine", engine)
    policy = run.report["policy"]
    assert run.report["nodes"][0]["engine"] == engine
    assert min(decision["setting"]["cpu_khz"] for decision in policy["decisions"]) <= 2_400_000
    assert policy["saving_interval"][0] < policy["saving"] < policy["saving_interval"][1]
    assert policy["saving_interval"][1] > 0.04 and 0 < true_slowdown(run) <= 0.05
    assert "J simulated" in run.stderr and "95% interval" in run.stderr
    assert not is_lowered(node)


def test_a_compute_bound_loop_stays_within_its_limit(node):
    run = run_earpy(steps(node, 8, 1), "--config", node.config_path)
    assert run.report["policy"]["decisions"]
    assert true_slowdown(run) <= 0.05


def test_the_guard_holds_the_limit_against_a_plugin_which_never_runs_in_a_rank(node, tmp_path):
    plugin = tmp_path / "slowest.py"
    plugin.write_text(SLOWEST.format(answer='Decision(history.settings[-1], "always")'))
    options = ["--ear-policy", plugin, "--ear-policy-th", 0.1, "--engine", "embedded"]
    run = run_earpy(steps(node, 8, 1), "--config", node.config_path, *options)
    assert run.report["nodes"][0]["engine"] == "helper"
    assert 0.02 < true_slowdown(run) <= 0.11
    assert "by the 10.0% limit" in run.stderr


@pytest.mark.parametrize(("answer", "note"), [("1 / 0", "slowest.py, line 6: ZeroDivisionError"), ("5", "returned 5")])
def test_a_failing_policy_is_dropped_and_named(node, tmp_path, answer, note):
    plugin = tmp_path / "slowest.py"
    plugin.write_text(SLOWEST.format(answer=answer))
    run = run_earpy(steps(node, 2.5, 1), "--config", node.config_path, "--ear-policy", plugin)
    assert note in " ".join(run.report["notes"])
    assert true_slowdown(run) == 0


def test_monitoring_changes_nothing(node):
    run = run_earpy(steps(node, 2.5, 1), "--config", node.config_path, "--ear-policy", "monitoring")
    assert (true_slowdown(run), run.report["policy"]["decisions"]) == (0, [])
    assert run.report["energy"]["quality"] == "simulated"


def test_a_program_without_a_loop_is_not_slowed(node):
    assert run_earpy(["sleep", 2.5], "--config", node.config_path).report["policy"]["decisions"] == []


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("", ["--ear-cpufreq", 2_000_000]),
        ("Policy=monitoring DefaultFreq=2.0\n", []),
        ("Policy=monitoring DefaultPstate=10\n", []),
    ],
)
def test_a_default_clock_is_held_also_without_mpi(config, options):
    with running_node(config) as node:
        command = ["sh", "-c", "echo; exec sleep 60"]
        with started(command, "--config", node.config_path, "--ear-policy", "monitoring", *options):
            wait_for(lambda: set(node.limits_khz().values()) == {2_000_000})
        wait_for(lambda: not is_lowered(node))


@pytest.mark.parametrize("engine", ["embedded", "helper"])
def test_the_clock_returns_when_the_job_and_its_launcher_are_killed(node, engine):
    options = ["--config", node.config_path, "--engine", engine, "--ear-cpufreq", 2_000_000]
    with started(steps(node, 60, 0), *options) as launcher:
        wait_for(lambda: is_lowered(node))
        rank = next(child for child in psutil.Process(launcher.pid).children(True) if child.name() == "run_steps")
        launcher.kill()
        rank.kill()
        wait_for(lambda: not is_lowered(node))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
@pytest.mark.parametrize("victim", ["engine", "daemon"])
def test_the_job_goes_on_at_its_default_when_a_part_fails(node, tmp_path, victim, number):
    path = tmp_path / "report.json"
    with started(steps(node, 9, 0), "--config", node.config_path, "--engine", "helper", "--json", path) as launcher:
        wait_for(lambda: is_lowered(node))
        (engine_process(launcher) if victim == "engine" else node.daemon.process).send_signal(number)
        wait_for(lambda: not is_lowered(node))
        assert launcher.poll() is None
        assert launcher.wait(30) == 0 and not is_lowered(node)
        done = int(launcher.stdout.read().split()[0])
    report = json.loads(path.read_text())
    assert report["loops"][0]["iterations"] == pytest.approx(done, abs=1)
    assert ("did not finish" if victim == "engine" else "Tuning") in " ".join(report["notes"])


def test_a_job_on_the_same_cpus_is_not_slowed(node):
    with started(
        ["sh", "-c", "sleep 1.5; echo; exec sleep 60"], "--config", node.config_path, "--ear-policy", "monitoring"
    ):
        run = run_earpy(steps(node, 2.5, 1), "--config", node.config_path)
    assert true_slowdown(run) == 0
    assert "another job runs on the same CPUs" in " ".join(run.report["notes"])


def test_a_script_keeps_its_default_clock_after_an_mpi_launch(node):
    command = ["sh", "-c", '"$@" >/dev/null; sleep 2; echo; exec sleep 60', "sh", *steps(node, 0.5, 0)]
    with started(command, "--config", node.config_path, "--ear-cpufreq", 2_000_000):
        wait_for(lambda: set(node.limits_khz().values()) == {2_000_000})


def test_a_clock_that_the_node_lacks_is_named(node):
    run = run_earpy(["sleep", 0.7], "--config", node.config_path, "--ear-cpufreq", 4_000_000)
    assert run.report["notes"] == ["The node does not offer 4000000 kHz; the job's default is 3000000 kHz."]


def test_our_own_meter_bridges_a_restart_of_the_daemon(node, tmp_path):
    path = tmp_path / "report.json"
    with started(steps(node, 4, 0), "--config", node.config_path, "--json", path) as launcher:
        wait_for(lambda: is_lowered(node))
        node.daemon.stop()
        node.daemon.start()
        launcher.wait(30)
    report = json.loads(path.read_text())
    assert report["energy"]["coverage"] > 0.97
    assert sum(report["policy"]["seconds_at_khz"].values()) == pytest.approx(report["elapsed_s"], abs=0.2)


def test_a_node_whose_peers_have_launchers_of_their_own_is_not_tuned():
    elsewhere = {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    script = "import time\nfrom earpy import app\nfor _ in app.track(range(250)): time.sleep(0.01)"
    with running_node() as node:
        run = run_earpy([sys.executable, "-c", script], "--config", node.config_path, env=elsewhere)
    assert run.report["policy"]["decisions"] == []
    assert "Start all of them under one" in " ".join(run.report["notes"])
