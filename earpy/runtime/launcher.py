"""`earpy run`: starts the job with the shim, stays beside it, and makes the report."""

import time

from earpy.config.model import Config
from earpy.hardware.processes import allow_many_descriptors
from earpy.runtime.child import Child
from earpy.runtime.description import Options, describe_run, job_workspace
from earpy.runtime.environment import job_command, job_environment, original_environment, without_runtime
from earpy.runtime.keeper import Keeper
from earpy.runtime.results import Results, conclude
from earpy.runtime.subjects import wait_readable
from earpy.runtime.tasks import Command
from earpy.runtime.workspace import shim_path


def run_job(command: list[str], config: Config, options: Options, notes: list[str]) -> tuple[int, Results | str]:
    """The job's status, negative for a signal, and its results or why there are none.

    Raises EarpyError only before the job has started; nothing that fails later may cost the job its status.
    """
    job = describe_run(command, config, options)
    with job_workspace(job, options) as folder:
        environment, arguments = without_runtime(original_environment()), command
        if options.enabled:
            shim = shim_path(folder)
            environment, arguments = (
                job_environment(environment, command, shim, folder.path),
                job_command(command, shim),
            )
        keeper = Keeper(job, folder)
        started_s = time.monotonic()
        child = Child(arguments, environment)
        try:
            allow_many_descriptors()
            if options.enabled or (keeper.grant.is_fixed and config.mode == "benchmarking"):
                keeper.expect(Command(child.pid), time.monotonic())
            status = accompany(child, keeper)
            return status, conclude(keeper, options, command, status, time.monotonic() - started_s, notes)
        except Exception as error:
            keeper.listener.close()
            return accompany(child, None), f"{type(error).__name__}: {error}"


def accompany(child: Child, keeper: Keeper | None) -> int:
    while child.status is None:
        if keeper:
            keeper.attend()
            wait_readable([child.fileno(), keeper.listener.fileno()], keeper.wait_s())
        else:
            wait_readable([child.fileno()], 1.0)
        child.attend()
    return child.status
