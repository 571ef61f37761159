"""Scheduled jobs become records, however their notices come."""

import os
import random

import pytest
from pytest import approx

from earpy.config.identity import Peer
from earpy.core.entries import Event, NodePower, NodeUsage
from earpy.core.protocol import JobBegan, JobEnded, Refused, Report, SetPowerCap, StepBegan, StepEnded, Switch
from earpy.daemon.service import Client
from tests import office_support
from tests.office_support import EPOCH_S, ME, job, leave_in_inbox, span

make_site, site = office_support.make_site, office_support.site


def test_a_job_and_its_overlapping_steps_each_get_one_usage(site):
    site.answers["42"] = {"started_s": EPOCH_S + 1, "account": "physics", "name": "a\0b", "alias": "40_2"}
    mine = job(cores=[0, 1, 2, 3], account="forged", name="a step's")
    site.began(job(account="physics", is_vouched=True))
    site.began(mine, "batch")
    site.run(10)
    site.began(mine, "0", name="solver")
    site.run(20)
    site.ended(mine, "0")
    site.run(5)
    site.ended(mine, "batch")
    site.ended(job())
    site.run(2)
    (whole,), (batch,), (step,) = (site.usages(name) for name in (None, "batch", "0"))
    assert (span(whole), span(batch), span(step)) == ((1, 36), (1, 36), (11, 31))
    assert [each.energy.total_j / site.watts for each in (whole, batch, step)] == approx([35, 35, 20], rel=1e-3)
    assert (whole.energy.quality, whole.energy.covered_s, whole.energy.is_apportioned) == ("simulated", 35, False)
    assert (whole.node, whole.cores, whole.cpu_khz, step.step_name) == ("n1", 4, 3_000_000, "solver")
    assert (whole.least_power_w, whole.most_power_w) == approx((site.watts, site.watts), rel=1e-2)
    run = whole.run
    assert (run.started_s, run.is_start_guessed, run.account, run.alias) == (EPOCH_S + 1, False, "physics", "40_2")
    assert run.user and run.group and run.name == "a\ufffdb"
    assert run == batch.run == step.run and len(site.questions) == 1


def test_a_shared_node_is_split_by_cores_and_adds_up_to_the_meter(make_site, monkeypatch):
    monkeypatch.setattr("earpy.daemon.station.cpu_times", dict)
    site = make_site(cpus=64)
    jobs = job(1, cores=list(range(16))), job(2, uid=7, cores=list(range(16, 64)))
    site.run(10, tick_s=5)
    for each in jobs:
        site.began(each, "batch")
        site.began(each, "0")
    site.run(100, tick_s=5)
    for each in jobs:
        site.ended(each)
    site.run(20, tick_s=5)
    status = site.ask(Report())
    site.stop()
    small, large = sorted(site.usages(), key=lambda usage: usage.cores)
    assert (small.energy.total_j, large.energy.total_j) == approx((25 * site.watts, 75 * site.watts), rel=1e-3)
    assert small.energy.is_apportioned and large.energy.is_apportioned
    assert (status.jobs_j, status.idle_j) == approx((100 * site.watts, 30 * site.watts), rel=1e-3)
    periods = site.entries(NodePower)
    assert [span(period) for period in periods] == [(1, 61), (61, 121), (121, 131)]
    assert sum(period.jobs_j for period in periods) == approx(small.energy.total_j + large.energy.total_j)
    assert sum(period.energy.total_j for period in periods) == approx(status.reading.total_j)


def test_a_job_whose_cores_are_not_known_holds_those_that_are_left(site, monkeypatch):
    monkeypatch.setattr("earpy.daemon.station.cpu_times", dict)
    site.began(job(1, cores=[0]))
    site.began(job(2))
    site.run(8)
    assert [each.total_j / site.watts for each in site.ask(Report()).jobs] == approx([2, 6], rel=1e-3)


def test_a_card_goes_to_the_job_that_was_given_it(make_site):
    site = make_site(gpus=2)
    site.began(job(1, cores=[0], gpus=[1]))
    site.began(job(2, cores=[1], gpus=[]))
    site.run(10)
    site.ended(job(1))
    site.ended(job(2))
    site.run(2)
    assert [(usage.gpus, usage.energy.gpu_j) for usage in site.usages()] == [(1, approx(500, rel=0.02)), (0, None)]


