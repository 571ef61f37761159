"""Energy on a shared node."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpy.core.readings import NodeReading
from earpy.daemon.account import JobKey
from earpy.daemon.accounts import Accounts
from earpy.daemon.apportion import Holding, shares
from earpy.daemon.steward import Claim
from earpy.hardware.gpu import GpuReading
from tests.node_support import running_node
from tests.support import MPICH
from tests.test_run import started

CPUS = 64


class Node:
    """A meter and CPUs that a test advances by hand."""

    def __init__(self):
        self.time_s = self.total_j = 0.0
        self.busy_s = dict.fromkeys(range(CPUS), 0.0)
        self.cards_j = {"first": 0.0, "second": 0.0, "third": 0.0}
        self.accounts = Accounts(self.reading(), lambda: dict(self.busy_s))
        self.run(0, 0)

    def reading(self):
        return NodeReading(
            "meter", self.time_s, self.time_s, "simulated", "test", self.total_j, gpu_j=sum(self.cards_j.values())
        )

    def start(self, name, cpus, gpus=(), pids=()):
        self.accounts.join(
            JobKey(1, name), name, Claim(frozenset(pids or [0]), frozenset(cpus), frozenset(gpus)), is_launcher=False
        )

    def run(self, seconds, node_w, busy=(), cards_w=None, users=None):
        for step_s in [1.0] * seconds or [0.0]:
            self.time_s += step_s
            self.total_j += node_w * step_s
            for cpu in busy:
                self.busy_s[cpu] += step_s
            for card, power_w in (cards_w or {}).items():
                self.cards_j[card] += power_w * step_s
            gpus = {
                card: GpuReading(self.time_s, used_j, False, pids=(users or {}).get(card, ()))
                for card, used_j in self.cards_j.items()
            }
            self.accounts.settle(self.reading(), gpus)

    def job(self, name):
        return self.accounts[JobKey(1, name)].reading


def test_busy_jobs_divide_the_node_by_their_cores():
    node = Node()
    node.start("small", range(16))
    node.start("large", range(16, 64))
    node.run(100, 400, busy=range(64))
    assert (node.job("small").total_j, node.job("large").total_j) == pytest.approx((10_000, 30_000))


def test_cores_held_pay_for_idle_power_and_cores_used_for_the_rest():
    node = Node()
    node.run(5, 160)
    node.start("sleeping", range(16))
    node.start("working", range(16, 32))
    node.run(0, 0)
    node.run(100, 260, busy=range(16, 32))  # the first second goes by what is held
    assert node.job("sleeping").total_j == pytest.approx(65 + 99 * 40)
    assert node.job("working").total_j == pytest.approx(65 + 99 * 140)
    assert node.total_j - node.accounts.jobs_j == pytest.approx(800 + 8000, rel=0.01)


def test_a_card_is_charged_to_whoever_holds_or_uses_it():
    node = Node()
    node.start("holder", range(32), gpus=["second"])
    node.start("user", range(32, 64), pids=[os.getpid()])
    node.run(1, 0, users={"third": (os.getpid(),)})
    node.run(10, 600, cards_w={"first": 50, "second": 250, "third": 100}, users={"third": (os.getpid(),)})
    assert (node.job("holder").gpu_j, node.job("user").gpu_j) == pytest.approx((2500, 1000))
    assert (node.job("holder").total_j, node.job("user").total_j) == pytest.approx((3500, 2000))


def test_a_job_alone_takes_the_whole_meter_for_its_own_time():
    node = Node()
    node.run(3, 100)
    node.start("alone", [0])
    node.run(10, 300, busy=[0])
    assert (node.job("alone").total_j, node.job("alone").covered_s) == (3000, 10)
    assert not node.accounts[JobKey(1, "alone")].is_apportioned


def test_a_meter_that_catches_up_charges_a_job_only_for_its_own_time():
    def reading(time_s, covered_s):
        return NodeReading("meter", time_s, covered_s, "measured", "test", 500 * covered_s, may_be_late=True)

    accounts, key = Accounts(reading(0, 0), dict), JobKey(1, "job")
    accounts.settle(reading(15, 0), {})
    accounts.join(key, "holder", Claim(frozenset([1]), frozenset([0]), frozenset()), is_launcher=False)
    accounts.settle(reading(17, 17), {})
    assert (accounts[key].reading.total_j, accounts[key].reading.covered_s) == (1000, 2)


def test_nobody_pushes_out_another_users_history():
    node = Node()
    for key in [JobKey(1, "mine"), *(JobKey(2, str(number)) for number in range(2000))]:
        node.accounts.join(key, "holder", Claim(frozenset(), frozenset(), frozenset()), is_launcher=True)
        node.accounts.leave(key, "holder")
    assert [job.job for job in node.accounts.summaries(1)] == ["mine"] == [node.accounts.summaries(None)[0].job]


def test_a_shared_cpu_goes_by_the_time_that_each_job_used():
    holdings = [Holding(frozenset([0, 1]), frozenset(), used_s) for used_s in (1.5, 0.5)]
    first, second = shares(holdings, {0: 1.0, 1: 1.0})
    assert (first.held, first.used, second.held, second.used) == pytest.approx((0.5, 0.75, 0.5, 0.25))


CPU_SETS = st.frozensets(st.integers(0, CPUS - 1))
CARDS = st.sampled_from(["first", "second", "third"])


@given(
    st.lists(
        st.tuples(
            CPU_SETS, st.frozensets(CARDS), st.floats(0, 900), CPU_SETS, st.dictionaries(CARDS, st.floats(0, 400))
        ),
        max_size=6,
    )
)
def test_jobs_never_get_more_than_the_meter_and_no_total_falls(steps):
    node, before = Node(), {}
    for number, (cpus, gpus, node_w, busy, cards_w) in enumerate(steps):
        node.start(str(number), cpus, gpus)
        node.run(2, node_w, busy, cards_w)
        totals = {job.job: job.total_j or 0 for job in node.accounts.summaries(None)}
        assert all(totals[name] >= total_j for name, total_j in before.items())
        assert sum(totals.values()) == pytest.approx(node.accounts.jobs_j)
        assert node.accounts.jobs_j <= node.total_j * (1 + 1e-9) + 1e-9
        before = totals


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_two_real_jobs_and_idle_make_up_the_meter(tmp_path):
    with running_node() as node, node.daemon.client() as admin:
        busy = ["taskset", "-c", node.cpus[0], MPICH.compile("run_steps.c"), 4, 5]
        asleep = ["taskset", "-c", node.cpus[1], "sh", "-c", "echo; sleep 4"]
        options = ["--config", node.config_path, "--ear-policy", "monitoring", "--json"]
        with (
            started(busy, *options, tmp_path / "busy") as first,
            started(asleep, *options, tmp_path / "asleep") as second,
        ):
            assert (first.wait(30), second.wait(30)) == (0, 0)
            assert "its share of a shared node" in first.stderr.read()
        status = admin.status()
    reports = [json.loads((tmp_path / name).read_text())["energy"] for name in ("busy", "asleep")]
    assert [energy["apportioned"] for energy in reports] == [True, True]
    assert sum(energy["total_j"] for energy in reports) == pytest.approx(status.jobs_j, rel=0.1)
    assert sum(job.total_j for job in status.jobs) + status.idle_j == pytest.approx(status.reading.total_j)
    assert status.idle_j > 0
