"""An ordinary user's MPI program across nodes, with nothing changed in how it is launched."""

import itertools

import pytest

from earpy.sim.model import MAX_KHZ
from tests.node_support import wait_for
from tests.slurm.cluster import CORES, PATIENCE_S, steps_of
from tests.support import MPI_ENVIRONMENT, MPICH, OPEN_MPI

OVER_LOOPBACK = MPI_ENVIRONMENT | {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "HOME": "/nonexistent",  # Open MPI 5 needs it set
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "sm,self",  # over TCP, MPICH can hang in MPI_Finalize when a rank is late
    "EARPY_RECOLLECTION": "off",
}
EXPORTED = " ".join(f"{name}={value}" for name, value in OVER_LOOPBACK.items())


def submit(cluster, launcher, mpi, gate, *options):
    script = f"export {EXPORTED}\n{launcher} {cluster.program(mpi)} {gate.path}"
    return cluster.submit(script, "--ntasks-per-node=1", f"--cpus-per-task={CORES}", *options)


def is_slowed(node):
    return min(node.limits_khz().values()) < MAX_KHZ


def wait_until_tuned(cluster, job, names):
    untuned, looks = set(names), itertools.count(1)

    def look():
        """Asks Slurm only now and then, as that load would be noise in the policy's windows."""
        untuned.difference_update(name for name in names if is_slowed(cluster.nodes[name]))
        return not untuned or (next(looks) % 100 == 0 and cluster.field(job, "state") not in ("PENDING", "RUNNING"))

    wait_for(look, PATIENCE_S)
    assert not untuned, cluster.finish(job)


@pytest.mark.parametrize(
    ("launcher", "mpi", "export"),
    [
        ("srun --mpi=pmix /usr/bin/env " + EXPORTED, OPEN_MPI, "NONE"),
        ("mpirun.openmpi --bind-to none", OPEN_MPI, "ALL"),
        ("mpirun.mpich", MPICH, "ALL"),
    ],
    ids=["srun", "openmpi", "mpich"],
)
def test_the_sites_policy_tunes_it_on_every_node(cluster, launcher, mpi, export):
    names = ["n1", "n2"]
    with cluster.gate() as gate:
        job = submit(cluster, launcher, mpi, gate, "--nodelist=n1,n2", "-N2", f"--export={export}")
        wait_until_tuned(cluster, job, names)
    assert cluster.finish(job) == ""
    record = cluster.record(job, "--decisions", nodes=2)
    programs = [program for step in record["steps"] for program in step["applications"] if program["ranks"]]
    assert {(program["name"], program["policy"]) for program in programs} == {("gated_steps", "min_energy")}
    assert sorted((part["node"], part["ranks"]) for program in programs for part in program["nodes"]) == [
        (name, 1) for name in names
    ]
    assert {decision["node"] for decision in record["decisions"]} == set(names)
    assert not any(map(is_slowed, cluster.nodes.values()))


def test_slurms_own_cpu_freq_comes_before_the_policy(cluster):
    """Two jobs start together, and the one that names a clock is left alone while the other is tuned."""
    launcher = "srun --mpi=pmix"
    with cluster.gate() as gate, cluster.gate() as other_gate:
        job = submit(cluster, launcher, OPEN_MPI, gate, "--nodelist=n1", "--cpu-freq=2000000", "--ear-verbose=1")
        other = submit(cluster, launcher, OPEN_MPI, other_gate, "--nodelist=n2")
        wait_for(lambda: is_slowed(cluster.nodes["n1"]) or is_slowed(cluster.nodes["n2"]), PATIENCE_S)
        assert not is_slowed(cluster.nodes["n1"])
    assert "--cpu-freq" in cluster.finish(job)
    cluster.finish(other)
    record = cluster.record(job, "--decisions")
    assert steps_of(record)["0"]["applications"][0]["ranks"] == 1
    assert not [decision for decision in record["decisions"] if (decision["setting"]["cpu_khz"] or MAX_KHZ) < MAX_KHZ]
