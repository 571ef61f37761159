"""The processes that a launcher watches while none of them has MPI or reports."""

import os
from contextlib import suppress
from pathlib import Path

from earpy.hardware.processes import descendants, read_process_file

WAITING_LAUNCHERS = (b"srun\n", b"flux-job\n")
MOST_ASKED = 64  # a step with more processes than this is no script


def environment_of(pid: int | str) -> dict[str, str]:
    """As the process was given it. Raises OSError for another user's."""
    entries = (os.fsdecode(entry).partition("=") for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


class Command:
    """Our child, and all that it starts."""

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def pids(self) -> list[int]:
        return descendants(self._pid)

    def has_handed_over(self) -> bool:
        """Whether its work is now in something with a runtime of its own."""
        return False


class Tasks(Command):
    """Our user's processes below the scheduler's or mpirun's, except this launcher and its helpers."""

    def __init__(self, parent_pid: int, child_pid: int | None = None) -> None:
        super().__init__(parent_pid)
        self._launcher_pid, self._child_pid = os.getpid(), child_pid

    def pids(self) -> list[int]:
        own = descendants(self._child_pid) if self._child_pid else []
        apart = set(descendants(self._launcher_pid))
        return own + [pid for pid in descendants(self._pid)[1:] if pid not in apart and is_ours(pid)]


class StepTasks(Tasks):
    """A scheduler's step, which may be a script that waits for other steps or for an `earpy run`."""

    def has_handed_over(self) -> bool:
        return any(map(self._belongs_elsewhere, self.pids()[:MOST_ASKED]))

    def _belongs_elsewhere(self, pid: int) -> bool:
        with suppress(OSError):
            if read_process_file(pid, "comm") in WAITING_LAUNCHERS:
                return True
            environment = environment_of(pid)
            # mpirun copies the variable of a step of another node, but a nested step's parent is among our own.
            parent = environment.get("EARPY_STEP", "").partition(":")[0]
            is_nested = parent != str(self._pid) and parent.isdecimal() and self._has_descendant(int(parent))
            return "EARPY_JOB" in environment or is_nested
        return False

    def _has_descendant(self, pid: int) -> bool:
        return pid in descendants(self._pid, MOST_ASKED)


def is_ours(pid: int) -> bool:
    """By the real user, as the daemon judges it."""
    with suppress(OSError):
        return int(read_process_file(pid, "status").partition(b"\nUid:")[2].split()[0]) == os.getuid()
    return False
