"""The processes that do the work of a program without MPI, of which only some report."""

import time
from contextlib import suppress
from pathlib import Path

from earpy.hardware.processes import descendants, read_process_file
from earpy.runtime.reporting import ReportingProcess

SHORTEST_PAUSE_S = 1.0
CPU_SHARE = 0.001  # a search asks every thread for its children, and a training job has thousands


def job_of(pid: int) -> bytes | None:
    with suppress(OSError):
        entries = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        return next((entry for entry in entries if entry.startswith(b"EARPY_JOB=")), None)
    return None


def siblings(pid: int) -> list[int]:
    """Those of the same job."""
    with suppress(OSError, IndexError):
        parent = int(read_process_file(pid, "stat").rpartition(b") ")[2].split()[1])
        if job := job_of(pid):
            return [child for child in descendants(parent, most_parents=1)[1:] if job_of(child) == job]
    return []


class Workers:
    def __init__(self) -> None:
        self._pids: list[int] = []
        self._due_s = 0.0

    def pids(self, processes: list[ReportingProcess]) -> list[int]:
        """Those that report, the node's other ranks if they do not, and all that these have started."""
        now_s = time.monotonic()
        if now_s >= self._due_s:
            started_s = time.thread_time()
            self._pids = self._search([process for process in processes if process.is_running()])
            self._due_s = now_s + max(SHORTEST_PAUSE_S, (time.thread_time() - started_s) / CPU_SHARE)
        return list(dict.fromkeys([*(process.pid for process in processes if not process.has_gone), *self._pids]))

    def _search(self, processes: list[ReportingProcess]) -> list[int]:
        roots = [process.pid for process in processes]
        if processes and len({process.rank for process in processes}) < processes[0].memory.header.node_ranks:
            roots += siblings(roots[0])
        found: dict[int, None] = {}
        for root in roots:
            if root not in found:
                found |= dict.fromkeys(descendants(root))
        return list(found)
