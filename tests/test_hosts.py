"""Ranks on other hosts. Each host is this machine under another name, in a network of the test's own."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from earpy.sim.model import MAX_KHZ
from earpy.sim.node import SimulatedNode
from tests.node_support import DaemonProcess, RunningNode, running_node, wait_for
from tests.support import MPICH, MPICH_WHEEL, OPEN_MPI, OPEN_MPI_WHEEL, each_mpi, missing, require, run_alone, run_earpy

# Like ssh: a fresh environment, on a host whose name comes from the address. node4 lacks the shared folder.
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
name=node${1##*.}
shift
prepare=true
[ "$name" = node4 ] && prepare="mount -t tmpfs none $EARPY_SHARED_DIR"
[ -f "$HOST_PROFILES/$name.sh" ] && prepare=". $HOST_PROFILES/$name.sh"
exec env -i PATH=/usr/bin:/bin HOME="$HOME" unshare --uts --mount sh -c "hostname $name; $prepare; $*"
"""
# Open MPI 5 insists on an interface beside the loopback, and Slurm on a second address.
NETWORK = """ip link set lo up; ip address add 127.0.0.9/8 dev lo
ip link add near type veth peer name far; ip address add 192.0.2.1/24 dev near; ip link set near up; ip link set far up
echo; exec cat"""

