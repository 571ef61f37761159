"""What a scheduled job may set, and what is set for it."""

import os
import pwd

import pytest

from earpy.core.controls import Controls
from earpy.core.grants import Wish
from earpy.core.protocol import Describe, Occupy, Read, Report, SetControls, SetPowerCap, StepName, Switch
from tests import office_support
from tests.office_support import TOP_KHZ, job

make_site, site = office_support.make_site, office_support.site
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start an ordinary user's processes")

USER, OTHER = 1, 2
STEP = StepName("slurm", "42", "0")
SLOW = Controls(cpu_khz=2_000_000)
TAG = "EnergyTag=slow pstate=10 accounts=physics\n"


def steer(site, client, controls=SLOW):
    return site.ask(SetControls([client.peer.pid], controls), client)


def test_an_ordinary_user_is_tuned_on_the_given_cores_for_as_long_as_they_are_given(site):
    site.began(job(uid=USER, cores=[1, 2]), "0")
    client, reply = site.occupy(range(4), USER, step=STEP, wish=Wish(limit=0.5))
    grant = reply.grant
    assert (grant.policy, grant.limit, grant.may_tune, reply.account_id) == ("min_energy", 0.05, True, "42")
    assert "uncore_khz" not in site.ask(Describe([client.peer.pid]), client).steps
    assert steer(site, client).controls == SLOW
    assert site.limits_khz() == [TOP_KHZ, 2_000_000, 2_000_000, TOP_KHZ]
    site.run(2)
    site.ended(job(uid=USER))
    assert site.limits_khz() == [TOP_KHZ] * 4
    assert "not authorized" in steer(site, client).reason
    assert site.ask(Read(), client).reading.covered_s == 2


def test_only_the_given_cards_are_steered(make_site):
    site = make_site(gpus=2)
    site.began(job(uid=USER, cores=[0], gpus=[1]), "0")
    for card, is_given in ("0", False), ("1", True):
        client, _ = site.occupy(uid=USER, step=STEP, gpu_variables={"CUDA_VISIBLE_DEVICES": card})
        assert hasattr(steer(site, client, Controls(gpu_limit_w=200)), "controls") == is_given


@pytest.mark.parametrize("given", [job(uid=OTHER, cores=[0]), job(43, uid=USER, cores=[0])])
def test_naming_a_job_that_is_not_yours_gains_nothing(site, given):
    site.began(given, "0")
    client, reply = site.occupy(uid=USER, step=STEP)
    assert (reply.grant.may_tune, reply.account_id) == (False, None)
    assert "not authorized" in steer(site, client).reason


@pytest.mark.parametrize("cores", [None, [0, 4]])
def test_cores_that_are_not_known_are_not_lent(site, cores):
    site.began(job(uid=USER, cores=cores), "0")
    assert "no core that the scheduler" in steer(site, site.occupy(uid=USER, step=STEP)[0]).reason


def test_a_job_with_more_cores_than_the_node_has_is_lent_them_all(site):
    site.began(job(uid=USER, cores=list(range(8))), "0")
    steer(site, site.occupy(range(4), USER, step=STEP)[0])
    assert site.limits_khz() == [2_000_000] * 4


def test_nobody_slows_a_job_that_has_no_runtime(site):
    site.began(job(uid=USER, cores=[0]))
    assert "another job" in steer(site, site.occupy()[0]).reason


def test_a_connection_joins_its_job_when_the_notice_comes_after_it(site):
    client, _ = site.occupy(uid=USER, step=STEP)
    site.began(job(uid=USER, cores=[0]), "0")
    assert steer(site, client).controls == SLOW
    assert [each.job for each in site.ask(Report()).jobs if each.is_running] == ["slurm:42"]


@pytest.mark.parametrize("answer", [{"account": "physics"}, {"account": "biology"}, None])
def test_an_account_grants_only_once_the_scheduler_has_vouched_for_it(make_site, answer):
    site = make_site("AuthorizedAccounts=physics\n")
    site.answers["42"] = answer
    site.began(job(uid=USER, cores=[0], account="physics", nodes=1000), "0")
    client, reply = site.occupy(uid=USER, step=STEP, wish=Wish(limit=0.2))
    assert (reply.grant.limit, reply.grant.is_provisional) == (0.05, True)
    site.run(7)
    grant = site.ask(Occupy("job", [client.peer.pid], Wish(limit=0.2), step=STEP), client).grant
    assert (grant.limit, grant.is_provisional) == (0.2 if answer == {"account": "physics"} else 0.05, False)


