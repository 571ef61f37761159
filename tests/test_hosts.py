"""Ranks on other hosts. Each host is this machine under another name, in a network of the test's own."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from benchmarks.private_slurm import PrivateSlurm
from earpy.sim.model import MAX_KHZ
from earpy.sim.node import SimulatedNode
from tests.node_support import DaemonProcess, RunningNode, public_folder, running_node, wait_for
from tests.slurm.cluster import network_or_skip
from tests.step_support import ERUN, user_rows
from tests.support import MPICH, MPICH_WHEEL, OPEN_MPI, OPEN_MPI_WHEEL, each_mpi, require, run_alone, run_earpy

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


@pytest.fixture(scope="module")
def network():
    """The prefix that runs a command inside it."""
    with network_or_skip() as prefix:
        yield prefix


@pytest.fixture
def across(network, tmp_path):
    """Runs one rank of a program on each of the hosts."""
    shell = tmp_path / "remote-shell"
    shell.write_text(REMOTE_SHELL)
    shell.chmod(0o755)
    variables = dict.fromkeys(["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC"], shell)
    variables |= {"HYDRA_LAUNCHER": "ssh", "HYDRA_IFACE": "lo", "EARPY_SHARED_DIR": tmp_path / "shared"}
    variables |= {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_routed": "direct", "FI_PROVIDER": "tcp"}
    variables |= {
        "PRTE_MCA_rmaps_default_mapping_policy": "node",
        "UCX_TLS": "sm,self",
    }  # over TCP, a late rank hangs MPI_Finalize

    def run(mpi, hosts, arguments, *earpy_options, mpi_options=(), env=None, program="run_steps.c", erun=False):
        addresses = ",".join(f"127.0.0.{host}" for host in hosts)
        each = [ERUN, *earpy_options] if erun else []
        command = mpi.launch(len(hosts), "-host", addresses, *mpi_options, *each, mpi.compile(program), *arguments)
        transport = {"MPIR_CVAR_CH4_NETMOD": "ofi"} if mpi is MPICH_WHEEL else {}
        env = variables | transport | (env or {})
        if erun:
            return run_alone([*network, *command], env=env)
        return run_earpy(command, *earpy_options, prefix=network, env=env)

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


@each_mpi(OPEN_MPI, MPICH_WHEEL)
def test_the_hosts_of_mpirun_erun_are_one_job_with_no_shared_folder(across, mpi, tmp_path):
    done = across(mpi, [2, 3], [0, 0], f"--ear-user-db={tmp_path}/db", erun=True)
    assert (done.returncode, done.stderr) == (0, "")
    rows = user_rows(tmp_path / "db")
    assert [(row["NODENAME"], row["JOB_NPROCS"]) for row in rows] == [("node2", "1"), ("node3", "1")]
    assert not (tmp_path / "shared").exists()
    assert len({(row["JOBID"], row["STEPID"], row["APPID"]) for row in rows}) == 1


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
    require("srun")
    with ExitStack() as stack:
        yield stack.enter_context(PrivateSlurm(public_folder(stack), network, ["node2", "node3"], cores=2)).variables


@pytest.mark.parametrize(("engine", "export"), [("embedded", "ALL"), ("helper", "NONE")])
def test_srun_reaches_other_hosts(network, slurm, engine, export, tmp_path):
    variables = slurm | {"SLURM_EXPORT_ENV": export, "EARPY_SHARED_DIR": tmp_path}  # its nodes lack our home
    command = ["srun", "--mpi=pmix", "-N2", "/usr/bin/env", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp"]
    command += ["OMPI_MCA_btl_tcp_if_include=lo", OPEN_MPI.compile("run_steps.c"), 1.5, 5]
    assert_whole_job(run_earpy(command, "--engine", engine, prefix=network, env=variables), ["node2", "node3"])
