"""A guest's MPI program across nodes, with nothing changed in how it is launched."""

import shutil

import pytest

from tests.flux.site import BETWEEN_NODES, CORES
from tests.node_support import wait_for
from tests.slurm.test_mpi import is_slowed
from tests.support import MPICH


@pytest.mark.parametrize("is_nested", [False, True], ids=["run", "batch"])
def test_the_sites_policy_tunes_it_on_every_node(site, is_nested):
    names, untuned = ["n0", "n1"], {"n0", "n1"}
    shape = ["-N2", "-n2", f"-c{CORES}"]
    with site.gate() as gate:
        program = shutil.copy(MPICH.compile("gated_steps.c"), gate.folder)
        if is_nested:
            job = site.batch(f"flux run -N2 {program} {gate.path}", *shape, "--requires=host:n[0-1]", env=BETWEEN_NODES)
        else:
            job = site.submit(*shape, "--requires=host:n[0-1]", program, gate.path, env=BETWEEN_NODES)

        def are_all_tuned():
            untuned.difference_update(name for name in names if is_slowed(site.nodes[name]))
            return not untuned

        wait_for(are_all_tuned, 90)
    assert site.finish(job) == ("", "")
    record = site.record(job, "--decisions", nodes=2)
    ((step, program),) = [(step, one) for step in record["steps"] for one in step["applications"] if one["ranks"]]
    assert (step["step"] != "0", step["name"]) == (is_nested, "gated_steps")
    assert (program["name"], program["policy"], program["ranks"]) == ("gated_steps", "min_energy", 2)
    assert sorted(part["node"] for part in program["nodes"]) == names
    assert {decision["node"] for decision in record["decisions"]} == set(names)
    assert not any(map(is_slowed, site.nodes.values()))
