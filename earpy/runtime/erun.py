"""`mpirun erun`, where each rank has an erun of its own. The first on a node is its launcher; the others make way."""

import errno
import os
import socket
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from earpy.config.model import Config
from earpy.hardware.processes import allow_many_descriptors, read_process_file
from earpy.runtime.child import Child, become
from earpy.runtime.description import Options, describe_run, job_workspace
from earpy.runtime.environment import LAUNCHERS, original_environment, with_runtime
from earpy.runtime.job import Share, listen_as_launcher, node_name
from earpy.runtime.tasks import Tasks, environment_of
from earpy.runtime.workspace import shim_path

if TYPE_CHECKING:
    from earpy.runtime.results import Results

MPI_RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID")
TASK_VARIABLES = (*MPI_RANK_VARIABLES, "SLURM_PROCID", "SLURM_STEP_ID", "FLUX_TASK_RANK")
TASK_COUNT_VARIABLES = ("SLURM_STEP_NUM_TASKS", "FLUX_JOB_SIZE")
LAUNCH_VARIABLES = ("PMIX_NAMESPACE", "PALS_APID", "FLUX_JOB_ID", "SLURM_JOB_ID", "SLURM_STEP_ID")
LATE_RANKS_S = 1.0  # for those that are still in MPI when ours has ended


class Launch(NamedTuple):
    parent_pid: int  # mpirun's or the scheduler's process on this node
    id: str | None  # the same on all nodes


def is_rank(command: list[str]) -> bool:
    name = Path(command[0]).name
    if name != "env" and LAUNCHERS.fullmatch(name):
        return False
    has_siblings = any(os.environ.get(variable, "1") != "1" for variable in TASK_COUNT_VARIABLES)
    return has_siblings or any(variable in os.environ for variable in MPI_RANK_VARIABLES)


def find_launch() -> Launch:
    """The parent is the nearest ancestor that is not a wrapper of this same rank."""
    own, pid = [os.environ.get(name) for name in TASK_VARIABLES], os.getppid()
    marks = [os.environ[name] for name in LAUNCH_VARIABLES if name in os.environ]
    with suppress(OSError):
        while pid > 1 and list(map(environment_of(pid).get, TASK_VARIABLES)) == own:
            pid = int(read_process_file(pid, "stat").rpartition(b") ")[2].split()[1])
        # Hydra names its launch only in its proxies' arguments.
        if address := read_process_file(pid, "cmdline").partition(b"\0--control-port\0")[2].partition(b"\0")[0]:
            marks = [os.fsdecode(address)]
    return Launch(pid, f"erun-{zlib.crc32(os.fsencode(' '.join(marks))):08x}" if marks else None)


def run_rank(
    command: list[str], config: Config, options: Options, notes: list[str], *, spans_nodes: bool
) -> "tuple[int, Results | str]":
    """As `run_job`, but returns only in the node's first erun. The others become their program."""
    launch = find_launch()
    name = f"erun-{launch.parent_pid}"
    # The shim names its sockets after the folder, and needs nothing from it while a launcher is on its node.
    environment = with_runtime(original_environment(), shim_path(None), Path("/", name))
    try:
        listener = listen_as_launcher(name)
    except OSError as error:
        become(command, environment if error.errno == errno.EADDRINUSE else original_environment())
    share = Share(
        account_id=launch.id or f"{name}-{zlib.crc32(node_name().encode()):08x}",
        schedule_id=launch.id or "erun",
        spans_nodes=spans_nodes,
    )
    return lead_node(command, environment, listener, launch, share, config, options, notes)


def lead_node(
    command: list[str],
    environment: dict[str, str],
    listener: socket.socket,
    launch: Launch,
    share: Share,
    config: Config,
    options: Options,
    notes: list[str],
) -> "tuple[int, Results | str]":
    from earpy.runtime.keeper import Keeper  # NumPy, which the other ranks do without
    from earpy.runtime.launcher import accompany
    from earpy.runtime.results import conclude
    from earpy.runtime.subjects import wait_readable

    job = describe_run(command, config, options)
    job = replace(job, share=share, run=job.run and replace(job.run, is_start_guessed=True))
    with job_workspace(job, options) as folder:
        keeper, started_s = Keeper(job, folder, listener), time.monotonic()
        child = Child(command, environment)
        try:
            allow_many_descriptors()
            keeper.expect(Tasks(launch.parent_pid, child.pid), started_s)
            status = accompany(child, keeper)
            # mpirun must see a rank fail, or leave others waiting in MPI, or it would never end them.
            patience_s = time.monotonic() + LATE_RANKS_S
            while status == 0 and keeper.has_ranks_to_wait_for(also_in_mpi=time.monotonic() < patience_s):
                keeper.attend()
                wait_readable([listener.fileno()], 0.01)
            return status, conclude(keeper, options, command, status, time.monotonic() - started_s, notes)
        except Exception as error:
            listener.close()
            return accompany(child, None), f"{type(error).__name__}: {error}"
