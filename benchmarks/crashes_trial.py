"""One seeded crash: start a job, SIGKILL something at a random point, and watch the simulated node's controls."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import crashes_client
from benchmarks.daemon_process import DaemonProcess
from benchmarks.job import DEFAULT_VARIABLES
from benchmarks.machine import require
from benchmarks.workbench import Workbench
from earpy.cli.simulated_site import EARPY
from earpy.hardware.sysfs import CPU_FOLDER
from earpy.sim.node import SimulatedNode
from earpy.sim.tree import RESCTRL_FOLDER

RUN, CLIENT = "`earpy run`", "a client that holds every control"
JOB, JOB_AND_LAUNCHER, ENGINE, DAEMON, BOTH = "job", "job and launcher", "engine", "daemon", "daemon and guardian"
CASES = (
    *((RUN, victim) for victim in (JOB, JOB_AND_LAUNCHER, ENGINE, DAEMON, BOTH)),
    *((CLIENT, victim) for victim in (JOB, DAEMON, BOTH)),
)
# After the first change. A run's first second has the start of MPI, the change of engine and the first tuning.
LATEST_KILL_S = {RUN: 1.5, CLIENT: 0.1}
LATEST_SECOND_KILL_S = 0.002  # so that some guardians die while they restore
PATIENCE_S, LOOK_EVERY_S = 15.0, 0.002
CONTROL_FILES = {
    "core clock": [f"{CPU_FOLDER}/cpufreq/*/scaling_{name}" for name in ("m??_freq", "governor", "setspeed")],
    "uncore clock": [f"{CPU_FOLDER}/intel_uncore_frequency/*/m??_freq_khz"],
    "package limit": ["class/powercap/*/constraint_*", "class/powercap/*/enabled"],
    "GPU clock": ["class/earpy-gpu/*/locked_mhz"],
    "GPU limit": ["class/earpy-gpu/*/power_limit_mw"],
    "resctrl": [f"{RESCTRL_FOLDER}/{name}" for name in ("schemata", "cpus_list", "tasks")],
}


class TrialFailed(Exception):
    pass


@dataclass
class Outcome:
    seed: int
    changed: frozenset[str] = frozenset()  # the kinds of control that differed just before the kill
    restored_s: float | None = None
    failure: str | None = None

    @property
    def case(self) -> tuple[str, str]:
        return CASES[self.seed % len(CASES)]


class Settings:
    """What the control files held at first."""

    def __init__(self, root: Path) -> None:
        self._groups = root / RESCTRL_FOLDER
        self._entries = set(self._groups.iterdir())
        self._files = {
            path: (kind, path.read_text().split())
            for kind, patterns in CONTROL_FILES.items()
            for pattern in patterns
            for path in root.glob(pattern)
        }

    def changed(self) -> dict[Path, str]:
        """The kind of each file that differs now, and of each resctrl group that is new."""
        files = {path: kind for path, (kind, words) in self._files.items() if path.read_text().split() != words}
        return files | dict.fromkeys(set(self._groups.iterdir()) - self._entries, "resctrl")


def send(action: Callable[[psutil.Process], None], processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            action(process)


def freeze(root: psutil.Process) -> list[psutil.Process]:
    """Stops the process and its descendants, parents first, so that none can start another unseen."""
    with suppress(psutil.NoSuchProcess):
        root.suspend()
        return [root, *(process for child in root.children() for process in freeze(child))]
    return []


def engines(launcher: psutil.Process) -> list[psutil.Process]:
    """Helpers are forks of the launcher that lead their own sessions."""
    found = []
    for child in launcher.children():
        with suppress(ProcessLookupError):
            found += [child] if os.getsid(child.pid) == child.pid else []
    return found


class Trials:
    """They share a node and a daemon, as the jobs of a real node do."""

    def __init__(self, folder: Path, node: SimulatedNode, daemon: DaemonProcess, program: Path) -> None:
        self._folder, self._daemon, self._program = folder, daemon, program
        self._settings = Settings(node.root)
        self._started: list[psutil.Process] = []  # some lose their parent, and must be ended too

    def run(self, seed: int) -> Outcome:
        outcome, chance = Outcome(seed), random.Random(seed)
        subject, victim = outcome.case
        try:
            with self._job(outcome, chance) as job:
                self._wait(self._settings.changed, "the job changed no setting")
                time.sleep(chance.uniform(0, LATEST_KILL_S[subject]))
                if job.poll() is not None:
                    raise TrialFailed(f"the job ended by itself: {(self._folder / 'job.log').read_text()}")
                outcome.changed = frozenset(self._settings.changed().values())
                killed_s = time.monotonic()
                self._kill(job, subject, victim, chance)
                self._wait(lambda: self._is_restored(job, victim), "not restored")
                outcome.restored_s = time.monotonic() - killed_s
            if victim == DAEMON:
                self._daemon.start()
            # This also catches a write that comes late, or from the next daemon's reading of the journal.
            self._wait(lambda: not self._settings.changed(), "not restored after the job's end")
            if self._daemon.process.poll() is not None or "Traceback" in self._daemon.log():
                raise TrialFailed("the daemon failed")
        except TrialFailed as failure:
            files = ", ".join(str(path.relative_to(self._folder)) for path in self._settings.changed())
            outcome.failure = f"{failure}. Changed: {files or 'nothing'}.\n{self._daemon.log()[-1000:]}"
        return outcome

    @contextmanager
    def _job(self, outcome: Outcome, chance: random.Random) -> Iterator[psutil.Popen]:
        subject, victim = outcome.case
        command: list[object] = [sys.executable, "-P", crashes_client.__file__, self._daemon.socket_path, outcome.seed]
        if subject == RUN:
            engine = "helper" if victim == ENGINE else chance.choice(["embedded", "helper"])
            options = [f"--config={self._daemon.config_path}", f"--engine={engine}", "--ear-cpufreq=2600000"]
            command = [*EARPY, "run", *options, "--", require("mpirun"), "-n", 1, self._program, "paced", 5]
        # What is killed cannot tidy up.
        litter = dict.fromkeys(
            ("TMPDIR", "EARPY_SHARED_DIR", "OMPI_MCA_btl_vader_backing_directory"), str(self._folder)
        )
        with (self._folder / "job.log").open("w") as log:
            job = psutil.Popen(
                list(map(str, command)),
                env=DEFAULT_VARIABLES | dict(os.environ) | litter,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        with job:
            try:
                yield job
            finally:
                send(psutil.Process.kill, [*self._started, *freeze(job)])
                self._started = []

    def _kill(self, job: psutil.Popen, subject: str, victim: str, chance: random.Random) -> None:
        if victim in (DAEMON, BOTH):
            guardian = self._daemon.guardian()
            is_guardian_first = victim == BOTH and chance.random() < 0.5
            send(psutil.Process.suspend, [guardian] * is_guardian_first)
            self._daemon.process.kill()
            if victim == BOTH:
                time.sleep(chance.uniform(0, LATEST_SECOND_KILL_S))
                send(psutil.Process.kill, [guardian])
            self._daemon.process.wait()
            if victim == BOTH:
                freeze(job)  # or it would rightly take a new lease from the next daemon
                self._daemon.start()
        elif subject == CLIENT:
            job.kill()
        elif victim != ENGINE:
            self._started = freeze(job)
            spared = [*engines(job), *[job] * (victim == JOB)]
            send(psutil.Process.kill, (process for process in self._started if process not in spared))
            send(psutil.Process.resume, spared)

    def _is_restored(self, job: psutil.Popen, victim: str) -> bool:
        if victim == ENGINE:  # at each look, because the start of MPI brings a new one
            send(psutil.Process.kill, engines(job))
        return not self._settings.changed()

    def _wait(self, condition: Callable[[], object], failure: str) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            if time.monotonic() > deadline_s:
                raise TrialFailed(f"{failure} in {PATIENCE_S:g} s. {(self._folder / 'job.log').read_text()[-500:]}")
            time.sleep(LOOK_EVERY_S)


def run_trials(workbench: Workbench, seeds: Iterable[int]) -> Iterator[Outcome]:
    """A failure may leave settings changed, so the trials after it get a new node."""
    program = workbench.build("mpicc", "workload.c", "workload")
    waiting, cpus = list(seeds), os.sched_getaffinity(0)
    while waiting:
        folder = workbench.folder / str(waiting[0])
        node = SimulatedNode(folder / "sys", cpus, min(len(cpus), 2), crashes_client.GPUS)
        with node, DaemonProcess(node) as daemon:
            trials = Trials(folder, node, daemon, program)
            while waiting:
                yield (outcome := trials.run(waiting.pop(0)))
                if outcome.failure:
                    break
