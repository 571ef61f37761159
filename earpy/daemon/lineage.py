"""Which step a process belongs to, by the kernel's word. The names of cgroups vary, so they are only compared."""

import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import TypeVar

from earpy.daemon.stay import Process
from earpy.hardware.cpu_time import TICKS_PER_S
from earpy.hardware.processes import descendants, read_process_file

SLACK_S = 5.0
MOST_GENERATIONS = 64
MOST_STEPS_COMPARED, MOST_TASKS_COMPARED = 64, 256
STATE, PARENT, STARTED = 0, 1, 19  # fields of /proc/PID/stat after the name

Key = TypeVar("Key", bound=Hashable)


def _look_up(pid: int) -> tuple[Process, int] | None:
    """A running process, and its parent's id."""
    with suppress(OSError, IndexError):
        fields = read_process_file(pid, "stat").rpartition(b") ")[2].split()
        if fields[STATE] not in b"ZX":
            return Process(pid, int(fields[STARTED])), int(fields[PARENT])
    return None


def process_of(pid: int, ago_s: float = 0.0) -> Process:
    """That which had this id so long ago. One that has gone is never running, whoever has its id now."""
    found = _look_up(pid)
    if not found or (ago_s > SLACK_S and _age_s(found[0]) < ago_s - SLACK_S):
        return Process(pid, -1)
    return found[0]


def _age_s(process: Process) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - process.started / TICKS_PER_S


def is_running(process: Process) -> bool:
    return process.started >= 0 and process_of(process.pid) == process


def _cgroup(pid: int) -> bytes | None:
    with suppress(OSError):
        return read_process_file(pid, "cgroup")
    return None


def find_step(pid: int, steps: Mapping[Process, Key]) -> Key | None:
    """That of its nearest ancestor among `steps`. An orphan's is the only step whose tasks share its cgroup."""
    ancestor = pid
    for _ in range(MOST_GENERATIONS if steps else 0):
        if not (found := _look_up(ancestor)):
            break
        process, ancestor = found
        if process in steps:
            return steps[process]
    if not steps or len(steps) > MOST_STEPS_COMPARED or not (cgroup := _cgroup(pid)):
        return None
    matches = [key for process, key in steps.items() if _has_tasks_in(process, cgroup)]
    return matches[0] if len(matches) == 1 else None


def _has_tasks_in(process: Process, cgroup: bytes) -> bool:
    """A cgroup that the step merely inherited holds other things too."""
    found = _look_up(process.pid)
    if not found or found[0] != process or _cgroup(found[1]) in (cgroup, None):
        return False
    return any(_cgroup(task) == cgroup for task in descendants(process.pid, 1)[1:MOST_TASKS_COMPARED])
