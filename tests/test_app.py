"""The application API from C, C++, Fortran and Python, alone and under `earpy run`."""

import functools
import re
import shutil
import sys
from pathlib import Path
from typing import get_args

import pytest

from earpy import app
from earpy.core.signature import Resource
from earpy.runtime.workspace import NATIVE
from earpy.sim.model import MAX_KHZ
from tests.node_support import running_node
from tests.support import CHECKOUT, MPICH, PROGRAMS, compile_once, require, run_alone, run_earpy

EXAMPLES = CHECKOUT / "examples/application"


@functools.cache
def include():
    return Path(run_alone([sys.executable, "-m", "earpy.app", "--include"]).stdout.strip())


def calls(*flags, compiler="cc"):
    return compile_once(compiler, "app_calls.c", f"-I{include()}", "-D_GNU_SOURCE=1", "-pthread", "-lm", *flags)


def iterations(run):
    return sorted(loop["iterations"] for loop in run.report["loops"])


def python(text, *options, **more):
    return run_earpy([sys.executable, "-c", f"import os, time\nfrom earpy import app\n{text}"], *options, **more)


@pytest.mark.parametrize(
    "compiler, flags",
    [("cc", ("-std=c99", "-pedantic")), ("cc", ("-fno-pie", "-no-pie")), ("c++", ("-pedantic", "-Wshadow"))],
    ids=["c99", "fixed-address", "c++"],
)
def test_a_program_links_nothing_runs_alone_and_is_followed_under_earpy(compiler, flags):
    program = calls(*flags, compiler=compiler)
    assert run_alone([program]).stdout == "done\n"
    run = run_earpy([program])
    assert (run.stdout, iterations(run)) == ("done\n", [25])
    assert run.report["loops"][0]["period_s"] >= 0.002
    assert run.report["mpi"] == {"ranks": 0, "calls": {}, "time_share": None}


@pytest.mark.parametrize("flag", ["-static", "-DEARPY_DISABLE"])
def test_a_program_that_cannot_reach_the_shim_runs_as_it_does_alone(flag):
    run = run_earpy([calls(flag), "forks"])
    assert (run.stdout, iterations(run)) == ("done\n", [])


def test_a_job_that_is_over_is_no_harm(tmp_path):
    for preload in ("", NATIVE / "libearpy.so"):
        env = {"EARPY_JOB": tmp_path / "gone", "LD_PRELOAD": preload}
        assert run_alone([calls()], env=env).stdout == "done\n"
        assert run_alone([sys.executable, "-c", "from earpy import app; app.progress()"], env=env).returncode == 0


@pytest.mark.parametrize("way, count, status", [("threads", 200_000, 0), ("forks", 165, 0), ("killed", 25, None)])
def test_no_report_is_lost(way, count, status):
    assert iterations(run_earpy([calls(), way], expect=status)) == [count]


def test_nonsense_is_left_out_and_named():
    run = run_earpy([calls(), "nonsense"])
    assert iterations(run) == [10]
    for words in ("not a positive number", "a need other than", "more than 62 phases"):
        assert words in " ".join(run.report["notes"])


@pytest.mark.parametrize("way, engine", [("late", "embedded"), ("early", "helper")])
def test_an_mpi_program_may_report_before_during_and_after_mpi(way, engine):
    program = calls("-DWITH_MPI", compiler=MPICH.mpicc)
    run = run_earpy(MPICH.launch(2, program, way), "--engine", "embedded")
    assert (run.report["mpi"]["ranks"], run.report["mpi"]["calls"]["MPI_Barrier"]) == (2, 200)
    assert iterations(run) == [7, pytest.approx(100, abs=1), 300]  # one rank speaks for both
    assert run.report["nodes"][0]["engine"] == engine


def test_a_script_that_reports_keeps_the_loops_of_each_launch():
    launch = MPICH.launch(1, calls("-DWITH_MPI", "-DEARPY_DISABLE", compiler=MPICH.mpicc), "late")
    run = python(f"import subprocess\napp.phase('all')\nfor _ in range(2): subprocess.run({launch}, check=True)")
    assert run.report["mpi"]["ranks"] == 2
    assert iterations(run) == [pytest.approx(100, abs=1)] * 2


