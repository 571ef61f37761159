"""The launcher's account of its own node. It outlives the ranks, so even a killed job has exact counts."""

import os
import resource
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from earpy.core.records import StepRecord
from earpy.hardware.processes import Usage
from earpy.runtime.daemon_client import DaemonClient
from earpy.runtime.energy import EnergyAccount
from earpy.runtime.hosting import fork_helper
from earpy.runtime.job import Job, JobFolder, listen_as_launcher, node_name
from earpy.runtime.program import short_name
from earpy.runtime.rendezvous import Hello, receive
from earpy.runtime.step import Step
from earpy.runtime.subjects import MpiRanks, ProcessTree
from earpy.runtime.tasks import Command
from earpy.runtime.telling import Teller

SAMPLE_EVERY_S = 1.0
MPI_ENGINE_AFTER_S = 0.1  # a program that ends sooner needs none
PLAIN_ENGINE_AFTER_S = 1.0  # by then most MPI programs have shown themselves
HELPER_PATIENCE_S = 1.0
RECENT_ENGINES = 3  # among which is the engine of the launch that has just ended


class Keeper:
    def __init__(self, job: Job, folder: JobFolder, listener: socket.socket | None = None) -> None:
        self.job, self.folder = job, folder
        self._origin_s = job.monotonic_origin_s()
        self.listener = listener or listen_as_launcher(job.id)
        self._step = Step()
        self._step_name: str | None = None
        self._step_has_helper = False
        self._command: Command | None = None
        self.has_handed_over = False  # at some time, the command only waited for what has a runtime of its own
        self._steps: list[StepRecord] = []
        self._notes: list[str] = []
        self._usage = Usage()
        self.daemon = DaemonClient(Path(job.socket_path))
        self.grant = job.occupy(self.daemon, [os.getpid()], is_launcher=True)
        self.energy = EnergyAccount(self.daemon, job.open_meter(self._cpu_seconds))
        self._sample_s = time.monotonic() + SAMPLE_EVERY_S
        self._helpers: list[int] = []
        self._waiting_listener: int | None = None  # of ranks that asked for an engine
        self._is_plain = False  # nothing is running that has MPI or reports
        self._plain_lifeline: int | None = None
        self._engine_due_s = float("inf")

    def _cpu_seconds(self) -> float:
        """Under srun the ranks are not our descendants."""
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        pids = self._step.pids() or (self._command.pids() if self._command and self.job.share else [])
        return max(children.ru_utime + children.ru_stime, self._usage.cpu_seconds(pids))

    def expect(self, command: Command, started_s: float) -> None:
        """Gives this command timed windows whenever it runs no MPI."""
        self._command = command
        self._plan_plain_engine(started_s)

    def _plan_plain_engine(self, since_s: float) -> None:
        delay_s = 0.0 if self.grant.default_khz or self.grant.default_pstate else PLAIN_ENGINE_AFTER_S
        self._is_plain, self._engine_due_s = True, since_s + delay_s

    def wait_s(self) -> float:
        return min(self._sample_s, self._engine_due_s) - time.monotonic()

    def attend(self) -> None:
        self._receive()
        now_s = time.monotonic()
        if now_s >= self._engine_due_s:
            self._start_engine()
        if now_s >= self._sample_s:
            self._sample_s = now_s + SAMPLE_EVERY_S
            self.energy.sample()
            self._helpers = [pid for pid in self._helpers if not os.waitpid(pid, os.WNOHANG)[0]]
            self._settle_grant()
            if self._plain_lifeline is not None and self._has_handed_over():
                self._stop_plain_engine()
            elif not self._is_plain and self._waiting_listener is None and not self._step.running_pid():
                self._plan_plain_engine(now_s)

    def _settle_grant(self) -> None:
        if self.grant.is_provisional:
            self.grant = self.job.occupy(self.daemon, [os.getpid()], is_launcher=True)

    def _has_handed_over(self) -> bool:
        """An engine of ours would then count the work twice, and take the lease that the other's needs."""
        is_so = bool(self._command and self._command.has_handed_over())
        self.has_handed_over |= is_so
        return is_so

    def has_ranks_to_wait_for(self, *, also_in_mpi: bool) -> bool:
        return bool(self._step.running_pid()) and (also_in_mpi or not self._step.is_in_mpi())

    def _receive(self) -> None:
        for hello in receive(self.listener):
            if not isinstance(hello, Hello):
                continue
            if self._is_plain:
                self._stop_plain_engine()
            if self._step and self._step.ended_before(hello.memory.header.started_ns / 1e9):
                self._close_step()
            self._step_name = self._step_name or short_name(hello.pid)
            self._step.add(hello.pid, hello.memory)
            if hello.engine_listener is not None:
                self._waiting_listener = hello.engine_listener
                self._engine_due_s = time.monotonic() + MPI_ENGINE_AFTER_S

    def _start_engine(self) -> None:
        self._engine_due_s = float("inf")
        if self._waiting_listener is not None:
            descriptor, self._waiting_listener = self._waiting_listener, None
            if self._step.running_pid():
                self._step_has_helper = True
                self._helpers.append(
                    fork_helper(self.folder, descriptor, lambda fd: MpiRanks(socket.socket(fileno=fd)))
                )
            os.close(descriptor)
        elif self._has_handed_over():
            self._is_plain = False
        elif command := self._command:
            descriptor, self._plain_lifeline = os.pipe()
            self._helpers.append(fork_helper(self.folder, descriptor, lambda fd: ProcessTree(command.pids, fd)))
            os.close(descriptor)

    def _stop_plain_engine(self) -> None:
        self._is_plain, self._engine_due_s = False, float("inf")
        if self._plain_lifeline is not None:
            os.close(self._plain_lifeline)
            self._plain_lifeline = None

    def _close_step(self) -> None:
        records = self.folder.read_records(node_name(), latest=RECENT_ENGINES)
        recorded = [record.step for record in records if record.step]
        self._step.resume(recorded)
        self._steps.append(closed := self._step.record(self._origin_s, final=True))
        if not self._step_has_helper and all(set(step.pids).isdisjoint(closed.pids) for step in recorded):
            Teller(self.job, self.folder, self.daemon, self.grant, self._step_name).tell_launch(closed)
        self._notes += self._step.notes()
        self._step, self._step_name, self._step_has_helper = Step(), None, False

    def finish(self, *, is_reported: bool = True) -> list[StepRecord]:
        """Without a report to make, what an engine has told the accounts is not counted again."""
        self._receive()
        self._settle_grant()
        if self._plain_lifeline is not None and not (self._step or self.has_handed_over):
            with suppress(OSError):  # it may have died
                os.write(self._plain_lifeline, b".")
        self._stop_plain_engine()
        if self._waiting_listener is not None:
            os.close(self._waiting_listener)
        self.listener.close()
        if self._step:
            self._step.running_pid()  # notes when killed ranks went
        self._end_helpers()
        if self._step and (is_reported or not self._step_has_helper):
            self._close_step()
        if self._notes:
            self.folder.write_failure(" ".join(dict.fromkeys(self._notes)))
        return self._steps

    def _end_helpers(self) -> None:
        deadline_s = time.monotonic() + HELPER_PATIENCE_S
        for pid in self._helpers:
            while not os.waitpid(pid, os.WNOHANG)[0]:
                if time.monotonic() > deadline_s:
                    os.kill(pid, signal.SIGKILL)
                time.sleep(0.002)
