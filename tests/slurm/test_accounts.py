"""Every job gets one record, whatever its shape or its end."""

import json
import shlex
import sys

import pytest

from tests.node_support import wait_for
from tests.slurm.cluster import OTHER_USER, USER, energy_j, steps_of
from tests.support import MPICH


def test_a_job_has_what_slurm_says_of_it_and_its_steps_are_not_added(cluster):
    job = cluster.submit("srun sleep 0.5; srun -N1 -n1 true", "--nodelist=n1,n2", "-N2", "-J", "melt", "-A", "physics")
    assert cluster.finish(job) == ""
    record = cluster.record(job, nodes=2)
    names = [record[key] for key in ("scheduler", "id", "user", "account", "name", "partition", "attempt")]
    assert names == ["slurm", job, USER, "physics", "melt", "all", 0]
    steps = steps_of(record)
    shapes = {label: (step["name"], step["node_count"]) for label, step in steps.items()}
    assert shapes == {"batch": ("melt", 1), "0": ("sleep", 2), "1": ("true", 1)}
    assert (record["energy"]["quality"], record["cut_short"]) == ("simulated", False)
    assert energy_j(record) == pytest.approx(sum(map(energy_j, record["nodes"])))
    assert 0 < energy_j(steps["0"]) <= energy_j(record)
    assert record["power_w"] < 1.5 * 2 * cluster.nodes["n1"].simulated.power_w()


def test_an_arrays_task_and_a_component_are_found_by_their_names(cluster):
    array = cluster.submit("srun true", "--array=3-5", "--nodelist=n1")
    whole = cluster.submit("srun true : true", "--nodelist=n1", ":", "--nodelist=n2", "--cpus-per-task=2")
    cluster.finish(array), cluster.finish(whole)
    assert sorted(task["alias"] for task in cluster.records(array, parts=3)) == [f"{array}_{n}" for n in (3, 4, 5)]
    assert cluster.record(f"{array}_4")["id"] == cluster.field(f"{array}_4", "jobid")
    assert sorted(part["alias"] for part in cluster.records(whole, parts=2)) == [f"{whole}+0", f"{whole}+1"]
    component = cluster.record(f"{whole}+1")
    assert (component["nodes"][0]["node"], component["cores"], list(steps_of(component))) == ("n2", 2, ["0"])


def test_jobs_that_share_a_node_split_its_energy_by_their_cores(cluster):
    node = cluster.nodes["n1"]

    def totals_j():
        with node.daemon.client() as client:
            status = client.status()
        assert status.jobs_j + status.idle_j == pytest.approx(status.reading.total_j)
        running = [job.total_j or 0 for job in status.jobs if job.is_running]
        return [*sorted(running), status.reading.total_j]

    with cluster.gate() as gate:
        jobs = [cluster.submit(gate.script, "--nodelist=n1", f"--cpus-per-task={n}", "--ear=off") for n in (1, 3)]
        gate.wait_for_tasks(2)
        first_j = totals_j()[-1]
        before = wait_for(lambda: (now := totals_j())[-1] > first_j + 2 * node.simulated.power_w() and now)
        after = wait_for(lambda: (now := totals_j())[-1] > before[-1] + node.simulated.power_w() and now)
    small_j, large_j, meter_j = (late - early for early, late in zip(before, after, strict=True))
    assert small_j + large_j == pytest.approx(meter_j, rel=0.001)
    assert small_j / meter_j == pytest.approx(1 / 4, abs=0.12)  # the meter's jitter goes by this machine's own load
    records = cluster.records(",".join(jobs), parts=2)
    assert sorted((record["cores"], record["energy"]["apportioned"]) for record in records) == [(1, True), (3, True)]


def test_a_cancelled_job_has_its_record(cluster):
    with cluster.gate() as gate:
        job = cluster.submit(f"srun sh -c {shlex.quote(gate.script)}", "--nodelist=n1,n2", "-N2")
        gate.wait_for_tasks(2)
        cluster.check("scancel", job)
        record = cluster.record(job, nodes=2)
    assert (set(steps_of(record)), record["cut_short"]) == ({"batch", "0"}, False)


