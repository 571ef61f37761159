"""The places where an engine lives: a thread of a rank, or a helper process."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from earpy._native.layout import ffi
from earpy.core.records import EngineMode
from earpy.hardware.processes import allow_many_descriptors
from earpy.runtime.engine import Engine
from earpy.runtime.job import JobFolder, node_name
from earpy.runtime.subjects import MpiRanks, Subject

ENGINE_LISTENER = 3  # as in csrc/launch.h


def run_started_by_shim(folder_path: str, gate_address: int | None) -> None:
    folder, listener = JobFolder(Path(folder_path)), socket.socket(fileno=ENGINE_LISTENER)
    if gate_address is None:
        run_helper(folder, MpiRanks(listener))
        return
    set_running = ffi.cast("void(*)(int)", gate_address)

    @contextmanager
    def idle() -> Iterator[None]:
        set_running(0)
        try:
            yield
        finally:
            set_running(1)

    run_engine(folder, MpiRanks(listener, ends_with_leader=True, idle=idle), "embedded")


def yield_memory_to_ranks() -> None:
    """Short of memory, the job is to lose this process and not a rank."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def run_helper(folder: JobFolder, subject: Subject) -> None:
    allow_many_descriptors()
    yield_memory_to_ranks()
    run_engine(folder, subject, "helper")


def run_engine(folder: JobFolder, subject: Subject, mode: EngineMode) -> None:
    """The engine's lease ends with its descriptors, so after any failure the job goes on at its default."""
    try:
        Engine(folder, subject, mode).run()
    except BaseException as error:
        folder.write_failure(f"The engine on {node_name()} failed: {type(error).__name__}: {error}")


def fork_helper(folder: JobFolder, descriptor: int, make_subject: Callable[[int], Subject]) -> int:
    """For the launcher, whose Python is up already. The helper keeps `descriptor` and nothing else of ours."""
    import signal  # never in an embedded engine

    if pid := os.fork():
        return pid
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        # Inherited objects may still close their numbers, so these stay taken, by nothing.
        nothing = os.open(os.devnull, os.O_RDWR)
        for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
            if int(name) not in (descriptor, nothing):
                os.dup2(nothing, int(name))
        run_helper(folder, make_subject(descriptor))
    finally:
        os._exit(0)
