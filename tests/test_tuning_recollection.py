"""A run starts from what the same program needed last time."""

import json
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpy.core.policy import Trial
from earpy.core.records import Memory, Program
from earpy.core.signature import Setting
from earpy.runtime.program import identify, program_name
from earpy.runtime.recollection import MOST_BYTES, MOST_MEMORIES, MOST_TRIALS, read_memories, recall, remember
from earpy.runtime.step import Step
from tests.node_support import running_node
from tests.support import run_earpy
from tests.test_tuning import steps

SOLVER = Program("/opt/solver", 1, 128, "64 x a processor")


def trial(khz=2_000_000, seconds=1.0, slowdown=0.02, power_ratio=0.8):
    return Trial(Setting(khz), 1, slowdown, power_ratio, seconds)


def other(**changes):
    return msgspec.structs.replace(SOLVER, **changes)


def test_the_next_run_starts_from_the_last_and_its_limit_holds_though_the_program_has_changed(tmp_path):
    cache, recording = tmp_path / "earpy/recollection.json", tmp_path / "recording.json"
    variables = {"XDG_CACHE_HOME": tmp_path, "EARPY_RECOLLECTION": "on"}
    with running_node() as node:
        first = run_earpy(steps(node, 4, 0), "--config", node.config_path, "--ear-policy-th", 0.2, env=variables)
        (memory,) = read_memories(cache)
        second = run_earpy(steps(node, 4, 1), "--config", node.config_path, "--record", recording, env=variables)
    assert Path(memory.program.name).name == "run_steps" and stat.S_IMODE(cache.stat().st_mode) == 0o600
    assert [run.report["policy"]["recalled"] for run in (first, second)] == [False, True]
    assert "started from the last run" in second.stderr
    remembered = json.loads(recording.read_text())["nodes"][-1]["remembered"]
    assert msgspec.convert(remembered, list[Trial]) == memory.trials
    assert float(second.stdout.split()[-1]) <= 0.055


def test_the_same_arguments_are_preferred_and_other_programs_ranks_or_nodes_are_never_used(tmp_path):
    path = tmp_path / "recollection.json"
    for khz, program in enumerate([SOLVER, other(arguments_checksum=2)], 1):
        remember(path, [Memory(program, [trial(khz)])], "job")
    memories = read_memories(path)
    assert recall(memories, SOLVER) == [trial(1)]
    assert recall(memories, other(arguments_checksum=3)) == [trial(2)]
    assert not any(recall(memories, each) for each in (other(name="x"), other(ranks=64), other(node_type="x")))


def test_the_node_that_measured_longest_speaks_and_a_run_that_learned_nothing_erases_nothing(tmp_path):
    path = tmp_path / "recollection.json"
    remember(path, [Memory(SOLVER, [trial(seconds=node % 7 + 1)]) for node in range(5000)], "job")
    remember(path, [Memory(SOLVER, [])], "job")
    assert read_memories(path) == [Memory(SOLVER, [trial(seconds=7)])]


def test_the_file_is_bounded_and_whole_while_many_jobs_end_at_once(tmp_path):
    path, trials = tmp_path / "recollection.json", [trial(khz + 1) for khz in range(2 * MOST_TRIALS)]
    remember(path, [Memory(other(name="x" * 400, ranks=ranks), trials) for ranks in range(2 * MOST_MEMORIES)], "job")

    def end_job(number):
        remember(path, [Memory(other(ranks=number), trials)], f"job-{number}")
        return len(read_memories(path))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(end_job, range(24))) == {MOST_MEMORIES}
    assert list(tmp_path.iterdir()) == [path] and path.stat().st_size < MOST_BYTES / 2


@given(st.data())
def test_a_damaged_file_gives_only_plausible_trials_and_is_replaced(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("cache") / "recollection.json"
    remember(path, [Memory(SOLVER, [trial()])], "job")
    whole = path.read_bytes()
    cut = data.draw(st.integers(0, len(whole)))
    path.write_bytes(whole[:cut] + data.draw(st.binary(max_size=3) | st.sampled_from([b"-", b"9999"])) + whole[cut:])
    assert all(each.power_ratio > 0 and each.seconds > 0 for each in recall(read_memories(path), SOLVER))
    remember(path, [Memory(SOLVER, [trial(5)])], "job")
    assert recall(read_memories(path), SOLVER) == [trial(5)]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.write_text('{"version": 2, "memories": []}')])
def test_a_job_runs_whatever_is_in_the_files_place(tmp_path, make):
    (tmp_path / "earpy").mkdir()
    make(tmp_path / "earpy/recollection.json")
    assert run_earpy(["echo", "ran"], "--recollection=on", env={"XDG_CACHE_HOME": tmp_path}).stdout == "ran\n"


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("/usr/bin/lmp -in in.melt", "/usr/bin/lmp"),
        ("/usr/bin/python3.12 -u -W ignore train.py --epochs 3", "/work/train.py"),
        ("/usr/bin/python3.12 -m mpi4py ../solve.py", "/solve.py"),
        ("/usr/bin/python3.13t -m package.train data", "python3.13t -m package.train"),
        ("/usr/bin/bash job.sh", "/work/job.sh"),
        ("/usr/bin/python3", "/usr/bin/python3"),
    ],
)
def test_an_interpreters_program_is_its_script(words, name):
    executable, *arguments = words.split()
    assert program_name(Path(executable), arguments, Path("/work")) == name


def test_code_on_the_command_line_is_told_apart_and_never_stored():
    names = {program_name(Path(sys.executable).resolve(), ["-c", code], Path("/")) for code in ("secret=1", "secret=2")}
    assert len(names) == 2 and "secret" not in "".join(names)


def test_ranks_that_have_not_joined_yet_count():
    step, header = Step(), SimpleNamespace(started_ns=1, rank=0, world_ranks=8, node_ranks=4, nodes=2)
    step.add(os.getpid(), SimpleNamespace(header=header))
    assert step.job_ranks() == 8


def test_a_process_that_has_gone_is_no_program():
    assert identify(2**22 + 1, 1, "") is None
