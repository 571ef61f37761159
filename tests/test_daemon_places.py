"""Finding a job's CPUs, a process's step, and a job's part of the past."""

import os
import subprocess
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpy.daemon import lineage
from earpy.daemon.allocation import cores_in_order
from earpy.daemon.history import MOST_SLOTS, History, Slot
from earpy.daemon.totals import Totals
from earpy.hardware.sysfs import CPU_FOLDER, Sysfs
from tests.node_support import write_tree

NODE = History().parts(range(4), ["card"])


def test_cores_are_counted_by_socket_and_numa_node_with_their_threads(tmp_path):
    files = {f"{CPU_FOLDER}/online": "0-15"}
    for cpu in range(16):  # sockets alternate, and so do the NUMA nodes of each
        files[f"{CPU_FOLDER}/cpu{cpu}/topology/physical_package_id"] = cpu % 2
        files[f"{CPU_FOLDER}/cpu{cpu}/topology/thread_siblings_list"] = f"{cpu % 8},{cpu % 8 + 8}"
        files[f"devices/system/node/node{cpu % 4}/cpulist"] = ",".join(map(str, range(cpu % 4, 16, 4)))
    write_tree(tmp_path, files)
    assert cores_in_order(Sysfs(tmp_path)) == [{cpu, cpu + 8} for cpu in (0, 4, 2, 6, 1, 5, 3, 7)]


@pytest.fixture(scope="module")
def family():
    """Two stand-ins for slurmstepd with a task each, and a process that descends from neither."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = ["sh", "-c", "sh -c 'echo $$; exec cat'; true"]
        shells = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        tasks = [int(shell.stdout.readline()) for shell in shells]
        yield {lineage.process_of(shell.pid): name for shell, name in zip(shells, "ab", strict=False)}, tasks


def test_a_process_is_found_by_its_ancestors(family):
    steps, tasks = family
    assert [lineage.find_step(pid, steps) for pid in (*tasks, os.getpid())] == ["a", "b", None, None]
    reused = {process._replace(started=process.started - 1): name for process, name in steps.items()}
    assert lineage.find_step(tasks[0], reused) is None


@pytest.mark.parametrize(
    "paths",
    [
        ("slurm_node1/uid_1/job_7", "slurm_node1/uid_1/job_8"),
        ("node1_slurmstepd.scope/job_7", "node1_slurmstepd.scope/job_70"),
        ("slurmstepd.scope/sEKNKTV3WPV500", "slurmstepd.scope/sEKNKTV3WPV600"),
        ("slurmd.service", "slurmd.service"),
    ],
)
def test_an_orphan_is_found_by_its_cgroup_whatever_that_is_called(family, monkeypatch, paths):
    steps, tasks = family
    cgroups, read = dict(zip(tasks, (*paths, paths[1]), strict=True)), lineage.read_process_file
    monkeypatch.setattr(
        lineage,
        "read_process_file",
        lambda pid, name: f"0::/{cgroups.get(pid, '')}\n".encode() if name == "cgroup" else read(pid, name),
    )
    assert lineage.find_step(tasks[2], steps) == (None if paths[0] == paths[1] else "b")


def slot(started_s, seconds, held=0):
    return Slot(started_s, started_s + seconds, Totals(seconds, 100 * seconds, gpu_j=30 * seconds), held)


PARTS = st.builds(History().parts, st.sets(st.integers(0, 3)), st.sets(st.just("card")))


@given(
    st.lists(st.tuples(st.floats(0.01, 5), PARTS), max_size=8),
    st.lists(st.tuples(st.floats(-5, 40), st.floats(0, 40), PARTS, st.booleans()), max_size=6),
)
def test_late_jobs_never_take_more_than_the_history_has(stretches, jobs):
    history, now_s, taken_j = History(), 0.0, 0.0
    for seconds, held in stretches:
        history.add(slot(now_s, seconds, held))
        now_s += seconds
    for started_s, seconds, own, is_alone in jobs:
        taken, _ = history.take(started_s, started_s + seconds, own, NODE, is_alone)
        assert taken.total_j >= -1e-9 and 0 <= taken.covered_s <= seconds + 1e-9
        taken_j += taken.total_j
    assert taken_j <= 100 * now_s + 1e-6


def test_a_meter_that_caught_up_gives_a_late_job_only_its_own_time():
    history = History()
    history.add(Slot(10, 12, Totals(covered_s=12, total_j=1200), 0))
    assert history.take(10, 12, NODE, NODE, True)[0][:2] == pytest.approx((2, 200))


def test_the_history_is_bounded_and_still_reaches_back():
    history = History()
    for second in range(20_000):
        history.add(slot(second, 1))
    assert len(history._slots) <= MOST_SLOTS
    taken, gap_s = history.take(1000.5, 20_000, NODE, NODE, True)
    assert taken.total_j == pytest.approx(1_899_950) and gap_s < 1000
