"""`mpirun erun`, where each rank has an erun of its own. The first on a node is its launcher; the others make way."""

import errno
import os
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from earpy.config.model import Config
from earpy.hardware.processes import descendants, read_process_file
from earpy.runtime.child import become
from earpy.runtime.description import Options, describe_run, job_workspace
from earpy.runtime.environment import LAUNCHERS, original_environment, with_runtime, without_runtime
from earpy.runtime.job import Share, listen_as_launcher, node_name
from earpy.runtime.tasks import Tasks, environment_of
from earpy.runtime.workspace import shim_path

if TYPE_CHECKING:
    from earpy.runtime.results import Results

MPI_RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID")
RANK_VARIABLES = (*MPI_RANK_VARIABLES, "SLURM_PROCID", "FLUX_TASK_RANK")
TASK_VARIABLES = (*RANK_VARIABLES, "SLURM_STEP_ID")
TASK_COUNT_VARIABLES = ("SLURM_STEP_NUM_TASKS", "FLUX_JOB_SIZE")
LAUNCH_VARIABLES = ("PMIX_NAMESPACE", "PALS_APID", "FLUX_JOB_ID", "SLURM_JOB_ID", "SLURM_STEP_ID")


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


def has_first_task(launch: Launch) -> bool:
    """Whether rank 0 is on this node. It is started before the others, and cannot end before an erun is launcher."""
    name = next((name for name in RANK_VARIABLES if name in os.environ), None)
    if name is None or os.environ[name] == "0":
        return True
    for pid in descendants(launch.parent_pid)[1:]:
        with suppress(OSError):
            if environment_of(pid).get(name) == "0":
                return True
    return False


def run_rank(
    command: list[str], config: Config, options: Options, notes: list[str], *, spans_nodes: bool
) -> "tuple[int, Results | str]":
    """As `run_job`, but returns only in the node's first erun. The others become their program."""
    launch = find_launch()
    name = f"erun-{launch.parent_pid}"
    environment = without_runtime(original_environment())
    if options.enabled:
        # The shim names its sockets after the folder, and needs nothing from it while a launcher is on its node.
        environment = with_runtime(environment, shim_path(None), Path("/", name))
    try:
        listener = listen_as_launcher(name)
    except OSError as error:
        become(command, environment if error.errno == errno.EADDRINUSE else original_environment())
    share = Share(
        account_id=launch.id or f"{name}-{zlib.crc32(os.fsencode(node_name())):08x}",
        schedule_id=launch.id or "erun",
        spans_nodes=spans_nodes,
        has_first_task=has_first_task(launch),
    )
    from earpy.runtime import launcher  # NumPy, which the other ranks do without
    from earpy.runtime.keeper import Keeper

    job = describe_run(command, config, options)
    job = replace(job, share=share, run=job.run and replace(job.run, is_start_guessed=True))
    with job_workspace(job, options) as folder:
        start = launcher.Start(command, command, environment, partial(Tasks, launch.parent_pid))
        return launcher.launch(Keeper(job, folder, listener), start, config, options, notes)