@pytest.mark.parametrize("is_end_heard", [True, False])
def test_a_requeued_job_and_a_reused_id_are_runs_of_their_own(site, is_end_heard):
    for uid, attempt, seconds in (1, 0, 4), (1, 1, 8), (2, 0, 2):
        site.began(job(uid=uid, attempt=attempt), "batch")
        site.run(seconds)
        site.ended(job(uid=uid, attempt=attempt), "batch")
        site.run(1)
        if is_end_heard or attempt or uid == 2:
            site.ended(job(uid=uid), ago_s=1)
    site.run(2)
    usages = site.usages()
    assert [(usage.run.uid, usage.run.attempt) for usage in usages] == [(1, 0), (1, 1), (2, 0)]
    assert [usage.energy.total_j / site.watts for usage in usages] == approx([4, 8, 2], rel=1e-3)
    assert [usage.is_cut_short for usage in usages] == [not is_end_heard, False, False]
    assert len({(usage.run.uid, usage.run.started_s) for usage in usages}) == 3


@pytest.mark.parametrize("seed", range(8))
def test_notices_in_any_order_and_number_make_the_same_records(site, seed):
    site.run(20)
    mine, chance = job(attempt=0), random.Random(seed)
    notices = [
        JobBegan(job=mine, time_s=EPOCH_S + 4),
        StepBegan(job=mine, time_s=EPOCH_S + 6, step="0"),
        StepEnded(job=mine, time_s=EPOCH_S + 9, step="0"),
        JobEnded(job=mine, time_s=EPOCH_S + 14),
    ]
    for wait_s in 2, 12, 2:
        for notice in chance.sample(notices * 2, 8):
            site.ask(notice)
        site.run(wait_s)
    (whole,), (step,) = site.usages(), site.usages("0")
    assert (span(whole), span(step)) == ((4, 14), (6, 9))
    assert (whole.energy.total_j, step.energy.total_j) == approx((10 * site.watts, 3 * site.watts), rel=1e-3)
    assert not whole.is_cut_short and not step.is_cut_short
    assert site.ask(Report()).jobs_j == approx(whole.energy.total_j)


def test_an_allocation_that_is_heard_of_only_at_its_end_is_charged_from_the_history(site):
    site.answers["42"] = {"started_s": EPOCH_S + 101, "has_ended": True}
    site.run(3100, tick_s=20)
    site.ended(job())
    site.run(20, tick_s=2)
    site.ended(job())
    site.run(4)
    (usage,) = site.usages()
    assert span(usage) == (101, 3101)
    assert (usage.energy.total_j, usage.energy.covered_s) == approx((3000 * site.watts, 3000), rel=1e-3)


@pytest.mark.parametrize("answer", [{"attempt": 0, "has_ended": True}, {"attempt": 1, "started_s": EPOCH_S + 200}])
def test_an_unused_node_of_a_requeued_job_adds_no_empty_record(site, answer):
    site.answers["42"] = answer
    site.ended(job())
    site.run(14)
    assert len(site.questions) == 1 and not site.usages() and site.ask(Report()).jobs == []


def test_energy_that_the_daemon_never_saw_or_has_charged_to_another_is_unknown(site):
    site.answers |= {"1": {"started_s": EPOCH_S - 50}, "3": {"started_s": EPOCH_S + 11}}
    site.run(10)
    site.ended(job(1))
    site.began(job(2, cores=[0]))
    site.run(10)
    site.ended(job(3, cores=[1]))
    site.ended(job(4))
    site.run(2)
    early, beside, unheard = site.usages()
    assert span(early) == (-50, 11)
    assert (early.energy.total_j, early.energy.covered_s) == approx((10 * site.watts, 10), rel=1e-3)
    assert (span(beside), beside.energy.total_j, beside.energy.covered_s) == ((11, 21), None, 0)
    assert (span(unheard), unheard.energy.total_j, unheard.run.is_start_guessed) == ((21, 21), None, True)


def test_late_jobs_that_overlap_share_the_history_by_their_cores(site):
    site.run(10)
    for number, cores in (1, [0]), (2, [1, 2]):
        site.ended(job(number, cores=cores, started_s=EPOCH_S + 3, is_vouched=True))
    site.run(2)
    assert [each.energy.total_j / site.watts for each in site.usages()] == approx([2, 4], rel=1e-3)
    assert all(each.energy.is_apportioned for each in site.usages())
    assert not site.questions


