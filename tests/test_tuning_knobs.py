"""Knobs beside the core clock, waiting ranks, I/O phases and training loops, live on the simulated node."""

import os
import subprocess
import sys
import time

import pytest

from earpy.runtime.io_phase import IoPhase
from earpy.sim.model import GPU_MAX_MHZ, MAX_KHZ, UNCORE_MAX_KHZ
from tests.node_support import running_node, wait_for
from tests.support import OPEN_MPI, run_earpy
from tests.test_run import started

WRITE = "import os, time\nsink = os.open(os.devnull, os.O_WRONLY)\nwhile True: os.write(sink, bytes({size})); {between}"
RELAXED = WRITE.format(size=10**6, between="time.sleep(0.005)")
COMPUTE_BESIDE = "import threading\nthreading.Thread(target=lambda: all(iter(lambda: 1, 0))).start()\n"


def workload(node, *options):
    return [sys.executable, "-m", "earpy.sim.workload", "--sysfs", node.sysfs_root, *options]


def on_own_cpus(ranks, command):
    if len(os.sched_getaffinity(0)) < ranks:
        pytest.skip(f"needs {ranks} CPUs")
    return OPEN_MPI.launch(ranks, "--bind-to", "hwthread", *command)


def test_a_rank_that_mostly_waits_gets_a_lower_clock_than_the_critical_one():
    with running_node() as node:
        work = workload(node, "--seconds", 60, "--compute-share", 1, "--imbalance", 0.7, "--iteration-ms", 40)
        command = ["sh", "-c", 'echo; exec "$@"', "sh", *on_own_cpus(2, work)]
        critical, waiting = node.cpus[:2]

        def lead_khz():
            limits_khz = node.limits_khz()
            return limits_khz[critical] - limits_khz[waiting]

        with started(command, "--config", node.config_path, "--ear-policy-th", 0.2):
            wait_for(lambda: lead_khz() > 0 and not time.sleep(0.1) and lead_khz() > 0, 40)  # a switch is not atomic
        wait_for(lambda: set(node.limits_khz().values()) == {MAX_KHZ})


def test_a_training_loop_without_mpi_is_tuned_on_several_knobs():
    with running_node(gpus=1) as node:
        work = workload(node, "--seconds", 7, "--training", "--gpu-share", 0.9)
        run = run_earpy(work, "--config", node.config_path, "--ear-policy-th", 0.1)
    report, policy = run.report, run.report["policy"]
    assert report["mpi"]["ranks"] == 0
    assert report["loops"][0]["iterations"] == pytest.approx(int(run.stdout.split()[0]), abs=1)
    default = {"cpu_khz": MAX_KHZ, "uncore_khz": UNCORE_MAX_KHZ, "gpu_mhz": GPU_MAX_MHZ}
    assert default.items() <= policy["default"].items() and policy["saving"] > 0
    assert sum(policy["seconds_at"]["gpu_mhz"].values()) == pytest.approx(report["elapsed_s"], abs=0.2)
    moved = {knob for each in policy["decisions"] for knob, _ in each["setting"].items() - policy["default"].items()}
    assert len(moved) > 1 and any(knob.startswith("gpu") for knob in moved)

    windows = [window for window in report["nodes"][0]["windows"] if window["iterations"] and window["gpu_use"]]
    assert {(window["phase"], *window["needs"]) for window in windows} == {("training", "gpu")}
    assert max(window["gpu_use"] for window in windows) == pytest.approx(0.9, abs=0.1)
    assert min(window["gpu_power_w"] for window in windows) < 0.95 * max(window["gpu_power_w"] for window in windows)
    assert all(window["gpu_power_w"] < 1.15 * window["power_w"] for window in windows)
    assert "MPI calls each" not in run.stderr and "GPU 1410 MHz" in " ".join(run.stderr.split())


def test_an_io_phase_between_steps_is_slowed_and_named():
    with running_node() as node:
        work = workload(node, "--seconds", 7, "--compute-share", 1, "--io-every", 0.5, "--io-seconds", 6)
        report = run_earpy(OPEN_MPI.launch(1, *work), "--config", node.config_path, "--ear-policy-th", 0.1).report
    windows = [window for window in report["nodes"][0]["windows"] if window["phase"] == "I/O" and window["iterations"]]
    assert min(window["cpu_khz"] for window in windows) < MAX_KHZ
    assert 1e6 / windows[0]["iteration_s"] == pytest.approx(windows[0]["io_bytes_per_s"], rel=0.25)
    assert any(decision["reason"].startswith("in an I/O phase") for decision in report["policy"]["decisions"])


@pytest.mark.parametrize(
    ("program", "gpu_use", "is_phase"),
    [
        (RELAXED, 0, True),
        (RELAXED, 0.5, False),
        (COMPUTE_BESIDE + RELAXED, 0, False),
        (WRITE.format(size=10**4, between="time.sleep(0.005)"), 0, False),
    ],
    ids=["heavy", "beside a GPU", "beside a computing thread", "light"],
)
def test_bytes_are_progress_only_where_the_job_waits_for_nothing_else(program, gpu_use, is_phase):
    phase, found = IoPhase(lambda now_s: {}, lambda: gpu_use * time.monotonic()), []
    with subprocess.Popen([sys.executable, "-S", "-c", program]) as process:
        for _ in range(5):
            time.sleep(0.26)
            found.append(phase.follow(time.monotonic(), [process.pid]))
        process.kill()
    if is_phase:
        assert found[-1].iterations > found[-2].iterations and found[-1].time_s > found[-2].time_s
    else:
        assert found == [None] * 5
