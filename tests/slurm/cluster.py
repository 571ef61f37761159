"""A real Slurm of three nodes with the plugin. Each node has simulated hardware and a daemon of its own."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from benchmarks.private_slurm import NETWORK, PrivateSlurm, private_network
from tests.node_support import public_folder, running_nodes, wait_for
from tests.support import EARPY, require, run_alone

NODES, CORES = ["n1", "n2", "n3"], 4
USER, AUTHORIZED_USER, OTHER_USER = "nobody", "games", "daemon"
EAR_CONF = f"""DBUrl=sqlite:///{{folder}}/accounts/accounts.db
AuthorizedUsers={AUTHORIZED_USER}
AuthorizedAccounts=trusted
Policy=min_time Settings=0.7 Privileged=1
EnergyTag=slow pstate=4 users={USER}
EnergyTag=reserved pstate=3 users={OTHER_USER}
"""
RATIONED = "PartitionName=rationed Nodes=n2 SelectTypeParameters=CR_Core_Memory\n"  # elsewhere --mem sets no limit
PATIENCE_S = 90


@contextmanager
def network_or_skip():
    require("ip")
    trial = [require("unshare"), "--net", "--uts", "--mount", "sh", "-ec", f"{NETWORK}mount -t tmpfs none /tmp"]
    if os.geteuid() or run_alone(trial).returncode:
        pytest.skip("needs root, with the right to make namespaces, network devices and mounts")
    with private_network() as prefix:
        yield prefix


class Cluster:
    def __init__(self, slurm, nodes):
        self.slurm, self.nodes = slurm, nodes
        self.home = slurm.folder / "home"
        self.plugin_line = slurm.plugstack_path.read_text().strip()

    def run(self, *command, user=USER, **options):
        return self.slurm.run(command, user, cwd=self.home, **options)

    def check(self, *command, **options):
        done = self.run(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr + self.slurm.logs()
        return done

    def srun(self, *options, script="", **settings):
        """Returns the job's id and what the script printed. It must print nothing on standard error."""
        done = self.check("srun", "--quiet", *options, "/bin/sh", "-ec", f"echo $SLURM_JOB_ID\n{script}", **settings)
        assert not done.stderr
        job, _, printed = done.stdout.partition("\n")
        return job, printed

    def submit(self, script, *options, **settings):
        text = f"#!/bin/sh -e\nPATH={self.slurm.variables['PATH']}\n{script}\n"
        return self.check("sbatch", "--parsable", *options, input=text, **settings).stdout.strip()

    def control(self, *words):
        self.check("scontrol", *words, user=None)

    def field(self, job, name):
        command = ["squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:0"]
        return self.check(*command, env={"SLURM_TIME_FORMAT": "%s"}).stdout.strip()

    def wait_until(self, job, state):
        wait_for(lambda: set(self.field(job, "state").split()) == {state}, PATIENCE_S)

    def finish(self, job):
        """Waits for a batch job to succeed, and returns its output."""
        wait_for(lambda: not self.check("squeue", "--noheader", f"--jobs={job}").stdout, PATIENCE_S)
        output = "".join(path.read_text() for path in sorted(self.home.glob(f"slurm-{job}[._]*out")))
        assert set(self.field(job, "state").split()) == {"COMPLETED"}, output + self.slurm.logs()
        return output

    def requeue(self, job):
        self.control("requeue", job)
        self.wait_until(job, "PENDING")

    def release(self, job):
        """Slurm would wait two minutes. Within the same second, though, slurmd would refuse the job."""
        self.control("update", f"job={job}", "StartTime=now+2")

    def program(self, mpi):
        """An MPI program that loops until the file that its argument names exists."""
        path = self.home / mpi.name / "gated_steps"
        if not path.exists():
            path.parent.mkdir()
            shutil.copy(mpi.compile("gated_steps.c"), path)
        return path

    def gate(self):
        return Gate(Path(tempfile.mkdtemp(dir=self.home)))

    def command(self, name, *words, user=None):
        """What `earpy NAME --json` prints on the first node."""
        become = ["setpriv", f"--reuid={user}", "--regid=65534", "--clear-groups"] if user else []
        config = ["--config", self.nodes["n1"].config_path]
        done = run_alone([*self.slurm.on_node("n1"), *become, *EARPY, name, "--json", *config, *words], cwd=self.home)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def records(self, jobs, *options, parts=1):
        """Oldest first, once as many records of a whole job on a node have arrived as `parts` says."""
        found = []

        def have_arrived():
            found[:] = self.command("acct", "-j", jobs, *options)["jobs"]
            return sum(len(job["nodes"]) for job in found) >= parts

        try:
            wait_for(have_arrived, 30)
        except AssertionError as error:
            error.add_note(f"{found}\n" + "\n".join(node.daemon.log()[-2000:] for node in self.nodes.values()))
            raise
        assert sum(len(job["nodes"]) for job in found) == parts, found
        return sorted(found, key=lambda job: (job["started_s"], job["id"]))

    def record(self, job, *options, nodes=1):
        (record,) = self.records(job, *options, parts=nodes)
        return record

    @contextmanager
    def plugin_arguments(self, arguments):
        self.slurm.plugstack_path.write_text(f"{self.plugin_line} {arguments}\n")
        try:
            yield
        finally:
            self.slurm.plugstack_path.write_text(f"{self.plugin_line}\n")


class Gate:
    """Holds a job's tasks until the test lets them go."""

    def __init__(self, folder):
        folder.chmod(0o777)
        self.folder, self.path = folder, folder / "open"
        self.script = f"touch {folder}/at-$$; while [ ! -e {self.path} ]; do sleep 0.1; done"

    def wait_for_tasks(self, count=1):
        wait_for(lambda: len(list(self.folder.glob("at-*"))) >= count, PATIENCE_S)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.path.touch()


def steps_of(record):
    return {step["step"]: step for step in record["steps"]}


def energy_j(part):
    return part["energy"]["total_j"]


@contextmanager
def running_cluster():
    require("srun")
    with ExitStack() as stack:
        prefix, folder = stack.enter_context(network_or_skip()), public_folder(stack)
        slurm = PrivateSlurm(folder, prefix, NODES, CORES, RATIONED)
        for name in ("home", "accounts"):
            (folder / name).mkdir()
            (folder / name).chmod(0o777)
        options = {"environment": slurm.daemon_variables(), "cpus": slurm.cpus, "load": 1.0}
        nodes = stack.enter_context(running_nodes(NODES, EAR_CONF.format(folder=folder), folder, **options))
        setup = [sys.executable, "-m", "earpy", "setup", "slurm", "--config", nodes["n1"].config_path]
        built = slurm.run([*setup, "--output", folder], env={"CFLAGS": "-Werror"})
        assert built.returncode == 0, built.stderr
        slurm.plugstack_path.write_text(built.stdout.replace("/n1/", "/%n/"))
        cluster = Cluster(stack.enter_context(slurm), nodes)
        # Slurm looks at time limits only twice a minute, so this job waits for that while other tests run.
        cluster.overdue_job = cluster.submit("srun sleep 1000", "--nodelist=n3", "--time=1")
        cluster.wait_until(cluster.overdue_job, "RUNNING")
        cluster.control("update", f"job={cluster.overdue_job}", "EndTime=now+2")
        yield cluster
