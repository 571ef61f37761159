"""A job as the accounts would have it, from what its user's own runtime saw. It needs no daemon and no database."""

import os
from typing import Any

from msgspec.structs import asdict

from earpy.config.identity import Peer
from earpy.config.node_range import short_name
from earpy.config.permissions import user_of
from earpy.core.entries import Application, Energy, LoopSample, NodeUsage, Run
from earpy.core.protocol import StepName, own_run_id
from earpy.core.queries import JobRecord
from earpy.core.report import EnergyReport, Report
from earpy.runtime.description import as_text, enclosing_step
from earpy.runtime.job import Job, JobFolder
from earpy.runtime.telling import read_tellings


def user_record(job: Job, folder: JobFolder, report: Report) -> JobRecord:
    name = (enclosing_step() if job.run else job.step) or StepName("earpy", own_run_id(job.account_id))
    step, account = name.step or "0", os.environ.get("SLURM_JOB_ACCOUNT")
    run = Run(
        scheduler=name.scheduler,
        id=report.account_id or name.job,
        uid=os.geteuid(),
        started_s=int(job.started_at_s),
        is_start_guessed=name.scheduler != "earpy" or job.share is not None,
        user=user_of(Peer(os.getpid(), os.geteuid(), os.getegid())).name,
        account=account and as_text(account),
        name=job.run.name if job.run else job.program_name or (job.share.title if job.share else None),
    )

    def known_as(node: str) -> str:
        return short_name(job.launcher_name if node == job.launcher_node else node)

    applications: dict[tuple[str, int], Application] = {}
    loops: list[LoopSample] = []
    for node, telling in read_tellings(folder):
        shared: dict[str, Any] = {"node": known_as(node), "id": 0, "run": run, "step": step}
        number = telling.application
        loops += [LoopSample(application=number, **shared, **asdict(loop)) for loop in telling.loops]
        if telling.summary:
            applications[node, number] = Application(application=number, **shared, **asdict(telling.summary))
    usages = [
        NodeUsage(
            node=known_as(node.name),
            id=0,
            run=run,
            step=step,
            started_s=job.started_at_s,
            ended_s=job.started_at_s + report.elapsed_s,
            energy=as_entry(node.energy, report.elapsed_s),
        )
        for node in report.nodes
    ]
    return JobRecord(number=0, run=run, usages=usages, applications=list(applications.values()), loops=loops)


def as_entry(energy: EnergyReport, elapsed_s: float) -> Energy:
    return Energy(
        total_j=energy.total_j,
        cpu_j=energy.cpu_j,
        dram_j=energy.dram_j,
        gpu_j=energy.gpu_j,
        covered_s=energy.coverage * elapsed_s,
        quality=energy.quality,
        source=energy.source,
        is_apportioned=energy.apportioned,
    )
