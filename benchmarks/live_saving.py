"""Energy saved through the shim, the engine and the daemon, on the simulated node."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.estimates import Estimate, interleave, mean, percent_longer
from benchmarks.job import verify
from benchmarks.results import Figure, figure
from benchmarks.tools import PLAIN, Tool, earpy
from benchmarks.workbench import Workbench
from earpy.cli.simulated_site import MEMORY_FOLDER, running_daemon
from earpy.core.signature import Setting
from earpy.kit.apps import App, Point
from earpy.sim import model
from earpy.sim.node import SimulatedNode

SECONDS, QUICK_SECONDS = 40.0, 7.0
LIMIT = 0.05
MOST_UNSAVED_PERCENT = 40.0
MOST_RANKS = 2
QUIET_EXCESS = 0.05  # of a plain run over its steps' own time
UNCORE_STEP_KHZ = 100_000
MEMORY_BOUND, COMPUTE_BOUND = model.Workload(compute_share=0.1), model.Workload(compute_share=1.0)


class Measured(NamedTuple):
    loop_s: float  # by the program's own clock
    energy_j: float  # the simulator's true figure, over the whole command
    told_saving: float | None


def best_saving(workload: model.Workload, ranks: int) -> float:
    """A package limit acts through the core clock, so it adds nothing."""
    uncore_steps_khz = range(model.UNCORE_MAX_KHZ, model.UNCORE_MIN_KHZ - 1, -UNCORE_STEP_KHZ)
    settings = [Setting(*clocks) for clocks in product(model.STEPS_KHZ, uncore_steps_khz)]
    points = {setting: Point(*model.true_point(workload, setting, ranks)) for setting in settings}
    return App("simulated", "workload", points).best_saving(LIMIT)


def run_once(
    workbench: Workbench, node: SimulatedNode, tool: Tool, workload: model.Workload, seconds: float
) -> Measured:
    command = [sys.executable, "-P", "-m", "earpy.sim.workload", f"--sysfs={node.root}"]
    command += [f"--iterations={round(seconds / workload.iteration_s)}", f"--compute-share={workload.compute_share}"]
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=workbench.folder)  # so that every run pays for its search
    before_j = node.energy_j
    run = workbench.run(tool, command, len(node.cpus))
    energy_j = node.energy_j - before_j
    times_s = re.findall(r"steps in ([\d.]+) s", run.output)
    verify(times_s, f"the workload did not print its time:\n{run.output}")
    if tool is PLAIN:
        return Measured(float(times_s[0]), energy_j, None)
    run.verify_loop()
    verify(run.report.policy.decisions, f"the report has no decision. {run.report.notes}")
    return Measured(float(times_s[0]), energy_j, run.report.policy.saving)


def compare(case: str, tuned: list[Measured], plain: list[Measured], best: float | None) -> Iterator[Figure]:
    saved = [100 * (1 - ours.energy_j / other.energy_j) for ours, other in zip(tuned, plain, strict=True)]
    yield figure(case, "energy saved", "%", mean(saved))
    if told := [100 * each.told_saving for each in tuned if each.told_saving is not None]:
        yield figure(case, "by earpy's own report", "%", mean(told))
    if best:
        yield figure(case, "best mix", "%", Estimate(100 * best))
        unsaved = mean([100 - each / best for each in saved])
        yield figure(case, "share of the best mix unsaved", "%", unsaved, MOST_UNSAVED_PERCENT)
    slowdown = percent_longer([each.loop_s for each in tuned], [each.loop_s for each in plain])
    yield figure(case, "slowdown", "%", slowdown, 100 * LIMIT)


def measure(workbench: Workbench) -> Iterator[Figure]:
    seconds, rounds = QUICK_SECONDS if workbench.quick else SECONDS, workbench.rounds(quick=1, full=3)
    cpus, config_path = sorted(os.sched_getaffinity(0))[:MOST_RANKS], workbench.folder / "ear.conf"
    os.sched_setaffinity(0, cpus)  # the simulated node has only these: idle ones would dilute the saving
    tool = earpy("--config", str(config_path), policy="min_energy")
    with tempfile.TemporaryDirectory(dir=MEMORY_FOLDER) as folder, SimulatedNode(Path(folder, "sys"), cpus) as node:
        node.write_config(config_path, workbench.folder / "run")
        with running_daemon(config_path):
            cases = product((tool, PLAIN), (MEMORY_BOUND, COMPUTE_BOUND))
            runs = interleave(cases, rounds, lambda case: run_once(workbench, node, *case, seconds))
    excess = max(each.loop_s for (used, _), row in runs.items() if used is PLAIN for each in row) / seconds - 1
    for name, workload, best in (
        ("Memory-bound", MEMORY_BOUND, best_saving(MEMORY_BOUND, len(cpus))),
        ("Compute-bound", COMPUTE_BOUND, None),
    ):
        case = f"{name}, {seconds:g} s, {len(cpus)} ranks, against the same steps without earpy"
        for row in compare(case, runs[tool, workload], runs[PLAIN, workload], best):
            yield replace(row, verdict="inconclusive") if row.verdict and excess > QUIET_EXCESS else row
    if excess > QUIET_EXCESS:
        workbench.notes.append(f"Do not trust these: the machine was busy, and held up a plain run by {excess:.0%}.")
    workbench.notes.append(
        "The node and its energy are simulated; the daemon, the engine and the MPI program are real."
    )
    workbench.notes.append(
        f"Energy is the whole command's, start-up included. The targets are for runs of {SECONDS:g} s."
    )
