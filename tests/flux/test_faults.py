"""Nothing that happens to the plugins, the daemon or a node holds a job up, or gives it a second record."""

import os
import signal
from contextlib import contextmanager

import pytest

from tests.flux.site import TRUSTED_OWNER
from tests.node_support import wait_for
from tests.slurm.cluster import steps_of


def assert_every_action_finished(flux, job):
    flux.await_event(job, "clean")
    names = [event["name"] for event in flux.events(job)]
    for action in ("prolog", "epilog"):
        assert names.count(f"{action}-start") == names.count(f"{action}-finish")


def reload_jobtap(site):
    site.flux.check("jobtap", "load", "--remove=earpy-jobtap.so", site.jobtap)


@contextmanager
def without_jobtap(site):
    site.flux.check("jobtap", "remove", "earpy-jobtap.so")
    try:
        yield
    finally:
        site.flux.check("jobtap", "load", site.jobtap)


def test_reloading_the_plugins_under_a_running_job_leaves_it_one_record(site):
    with site.gate() as gate:
        job = site.batch(f"{gate.script}; flux run -N2 --job-name=after true", "-N2")
        gate.wait_for_tasks()
        reload_jobtap(site)
        site.flux.check("exec", "flux", "module", "reload", site.jobtap.with_name("earpy.so"))
        reload_jobtap(site)
    assert site.finish(job) == ("", "")
    assert_every_action_finished(site.flux, job)
    site.settle()
    record = site.record(job, nodes=2)
    assert [step["node_count"] for step in record["steps"] if step["name"] == "after"] == [2]
    assert (record["cut_short"], record["started_s"] < site.flux.times_s(job)["alloc"] + 1) == (False, True)


def test_jobs_that_end_or_begin_while_the_plugin_is_away_have_their_records(site):
    with site.gate() as gate, site.gate() as late_gate:
        early = site.submit("-N2", "sh", "-c", gate.script)
        gate.wait_for_tasks(2)
        with without_jobtap(site):
            gate.path.touch()
            site.finish(early)
            late = site.submit("sh", "-c", late_gate.script)
            late_gate.wait_for_tasks()
        record = site.record(early, nodes=2)
    assert record["ended_s"] == pytest.approx(site.flux.times_s(early)["clean"], abs=0.3)
    assert site.finish(late) == ("", "")
    assert not site.record(late)["cut_short"]


def test_jobs_flow_while_the_plugin_is_reloaded_again_and_again(site):
    jobs = site.flux.check("submit", "--cc=1-40", "-N2", "--ear=off", "sleep", "0.05").split()
    while site.flux.check("jobs", "--no-header"):
        reload_jobtap(site)
    assert site.flux.check("jobs", "-no", "{result}", *jobs).split() == ["COMPLETED"] * 40
    site.settle()
    assert {record["node_count"] for record in site.records(",".join(jobs), "-n", "all", parts=80)} == {2}


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_job_cancelled_in_the_sites_prolog_has_one_record(site, is_reloaded):
    with site.gate() as gate:
        config = f"""[job-manager]
plugins = [{{load = "perilog.so"}}]
prolog = {{command = ["sh", "-c", "{gate.script}"], per-rank = true, cancel-on-exception = true}}
epilog = {{command = ["sleep", "0.5"], per-rank = true}}
"""
        with site.another_instance(config) as flux:
            job = flux.check("submit", "-N2", "true")
            gate.wait_for_tasks(2)
            if is_reloaded:
                flux.check("jobtap", "load", "--remove=earpy-jobtap.so", site.jobtap)
            flux.check("cancel", job)
            assert_every_action_finished(flux, job)
            times_s = flux.times_s(job)
    assert ("prolog-start" in times_s, "start" in times_s) == (True, False)
    site.settle()
    record = site.record(job, nodes=2)
    assert (record["steps"], record["cut_short"]) == ([], False)
    assert record["ended_s"] >= times_s["epilog-finish"] - 0.01


@pytest.mark.parametrize("is_frozen", [False, True], ids=["dead", "frozen"])
def test_a_job_runs_without_its_daemon_and_gets_its_record_later(site, is_frozen):
    """In an instance whose owner is not root, as at a site."""
    daemon = site.nodes["n1"].daemon
    with site.another_instance(owner=TRUSTED_OWNER) as flux:
        daemon.process.send_signal(signal.SIGSTOP) if is_frozen else daemon.kill()
        try:
            done = flux.run("run", "-N3", "sh", "-c", "echo $FLUX_JOB_ID")
        finally:
            daemon.process.send_signal(signal.SIGCONT) if is_frozen else daemon.start()
    (job,) = set(done.stdout.split())
    assert (done.returncode, done.stderr) == (0, "")
    site.settle()
    assert list(steps_of(site.record(job, nodes=3))) == ["0"]


def test_a_job_that_loses_a_node_ends_and_that_nodes_account_is_closed(site):
    with site.gate() as gate, site.another_instance() as flux:
        job = flux.check("submit", "-N3", "--ear=off", "sh", "-c", gate.script)
        gate.wait_for_tasks(3)
        os.kill(int(flux.check("exec", "-r2", "flux", "getattr", "broker.pid")), signal.SIGKILL)
        assert_every_action_finished(flux, job)
        gate.path.touch()
        assert flux.check("run", "-N2", "echo", "on") == "on\non"
    record = site.record(job, nodes=3)
    assert {part["node"]: part["cut_short"] for part in record["nodes"]} == {"n0": False, "n1": False, "n2": True}


def test_missing_plugins_or_a_slip_in_the_table_stop_neither_a_broker_nor_a_job(site):
    shell = site.jobtap.with_name("earpy-shell.so")
    hidden = shell.rename(shell.with_suffix(".away"))
    try:
        with site.another_instance("trust-bank = true\n", nodes=["n0"]) as flux:
            done = flux.run("run", "echo", "on")
            wait_for(lambda: "trust-bank" in flux.log())
    finally:
        hidden.rename(shell)
    assert (done.returncode, done.stdout, done.stderr) == (0, "on\n", "")
