"""The runtime that a scheduler's plugin starts, on a node without a daemon."""

import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from earpy.hardware.processes import is_alive
from tests.node_support import wait_for
from tests.step_support import SHIM, step, user_rows
from tests.support import EARPY, MPICH, environment, run_alone


def script(*commands):
    return ["sh", "-ec", "; ".join(shlex.join(map(str, command)) for command in commands)]


def program(seconds=0):
    return [MPICH.compile("run_steps.c"), seconds, 5]


def attendant_of(parent_pid):
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if "earpy.cli.attendant" in words and words[4].startswith(f"{parent_pid}:"):
                return process
    return None


def test_a_short_step_keeps_the_users_preload_and_starts_no_python(tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    python.chmod(0o755)
    shown = ["sh", "-c", 'echo "$LD_PRELOAD ${EARPY_STEP#*:} ${EARPY_JOB-none}"; exit 3']
    inherited = {"LD_PRELOAD": f"libm.so.6 {SHIM}", "EARPY_JOB": tmp_path / "ended", "EARPY_STEP": "1:slurm:6:batch"}
    done = run_alone(step(*shown, tasks=3, python=python), env=inherited)
    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout == f"{SHIM}:libm.so.6 slurm:7:0 none\n" * 3
    assert not (tmp_path / "started").exists()


def test_a_step_without_the_runtime_drops_what_it_inherited():
    inner = step("sh", "-c", 'echo "$LD_PRELOAD ${EARPY_STEP-none}"', tasks=0)
    assert run_alone(step(*inner, name="batch"), env={"LD_PRELOAD": "libm.so.6"}).stdout == "libm.so.6 none\n"


@pytest.mark.parametrize("fault", [{"python": "/nonexistent"}, {"shim": "/nonexistent.so"}, {"config": "/nonexistent"}])
def test_a_broken_installation_costs_the_job_nothing(fault):
    done = run_alone(step(*program(), **fault))
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n1 0.000000\n", "")


def test_the_attendant_stands_apart_outlasts_signals_and_ends_with_a_killed_scheduler(tmp_path):
    command = step(*script(program(), ["cat"]))
    variables = environment(TMPDIR=tmp_path, PYTHONHOME="/nonexistent", LD_LIBRARY_PATH=tmp_path)
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        wait_for(lambda: list(tmp_path.glob("earpy-job-*")))
        attendant = attendant_of(launcher.pid)
        assert attendant not in psutil.Process(launcher.pid).children(recursive=True)
        assert not [name for name in attendant.environ() if name.startswith("LD_")]
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            attendant.send_signal(number)
        assert {str(Path(f"/proc/{attendant.pid}/fd/{number}").readlink()) for number in range(3)} == {os.devnull}
        launcher.kill()
    wait_for(lambda: not is_alive(attendant.pid))
    assert not list(tmp_path.iterdir())  # so no signal had killed it


def test_a_script_counts_nothing_that_its_steps_or_an_earpy_run_count(tmp_path):
    # Hydra gives the ranks the variables of the script, in a step of its own.
    copied = ["sh", "-c", 'EARPY_STEP=$OUTER exec "$@"', "sh", *MPICH.launch(2, *program())]
    nested = [*EARPY, "run", "--", *program()]
    batch = ["sh", "-c", 'OUTER=$EARPY_STEP exec "$@"', "sh", *script(step(*copied, name=0), nested)]
    options = {"SLURM_EAR_USER_DB_PATHNAME": tmp_path / "db", "EAR_POWER_POLICY": "monitoring", "STEP_NODE": "n1"}
    done = run_alone(step(*batch, name="batch"), env=options)
    assert done.returncode == 0 and done.stderr.count("earpy:") == 1 and "1 rank made" in done.stderr
    programs = [row for row in user_rows(tmp_path / "db") if row["EARL_ENABLED"] == "1"]
    assert sorted(row["JOB_NPROCS"] for row in programs) == ["1", "2"]
    assert {(row["JOBID"], row["POLICY"]) for row in programs} == {("7", "monitoring")}
    assert [row["JOB_NPROCS"] for row in programs if (row["STEPID"], row["NODENAME"]) == ("0", "n1")] == ["2"]


def test_files_that_cannot_be_written_are_named_even_without_verbose():
    done = run_alone(step("true"), env={"EAR_USER_DB_PATHNAME": "/nonexistent/db", "STEP_NODE": "n1"})
    lost = "The CSV files were lost: Cannot write /nonexistent/db_n1_apps.csv: No such file or directory"
    assert (done.returncode, done.stderr) == (0, f"earpy: job 7, step 0, on n1: {lost}\n")


def test_earpy_run_with_ear_off_is_not_watched_by_its_step(tmp_path):
    done = run_alone(step(*EARPY, "run", "--ear=off", "--", *program()), env={"EAR_VERBOSE": 1})
    assert done.returncode == 0 and "rank made" not in done.stderr


def test_a_short_step_has_its_summary_with_the_wrong_variables_and_a_named_row(tmp_path):
    wrong = {"EAR_POWER_POLICY": "no\x1b[2Jsuch", "EAR_POWER_POLICY_TH": "nan", "SCHED_EAR_FREQUENCY": "2.4"}
    asked = {"EAR_VERBOSE": 1, "EAR_USER_DB_PATHNAME": tmp_path / "db", "STEP_NODE": "n1"}
    done = run_alone(step("true"), env=wrong | asked)
    assert [(row["JOBID"], row["JOBNAME"]) for row in user_rows(tmp_path / "db")] == [("7", "true")]
    text = " ".join(done.stderr.split())
    assert done.returncode == 0 and text.startswith("earpy: job 7, step 0, on n1") and "\x1b" not in text
    assert all(f"{name.removeprefix('SCHED_')} was ignored" in text for name in wrong)
    assert "Energy unknown" in text  # of a step that was over before it could be measured
