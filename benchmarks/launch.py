"""Time that the Slurm plugin adds to a step and to a job, also while the daemon is dead or frozen. Needs root."""

import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.estimates import interleave, median
from benchmarks.job import verify
from benchmarks.machine import require
from benchmarks.notices import DaemonWithAccounts
from benchmarks.private_slurm import PrivateSlurm, private_network
from benchmarks.results import Figure, figure
from benchmarks.workbench import Workbench
from earpy.cli.simulated_site import EARPY
from earpy.core.protocol import INBOX_NAME
from earpy.sim.node import SimulatedNode

STEP_TARGET_MS, BROKEN_TARGET_MS = 20.0, 1000.0
CORES = 2
PLAIN = "without the plugin"
# Each with the daemon that it uses, and its option.
CASES = {
    "runtime off": ("live", "--ear=off"),
    "runtime on": ("live", "--ear=on"),
    "daemon dead": ("dead", "--ear=on"),
    "daemon frozen": ("frozen", "--ear=on"),
}
LASTING_S = 1.6  # long enough for the runtime to start Python, which then makes a record when the step ends


class Site:
    """Two Slurms of one node, one without the plugin: slurmd notes at its start whether any plugin has a prolog."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder = folder
        self.plain, self.slurm = (self._slurm(name, stack) for name in ("plain", "plugin"))
        self._lines = {state: self._daemon(state, stack) for state in ("live", "dead", "frozen")}
        self.slurm.plugstack_path.write_text(self._lines["live"])
        stack.enter_context(self.plain)
        stack.enter_context(self.slurm)

    def _slurm(self, name: str, stack: ExitStack) -> PrivateSlurm:
        (self._folder / name).mkdir()
        return PrivateSlurm(self._folder / name, stack.enter_context(private_network()), ["n1"], 2 * CORES)

    def _daemon(self, state: str, stack: ExitStack) -> str:
        """Returns the line of plugstack.conf that leads to it."""
        (self._folder / state).mkdir()
        node = stack.enter_context(
            SimulatedNode(self._folder / state / "sys", self.slurm.cpus, threaded=state == "live")
        )
        variables = [f"{name}={value}" for name, value in self.slurm.daemon_variables().items()]
        daemon = DaemonWithAccounts(node, self._folder / state / "state", ["env", *variables, *EARPY])
        stack.enter_context(daemon)
        if state == "dead":
            daemon.process.kill()
        if state == "frozen":
            daemon.process.send_signal(signal.SIGSTOP)
            stack.callback(daemon.process.send_signal, signal.SIGCONT)
        built = self.slurm.run([*EARPY, "setup", "slurm", "--config", daemon.config_path, "--output", self._folder])
        verify(built.returncode == 0, built.stderr)
        return built.stdout

    def allocate(self) -> dict[PrivateSlurm, list[str]]:
        """In each Slurm a job that waits, and the options that run a step in it."""
        self.slurm.plugstack_path.write_text(self._lines["live"])
        command = ["sbatch", "--parsable", "--output=/dev/null", f"--ntasks={CORES}", "--wrap=exec /bin/sleep 3600"]
        options = {}
        for slurm in (self.plain, self.slurm):
            job = slurm.run([*command, *(["--ear=off"] if slurm is self.slurm else [])]).stdout.strip()
            slurm.wait(partial(_is_running, slurm, job), "the job did not start")
            options[slurm] = [f"--jobid={job}", "--overlap"]
        return options

    def time_ms(self, options: dict[PrivateSlurm, list[str]], lasting_s: float, case: str) -> tuple[float, float]:
        """From the call of srun until its first task runs, and until srun returns."""
        slurm, words = self.plain, []
        if case != PLAIN:
            state, option = CASES[case]
            slurm, words = self.slurm, [option]
            slurm.plugstack_path.write_text(self._lines[state])
            if state != "live":  # the first notice to go unanswered waits longest
                shutil.rmtree(self._folder / state / "run" / INBOX_NAME, ignore_errors=True)
        script = "date +%s.%N" + f"; exec sleep {lasting_s}" * bool(lasting_s)
        called_s = time.time()
        done = slurm.run(["srun", f"--ntasks={CORES}", *options.get(slurm, []), *words, "sh", "-c", script])
        returned_s = time.time()
        verify(done.returncode == 0 and not done.stderr, f"srun failed: {done.stderr}")
        slurm.wait(partial(_has_settled, slurm, len(options) // 2), "the step did not end")
        return 1000 * (min(map(float, done.stdout.split())) - called_s), 1000 * (returned_s - called_s - lasting_s)


def _is_running(slurm: PrivateSlurm, job: str) -> bool:
    return f"{job}.batch" in slurm.run(["squeue", "--steps"]).stdout and any(slurm.folder.glob(f"spool-*/*_{job}.*"))


def _has_settled(slurm: PrivateSlurm, waiting_jobs: int) -> bool:
    """Each slurmstepd has a socket."""
    jobs, steps = slurm.run(["squeue", "--noheader"]).stdout.splitlines(), list(slurm.folder.glob("spool-n1/n1_*"))
    return len(jobs) == len(steps) == waiting_jobs


def compare(title: str, times_ms: dict[str, list[tuple[float, float]]], target_ms: float | None) -> Iterator[Figure]:
    plain_ms = np.array(times_ms.pop(PLAIN))
    yield figure(title, PLAIN, "ms", median(plain_ms[:, 1]))
    for case, each_ms in times_ms.items():
        launch_ms, whole_ms = (np.array(each_ms) - plain_ms).T
        is_live = CASES[case][0] == "live"
        yield figure(title, f"{case}: added at launch", "ms", median(launch_ms), None if is_live else BROKEN_TARGET_MS)
        yield figure(title, f"{case}: added in all", "ms", median(whole_ms), target_ms if is_live else None)


def measure(workbench: Workbench) -> Iterator[Figure]:
    require("srun")
    rounds = workbench.rounds(quick=6, full=40)
    workbench.notes.append(f"Slurm and the daemons are real, the node is simulated. A step has {CORES} tasks.")
    workbench.folder.chmod(0o755)
    with ExitStack() as stack:
        site = Site(workbench.folder, stack)
        cases = [PLAIN, *CASES]
        yield from compare("A new job, by srun", interleave(cases, rounds, partial(site.time_ms, {}, 0)), None)
        options = site.allocate()
        times_ms = interleave(cases, rounds, partial(site.time_ms, options, 0))
        yield from compare("A step that ends at once", times_ms, STEP_TARGET_MS)
        times_ms = interleave([PLAIN, "runtime on"], rounds // 2, partial(site.time_ms, options, LASTING_S))
        yield from compare("A step that ends with the runtime up", times_ms, STEP_TARGET_MS)