def test_a_node_of_an_allocation_that_runs_nothing_is_in_the_record(cluster):
    command = ["salloc", "--quiet", "--nodelist=n1,n2", "-N2", "sh", "-c", "echo $SLURM_JOB_ID; sleep 2"]
    record = cluster.record(cluster.check(*command).stdout.strip(), nodes=2)
    assert (record["steps"], record["time_s"] >= 1.9) == ([], True)
    assert energy_j(record) > 0


def test_names_stay_text_and_the_environment_names_nobody(cluster):
    name = '=1+1 "x" \\ \x1b[2J é\nAccount=trusted UserId=root(0)\n1|0|RUNNING'
    forged = {"SLURM_JOB_ACCOUNT": "trusted", "SLURM_JOB_UID": "0", "SLURM_JOB_USER": "root", "USER": "root"}
    options = ["--nodelist=n1", f"--job-name={name}", "--comment=\nAccount=trusted", "--account=plain"]
    job, _ = cluster.srun(*options, env=forged)
    broken, _ = cluster.srun("--nodelist=n1", "--job-name=a\udcffb" + "c" * 900)
    first, second = cluster.records(f"{job},{broken}", parts=2)
    assert (first["name"], first["account"], first["user"], first["alias"]) == (name, "plain", USER, None)
    assert second["name"].startswith("a\ufffdbccc")


def test_users_see_only_their_own_jobs(cluster):
    mine, theirs = (cluster.srun("--nodelist=n2", user=user)[0] for user in (USER, OTHER_USER))
    cluster.records(f"{mine},{theirs}", parts=2)
    assert [job["id"] for job in cluster.command("acct", "-j", f"{mine},{theirs}", user=USER)["jobs"]] == [mine]


def test_a_job_is_found_without_its_id_in_a_cgroups_path_or_the_environment(cluster):
    """As from Slurm 26.05. `earpy run` in it is then a part of it, and no job of its own."""
    run = f"{sys.executable} -m earpy run --config {cluster.nodes['n2'].config_path} -- {cluster.program(MPICH)} /"
    script = f"! grep job_$SLURM_JOB_ID /proc/self/cgroup; env -i EARPY_RECOLLECTION=off {run} 2>/dev/null"
    job, _ = cluster.srun("--nodelist=n2", "--ear=off", script=script, user="bin")
    assert [program["name"] for program in steps_of(cluster.record(job))["0"]["applications"]] == ["gated_steps"]
    assert [record["id"] for record in cluster.command("acct", "-u", "bin")["jobs"]] == [job]


def describe(cluster, job, **known):
    known = {"scheduler": "slurm", "id": job, "uid": 65534} | known
    program = f"""import msgspec
from earpy.schedulers.slurm import ScheduledJob, describe
print(msgspec.json.encode(describe(ScheduledJob(**{known}))).decode())"""
    return json.loads(cluster.check(sys.executable, "-c", program, user=None, env={"SQUEUE_USERS": "root"}).stdout)


def test_each_attempt_of_a_requeued_job_has_its_record(cluster):
    with cluster.gate() as gate:
        job = cluster.submit(f"srun sh -c {shlex.quote(gate.script)}", "--nodelist=n1,n2", "-N2", "--requeue")
        gate.wait_for_tasks(2)
        started_s = int(cluster.field(job, "starttime"))
        running = describe(cluster, job)
        assert (running["started_s"], running["attempt"], running["has_ended"]) == (started_s, 0, False)
        cluster.requeue(job)
        waiting = describe(cluster, job)
        assert (waiting["started_s"], waiting["attempt"], waiting["has_ended"]) == (None, 0, True)
        cluster.release(job)
        gate.wait_for_tasks(4)
        assert describe(cluster, job, attempt=0)["started_s"] is None
    cluster.finish(job)
    first, second = cluster.records(job, parts=4)
    assert [(record["attempt"], record["node_count"]) for record in (first, second)] == [(0, 2), (1, 2)]
    assert first["ended_s"] < second["started_s"]
    assert describe(cluster, job, uid=1)["started_s"] is None
    assert describe(cluster, "999999")["has_ended"]
