"""What an engine watches: a node's ranks, or the processes of a program that has no MPI and reports nothing."""

import os
import select
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Protocol

from earpy.hardware.processes import affinity
from earpy.runtime.rendezvous import Farewell, receive
from earpy.runtime.step import Step


class Subject(Protocol):
    step: Step | None
    is_running: bool
    is_all_that_ran: bool  # known at its end: the job had no other program on this node
    awaits_record: list[socket.socket]  # ranks that leave once the engine has written its record and hung up

    def pids(self) -> list[int]: ...

    def wait(self, timeout_s: float) -> None:
        """Returns early if something happens to the subject."""


def wait_readable(descriptors: list[int], timeout_s: float) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(max(timeout_s, 0.0) * 1000)]


class MpiRanks:
    """With the processes that use the application API, which join as ranks do."""

    def __init__(
        self,
        listener: socket.socket,
        *,
        ends_with_leader: bool = False,
        idle: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._ends_with_leader = ends_with_leader
        self._idle = idle
        self._ranks = Step()
        self.step: Step | None = self._ranks
        self.is_running, self.is_all_that_ran = True, False
        self.awaits_record: list[socket.socket] = []
        self._exit_notice: int | None = None  # readable when one of the running ranks has gone

    def pids(self) -> list[int]:
        return self._ranks.pids()

    def wait(self, timeout_s: float) -> None:
        notices = [] if self._exit_notice is None else [self._exit_notice]
        with self._idle():
            ready = wait_readable([self._listener.fileno(), *notices], timeout_s)
        if ready or not notices:
            self._receive()
            self._watch_for_exit()

    def _receive(self) -> None:
        joined = False
        for message in receive(self._listener):
            if isinstance(message, Farewell):
                self.awaits_record.append(message.connection)
                self.is_running = not self._ends_with_leader
            else:
                self._ranks.add(message.pid, message.memory)
                joined = True
        if joined:
            self._leave_busy_cpus()

    def _leave_busy_cpus(self) -> None:
        """Moves this thread to the job's CPUs that no rank is bound to, or lets it use them all."""
        with suppress(OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
            os.sched_setaffinity(0, os.sched_getaffinity(0) - affinity(self.pids()))

    def _watch_for_exit(self) -> None:
        if self._exit_notice is not None:
            os.close(self._exit_notice)
            self._exit_notice = None
        pid = self._ranks.running_pid()
        if pid is None:
            self.is_running = False
            self._listener.close()  # so that the next launch on this node gets an engine of its own
            return
        with suppress(OSError):  # before Linux 5.3, the next wait looks instead
            self._exit_notice = os.pidfd_open(pid)


class ProcessTree:
    """A command and all that it starts, until the launcher closes its end of a pipe.

    It writes a byte first if the command has ended with nothing else to show.
    """

    def __init__(self, find_pids: Callable[[], list[int]], lifeline: int) -> None:
        self._find_pids = find_pids
        self._lifeline = lifeline
        self._pids = find_pids()
        self.step: Step | None = None
        self.is_running, self.is_all_that_ran = True, False
        self.awaits_record: list[socket.socket] = []

    def pids(self) -> list[int]:
        return self._pids

    def wait(self, timeout_s: float) -> None:
        self.is_running = not wait_readable([self._lifeline], timeout_s)
        self.is_all_that_ran |= not self.is_running and bool(os.read(self._lifeline, 1))
        self._pids = self._find_pids()
