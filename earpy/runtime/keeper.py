"""The launcher's account of its own node. It outlives the ranks, so even a killed job has exact counts."""

import os
import resource
import signal
import socket
import time
from pathlib import Path

from earpy.core.records import StepRecord
from earpy.hardware.processes import Usage
from earpy.runtime.daemon_client import DaemonClient
from earpy.runtime.energy import EnergyAccount
from earpy.runtime.hosting import fork_helper
from earpy.runtime.job import Job, JobFolder, node_name
from earpy.runtime.rendezvous import Hello, listen_as_launcher, receive
from earpy.runtime.step import Step
from earpy.runtime.subjects import MpiRanks, ProcessTree

SAMPLE_EVERY_S = 1.0
MPI_ENGINE_AFTER_S = 0.1  # a program that ends sooner needs none
PLAIN_ENGINE_AFTER_S = 1.0  # by then most MPI programs have shown themselves
HELPER_PATIENCE_S = 1.0
RECENT_ENGINES = 3  # among which is the engine of the launch that has just ended


class Keeper:
    def __init__(self, job: Job, folder: JobFolder) -> None:
        self._folder = folder
        self._origin_s = job.monotonic_origin_s()
        self.listener = listen_as_launcher(job.id)
        self._step = Step()
        self._steps: list[StepRecord] = []
        self._notes: list[str] = []
        self._usage = Usage()
        daemon = DaemonClient(Path(job.socket_path))
        self.grant = job.occupy(daemon, [os.getpid()], is_launcher=True)
        self.energy = EnergyAccount(daemon, job.open_meter(self._cpu_seconds))
        self._sample_s = time.monotonic() + SAMPLE_EVERY_S
        self._helpers: list[int] = []
        self._waiting_listener: int | None = None  # of ranks that asked for an engine
        self._command_pid: int | None = None
        self._plain_delay_s = 0.0 if self.grant.default_khz or self.grant.default_pstate else PLAIN_ENGINE_AFTER_S
        self._is_plain = False  # nothing is running that has MPI or reports
        self._plain_lifeline: int | None = None
        self._engine_due_s = float("inf")

    def _cpu_seconds(self) -> float:
        """Under srun the ranks are not our descendants."""
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return max(children.ru_utime + children.ru_stime, self._usage.cpu_seconds(self._step.pids()))

    def expect(self, pid: int) -> None:
        """Gives this command timed windows whenever it runs no MPI."""
        self._command_pid = pid
        self._plan_plain_engine()

    def _plan_plain_engine(self) -> None:
        self._is_plain, self._engine_due_s = True, time.monotonic() + self._plain_delay_s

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
            if not self._is_plain and self._waiting_listener is None and not self._step.running_pid():
                self._plan_plain_engine()

    def _receive(self) -> None:
        for hello in receive(self.listener):
            if not isinstance(hello, Hello):
                continue
            if self._is_plain:
                self._stop_plain_engine()
            if self._step and self._step.ended_before(hello.memory.header.started_ns / 1e9):
                self._close_step()
            self._step.add(hello.pid, hello.memory)
            if hello.engine_listener is not None:
                self._waiting_listener = hello.engine_listener
                self._engine_due_s = time.monotonic() + MPI_ENGINE_AFTER_S

    def _start_engine(self) -> None:
        self._engine_due_s = float("inf")
        if self._waiting_listener is not None:
            descriptor, self._waiting_listener = self._waiting_listener, None
            if self._step.running_pid():
                self._helpers.append(
                    fork_helper(self._folder, descriptor, lambda fd: MpiRanks(socket.socket(fileno=fd)))
                )
            os.close(descriptor)
        elif root_pid := self._command_pid:
            descriptor, self._plain_lifeline = os.pipe()
            self._helpers.append(fork_helper(self._folder, descriptor, lambda fd: ProcessTree(root_pid, fd)))
            os.close(descriptor)

    def _stop_plain_engine(self) -> None:
        self._is_plain, self._engine_due_s = False, float("inf")
        if self._plain_lifeline is not None:
            os.close(self._plain_lifeline)
            self._plain_lifeline = None

    def _close_step(self) -> None:
        records = self._folder.read_records(node_name(), latest=RECENT_ENGINES)
        self._step.resume([record.step for record in records if record.step])
        self._steps.append(self._step.record(self._origin_s, final=True))
        self._notes += self._step.notes()
        self._step = Step()

    def finish(self) -> list[StepRecord]:
        self._receive()
        self._stop_plain_engine()
        if self._waiting_listener is not None:
            os.close(self._waiting_listener)
        self.listener.close()
        if self._step:
            self._step.running_pid()  # notes when killed ranks went
        self._end_helpers()
        if self._step:
            self._close_step()
        if self._notes:
            self._folder.write_failure(" ".join(dict.fromkeys(self._notes)))
        return self._steps

    def _end_helpers(self) -> None:
        deadline_s = time.monotonic() + HELPER_PATIENCE_S
        for pid in self._helpers:
            while not os.waitpid(pid, os.WNOHANG)[0]:
                if time.monotonic() > deadline_s:
                    os.kill(pid, signal.SIGKILL)
                time.sleep(0.002)
