"""What an admin does to a running daemon."""

import json
import os
import signal
import socket

import pytest

from earpy.runtime.daemon_client import RequestRefused
from tests.node_support import running_node, wait_for
from tests.support import EARPY, MPICH, run_alone, run_earpy
from tests.test_daemon_life import kill_with_guardian, restored
from tests.test_run import started

ME = [os.getpid()]


def control(node, *options):
    done = run_alone([*EARPY, "control", "--config", node.config_path, *options])
    assert done.returncode == 0, done.stderr
    return done.stdout


def reload(node, lines, expected_log):
    node.config_path.write_text(node.config_path.read_text() + lines)
    node.daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: expected_log in node.daemon.log())


def written_ns(node):
    """When each file that a control could write was last written."""
    names = ("scaling_m", "scaling_gov", "scaling_set", "constraint_", "enabled", "min_freq", "max_freq", "schemata")
    return {path: path.stat().st_mtime_ns for path in node.sysfs_root.rglob("*") if path.name.startswith(names)}


def test_a_reload_takes_effect_and_a_broken_file_leaves_the_old_settings():
    with running_node() as node, node.daemon.client() as client:
        reload(node, "Tag=all default=yes cpu_max_pstate=5\n", "reloaded")
        assert client.set_frequency(ME, 1).cpu_khz == 2_500_000
        reload(node, "Tag=other default=yes cpu_max_pstate=many\n", "the old settings stay in force")
        assert f"{node.config_path}:9" in node.daemon.log()
        assert client.set_frequency(ME, 1).cpu_khz == 2_500_000
        assert "ear.conf is broken" in run_earpy(["true"], "--config", node.config_path).report["notes"][0]
        assert "switched off" in control(node, "--off")


def test_new_sensor_settings_keep_the_nodes_total():
    with running_node() as node, node.daemon.client() as client:
        before_j = wait_for(lambda: (total_j := client.status().reading.total_j) > 5 and total_j)
        reload(node, "Tag=all default=yes max_temp=90\n", "reloaded")
        assert client.status().reading.total_j >= before_j


def test_in_benchmarking_mode_jobs_that_share_cpus_or_switch_earpy_off_keep_the_clock():
    with running_node("Mode=benchmarking\nPolicy=min_energy DefaultFreq=2.4\n") as node:
        job = ["sh", "-c", "echo; exec sleep 60"]
        with (
            started(job, "--config", node.config_path) as first,
            started(job, "--config", node.config_path, "--ear=off"),
        ):
            wait_for(lambda: set(node.limits_khz().values()) == {2_400_000})
            first.terminate()
            first.wait(30)
            wait_for(lambda: set(node.limits_khz().values()) == {2_400_000})


def test_benchmarking_mode_ends_tuning_and_gives_every_job_the_fixed_clock():
    with running_node() as node, node.daemon.client() as client:
        client.set_frequency(ME, 1_000_000)
        reload(node, "Mode=benchmarking\nPolicy=min_energy DefaultFreq=2.4\n", "reloaded")
        assert restored(node)
        program = MPICH.launch(1, MPICH.compile("run_steps.c"), 2.5, 5)
        run = run_earpy(program, "--config", node.config_path, "--ear-cpufreq", 1_500_000)
    policy = run.report["policy"]
    assert (policy["name"], [change["setting"]["cpu_khz"] for change in policy["decisions"]]) == (
        "monitoring",
        [2_400_000],
    )
    assert "benchmarking" in run.stderr


def test_an_energy_tag_fixes_a_jobs_clock():
    with running_node("EnergyTag=memory-intensive pstate=4 users=all\n") as node:
        with started(
            ["sh", "-c", "echo; exec sleep 60"], "--config", node.config_path, "--ear-tag", "memory-intensive"
        ):
            wait_for(lambda: set(node.limits_khz().values()) == {2_600_000})
        wait_for(lambda: restored(node))


def test_monitoring_writes_nothing_to_the_hardware():
    with running_node() as node:
        before = written_ns(node)
        program = MPICH.launch(2, MPICH.compile("run_steps.c"), 1.5, 5)
        run_earpy(program, "--config", node.config_path, "--ear-policy", "monitoring")
        control(node)
        node.daemon.stop()
        assert written_ns(node) == before != {}


def test_one_command_restores_all_and_tuning_stays_off_through_a_restart():
    with running_node() as node, node.daemon.client() as client:
        client.set_frequency(ME, 1_000_000)
        assert "switched off" in control(node, "--off")
        assert restored(node)
        assert "uid" in node.daemon.log().partition("switched tuning off")[0].rpartition("\n")[2]
        node.daemon.stop()
        node.daemon.start()
        client.close()
        with pytest.raises(RequestRefused, match="off"):
            client.set_frequency(ME, 1_000_000)
        control(node, "--on")
        assert client.set_frequency(ME, 1_000_000).cpu_khz == 1_000_000


def test_that_command_needs_no_daemon():
    with running_node() as node, node.daemon.client() as client:
        client.set_frequency(ME, 1_000_000)
        kill_with_guardian(node.daemon)
        assert "No daemon is running" in control(node, "--off")
        assert restored(node)
        node.daemon.start()
        assert json.loads(control(node, "--json"))["is_off"]


def test_an_admins_cap_outlives_the_daemon():
    with running_node() as node:
        assert "Power cap  9.5 W" in control(node, "--set-powercap", 9.5)
        kill_with_guardian(node.daemon)
        node.daemon.start()
        assert json.loads(control(node, "--json"))["power_cap_w"] == 9.5
        assert "Power cap  none" in control(node, "--reset-powercap")


def test_systemd_hears_of_readiness_life_and_the_end(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(20)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        with running_node():
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        while systemd.recv(99) != b"STOPPING=1":
            pass
