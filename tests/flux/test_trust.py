"""Whose a job is comes from the site's job manager, and from nobody else."""

import json

import pytest

from earpy.sim.model import MAX_KHZ
from tests.flux.site import CORES, OTHER_USER, TRUSTED_OWNER, USER
from tests.node_support import wait_for
from tests.slurm.cluster import steps_of

ASK = """import errno, flux, json, sys
handle = flux.Flux()
for topic, message in json.loads(sys.argv[1]):
    try:
        handle.rpc(topic, message, nodeid=0).get()
        print("OK")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


def ask_module(site, user, *requests):
    return site.flux.check("python", "-c", ASK, json.dumps(requests), user=user).split()


def slowed_cpus(node):
    return [cpu for cpu, khz in node.limits_khz().items() if khz < MAX_KHZ]


def test_a_job_without_the_shell_plugin_is_accounted_all_the_same(site):
    job, printed = site.run("-N2", "-o", "initrc=/dev/null", script="sleep 0.5; echo $LD_PRELOAD")
    record = site.record(job, nodes=2)
    assert (printed.strip(), record["user"], record["steps"]) == ("", "nobody", [])
    assert record["energy"]["total_j"] > 0


def test_a_guest_can_name_steps_of_their_own_job_and_nothing_else(site):
    with site.gate() as gate:
        job = site.submit("--requires=host:n0", "--ear=off", "sh", "-c", gate.script)
        gate.wait_for_tasks()
        number = int(site.flux.check("job", "id", "--to=dec", job))
        whole, step = {"job": {"id": number, "uid": USER}}, {"id": number, "step": "x"}
        assert ask_module(site, OTHER_USER, ("earpy.step-began", step), ("earpy.step-ended", step)) == ["EPERM"] * 2
        answers = ask_module(
            site,
            USER,
            ("earpy.job-ended", whole),
            ("earpy.job-began", whole),
            ("earpy.step-began", step | {"id": number + 1}),
            ("earpy.step-began", step | {"step": "../x"}),
            ("earpy.step-began", {"id": "x"}),
            ("earpy.step-began", step | {"options": {"ear-policy-th": '0,"uid":0'}}),
            ("earpy.step-began", step),
        )
        assert answers == ["EPERM", "EPERM", "EPERM", "EPROTO", "EPROTO", "EINVAL", "OK"]
        flood = ask_module(site, USER, *[("earpy.step-ended", {"id": number, "step": "x"})] * 2000)
        assert set(flood[:1000]) == {"OK"}
        assert "EAGAIN" in flood
    record = site.record(job)
    assert (set(steps_of(record)), record["cut_short"]) == ({"0", "x"}, False)


def test_only_an_instance_of_one_of_schedulerusers_is_believed(site):
    jobs = {}
    for owner in (USER, TRUSTED_OWNER):
        with site.another_instance(owner=owner, nodes=["n0"]) as flux:
            jobs[owner] = flux.check("submit", "--wait", "sleep", "0.2")
            assert ("refused" in flux.check("dmesg")) == (owner == USER)
        assert "shut down" not in flux.log()
    assert site.record(jobs[TRUSTED_OWNER])["user"] == "daemon"
    assert site.jobs("-j", jobs[USER]) == []


def test_a_nested_instance_announces_nothing_even_if_root_configures_it_to(site):
    (site.folder / "nested.toml").write_text(site.table)
    options = ["-n1", f"--conf={site.folder}/nested.toml"]
    done = site.flux.run("alloc", *options, "flux", "submit", "--wait", "true")
    assert (done.returncode, "already has an account" in done.stderr) == (0, True)
    site.settle()
    assert site.jobs("-j", done.stdout.strip()) == []


def test_an_energy_tag_slows_the_jobs_cores_alone_until_it_ends(site):
    node = site.nodes["n1"]
    with site.gate() as other_gate, site.gate() as gate:
        site.submit("--requires=host:n1", "--ear=off", "sh", "-c", other_gate.script)
        other_gate.wait_for_tasks()
        job = site.submit("--requires=host:n1", "-c2", "--ear-tag=slow", "sh", "-c", gate.script)
        gate.wait_for_tasks()
        wait_for(lambda: slowed_cpus(node) == [1, 2])
    assert site.record(job)["energy_tag"] == "slow"
    assert not slowed_cpus(node)


@pytest.mark.parametrize("trusts_banks", [False, True])
def test_a_bank_grants_something_only_where_the_site_checks_banks(site, trusts_banks):
    config = "trust-banks = true\n" * trusts_banks
    with site.another_instance(config, owner=TRUSTED_OWNER, nodes=["n2"]) as flux:
        job = flux.check("submit", "--wait", f"-c{CORES}", "--bank=trusted", "--ear-tag=reserved", "sleep", "1")
    record = site.record(job)
    assert (record["account"], record["energy_tag"]) == ("trusted", "reserved" if trusts_banks else None)
