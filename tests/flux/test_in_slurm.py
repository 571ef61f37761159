"""A Flux instance inside a Slurm job is a part of that job."""

import shutil
from pathlib import Path

from tests.flux.site import BETWEEN_NODES, install_for_nodes, require_flux
from tests.slurm.cluster import CORES, USER, running_cluster, steps_of
from tests.slurm.test_mpi import wait_until_tuned
from tests.support import MPICH


def test_its_programs_are_tuned_and_accounted_once_to_slurms_job():
    require_flux()
    with running_cluster() as cluster:
        _, variables = install_for_nodes(cluster.slurm.folder / "plugins", cluster.nodes["n1"])
        exported = " ".join(f"{name}={value}" for name, value in (variables | BETWEEN_NODES).items())
        with cluster.gate() as gate:
            program = shutil.copy(MPICH.compile("gated_steps.c"), gate.folder)
            inner = f"flux run -N2 {program} {gate.path} && flux run --job-name=again -N2 {program} {gate.path}"
            start = f"srun --mpi=pmi2 flux start -Stbon.interface-hint=lo sh -c '{inner}'"
            # Flux asks squeue for the job's end, but without the variable that names our Slurm.
            squeue, conf = gate.folder / "squeue", cluster.slurm.variables["SLURM_CONF"]
            squeue.write_text(f'#!/bin/sh\nSLURM_CONF={conf} exec {shutil.which("squeue")} "$@"\n')
            squeue.chmod(0o755)
            script = f"export {exported} PATH={gate.folder}:{Path(shutil.which('flux')).parent}:$PATH\n{start}"
            job = cluster.submit(script, "--nodelist=n1,n2", "-N2", "--ntasks-per-node=1", f"--cpus-per-task={CORES}")
            wait_until_tuned(cluster, job, ["n1", "n2"])
        assert cluster.finish(job) == ""
        record = cluster.record(job, nodes=2)
        programs = [program for program in steps_of(record)["0"]["applications"] if program["ranks"]]
        assert ([program["ranks"] for program in programs], programs[0]["name"]) == ([2, 2], "gated_steps")
        found = cluster.command("acct", "-u", USER)["jobs"]
        assert {each["id"] for each in found} - {cluster.overdue_job} == {job}
