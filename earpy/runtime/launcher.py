"""`earpy run`: starts the job with the shim, stays beside it, and makes the report."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from earpy.config.identity import Peer
from earpy.config.model import Config
from earpy.config.permissions import grant, user_of
from earpy.core.grants import Wish
from earpy.core.model_choice import ModelChoice
from earpy.core.recording import Recording
from earpy.core.records import EngineRecord
from earpy.core.report import Report
from earpy.hardware.processes import allow_many_descriptors
from earpy.runtime.child import Child
from earpy.runtime.environment import job_command, job_environment, original_environment
from earpy.runtime.isolation import needs_isolation
from earpy.runtime.job import Job, JobFolder, node_name
from earpy.runtime.keeper import Keeper
from earpy.runtime.merge import Findings, make_report
from earpy.runtime.recollection import read_memories, remember, write_memories
from earpy.runtime.recorder import gather_recordings
from earpy.runtime.subjects import wait_readable
from earpy.runtime.workspace import job_folder, new_job_id, shim_path

STRAGGLER_PATIENCE_S = 1.0
GPU_VARIABLE = re.compile(r"\w+_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|SLURM_(JOB|STEP)_GPUS")


@dataclass(frozen=True)
class Options:
    enabled: bool = True
    wish: Wish = field(default_factory=Wish)
    engine_mode: str = "auto"
    is_shadow: bool = False
    is_recorded: bool = False
    recollection_path: Path | None = None  # None neither recalls nor remembers


@dataclass(frozen=True)
class Results:
    report: Report
    recording: Recording | None
    bars_plugins: bool


def describe_job(config: Config, options: Options) -> Job:
    node, wish = config.for_node(), options.wish
    me = user_of(Peer(os.getpid(), os.geteuid(), os.getegid()))
    return Job(
        id=new_job_id(),
        started_at_s=time.time(),
        launcher_node=node_name(),
        launcher_pid=os.getpid(),
        socket_path=str(config.socket_path.absolute()),
        sysfs_root=str(config.sysfs_root.absolute()),
        energy_plugin=node.energy_plugin,
        wish=wish,
        grant=grant(config, node, me, wish),
        gpu_variables={name: value for name, value in os.environ.items() if GPU_VARIABLE.fullmatch(name)},
        is_shadow=options.is_shadow,
        is_recorded=options.is_recorded,
    )


def run_job(command: list[str], config: Config, options: Options, notes: list[str]) -> tuple[int, Results | str]:
    """The job's status, negative for a signal, and its results or why there are none.

    Raises EarpyError only before the job has started; nothing that fails later may cost the job its status.
    """
    job = describe_job(config, options)
    with job_folder(job, "helper" if may_run_plugins(job) else options.engine_mode) as folder:
        if options.recollection_path and (memories := read_memories(options.recollection_path)):
            with suppress(OSError):
                write_memories(folder.recollection_path, memories)
        environment, arguments = original_environment(), command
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
                keeper.expect(child.pid)
            status = accompany(child, keeper)
            elapsed_s = time.monotonic() - started_s
            findings = gather(job, keeper, folder, notes)
            report = make_report(
                command, status, elapsed_s, keeper.grant.policy if options.enabled else "off", findings
            )
            if options.recollection_path:
                report.notes.extend(remember_job(job, findings.records, options.recollection_path))
            recording = record_job(job, folder, report, keeper.grant.model) if job.is_recorded else None
            return status, Results(report, recording, keeper.grant.bars_plugins)
        except Exception as error:
            keeper.listener.close()
            return accompany(child, None), f"{type(error).__name__}: {error}"


def may_run_plugins(job: Job) -> bool:
    """A node's daemon may grant a wish that our own ear.conf does not."""
    wished = needs_isolation(job.wish.policy, ModelChoice(name=job.wish.model))
    return wished or needs_isolation(job.grant.policy, job.grant.model)


def accompany(child: Child, keeper: Keeper | None) -> int:
    while child.status is None:
        if keeper:
            keeper.attend()
            wait_readable([child.fileno(), keeper.listener.fileno()], keeper.wait_s())
        else:
            wait_readable([child.fileno()], 1.0)
        child.attend()
    return child.status


def gather(job: Job, keeper: Keeper, folder: JobFolder, notes: list[str]) -> Findings:
    energy = keeper.energy.sample_to_the_end()
    steps = keeper.finish()
    deadline_s = time.monotonic() + STRAGGLER_PATIENCE_S
    while any(map(is_straggler, records := folder.read_records())) and time.monotonic() < deadline_s:
        time.sleep(0.1)
    return Findings(
        launcher_node=node_name(),
        launcher_energy=energy,
        launcher_sensor_problem=keeper.energy.problem,
        launcher_steps=steps,
        records=records,
        notes=notes + folder.read_failures(),
        grant_notes=keeper.grant.notes,
        shared_folder=folder.path.parent,
        is_shadow=job.is_shadow,
    )


def remember_job(job: Job, records: list[EngineRecord], path: Path) -> list[str]:
    """Returns notes."""
    try:
        remember(path, [record.tuning.memory for record in records if record.tuning and record.tuning.memory], job.id)
    except OSError as error:
        return [f"The next run will search afresh: cannot write {path}: {error.strerror}"]
    return []


def record_job(job: Job, folder: JobFolder, report: Report, model: ModelChoice) -> Recording:
    nodes, notes = gather_recordings(folder.path)
    report.notes.extend(notes)
    reported = {node.name for node in report.nodes}
    return Recording(
        job_id=job.id,
        command=report.command,
        policy=report.policy.name,
        limit=report.policy.limit,
        threshold=report.policy.threshold,
        model=model,
        is_shadow=job.is_shadow,
        started_at_s=job.started_at_s,
        quality=report.energy.quality,
        nodes=[node for node in nodes if node.name in reported],
    )


def is_straggler(record: EngineRecord) -> bool:
    """A helper on another node may outlive killed ranks, and be writing its last record now."""
    return not record.complete and record.mode == "helper" and record.node != node_name()
