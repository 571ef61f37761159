"""A real Flux of three nodes with the plugins. Each node has simulated hardware and a daemon of its own."""

import base64
import json
import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from benchmarks.private_flux import PrivateFlux, install_plugins
from tests.node_support import public_folder, running_nodes, wait_for
from tests.slurm.cluster import Gate
from tests.support import EARPY, MPI_ENVIRONMENT, run_alone

NODES, CORES = ["n0", "n1", "n2"], 4
USER, OTHER_USER, TRUSTED_OWNER = 65534, 2, 1  # nobody, bin and daemon
EAR_CONF = """DBUrl=sqlite:///{folder}/accounts/accounts.db
SchedulerUsers=daemon
AuthorizedAccounts=trusted
EnergyTag=slow pstate=4 users=nobody
EnergyTag=reserved pstate=3 accounts=trusted
"""
# Over TCP, MPICH's UCX can hang in MPI_Finalize, also without earpy.
BETWEEN_NODES = MPI_ENVIRONMENT | {"UCX_TLS": "sm,self", "EARPY_RECOLLECTION": "off"}
# Stands in for flux-security's setuid helper, which starts a guest's shell as that guest. The owner here is root.
IMP = """#!/bin/sh
read -r uid < "$(dirname "$0")/guest"
[ "$1" = exec ] && shift && exec setpriv --reuid "$uid" --regid "$uid" --clear-groups "$@"
"""


def require_flux():
    """No package registry carries flux-core, so CI has none either."""
    if not shutil.which("flux"):
        pytest.skip("flux-core is not installed")


def install_for_nodes(folder, node):
    """The nodes share this machine, so each has an ear.conf and a TmpDir under its own name."""
    table, variables = install_plugins(folder, node.config_path)
    script, own = folder / "shell/lua.d/earpy.lua", f"/{node.folder.name}/"
    script.write_text(script.read_text().replace(own, "/%n/"))
    script.with_name("site.lua").write_text('shell.options["cpu-affinity"] = "off" -- the cores are made up\n')
    return table.replace(own, "/%n/"), variables


class Site:
    def __init__(self, folder, nodes, flux, table):
        self.folder, self.nodes, self.flux, self.table = folder, nodes, flux, table
        self.jobtap = folder / "plugins/earpy/earpy-jobtap.so"

    def submit(self, *words, command="submit", user=USER, **options):
        """As a guest. Without flux-security only the owner can submit, so it does that in the guest's name."""
        jobspec = self.flux.check(command, "--dry-run", f"--cwd={self.folder}/home", *words, **options)
        parts = (f"version\0i1\0userid\0i{user}\0mechanism\0snone\0", jobspec)
        signed = ".".join(base64.b64encode(part.encode()).decode() for part in parts) + ".none"
        (self.folder / "guest").write_text(f"{user}\n")
        variables = {"FLUX_HANDLE_USERID": str(user)}
        return self.flux.check("job", "submit", "--flags=signed", input=signed, env=variables)

    def batch(self, script, *words, **options):
        return self.submit(*words, "--output=kvs", command="batch", input=f"#!/bin/sh -e\n{script}\n", **options)

    def finish(self, job):
        """Waits for the job to succeed, and returns its standard output and error."""
        done = self.flux.run("job", "attach", "--read-only", job)
        assert done.returncode == 0, done.stdout + done.stderr + self.flux.log()
        self.flux.await_event(job, "clean")
        return done.stdout, done.stderr

    def run(self, *options, script="", **settings):
        """Returns the job's id and what the script printed. It must print nothing on standard error."""
        job = self.submit(*options, "/bin/sh", "-ec", script, **settings)
        printed, complaints = self.finish(job)
        assert not complaints
        return job, printed

    def gate(self):
        return Gate(Path(tempfile.mkdtemp(dir=self.folder / "home")))

    def another_instance(self, config="", owner=None, nodes=NODES):
        """On the same nodes, with the same plugins."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        folder.rmdir()
        return PrivateFlux(folder, nodes, CORES, self.table + config, self.flux.variables, owner)

    def jobs(self, *words):
        done = run_alone([*EARPY, "acct", "--json", "--config", self.nodes["n0"].config_path, *words])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["jobs"]

    def records(self, jobs, *options, parts=1):
        """Oldest first, once as many records of a whole job on a node have arrived as `parts` says."""
        found = []

        def have_arrived():
            found[:] = self.jobs("-j", jobs, *options)
            return sum(len(job["nodes"]) for job in found) >= parts

        try:
            wait_for(have_arrived, 40)
        except AssertionError as error:
            logs = [node.daemon.log()[-2000:] for node in self.nodes.values()]
            error.add_note("\n".join([str(found), self.flux.log(), *logs]))
            raise
        assert sum(len(job["nodes"]) for job in found) == parts, found
        return sorted(found, key=lambda job: int(job["id"]))

    def record(self, job, *options, nodes=1):
        (record,) = self.records(job, *options, parts=nodes)
        return record

    def settle(self):
        """Each node sends its records in order, so those of earlier jobs have arrived after this."""
        self.record(self.run("-N", len(NODES), "-o", "ear=off")[0], nodes=len(NODES))


@contextmanager
def running_site():
    require_flux()
    if os.geteuid():
        pytest.skip("needs root, to run jobs as guests")
    with ExitStack() as stack:
        folder = public_folder(stack)
        for name in ("home", "accounts"):
            (folder / name).mkdir()
            (folder / name).chmod(0o777)
        (folder / "imp").write_text(IMP)
        (folder / "imp").chmod(0o755)
        options = {"environment": {"FLUX_URI": f"local://{folder}/system/local-0"}, "cpus": range(CORES), "gpus": 1}
        nodes = stack.enter_context(running_nodes(NODES, EAR_CONF.format(folder=folder), folder, load=1.0, **options))
        table, variables = install_for_nodes(folder / "plugins", nodes["n0"])
        config = f'[access]\nallow-guest-user = true\n[exec]\nimp = "{folder}/imp"\n{table}'
        flux = stack.enter_context(PrivateFlux(folder / "system", NODES, CORES, config, variables))
        yield Site(folder, nodes, flux, table)