def test_an_energy_tag_holds_for_a_step_without_a_runtime(make_site):
    site = make_site(TAG)
    site.answers |= {"42": {"account": "physics"}, "43": {"account": "biology"}}
    mine = job(uid=USER, cores=[0, 1], account="physics")
    site.began(mine, "0", wish=Wish(energy_tag="Slow"))
    site.began(job(43, uid=USER, cores=[2], account="physics"), "0", wish=Wish(energy_tag="slow"))
    assert site.limits_khz() == [TOP_KHZ] * 4
    site.run(2)
    fixed = [2_000_000, 2_000_000, TOP_KHZ, TOP_KHZ]
    assert site.limits_khz() == fixed

    client, reply = site.occupy(uid=USER, step=STEP)
    assert reply.grant.is_fixed and steer(site, client).controls == SLOW
    site.service.forget(client, "it left")
    for act, limits in (Switch(on=False), [TOP_KHZ] * 4), (Switch(on=True), fixed):
        site.ask(act)
        assert site.limits_khz() == limits
    site.stop()
    assert site.limits_khz() == [TOP_KHZ] * 4
    site.start()
    assert site.limits_khz() == fixed

    site.ended(mine, "0")
    assert site.limits_khz() == [TOP_KHZ] * 4
    site.ended(mine)
    site.run(2)
    assert [usage.energy_tag for usage in site.usages() + site.usages("0")] == ["slow", "slow"]


def test_a_fixed_clock_stays_off_cores_that_another_job_shares(make_site):
    site = make_site(f"AuthorizedUsers={pwd.getpwuid(USER).pw_name}\n")
    site.began(job(uid=USER, cores=[0, 1]), "0", wish=Wish(learning_pstate=10))
    site.began(job(43, uid=OTHER, cores=[1, 2]), "0", wish=Wish(learning_pstate=10))
    assert site.limits_khz() == [2_000_000, TOP_KHZ, TOP_KHZ, TOP_KHZ]


def test_benchmarking_mode_fixes_the_clock_of_every_step(make_site):
    site = make_site("Mode=benchmarking\nPolicy=min_time DefaultPstate=5\nDefaultPowerPolicy=min_time\n")
    site.began(job(uid=USER, cores=[3]), "batch")
    assert site.limits_khz() == [TOP_KHZ] * 3 + [2_500_000]
    site.ended(job(uid=USER))
    assert site.limits_khz() == [TOP_KHZ] * 4


def test_slurms_own_clock_wins_and_neither_side_restores_the_others(site):
    mine = job(uid=USER, cores=[0, 1, 2, 3])
    site.began(mine, "0")
    client, _ = site.occupy(range(4), USER, step=STEP)
    steer(site, client)
    site.began(mine, "1", is_clock_taken=True)
    saved = site.limit_path(0).read_text()  # as Slurm does
    site.limit_path(0).write_text("1500000\n")
    site.run(2)
    assert "--cpu-freq" in steer(site, client).reason
    offer = site.ask(Describe([client.peer.pid]), client)
    assert "uncore_khz" in offer.steps and "cpu_khz" not in offer.steps
    assert site.limits_khz() == [1_500_000] + [TOP_KHZ] * 3
    site.limit_path(0).write_text(saved)
    site.ended(mine, "1")
    site.run(1)
    assert site.limits_khz() == [TOP_KHZ] * 4
    assert steer(site, client).controls == SLOW


@pytest.mark.parametrize("is_capped_first", [True, False])
def test_a_cap_on_the_clocks_and_slurms_own_leave_nothing_behind(make_site, monkeypatch, is_capped_first):
    monkeypatch.setattr("earpy.daemon.inventory.find_package_limits", lambda sysfs, layout: [])
    site = make_site()

    def cap():
        site.ask(SetPowerCap(cap_w=0.6 * site.watts))
        site.run(5, tick_s=0.25)
        assert site.limits_khz()[0] < 2_900_000

    if is_capped_first:
        cap()
    site.began(job(uid=USER, cores=[0]), "0", is_clock_taken=True)
    saved = site.limit_path(0).read_text()
    site.limit_path(0).write_text("2900000\n")
    site.ask(SetPowerCap(cap_w=None)) if is_capped_first else cap()
    site.limit_path(0).write_text(saved)
    site.ended(job(uid=USER), "0")
    assert is_capped_first or site.limits_khz()[0] < 2_900_000
    site.ask(SetPowerCap(cap_w=None))
    assert site.limits_khz() == [TOP_KHZ] * 4
