"""What the processes that a request names run on, by the kernel's word."""

import re
from collections.abc import Mapping

from earpy.core.errors import EarpyError
from earpy.daemon.steward import Claim
from earpy.hardware.gpu import GpuReading
from earpy.hardware.processes import read_process_file
from earpy.hardware.threads import allowed_cpus

MAX_PID = 2**22  # the kernel's limit
MAX_PIDS = 2048
STATE_AND_OWNER = re.compile(rb"^State:\s(.).*?^Uid:\s(\d+)", re.MULTILINE | re.DOTALL)


def owner(pid: int) -> int | None:
    """The real uid of a process that is running."""
    try:
        found = STATE_AND_OWNER.search(read_process_file(pid, "status"))
    except OSError:
        return None
    return int(found[2]) if found and found[1] not in b"ZX" else None


def verified_claim(
    pids: list[int], waiting_pids: list[int], uid: int, named_gpus: frozenset[str], gpus: Mapping[str, GpuReading]
) -> Claim:
    """Skips processes that have exited, and refuses if any is another user's.

    The job's GPUs are those that it names or uses, unless another user's process is on them.
    """
    if len(pids) > MAX_PIDS:
        raise EarpyError(f"a request may name at most {MAX_PIDS} processes")
    if strays := set(waiting_pids).difference(pids):
        raise EarpyError(f"waiting process {min(strays)} is not among the request's processes")
    running = set()
    for pid in set(pids):
        if not 0 < pid <= MAX_PID:
            raise EarpyError(f"{pid} is not a process id")
        if (found := owner(pid)) == uid:
            running.add(pid)
        elif found is not None:
            raise EarpyError(f"process {pid} does not belong to uid {uid}")
    own_gpus = frozenset(
        uuid
        for uuid, gpu in gpus.items()
        if (uuid in named_gpus or not running.isdisjoint(gpu.pids)) and {owner(pid) for pid in gpu.pids} <= {uid, None}
    )
    busy_cpus = frozenset(cpu for pid in running.difference(waiting_pids) for cpu in allowed_cpus(pid))
    waiting_cpus = frozenset(cpu for pid in running.intersection(waiting_pids) for cpu in allowed_cpus(pid))
    return Claim(frozenset(running), busy_cpus | waiting_cpus, own_gpus, waiting_cpus - busy_cpus)
