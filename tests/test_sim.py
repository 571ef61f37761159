import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from earpy.core.errors import EarpyError
from earpy.hardware.cpufreq import current_khz
from earpy.hardware.meter import NodeMeter
from earpy.hardware.sysfs import Sysfs
from earpy.sim import model, tree
from earpy.sim.node import SimulatedNode
from tests.node_support import CHECKOUT, wait_for

WORKLOAD = [sys.executable, "-m", "earpy.sim.workload"]


def set_limit(root, cpus, khz):
    for cpu in cpus:
        Sysfs(root).write(f"{tree.policy_folder(cpu)}/scaling_max_freq", khz)


@pytest.mark.parametrize(("compute_share", "least", "most"), [(0.15, 0.1, 0.2), (0.2, 0.1, 0.2), (1, 0, 0.005)])
def test_what_can_be_saved_within_5_percent_slowdown(compute_share, least, most):
    times = {khz: sum(model.Workload(1, compute_share).durations(model.Clocks(khz))) for khz in model.STEPS_KHZ}
    joules = [model.energy_j(khz, time_s, time_s).platform for khz, time_s in times.items() if time_s < 1.0501]
    assert least <= 1 - min(joules) / joules[0] <= most


def test_a_cpus_power_follows_its_load_and_clock(tmp_path):
    with SimulatedNode(tmp_path, [0], threaded=False) as node:
        assert node.power_w() == pytest.approx(2.9)
        node.set_load(1)
        assert node.power_w() == pytest.approx(6.2)
        set_limit(tmp_path, [0], 1_050_000)
        node.advance(1)
        assert node.energy_j == pytest.approx(6.2 - 3 + 3.0 / 3 * 0.75**2)
        assert current_khz(tmp_path, [0]) == 1_000_000


def test_the_living_node_draws_power_for_real_load_and_is_never_torn(tmp_path):
    cpus = os.sched_getaffinity(0)
    with SimulatedNode(tmp_path, [min(cpus)]):
        os.sched_setaffinity(0, [min(cpus)])
        try:
            meter, counts = NodeMeter(tmp_path), [0]
            while (reading := meter.read()).covered_s < 1:
                counts.append(Sysfs(tmp_path).read_int(f"{tree.zone_folder(0)}/energy_uj"))
        finally:
            os.sched_setaffinity(0, cpus)
    assert counts == sorted(counts)
    assert (reading.quality, "simulated" in reading.source) == ("simulated", True)
    # Ratios, because a loaded machine makes the counters late. An idle CPU would give 0.38.
    assert reading.cpu_j / reading.total_j == pytest.approx(4.1 / 6.2, rel=0.1)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(EarpyError, match="new or empty"), SimulatedNode(tmp_path):
        pass


def test_the_node_runs_by_itself_until_sigterm(tmp_path):
    tree.build(tmp_path, [0])  # an earlier run's tree may be used again
    command = [sys.executable, "-m", "earpy.sim.node", tmp_path, "--sockets=2", "--cpus=6", "--gpus=1"]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "Simulated node of 6 CPUs and 1 GPUs" in process.stdout.readline()
            set_limit(tmp_path, [5], 1_700_000)
            wait_for(lambda: current_khz(tmp_path, [5]) == 1_700_000)
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Open MPI")
@pytest.mark.parametrize(
    ("options", "steps", "least_s"), [("--iterations 20", "20", 20 * 0.005 * 2), ("--seconds 0.3", r"\d+", 0.25)]
)
def test_the_workload_follows_the_clock_and_stops_together(tmp_path, options, steps, least_s):
    launcher = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    arguments = ["--sysfs", tmp_path, *f"--seconds 60 --compute-share 0.5 --iteration-ms 5 {options}".split()]
    with SimulatedNode(tmp_path) as node:
        set_limit(tmp_path, node.cpus, 1_000_000)
        wait_for(lambda: current_khz(tmp_path, node.cpus) == 1_000_000)
        started_s = time.monotonic()
        output = subprocess.check_output([*launcher, *WORKLOAD, *arguments], cwd=CHECKOUT, text=True, timeout=50)
    assert least_s <= float(re.fullmatch(rf"{steps} steps in ([\d.]+) s\n", output)[1]) <= time.monotonic() - started_s


def test_the_workload_needs_a_simulated_node(tmp_path):
    result = subprocess.run([*WORKLOAD, "--sysfs", tmp_path, "--seconds", "1"], cwd=CHECKOUT, capture_output=True)
    assert (result.returncode, b"not a simulated node" in result.stderr) == (2, True)
