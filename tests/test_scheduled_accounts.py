"""What runtimes tell the accounts, through real daemons on simulated nodes."""

import json
import os
import shlex
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import msgspec
import psutil
import pytest

from earpy.core import protocol
from earpy.sim.model import MAX_KHZ
from tests.node_support import running_nodes, wait_for
from tests.step_support import ERUN, step, user_rows
from tests.support import EARPY, MPICH, environment, run_alone, run_earpy

GATE = ["sh", "-c", 'read _; exec "$@"', "gate"]


@pytest.fixture(scope="module")
def nodes():
    with running_nodes(["n1", "n2"], "LibraryPeriod=1\n") as running:
        yield running


def notify(node, kind, job_id, **fields):
    job = protocol.ScheduledJob(scheduler="slurm", id=job_id, uid=os.getuid(), started_s=1_700_000_000, is_vouched=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(node.config.socket_path))
        connection.send(msgspec.json.encode(kind(job=job, time_s=time.time(), **fields)))
        assert msgspec.json.decode(connection.recv(4096), type=protocol.Reply) == protocol.Noted()


@contextmanager
def scheduled(node, job_id, command, **variables):
    """Step 0 of a job, announced before its task runs and after it has ended."""
    words = step(*GATE, *command, job=job_id, config=node.config_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=environment(**variables), text=True, **pipes) as launcher:
        try:
            notify(node, protocol.StepBegan, job_id, step="0", pid=launcher.pid)
            print(file=launcher.stdin, flush=True)
            yield launcher
        except BaseException:
            kill_all(psutil.Process(launcher.pid).children(recursive=True))
            raise
    notify(node, protocol.StepEnded, job_id, step="0")
    notify(node, protocol.JobEnded, job_id)


def kill_all(processes):
    for process in processes:
        process.kill()


def account(node, job_id, condition):
    def ask():
        done = run_alone([*EARPY, "acct", "--config", node.config_path, "--json", "-r", "--decisions", "-j", job_id])
        return next(filter(condition, json.loads(done.stdout)["jobs"]), None) if done.returncode == 0 else None

    return wait_for(ask, 60)


def programs(job):
    return [program for each in job["steps"] for program in each["applications"]]


def is_lowered(node):
    return min(node.limits_khz().values()) < MAX_KHZ


def workload(node, seconds):
    return [MPICH.compile("run_steps.c"), seconds, 10, 0, node.sysfs_root]


def test_all_nodes_of_a_step_are_tuned_and_a_killed_one_keeps_its_record_over_a_restart(nodes, tmp_path):
    variables = {"SLURM_STEP_NUM_NODES": 2, "EAR_APP_NAME": "=my;app", "EAR_USER_DB_PATHNAME": tmp_path / "db"}
    with ExitStack() as stack:
        launchers = [
            stack.enter_context(scheduled(node, "11", workload(node, 120), **variables)) for node in nodes.values()
        ]
        lowered = set()
        wait_for(lambda: lowered.update(filter(is_lowered, nodes.values())) or len(lowered) == 2, 90)
        nodes["n2"].daemon.stop()
        nodes["n2"].daemon.start()
        restarted_s = time.time()
        account(nodes["n2"], "11", lambda job: any(loop["time_s"] > restarted_s for loop in job["loops"]))
        for launcher in launchers:
            kill_all(psutil.Process(launcher.pid).children())
            assert launcher.communicate() == ("started\n", "")
    for name, node in nodes.items():
        job = account(node, "11", programs)
        [program] = programs(job)
        assert (program["name"], program["ranks"], program["policy"]) == ("=my;app", 1, "min_energy")
        assert program["threshold"] == 0.05 and program["metrics"]["power_w"] > 0 and program["saving"]
        times_s = [loop["time_s"] for loop in job["loops"]]
        assert len(times_s) == len(set(times_s)) and any(loop["calls_per_iteration"] for loop in job["loops"])
        assert any(choice["setting"]["cpu_khz"] < MAX_KHZ and choice["reason"] for choice in job["decisions"])
        assert len([row for row in user_rows(tmp_path / "db", "loops") if row["NODENAME"] == name]) == len(times_s)
        assert not is_lowered(node)
    assert [(row["NODENAME"], row["EARPY_QUALITY"]) for row in user_rows(tmp_path / "db")] == [
        ("n1", "simulated"),
        ("n2", "simulated"),
    ]


def test_programs_too_short_for_an_engine_are_told_too(nodes):
    program = MPICH.compile("run_steps.c")
    with scheduled(nodes["n1"], "12", [program, 0, 1], EAR_POWER_POLICY="monitoring") as launcher:
        assert launcher.wait() == 0
    [told] = programs(account(nodes["n1"], "12", programs))
    assert (told["ranks"], told["policy"], told["application"]) == (1, "monitoring", 0)


def test_launches_that_take_over_in_one_step_stay_separate_programs(nodes):
    program, config = MPICH.compile("run_steps.c"), f"--config={nodes['n1'].config_path}"
    launches = [
        [*EARPY, "run", config, program, 0, 1],
        MPICH.launch(2, ERUN, config, "--ear-policy=monitoring", program, 0, 1),
        [program, 0, 1],
    ]
    script = "; ".join(shlex.join(map(str, words)) for words in launches)
    with scheduled(nodes["n1"], "13", ["sh", "-ec", script]) as launcher:
        assert launcher.wait() == 0
    told = [(each["policy"], each["ranks"]) for each in programs(account(nodes["n1"], "13", programs)) if each["ranks"]]
    assert told == [("min_energy", 1), ("monitoring", 2), ("min_energy", 1)]


def test_earpy_run_is_a_job_of_its_own_whose_programs_are_numbered(nodes):
    node, program = nodes["n1"], MPICH.compile("run_steps.c")
    run = run_earpy(["sh", "-c", f"{program} 0 1; {program} 0.7 1"], "--config", node.config_path, "--ear-learning=2")
    assert f"earpy acct -j {run.report['account_id']}" in run.stderr
    job = account(node, run.report["account_id"], lambda job: len(programs(job)) == 2)
    assert (job["scheduler"], job["name"]) == ("earpy", "sh")
    assert [(told["application"], told["learning"]) for told in programs(job)] == [(0, True), (1, True)]
    assert run.report["policy"]["name"] == "monitoring" and run.report["policy"]["default_khz"] < MAX_KHZ
