"""Whatever of earpy's is broken, a job runs as it would without it."""

import signal

import pytest

from earpy.core.protocol import INBOX_NAME
from earpy.schedulers.building import SHIM
from tests.node_support import wait_for, write_tree
from tests.slurm.cluster import steps_of


def assert_unharmed(cluster, *options):
    done = cluster.run("srun", "--quiet", *options, "sh", "-c", "echo $SLURM_JOB_ID; cat; exit 3", input="read")
    job, printed = done.stdout.split()
    assert (done.returncode, printed) == (3, "read")
    assert [line for line in done.stderr.splitlines() if "Exited with exit code 3" not in line] == []
    cluster.wait_until(job, "FAILED")
    return job


def test_jobs_run_and_get_their_records_while_the_daemon_is_dead_or_frozen(cluster):
    dead, frozen = cluster.nodes["n1"].daemon, cluster.nodes["n2"].daemon
    dead.kill()
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        jobs = [assert_unharmed(cluster, f"--nodelist={node}", "--account=late") for node in ("n1", "n2")]
    finally:
        frozen.process.send_signal(signal.SIGCONT)
        dead.start()
    for record in cluster.records(",".join(jobs), parts=2):
        assert (record["account"], record["name"], list(steps_of(record))) == ("late", "sh", ["0"])
    wait_for(lambda: not any(any((node.config.tmp_dir / INBOX_NAME).iterdir()) for node in cluster.nodes.values()))


def test_a_job_runs_without_python_ear_conf_or_room_for_its_notices(cluster):
    prefix = cluster.home / "broken"
    write_tree(
        prefix, {"bin/python3": "no program", "lib/python3/site-packages/earpy/_native/libearpy.so": {"symlink": SHIM}}
    )
    for arguments in (f"prefix={prefix}", "config=/nonexistent", "localstatedir=/proc/sys", "localstatedir=/dev/full"):
        with cluster.plugin_arguments(arguments):
            assert_unharmed(cluster, "--nodelist=n1", "--ear-tag=none")
    assert "its inbox cannot be written" in (cluster.slurm.folder / "n1.log").read_text()


@pytest.mark.parametrize("content", [None, "no library"])
def test_a_job_runs_if_the_plugin_is_gone_or_damaged(cluster, content):
    path = cluster.home / "damaged.so"
    if content:
        path.write_text(content)
    with cluster.plugin_arguments(""):
        cluster.slurm.plugstack_path.write_text(f"{cluster.plugin_line.split()[0]} {path}\n")
        assert cluster.check("srun", "--nodelist=n1", "echo", "ran").stdout == "ran\n"
