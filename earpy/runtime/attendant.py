"""A step's launcher on one node, where a scheduler starts the tasks. csrc/scheduler/runtime.c starts it."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from earpy.config.identity import is_root_or_self, peer_of
from earpy.config.model import Config
from earpy.core.protocol import StepName
from earpy.hardware.processes import allow_many_descriptors
from earpy.runtime.description import Options, describe_job, job_workspace
from earpy.runtime.hosting import yield_memory_to_ranks
from earpy.runtime.job import Share
from earpy.runtime.keeper import Keeper
from earpy.runtime.results import Results, conclude
from earpy.runtime.subjects import wait_readable
from earpy.runtime.tasks import StepTasks

RANKS, STOP, STARTING = 3, 4, 5  # our descriptors, as in runtime.c
LONGEST_ANSWER_BYTES = 16383  # as in runtime.h


@dataclass(frozen=True)
class ScheduledStep:
    name: StepName
    parent_pid: int
    started_s: float  # by the wall clock
    first_application: int
    group: str | None  # of a heterogeneous job's components
    node: str | None
    title: str


class Attendant:
    def __init__(self, step: ScheduledStep) -> None:
        self._step = step
        self._ranks, self._stop = socket.socket(fileno=RANKS), socket.socket(fileno=STOP)
        for listener in (self._ranks, self._stop):
            listener.setblocking(False)
            listener.set_inheritable(False)
        self._starting = os.fdopen(STARTING, "wb")
        self._stopper: socket.socket | None = None
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the scheduler may have left it ignored

    def attend(self, config: Config, options: Options, notes: list[str], *, is_reported: bool) -> Results | None:
        """Until the step ends. A script that only waited for what had a runtime of its own has no results."""
        step, name = self._step, self._step.name
        share = Share(
            account_id=f"{name.scheduler}-{name.job}"[:64],
            schedule_id=f"{name.scheduler}-{step.group or name.job}",
            spans_nodes=step.group is not None,
            first_application=step.first_application,
            title=step.title or None,
        )
        job = describe_job(config, options)
        job = replace(
            job, share=share, step=name, started_at_s=step.started_s, launcher_name=step.node or job.launcher_name
        )
        allow_many_descriptors()
        yield_memory_to_ranks()
        self._starting.close()  # until now the step's end could kill us, so we have made nothing to remove
        with job_workspace(job, options) as folder:
            keeper, started_s = Keeper(job, folder, self._ranks), job.monotonic_origin_s()
            keeper.expect(StepTasks(step.parent_pid), started_s)
            if self._has_ended():
                keeper.energy.give_up()
                notes = [*notes, "The step ended before the runtime was up, so only the accounts have its energy."]
            while not self._has_ended():
                keeper.attend()
                wait_readable([RANKS, STOP], keeper.wait_s())
            if not is_reported:  # the step's end waits for us
                keeper.finish(is_reported=False)
                return None
            results = conclude(keeper, options, [], 0, time.monotonic() - started_s, notes)
            return None if keeper.has_handed_over and not folder.count_programs() else results

    def _has_ended(self) -> bool:
        """Also if the scheduler's process was killed before it could say so."""
        with suppress(BlockingIOError):
            while not self._stopper:
                connection, _ = self._stop.accept()
                if is_root_or_self(peer_of(connection).uid):
                    self._stopper = connection
                else:
                    connection.close()
        try:
            os.kill(self._step.parent_pid, 0)
        except OSError as error:
            return bool(self._stopper) or isinstance(error, ProcessLookupError)
        return bool(self._stopper)

    def wait_for_the_end(self) -> None:
        """After a failure. Ranks then find nobody, and run as they do alone."""
        self._starting.close()
        self._ranks.close()
        while not self._has_ended():
            wait_readable([STOP], 1.0)

    def answer(self, text: str) -> None:
        """Lets the step end. The plugin prints the text on the job's standard error."""
        if self._stopper and text:
            whole = f"{text}\n".encode(errors="replace")
            with suppress(OSError):
                self._stopper.send(whole[: whole.rfind(b"\n", 0, LONGEST_ANSWER_BYTES) + 1], socket.MSG_DONTWAIT)
        if self._stopper:
            self._stopper.close()
