"""The workload and the simulated node do what the model says that they do."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from pytest import approx

from earpy.core.signature import Setting
from earpy.hardware.sysfs import Sysfs
from earpy.sim import model, tree
from earpy.sim.model import Workload, true_point
from earpy.sim.node import SimulatedNode
from earpy.sim.pace import IO_BLOCK
from tests.node_support import CHECKOUT, wait_for, write_tree
from tests.test_sim import WORKLOAD

TRAINING = Workload(0.02, gpu_share=0.9)


def set_up(root, setting, cpus):
    files = {
        **{f"{tree.policy_folder(cpu)}/scaling_max_freq": setting.cpu_khz for cpu in cpus},
        f"{tree.uncore_folder(0)}/max_freq_khz": setting.uncore_khz,
        f"{tree.zone_folder(0)}/constraint_0_power_limit_uw": (setting.package_limit_w or 0) * 10**6,
        f"{tree.gpu_folder(0)}/locked_mhz": setting.gpu_mhz,
        f"{tree.gpu_folder(0)}/power_limit_mw": (setting.gpu_limit_w or 0) * 1000,
    }
    write_tree(root, {path: value for path, value in files.items() if value})


def cost(workload, setting, **node):
    """The slowdown and the saving."""
    default, point = true_point(workload, Setting(), **node), true_point(workload, setting, **node)
    return point.time_s / default.time_s - 1, 1 - point.time_s * point.power_w / default.time_s / default.power_w


@pytest.mark.parametrize(
    ("workload", "setting", "node", "expected"),
    [
        (Workload(), Setting(2_300_000), {}, (0.046, 0.137)),
        (Workload(), Setting(uncore_khz=2_000_000), {}, (0.051, -0.031)),
        (Workload(), Setting(package_limit_w=6), {}, (0.055, 0.133)),
        (Workload(compute_share=1), Setting(uncore_khz=1_200_000), {}, (0, 0.046)),
        (Workload(compute_share=1, imbalance=0.6), Setting(waiting_khz=1_200_000), {}, (0, 0.184)),
        (TRAINING, Setting(gpu_mhz=1110), {"ranks": 1, "cpus": 2, "gpus": 1}, (0.049, 0.207)),
        (model.IO_WORKLOAD, Setting(uncore_khz=1_200_000), {}, (0, 0.081)),
    ],
)
def test_the_costs_that_the_manual_lists(workload, setting, node, expected):
    assert cost(workload, setting, **node) == approx(expected, abs=0.001)


@pytest.mark.parametrize(
    "setting",
    [
        Setting(),
        Setting(2_000_000, 1_500_000),
        Setting(package_limit_w=3),
        Setting(gpu_mhz=900),
        Setting(gpu_limit_w=150),
    ],
    ids=Setting.describe,
)
def test_the_node_settles_at_the_true_point(tmp_path, setting):
    workload, sysfs = Workload(gpu_share=0.6), Sysfs(tmp_path)
    with SimulatedNode(tmp_path, [0, 1], gpus=1, threaded=False) as node:
        set_up(tmp_path, setting, node.cpus)
        for _ in range(8):
            node.advance(1)
            clocks = model.Clocks(
                sysfs.read_int(f"{tree.policy_folder(0)}/scaling_cur_freq"),
                sysfs.read_int(f"{tree.uncore_folder(0)}/current_freq_khz"),
                sysfs.read_int(f"{tree.gpu_folder(0)}/clock_mhz"),
            )
            step = workload.durations(clocks)
            node.set_load(step.cpu_s / sum(step) / 2, step.gpu_s / sum(step))
        assert (sum(step), node.power_w()) == approx(true_point(workload, setting, 1, 2, 1), rel=0.002)


def test_a_training_loop_loads_its_card_until_it_exits_and_feels_every_clock(tmp_path):
    setting, sysfs = Setting(1_000_000, 1_200_000, gpu_mhz=210), Sysfs(tmp_path)
    command = [*WORKLOAD, "--sysfs", tmp_path, "--training", "--gpu-share=0.9", "--iteration-ms=20", "--iterations=20"]
    truth, card = true_point(TRAINING, setting, 1, gpus=1), tree.gpu_folder(0)
    with SimulatedNode(tmp_path, gpus=1) as node:
        set_up(tmp_path, setting, node.cpus)
        with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as process:
            wait_for(lambda: sysfs.read_int(f"{card}/utilisation_percent") == 93)
            assert sysfs.read_int(f"{card}/pids") == process.pid
            output = process.stdout.read()
        wait_for(lambda: (sysfs.read(f"{card}/pids"), sysfs.read_int(f"{card}/utilisation_percent")) == ("", 0))
    assert float(re.fullmatch(r"20 steps in ([\d.]+) s\n", output)[1]) >= 20 * truth.time_s - 0.001


def test_an_io_phase_shows_in_the_kernels_count(tmp_path):
    tree.build(tmp_path, [0])
    options = ["--training", "--iterations=3", "--io-every=0", "--io-seconds=0.05"]
    with subprocess.Popen([*WORKLOAD, "--sysfs", tmp_path, *options], cwd=CHECKOUT) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        written = re.search(r"wchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())
    assert int(written[1]) // len(IO_BLOCK) == 2 * 10


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Open MPI")
def test_unequal_ranks_write_and_stop_together(tmp_path):
    tree.build(tmp_path, [0])
    launcher = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    options = ["--sysfs", tmp_path, "--imbalance=0.9", "--iterations=4", "--io-every=0", "--io-seconds=0.1"]
    output = subprocess.check_output([*launcher, *WORKLOAD, *options], cwd=CHECKOUT, text=True, timeout=50)
    assert float(re.fullmatch(r"4 steps in ([\d.]+) s\n", output)[1]) >= 4 * 0.01 + 3 * 0.1


@pytest.mark.parametrize(
    ("option", "message"),
    [("--gpu-share=0.5", "has no GPU"), ("--uncore-share=nan", "from 0 to 1"), ("--imbalance=0.5", "needs MPI ranks")],
)
def test_a_wrong_option_is_explained(tmp_path, option, message):
    tree.build(tmp_path, [0])
    command = [*WORKLOAD, "--sysfs", tmp_path, "--training", "--seconds=1", option]
    result = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert (result.returncode, message in result.stderr) == (2, True)