SLURM_CONF = """ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/tmp-%n
SlurmctldPidFile={folder}/control.pid
SlurmdPidFile={folder}/%n.pid
PlugStackConfig={folder}/plugstack.conf
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
NodeName=node[2-3] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17002-17003] CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module")
def network():
    """The prefix that runs a command inside it."""
    require("ip")
    if run_alone([require("unshare"), "--net", "--uts", "--mount", "true"]).returncode:
        pytest.skip("needs the right to make namespaces")
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-ec", NETWORK], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not holder.stdout.readline():
            missing("cannot set up a private network")
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


@pytest.fixture
def across(network, tmp_path):
    """Runs one rank of a program on each of the hosts."""
    shell = tmp_path / "remote-shell"
    shell.write_text(REMOTE_SHELL)
    shell.chmod(0o755)
    variables = dict.fromkeys(["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC"], shell)
    variables |= {"HYDRA_LAUNCHER": "ssh", "HYDRA_IFACE": "lo", "EARPY_SHARED_DIR": tmp_path / "shared"}
    variables |= {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_routed": "direct", "FI_PROVIDER": "tcp"}
    variables |= {"PRTE_MCA_rmaps_default_mapping_policy": "node", "UCX_TLS": "tcp,self"}

    def run(mpi, hosts, arguments, *earpy_options, mpi_options=(), env=None, program="run_steps.c"):
        addresses = ",".join(f"127.0.0.{host}" for host in hosts)
        command = mpi.launch(len(hosts), "-host", addresses, *mpi_options, mpi.compile(program), *arguments)
        transport = {"MPIR_CVAR_CH4_NETMOD": "ofi"} if mpi is MPICH_WHEEL else {}
        return run_earpy(command, *earpy_options, prefix=network, env=variables | transport | (env or {}))

    return run


def assert_whole_job(run, names):
    steps, report = int(run.stdout.split()[-2]), run.report
    assert [node["name"] for node in report["nodes"]] == names
    assert report["mpi"]["ranks"] == len(names)
    assert report["mpi"]["calls"]["MPI_Barrier"] == len(names) * steps
    assert report["mpi"]["calls"]["MPI_Finalize"] == len(names)
    assert [loop["iterations"] for loop in report["loops"]] == ([pytest.approx(steps, abs=1)] if steps > 1 else [])
    assert report["energy"]["total_j"] == pytest.approx(sum(node["energy"]["total_j"] for node in report["nodes"]))
    assert not [note for note in report["notes"] if "reported" in note or "engine" in note]


@each_mpi(OPEN_MPI, OPEN_MPI_WHEEL, MPICH, MPICH_WHEEL)
def test_mpirun_reaches_other_hosts_and_the_login_node_is_left_out(across, mpi):
    run = across(mpi, [2, 3], [1.5, 5])
    assert_whole_job(run, ["node2", "node3"])
    assert {node["engine"] for node in run.report["nodes"]} == {"embedded"}


@pytest.mark.parametrize("engine", ["embedded", "helper"])
def test_a_remote_job_that_ends_before_python_is_up_is_reported(across, engine):
    assert_whole_job(across(OPEN_MPI, [2, 3], [0, 0], "--engine", engine), ["node2", "node3"])


@pytest.mark.parametrize("options", [{"mpi_options": ["-x", "HOME"]}, {"env": {"OMPI_MCA_mca_base_env_list": "HOME"}}])
def test_the_users_own_way_of_passing_variables_still_works(across, options):
    assert_whole_job(across(OPEN_MPI, [2], [0, 0], **options), ["node2"])


def test_a_host_without_the_shared_folder_lowers_the_coverage(across):
    report = across(OPEN_MPI, [2, 4], [2, 5]).report
    assert [node["name"] for node in report["nodes"]] == ["node2"]
    assert report["energy"]["coverage"] == pytest.approx(report["nodes"][0]["energy"]["coverage"] / 2)
    assert "Only 50% of the job reported" in " ".join(report["notes"])


def test_a_remote_engine_tunes_through_its_daemon(across):
    with running_node() as node:
        run = across(OPEN_MPI, [2], [4, 10, 0, node.sysfs_root], "--config", node.config_path)
    assert {decision["node"] for decision in run.report["policy"]["decisions"]} == {"node2"}
    assert run.report["energy"]["quality"] == "simulated"


@pytest.fixture
def cluster(tmp_path):
    """Four simulated nodes by host, each with its daemon. A host sees its own at tmp_path/here."""
    skews_ms, loads = {5: 0, 6: 100, 7: 30, 8: 70}, {5: 1.0, 6: 0.8, 7: 1.0, 8: 0.6}
    here = tmp_path / "here"
    here.mkdir()
    (tmp_path / "ear.conf").write_text(f"SysfsRoot={here}/sys\nTmpDir={here}/run\n")
    with ExitStack() as stack:
        nodes = {}
        for host, skew_ms in skews_ms.items():
            folder = tmp_path / f"node{host}"
            folder.with_suffix(".sh").write_text(f"mount --bind {folder} {here}; export CLOCK_SKEW_MS={skew_ms}\n")
            simulated = stack.enter_context(SimulatedNode(folder / "sys", os.sched_getaffinity(0), load=loads[host]))
            simulated.write_config(folder / "ear.conf", folder / "run")
            nodes[host] = RunningNode(folder, simulated, stack.enter_context(DaemonProcess(folder / "ear.conf")))
        yield nodes


def test_the_limit_is_the_whole_jobs_on_unequal_nodes_with_skewed_clocks_and_a_dead_daemon(across, cluster, tmp_path):
    # Each node is the slowest at some clock, and each could save more than the limit allows.
    arguments = [17, tmp_path / "here/sys", "40:0.15", "39:0.3", "36:0.5", "30:0.9"]
    variables = {"HOST_PROFILES": tmp_path, "LD_PRELOAD": OPEN_MPI.compile("skewed_clock.c", "-shared", "-fPIC")}
    options = ["--config", tmp_path / "ear.conf", "--engine", "embedded"]
    with ThreadPoolExecutor() as pool:
        job = pool.submit(across, OPEN_MPI, cluster, arguments, *options, env=variables, program="unequal_steps.c")
        wait_for(lambda: min(cluster[7].limits_khz().values()) < MAX_KHZ or job.done())
        cluster[7].daemon.process.kill()
        run = job.result()
    _, true_slowdown, skew_s = map(float, run.stdout.split())
    assert skew_s == pytest.approx(0.1, abs=0.01)
    assert 0 < true_slowdown <= 0.05
    lowered = {
        node["name"]: [window["time_s"] for window in node["windows"] if (window["cpu_khz"] or MAX_KHZ) < MAX_KHZ]
        for node in run.report["nodes"]
    }
    death_s = max(lowered.pop("node7"), default=0)
    assert len(lowered) == 3 and all(max(times_s) > death_s for times_s in lowered.values())
    assert "Tuning stopped: no usable earpy daemon" in " ".join(run.report["notes"])
    assert "No energy sensor" not in run.stderr  # the login node has none
    coverages = [node["energy"]["coverage"] for node in run.report["nodes"]]
    assert min(coverages) > 0.8 * max(coverages)  # the dead daemon's engine reads the sensors itself
    assert {khz for node in cluster.values() for khz in node.limits_khz().values()} == {MAX_KHZ}


@pytest.fixture(scope="module")
def slurm(network):
    """A private Slurm of two nodes; gives the variables that name it."""
    with tempfile.TemporaryDirectory(prefix="earpy-slurm-") as name:
        folder, search = Path(name), {"PATH": os.environ["PATH"] + ":/usr/sbin"}
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        variables = search | {"SLURM_CONF": str(folder / "slurm.conf")}
        release = run_alone([*network, require("srun"), "--version"], env=variables).stdout.split()[1]
        (folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n" if release >= "24" else "")
        munge = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        commands = [
            ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge],
            ["slurmctld", "-Dc"],
        ]
        for node in ("node2", "node3"):
            (folder / f"tmp-{node}").mkdir()
            commands.append(["unshare", "--uts", "sh", "-c", f"hostname {node}; exec slurmd -D -N {node}"])
        servers = []
        try:
            for command in commands:
                servers.append(subprocess.Popen([*network, *command], env=variables, stderr=subprocess.DEVNULL))
                wait_for((folder / "munge.socket").exists)
            idle = [*network, "sinfo", "--noheader", "--states=idle", "--format=%D"]
            wait_for(lambda: run_alone(idle, env=variables).stdout.strip() == "2", 60)
            yield variables
        finally:
            for server in reversed(servers):
                server.terminate()
                server.wait(30)


@pytest.mark.parametrize(("engine", "export"), [("embedded", "ALL"), ("helper", "NONE")])
def test_srun_reaches_other_hosts(network, slurm, engine, export):
    variables = slurm | {"SLURM_EXPORT_ENV": export}
    command = ["srun", "--mpi=pmix", "-N2", "/usr/bin/env", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp"]
    command += ["OMPI_MCA_btl_tcp_if_include=lo", OPEN_MPI.compile("run_steps.c"), 1.5, 5]
    assert_whole_job(run_earpy(command, "--engine", engine, prefix=network, env=variables), ["node2", "node3"])