def test_fortran(tmp_path):
    sources = [include() / "earpy.f90", PROGRAMS / "app_steps.f90"]
    built = run_alone([require("gfortran"), "-std=f2003", "-Wall", "-Werror", *sources], cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    assert run_alone([tmp_path / "a.out"]).stdout == "done\n"
    assert iterations(run_earpy([tmp_path / "a.out"])) == [30]


def test_every_language_gives_a_resource_the_same_bit():
    bits = {resource: 1 << bit for bit, resource in enumerate(get_args(Resource))}
    assert bits == app.RESOURCE_BITS
    for name in ("earpy.h", "earpy.f90"):
        found = re.findall(r"EARPY_([A-Z]+)(?: | = )(\d+)", (include() / name).read_text())
        assert {resource.lower(): int(bit) for resource, bit in found} == bits


def test_the_python_file_stands_alone_and_imports_nothing_new(tmp_path):
    shutil.copy(app.__file__, tmp_path / "copied.py")
    text = "import os, sys; known = set(sys.modules); import copied; print(sorted(set(sys.modules) - known))"
    assert run_alone([sys.executable, "-S", "-c", text], cwd=tmp_path).stdout == "['__future__', 'copied']\n"


ODD_CALLS = """
for odd in (None, "many", object(), 10**400, [], b"\\xff", "\\ud800\\0", [["GPU"], 3]):
    app.progress(odd), app.needs(odd), app.phase(odd, needs=odd)
app.phase(None)
items = app.track([1, 2, 3], amount=32)
print(len(items), list(items), list(items), list(app.track(iter("ab"))), bool(app.track(iter(""))))
try:
    with app.phase("outer"):
        app.progress()
        with app.phase("inner"):
            1 / 0
except ZeroDivisionError:
    app.progress()
"""


def test_python_behaves_the_same_with_and_without_earpy():
    alone = run_alone([sys.executable, "-W", "error", "-c", f"from earpy import app\n{ODD_CALLS}"])
    run = python(ODD_CALLS)
    assert run.stdout == alone.stdout == "3 [1, 2, 3] [1, 2, 3] ['a', 'b'] True\n"
    assert iterations(run) == [9]
    assert "not a positive number" in run.stderr


SLOWEST = """
from earpy.core.policy import Decision, Policy

class Slowest(Policy):
    def decide(self, signature, history):
        return Decision(history.settings[-1] if signature.needs == ("io",) else history.default, "as declared")
"""


def test_a_loop_without_mpi_is_tuned_by_a_policy_that_sees_its_phase(tmp_path):
    (tmp_path / "slowest.py").write_text(SLOWEST)
    text = "app.phase('train', needs='io')\nfor _ in app.track(range(400)): time.sleep(0.01)"
    with running_node() as node:
        run = python(text, "--config", node.config_path, "--ear-policy", tmp_path / "slowest.py")
    assert {window["phase"] for window in run.report["nodes"][0]["windows"] if window["iterations"]} == {"train"}
    assert min(map(int, run.report["policy"]["seconds_at_khz"])) < MAX_KHZ
    assert (iterations(run), run.report["nodes"][0]["engine"]) == ([400], "helper")


def test_a_program_on_another_node_starts_an_engine_there():
    if run_alone([require("unshare"), "--uts", "true"]).returncode:
        pytest.skip("needs the right to make namespaces")
    text = "import time; from earpy import app; [time.sleep(0.01) for _ in app.track(range(100))]"
    run = run_earpy(["unshare", "--uts", "sh", "-c", f"hostname node2; exec {sys.executable} -c '{text}'"])
    assert [(node["name"], node["engine"]) for node in run.report["nodes"]] == [("node2", "helper")]
    assert (iterations(run), run.report["mpi"]["ranks"]) == ([100], 0)


def test_the_examples_run_and_the_docs_quote_them(tmp_path):
    built = run_alone(["cc", "-O2", "-Wall", "-Werror", f"-I{include()}", EXAMPLES / "heat.c"], cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    assert iterations(run_earpy([tmp_path / "a.out"])) == [3000]
    assert iterations(run_earpy([sys.executable, EXAMPLES / "train.py"])) == [2000]
    page = (CHECKOUT / "docs/application-api.md").read_text()
    for language, name in (("c", "heat.c"), ("python", "train.py")):
        assert re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1] in (EXAMPLES / name).read_text()
