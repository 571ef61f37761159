"""What takes Slurm long, or makes it forget. By its name this file runs last."""

import pytest

from tests.node_support import wait_for
from tests.slurm.cluster import OTHER_USER, PATIENCE_S, energy_j, steps_of

FIRST_OWNER = "sys"


def test_a_job_that_runs_out_of_time_has_its_record(cluster):
    cluster.wait_until(cluster.overdue_job, "TIMEOUT")
    record = cluster.record(cluster.overdue_job)
    assert (set(steps_of(record)), record["cut_short"]) == ({"batch", "0"}, False)
    assert record["ended_s"] >= int(cluster.field(cluster.overdue_job, "endtime"))


def test_a_job_id_is_not_a_key(cluster):
    script = 'srun sleep 0.3; [ "$SLURM_RESTART_COUNT" ] || { touch first; exec sleep 1000; }'
    job = cluster.submit(script, "-N3", "--requeue", user=FIRST_OWNER)
    wait_for((cluster.home / "first").exists, PATIENCE_S)
    cluster.requeue(job)
    cluster.release(job)
    cluster.records(job, parts=6)  # the nodes have asked Slurm about it
    cluster.slurm.cancel_all()
    cluster.slurm.forget_jobs(next_id=int(job))
    assert cluster.srun("-N3", script="sleep 0.3", user=OTHER_USER)[0] == job
    records = cluster.records(job, parts=9)
    assert [(run["user"], run["attempt"]) for run in records] == [(FIRST_OWNER, 0), (FIRST_OWNER, 1), (OTHER_USER, 0)]
    (row,) = cluster.command("report", "-u", FIRST_OWNER)["rows"]
    assert row["total_j"] == pytest.approx(energy_j(records[0]) + energy_j(records[1]))
