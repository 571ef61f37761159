"""What an engine makes of reports: from real processes that are told what to do, and from workers in modelled time."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from earpy._native.layout import ffi
from hypothesis import given, settings
from hypothesis import strategies as st

from earpy.runtime.job import listen_as_launcher
from earpy.runtime.rendezvous import receive
from earpy.runtime.reports import Reports
from earpy.runtime.step import Step
from earpy.runtime.workspace import NATIVE, new_job_id

OBEY = """
import os, sys, time
from earpy import app

def steps(count, amount=1, seconds=0.002):
    for _ in app.track(range(count), amount):
        time.sleep(seconds)

def worker(work=lambda: None):
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        work()
        os.write(writer, b".")
        os.read(lifeline, 1)
        os._exit(0)
    os.read(reader, 1)
    return pid

lifeline = int(sys.argv[1])
for line in sys.stdin:
    answer = None
    exec(line)
    print(answer, flush=True)
"""


class Node:
    """Takes the launcher's place. The job's folder does not exist, so no engine starts."""

    def __init__(self, stack, folder):
        job_id = new_job_id()
        self._stack, self.step = stack, Step()
        self._listener = stack.enter_context(listen_as_launcher(job_id))
        self._environment = {"EARPY_JOB": str(folder / job_id), "LD_PRELOAD": str(NATIVE / "libearpy.so")}
        self._environment["PYTHONPATH"] = os.pathsep.join(sys.path)

    def start(self, **variables):
        lifeline, held = os.pipe()
        process = subprocess.Popen(
            [sys.executable, "-S", "-c", OBEY, str(lifeline)],
            env=self._environment | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=[lifeline],
        )
        os.close(lifeline)
        self._stack.enter_context(process)
        self._stack.callback(os.close, held)
        return process

    def tell(self, process, line):
        print(line, file=process.stdin, flush=True)
        self.answer = process.stdout.readline()
        assert self.answer
        for hello in receive(self._listener):
            self.step.add(hello.pid, hello.memory)
            if hello.engine_listener is not None:
                os.close(hello.engine_listener)
        return self.step.follow(is_urgent=True)


@pytest.fixture
def node(tmp_path):
    with ExitStack() as stack:
        yield Node(stack, tmp_path)


def test_each_phase_is_a_loop_that_returns_with_its_number(node):
    process = node.start()
    assert node.tell(process, "app.phase('train', needs=['gpu', 'io']); steps(1, 32)") is None
    train = node.tell(process, "steps(9, 32)")
    assert (train.iterations, node.step.declared()) == (10, ("train", ("gpu", "io")))
    assert node.tell(process, "app.phase('save')") is None
    assert node.step.declared() == ("save", ())
    assert node.tell(process, "app.phase('test'); steps(5, 0.001)").loop != train.loop
    assert node.tell(process, "time.sleep(0.5); app.phase('train')") is None  # its last report is from before
    again = node.tell(process, "steps(5, 64)")
    assert (again.loop, again.iterations, node.step.declared()) == (train.loop, 20, ("train", ("gpu", "io")))
    assert sorted(loop.iterations for loop in node.step.loops()) == [5, 15]
    assert max(loop.time_s for loop in node.step.loops()) < time.monotonic() - node.step.started_s() - 0.4


def test_phases_within_an_iteration_do_not_interrupt_its_loop(node):
    process = node.start()
    iteration = "app.phase('load'); time.sleep(0.01); app.phase('learn'); steps(1, seconds=0)"
    seen = [node.tell(process, iteration) for _ in range(5)][-1]
    assert (seen.iterations, seen.period_s >= 0.01) == (5, True)
    assert node.tell(process, "app.phase('load')") == seen
    assert node.step.declared() == ("learn", ())


def test_progress_ends_when_reports_stop():
    reports, (phase,) = modelled_workers(1)
    report(phase, 10, 100.0, 0.5)
    assert reports.follow(101.0).period_s == pytest.approx(0.5)
    assert reports.follow(103.0) is None


def test_a_report_that_is_half_written_is_not_read():
    reports, (phase,) = modelled_workers(1)
    report(phase, 10, 100.0, 0.5)
    before = reports.follow(100.0)
    report(phase, 11, 100.5, 0.5)
    phase.begun, phase.amount = 12, 12
    assert reports.follow(101.0) == before


def test_forked_workers_are_covered_and_their_phases_are_their_own(node):
    process = node.start()
    loader = "lambda: (app.phase('decode'), steps(3))"
    progress = node.tell(process, f"app.phase('train'); steps(4); answer = worker(), worker({loader})")
    assert (progress.iterations, node.step.declared()[0]) == (4, "train")
    assert sorted(node.step.pids()) == sorted([process.pid, *map(int, node.answer.strip("()\n").split(","))])


def test_one_rank_speaks_until_it_has_gone(node):
    ranks = [node.start(RANK=rank, WORLD_SIZE=2, LOCAL_WORLD_SIZE=2) for rank in range(2)]
    first = node.tell(ranks[0], "app.phase('train'); steps(5)")
    assert node.tell(ranks[1], "app.phase('train'); steps(5)") == first
    assert node.tell(ranks[0], "app.phase('save')") is None
    ranks[0].stdin.close()
    ranks[0].wait()
    later = node.tell(ranks[1], "steps(2)")
    assert (later.loop != first.loop, later.iterations) == (True, 7)


def test_ranks_that_do_not_report_are_covered_too(node):
    ranks = [node.start(RANK=rank, WORLD_SIZE=2, LOCAL_WORLD_SIZE=2) for rank in range(2)]
    stranger = node.start(EARPY_JOB="/another")
    node.tell(ranks[0], "steps(2)")
    node.tell(ranks[1], "pass")
    node.tell(stranger, "pass")
    assert sorted(node.step.pids()) == sorted(rank.pid for rank in ranks)
    assert node.step.record(0.0, final=False).ranks == 0


SRUN = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 2}


@pytest.mark.parametrize(
    "variables, is_whole_job, share",
    [
        ({}, True, None),
        ({"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}, True, 1),
        ({"RANK": 4, "WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4}, False, 0.5),
        ({"RANK": 0, "WORLD_SIZE": 2}, False, None),
        (SRUN, False, 0.5),
        (SRUN | {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}, False, 0.5),
        (SRUN | {"SLURM_STEP_NUM_NODES": 1}, True, 1),
    ],
)
def test_the_launcher_s_variables_say_whether_other_nodes_take_part(node, variables, is_whole_job, share):
    node.tell(node.start(**variables), "app.progress()")
    assert (node.step.is_whole_job(), node.step.share_of_job()) == (is_whole_job, share)


def modelled_workers(count):
    reports, headers = Reports(), [ffi.new("struct earpy_reports *") for _ in range(count)]
    for header in headers:
        reports.add(os.getpid(), SimpleNamespace(header=header))
    return reports, [header.phases[0] for header in headers]


def report(phase, count, last_s, period_s, amount=1):
    """As after `count` even reports in one visit."""
    phase.begun = phase.count = count
    phase.amount, phase.last_ns = count * amount, round(last_s * 1e9)
    phase.first_ns = phase.visit_ns = round((last_s - (count - 1) * period_s) * 1e9)
    phase.visits = phase.visit_count = phase.has_advanced = 1


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    workers=st.lists(st.tuples(st.floats(0.01, 2), st.floats(0, 1)), min_size=1, max_size=8),
    amount=st.sampled_from([1e-6, 1, 4096]),
    pauses_s=st.lists(st.floats(2.1, 9), min_size=1, max_size=5),
)
def test_workers_that_report_in_turn_show_a_steady_speed_in_any_unit(workers, amount, pauses_s):
    reports, phases = modelled_workers(len(workers))

    def look(now_s):
        for phase, (period_s, offset_s) in zip(phases, workers, strict=True):
            count = int((now_s - offset_s) / period_s)
            report(phase, count, offset_s + count * period_s, period_s, amount)
        return reports.follow(now_s)

    now_s = 20.0
    before = look(now_s)
    for pause_s in pauses_s:
        after = look(now_s := now_s + pause_s)
        speed = (after.iterations - before.iterations) / (after.time_s - before.time_s)
        assert speed == pytest.approx(sum(1 / period_s for period_s, _ in workers), rel=1e-3)
        before = after