def test_a_frozen_daemon_divides_the_gap_by_the_times_in_its_inbox(site):
    site.began(job(1))
    site.run(2)
    for kind, number in (JobEnded, 1), (JobBegan, 2), (JobEnded, 2):
        site.node.advance(4)
        leave_in_inbox(site.config, kind(job=job(number), time_s=site.now_s))
    site.node.advance(4)
    site.run(2)
    assert [span(each) for each in site.usages()] == [(1, 7), (11, 15)]
    assert [each.energy.total_j / site.watts for each in site.usages()] == approx([6, 4], rel=1e-3)
    assert all(each.energy.is_apportioned for each in site.usages())


def test_a_step_and_a_job_end_with_their_processes(site):
    broker, shell = site.process(), site.process()
    site.began(job(), pid=broker.pid)
    site.began(job(), "0", pid=shell.pid)
    for process in shell, broker:
        site.run(10)
        assert not site.usages()
        process.kill()
        process.wait()
    site.run(8)
    (whole,), (step,) = site.usages(), site.usages("0")
    assert (span(whole), span(step), whole.is_cut_short, step.is_cut_short) == ((1, 21), (1, 11), True, True)
    assert site.ask(Report()).jobs_j == approx(whole.energy.total_j) == approx(20 * site.watts, rel=1e-3)


def test_a_job_without_steps_stays_until_the_scheduler_says_that_it_is_over(site):
    site.answers["42"] = {}
    site.began(job())
    site.run(1000, tick_s=40)
    del site.answers["42"]
    site.run(1000, tick_s=40)
    assert not site.usages() and len(site.questions) < 8
    site.answers["42"] = {"has_ended": True}
    site.run(1000, tick_s=40)
    site.ended(job())
    site.run(2)
    (usage,) = site.usages()
    assert usage.is_cut_short and 500 < usage.ended_s - usage.started_s <= 1000


@pytest.mark.parametrize("answer", [None, {}])
def test_a_job_whose_cores_go_to_another_is_asked_about_at_once(site, answer):
    site.answers["1"] = answer
    site.began(job(1, cores=[0]))
    site.run(4)
    site.began(job(2, cores=[0]))
    site.run(6)
    assert [usage.run.id for usage in site.usages()] == (["1"] if answer is None else [])


def test_a_late_notice_does_not_take_a_younger_process_for_its_own(site):
    site.began(job(), "0", pid=site.process().pid, ago_s=3600)
    site.run(6)
    assert [usage.is_cut_short for usage in site.usages("0")] == [True]


def test_a_wall_clock_that_is_set_back_costs_a_job_no_energy(site, monkeypatch):
    site.began(job())
    site.run(10)
    monkeypatch.setattr(office_support, "EPOCH_S", EPOCH_S - 3600)
    site.run(10)
    site.ended(job())
    site.run(2)
    assert [usage.energy.total_j for usage in site.usages()] == approx([20 * site.watts], rel=1e-3)


def test_only_schedulers_are_believed(site):
    notice = JobBegan(job=job(), time_s=site.now_s)
    assert "SchedulerUsers" in site.ask(notice, Client(Peer(1, 54321, 54321))).reason
    assert isinstance(site.ask(JobBegan(job=job(uid=-1), time_s=site.now_s)), Refused)
    leave_in_inbox(site.config, notice).chmod(0o666)
    leave_in_inbox(site.config, b'{"type": "JobBegan"')
    inbox = site.config.tmp_dir / "inbox"
    (inbox / "link").symlink_to(leave_in_inbox(site.config, notice).rename(inbox / ".draft"))
    (inbox / "folder").mkdir()
    os.mkfifo(inbox / "pipe")
    if ME.uid == 0:
        os.chown(leave_in_inbox(site.config, notice), 54321, 0)
    site.run(1)
    assert site.ask(Report()).jobs == []
    assert not list(inbox.glob("[!.]*"))


