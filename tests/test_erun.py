"""`erun`, alone and as each of mpirun's ranks."""

import json

import pytest

from tests.step_support import ERUN, step, user_rows
from tests.support import MPICH, OPEN_MPI, each_mpi, run_alone


@each_mpi(OPEN_MPI, MPICH)
def test_the_ranks_of_mpirun_erun_make_one_job(mpi, tmp_path):
    options = ["--ear-verbose=1", f"--ear-user-db={tmp_path}/db", f"--json={tmp_path}/report.json", "--nodes=1"]
    erun = [ERUN, *options, f"--program='{mpi.compile('run_steps.c')}' 0.3 5"]
    done = run_alone(mpi.launch(3, "sh", "-c", '"$@"; exit $?', "wrapper", *erun), env={"TMPDIR": tmp_path})
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["mpi"]["calls"]["MPI_Barrier"] == 3 * int(done.stdout.split()[1])
    assert done.stderr.count("earpy:") == 1
    assert [row["JOB_NPROCS"] for row in user_rows(tmp_path / "db")] == ["3"]
    assert not list(tmp_path.glob("earpy-job-*"))


def test_with_ear_off_the_ranks_get_no_preload_and_their_energy_is_reported(tmp_path):
    options = ["--ear=off", f"--ear-user-db={tmp_path}/db", f"--json={tmp_path}/report.json"]
    done = run_alone(MPICH.launch(2, ERUN, *options, "sh", "-c", "echo ${LD_PRELOAD-none}; sleep 0.3"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "none\nnone\n", "")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["policy"]["name"], report["energy"]["quality"]) == ("off", "estimated")
    assert {row["EARL_ENABLED"] for row in user_rows(tmp_path / "db")} == {"0"}


@pytest.mark.parametrize(("other_rank", "has_report"), [(0, True), (2, False)])
def test_without_mpi_only_the_node_of_rank_0_writes_the_report(tmp_path, other_rank, has_report):
    """The shell stands in for mpirun's process on one node, and `cat` for a rank whose erun has made way."""
    other = f"mkfifo end; PMI_RANK={other_rank} cat end"
    run_alone(["sh", "-c", f"{other} & PMI_RANK=1 {ERUN} --json=report.json true; : > end"], cwd=tmp_path)
    assert (tmp_path / "report.json").exists() == has_report


def test_every_rank_keeps_its_status_signals_and_streams():
    shown = "grep SigIgn /proc/self/status; exit 4"
    alone, done = (run_alone(MPICH.launch(2, *words, "sh", "-c", shown)) for words in ([], [ERUN]))
    assert (done.returncode, done.stdout, done.stderr) == (alone.returncode, alone.stdout, alone.stderr)


@pytest.mark.parametrize(("option", "counter"), [([], "earpy: job 7"), (["--force"], "earpy: on")])
def test_erun_leaves_a_scheduled_step_to_its_runtime_unless_forced(option, counter):
    command = MPICH.launch(1, ERUN, *option, f"--program={MPICH.compile('run_steps.c')} 0 5")
    done = run_alone(step(*command), env={"EAR_VERBOSE": 1})
    [counted] = [part for part in done.stderr.split("earpy:") if "1 rank made" in part]
    assert f"earpy:{counted}".startswith(counter)


def test_alone_it_is_earpy_run(tmp_path):
    done = run_alone([ERUN, f"--ear-user-db={tmp_path}/db", "--program=echo 'a  b'", "c"])
    assert (done.returncode, done.stdout) == (0, "a  b c\n") and "exit status 0" in done.stderr
    assert [row["JOBNAME"] for row in user_rows(tmp_path / "db")] == ["echo"]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([], 2, "name the program"),
        (["--program=a 'b"], 2, "no closing quotation"),
        (["--ear-user-db=/nonexistent/db", "true"], 2, "cannot write /nonexistent/db_"),
        (["--ear-learning=-1", "true"], 2, "not a P-state"),
        (["--program=no-such-program"], 127, "command not found"),
    ],
)
def test_mistakes_are_named(words, status, cause):
    done = run_alone([ERUN, *words])
    assert done.returncode == status and cause in done.stderr


def test_clean_removes_what_a_killed_job_left(tmp_path):
    variables = {"EARPY_SHARED_DIR": tmp_path, "TMPDIR": tmp_path}
    run_alone([ERUN, "sh", "-c", "kill -KILL $PPID"], env=variables)
    assert list(tmp_path.iterdir())
    assert run_alone([ERUN, "--clean"], env=variables).returncode == 0
    assert not list(tmp_path.iterdir())
