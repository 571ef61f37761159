"""What `earpy run` measures, and how it says so."""

import os
import statistics
import sys
import time

import pytest

from earpy.hardware.cpu_time import WATTS_PER_BUSY_CPU
from earpy.sim.node import SimulatedNode
from tests.node_support import DaemonProcess, write_tree
from tests.support import MPICH, run_earpy

BURN = "import time\nwhile time.process_time() < 1: pass"


@pytest.fixture
def no_sensors(tmp_path):
    (tmp_path / "sys").mkdir()
    (tmp_path / "ear.conf").write_text(f"SysfsRoot={tmp_path}/sys\nTmpDir={tmp_path}/run\nNodeUseDB=0\n")
    return ["--config", tmp_path / "ear.conf"]


def test_without_a_sensor_energy_is_estimated_from_cpu_time_and_marked(no_sensors):
    run = run_earpy([sys.executable, "-c", BURN + "\ntime.sleep(1)"], *no_sensors)
    energy = run.report["energy"]
    assert energy["total_j"] == pytest.approx(WATTS_PER_BUSY_CPU, rel=0.15)
    assert (energy["quality"], energy["cpu_j"], energy["dram_j"], energy["gpu_j"]) == ("estimated", None, None, None)
    assert "J estimated" in run.stderr and run.stderr.count("No energy sensor") == 1


def test_what_is_unknown_is_null(no_sensors):
    report = run_earpy(["true"], *no_sensors).report
    assert report["version"] == 1
    assert (report["mpi"], report["loops"]) == ({"ranks": 0, "calls": {}, "time_share": None}, [])
    assert [report["policy"][key] for key in ("saving", "saving_interval", "slowdown")] == [None] * 3
    assert (report["policy"]["name"], report["policy"]["decisions"]) == ("min_energy", [])


def test_without_a_daemon_sensors_are_read_and_nothing_is_changed(tmp_path):
    with SimulatedNode(tmp_path / "sys") as node:
        node.write_config(tmp_path / "ear.conf", tmp_path / "run")
        limits = list(node.root.glob("devices/system/cpu/cpufreq/*/scaling_max_freq"))
        written = [path.stat().st_mtime_ns for path in limits]
        run = run_earpy(MPICH.launch(2, MPICH.compile("run_steps.c"), 2, 5), "--config", tmp_path / "ear.conf")
        assert written == [path.stat().st_mtime_ns for path in limits] != []
    energy = run.report["energy"]
    assert energy["quality"] == "simulated" and energy["total_j"] > energy["cpu_j"] + energy["dram_j"] > 0
    assert energy["power_w"] * run.report["elapsed_s"] == pytest.approx(energy["total_j"], rel=0.1)
    assert run.report["policy"]["decisions"] == []
    assert "simulated" in run.stderr and "Not tuned: no usable earpy daemon" in run.stderr


@pytest.mark.parametrize("engine", ["embedded", "helper"])
def test_each_window_has_a_signature(tmp_path, engine):
    with SimulatedNode(tmp_path / "sys") as node:
        node.write_config(tmp_path / "ear.conf", tmp_path / "run")
        options = ["--config", tmp_path / "ear.conf", "--engine", engine, "--ear-policy", "monitoring"]
        run = run_earpy(MPICH.launch(1, MPICH.compile("run_steps.c"), 4.5, 20), *options)
    (node_report,) = run.report["nodes"]
    windows = [window for window in node_report["windows"] if window["iterations"]]
    assert node_report["engine"] == engine and len(windows) >= 2
    assert statistics.median(window["iteration_s"] for window in windows) == pytest.approx(0.02, rel=0.3)
    for window in windows:
        assert window["mpi_share"] < 0.2 and window["power_w"] > 0 and window["cpu_khz"] == 3_000_000
        assert window["io_bytes_per_s"] is not None
    assert run.report["notes"] == []


def test_a_rank_that_waits_shows_in_the_share_of_mpi():
    program = MPICH.compile("run_steps.c")
    report = run_earpy([*MPICH.launch(1, program, 1.5, 20), ":", "-n", "1", program, 1.5, 0]).report
    assert 0.4 < report["mpi"]["time_share"] < 0.8