def test_a_name_that_is_not_text_does_not_lose_the_job(site):
    start = b'{"type": "JobEnded", "time_s": 0, "job": {"scheduler": "flux", "id": "7", "uid": 1, "name": "\xff'
    leave_in_inbox(site.config, start + b"x" * 5000 + b'"}}')
    site.run(3)
    assert site.usages()[0].run.name == "\ufffd" + "x" * 255


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_job_goes_on_in_the_next_daemon(site, how):
    site.began(job(1, cores=[0, 1]), "0")
    site.began(job(2, cores=[2, 3]))
    site.run(10)
    getattr(site, how)()
    site.node.advance(5)
    leave_in_inbox(site.config, JobEnded(job=job(2), time_s=site.now_s))
    site.node.advance(5)
    site.start()
    site.run(10)
    site.ended(job(1))
    site.run(2)
    site.stop()
    first, second = sorted(site.usages(), key=lambda usage: usage.run.id)
    assert (span(first), span(second), len(site.usages("0"))) == ((1, 31), (1, 16), 1)
    assert 16 <= first.energy.covered_s <= 20 and first.energy.covered_s - second.energy.covered_s == approx(10)
    jobs_j = sum(period.jobs_j for period in site.entries(NodePower))
    assert jobs_j == approx(first.energy.total_j + second.energy.total_j)


def test_a_daemon_that_is_killed_after_spooling_a_record_repeats_its_id(site):
    site.began(job())
    site.run(4)
    site.ended(job())
    before = {path: path.read_bytes() for path in (site.config.tmp_dir / "earpy-state").iterdir()}
    site.run(2)
    site.kill()
    entered = site.store.entries.copy()
    site.store.entries.clear()
    for path, content in before.items():
        path.write_bytes(content)
    (site.config.accounting.state_path / "n1.jobs.json").unlink()
    site.start()
    site.run(2)
    (usage,) = site.usages()
    assert (span(usage), usage.run, usage.is_cut_short) == ((1, 5), entered[usage.id].run, False)


def test_a_reboot_cuts_jobs_short_from_the_copy_on_disk(site, monkeypatch):
    site.began(job(), "0")
    site.run(10)
    site.stop()
    (site.config.tmp_dir / "earpy-state/jobs.json").unlink()
    monkeypatch.setattr("earpy.daemon.checkpoint.boot_id", lambda: "another")
    site.node.advance(100)
    site.start()
    site.run(2)
    site.ended(job())
    site.run(2)
    for (usage,) in site.usages(), site.usages("0"):
        assert (span(usage), usage.is_cut_short, usage.energy.covered_s) == ((1, 11), True, 10)


@pytest.mark.parametrize("content", [b"", b"\0" * 99, b'{"version": 2}', b'{"version": 1, "stays": 7}'])
def test_a_damaged_checkpoint_gives_way_to_its_copy(site, content):
    site.began(job())
    site.stop()
    (site.config.tmp_dir / "earpy-state/jobs.json").write_bytes(content)
    site.start()
    assert [each.job for each in site.ask(Report()).jobs] == ["slurm:42"]
    assert (site.config.tmp_dir / "earpy-state/jobs.damaged").read_bytes() == content


def test_records_wait_for_a_full_spool_also_over_a_restart(site, monkeypatch):
    monkeypatch.setattr("earpy.daemon.dispatch.MOST_KEPT", 3)
    site.store.is_full = True
    for number in range(3):
        site.began(job(number), "0")
        site.run(2)
        site.ended(job(number))
    site.run(2)
    assert "3 more may be lost" in site.ask(Report()).findings[-1].detail
    site.kill()
    site.store.is_full = False
    site.start()
    site.run(1)
    assert [(usage.run.id, usage.step) for usage in site.entries(NodeUsage)] == [("0", None), ("1", None), ("2", None)]


def test_events_tell_of_the_daemon_its_orders_and_its_sensors(site):
    for order in SetPowerCap(cap_w=500), Switch(on=False), Switch(on=True):
        site.ask(order)
        site.run(1)
    counter = site.node.root / "class/powercap/intel-rapl:1"
    hidden = counter.rename(site.node.root / "hidden")
    site.node._publish = lambda: None
    site.run(60, tick_s=5)
    del site.node._publish
    hidden.rename(counter)
    site.run(120, tick_s=5)
    site.kill()
    site.start()
    site.stop()
    events = site.entries(Event)
    kinds = list(dict.fromkeys(event.kind for event in events))
    orders = ["power_cap_set", "switched_off", "power_cap_lifted", "switched_on"]
    assert kinds == ["daemon_started", *orders, "sensor_fault", "sensor_recovered", "daemon_stopped"]
    assert (events[1].value, events[1].text) == (500, f"by uid {ME.uid}")
    assert events[-2].text.endswith("after the last one was killed")