def test_a_program_without_mpi_gets_timed_windows_with_its_io(no_sensors):
    writer = (
        "import time\nsink = open('/dev/null', 'wb', 0)\nfor _ in range(35): sink.write(bytes(10**6)); time.sleep(0.1)"
    )
    report = run_earpy(["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", writer], *no_sensors).report
    windows = report["nodes"][0]["windows"]
    assert report["nodes"][0]["engine"] == "helper" and len(windows) >= 2
    assert (windows[0]["iterations"], windows[0]["mpi_share"]) == (None, None)
    assert windows[0]["io_bytes_per_s"] == pytest.approx(1e7, rel=0.35)


def test_a_site_default_that_earpy_lacks_does_not_stop_the_job(tmp_path):
    (tmp_path / "ear.conf").write_text("Policy=site_special Settings=0.7\n")
    run = run_earpy(["echo", "ran"], "--config", tmp_path / "ear.conf")
    assert (run.stdout, run.report["policy"]["name"]) == ("ran\n", "monitoring")
    assert "no policy 'site_special'" in run.stderr


@pytest.mark.parametrize(("package_uj", "total_j"), [(7, None), (100_000_007, 100)], ids=["all", "psys"])
def test_a_dead_counter_is_not_a_measured_zero(tmp_path, no_sensors, package_uj, total_j):
    zones = tmp_path / "sys/class/powercap"
    for index, name in enumerate(["package-0", "psys"]):
        write_tree(zones / f"intel-rapl:{index}", {"name": name, "energy_uj": 7, "max_energy_range_uj": 262143328850})
    job = ["sh", "-c", f"sleep 0.2; echo {package_uj} > {zones}/intel-rapl:0/energy_uj"]
    energy = run_earpy(job, *no_sensors).report["energy"]
    assert (energy["total_j"], energy["coverage"]) == (total_j, pytest.approx(1 if total_j else 0))


def test_the_daemon_gives_a_job_exactly_what_the_counters_gained_across_a_wrap(tmp_path, no_sensors):
    zone = tmp_path / "sys/class/powercap/intel-rapl:0"
    write_tree(zone, {"name": "package-0", "energy_uj": 262_143_000_000, "max_energy_range_uj": 262_143_328_850})
    job = f"sleep 0.6; echo 99671150 > {zone}/next; mv {zone}/next {zone}/energy_uj"
    with DaemonProcess(tmp_path / "ear.conf"):
        time.sleep(1.5)
        energy = run_earpy(["sh", "-c", job], *no_sensors).report["energy"]
    assert (energy["total_j"], energy["quality"]) == (pytest.approx(100, abs=1e-3), "measured")
    assert energy["coverage"] > 0.9


def test_a_window_records_both_the_clock_asked_for_and_the_one_achieved(tmp_path, no_sensors):
    cpu, policy = min(os.sched_getaffinity(0)), tmp_path / "sys/devices/system/cpu/cpufreq/policy0"
    limits = {"scaling_min_freq": 800_000, "scaling_max_freq": 3_000_000, "scaling_cur_freq": 2_300_000}
    limits |= {"cpuinfo_min_freq": 800_000, "cpuinfo_max_freq": 3_000_000, "related_cpus": cpu, "affected_cpus": cpu}
    write_tree(policy, limits | {"scaling_driver": "intel_pstate", "scaling_governor": "powersave"})
    write_tree(policy.parent.parent, {"online": cpu, f"cpu{cpu}/cpufreq": {"symlink": policy}})
    with DaemonProcess(tmp_path / "ear.conf"):
        run = run_earpy(["taskset", "-c", cpu, "sleep", 1.5], *no_sensors, "--ear-cpufreq", 2_000_000)
    window = run.report["nodes"][0]["windows"][0]
    assert (window["setting"]["cpu_khz"], window["cpu_khz"]) == (2_000_000, 2_300_000)
