"""A window's power behind a slow meter, from the hub's sensors to the engine's figure, in modelled time."""

import random
from collections import deque
from contextlib import contextmanager
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from earpy.core.protocol import Reading
from earpy.core.records import EnergyTotals
from earpy.runtime.energy import EnergyAccount
from earpy.runtime.power import WindowPower
from tests.node_support import write_tree
from tests.sensor_support import Node

TICK_S, LAG_S = 0.25, 5.0


class Job:
    """Stands in for the daemon's socket, and makes the node's meter lag."""

    def __init__(self, node, hub):
        self.node, self.hub, self.is_metered = node, hub, True
        self._recent_w = deque([node.watts], maxlen=round(LAG_S / TICK_S) + 1)
        node.run(hub, 30)
        self.account, self.power = EnergyAccount(self, node.meter()), WindowPower()
        self.window(TICK_S)

    def read(self):
        return Reading(reading=self.hub.read(), is_apportioned=True)

    def window(self, seconds=1.0):
        start = self.account.totals
        for _ in range(round(seconds / TICK_S)):
            self._recent_w.append(self.node.watts)
            self.node.show_acpi(self._recent_w[0] if self.is_metered else 0)
            self.node.advance(TICK_S)
            self.power.add(self.node.time_s, self.account.sample())
        return self.power.between(start, self.account.totals)


@contextmanager
def job_on(root, **options):
    node = Node(root, acpi_w=340 + sum(options.get("gpus_w", ())), **options)
    with node.hub() as hub:
        yield Job(node, hub)


def test_each_window_shows_its_own_setting_at_once(tmp_path):
    chance = random.Random(1)
    with job_on(tmp_path, gpus_w=[250]) as job:
        job.node.package_w = 400
        job.window()
        errors = []
        for _ in range(200):
            job.node.package_w, job.node.gpus[0].watts = chance.uniform(250, 400), chance.uniform(150, 300)
            errors.append((job.window() - job.node.watts) / 690)  # of the mean power
        assert max(map(abs, errors)) < 0.03
        assert max(abs(after - before) for before, after in pairwise(errors)) < 0.001
        assert (job.power.lag_s, job.account.totals.lag_s) == (0, 6)


def test_a_change_in_the_rest_of_the_node_is_followed_and_never_jumps(tmp_path):
    with job_on(tmp_path) as job:
        job.window(5)
        job.node.rest_w -= 30
        watts = [job.window() for _ in range(450)]
    assert max(abs(after / before - 1) for before, after in pairwise(watts)) < 0.001
    assert watts[-1] == approx(job.node.watts, rel=0.01)


def test_a_window_that_the_meter_did_not_cover_has_no_power(tmp_path):
    with job_on(tmp_path) as job:
        job.window(5)
        job.is_metered = False
        assert job.window(20) is None
        job.is_metered = True
        job.window(10)
        assert job.window() == approx(job.node.watts, rel=0.01)


@pytest.mark.parametrize("gpus_w", [[], [250]])
def test_without_a_cpu_counter_it_is_the_meters_after_its_lag(tmp_path, gpus_w):
    with job_on(tmp_path, rapl=False, gpus_w=gpus_w) as job:
        job.node.package_w -= 50
        assert job.window() == approx(job.node.watts + 50)
        assert job.power.lag_s == 6
        job.window(job.power.lag_s)
        assert job.window(6) == approx(job.node.watts, rel=0.03)


def test_a_slow_meters_own_cpu_part_is_no_fast_counter(tmp_path):
    for number, (label, watts) in enumerate([("Grace Power Socket 0", 200), ("CPU Power Socket 0", 150)]):
        files = {"power1_oem_info": label, "power1_average": watts * 10**6, "power1_average_interval": 1000}
        write_tree(tmp_path, {f"class/hwmon/hwmon{number}/name": "power_meter"})
        write_tree(tmp_path / f"class/hwmon/hwmon{number}/device", files)
    node = Node(tmp_path, rapl=False)
    with node.hub() as hub:
        job = Job(node, hub)
        assert job.window(5) == approx(200)
        assert (job.account.totals.cpu_j > 0, job.power.lag_s) == (True, 6)


def test_a_fast_meter_is_taken_as_it_is(tmp_path):
    node = Node(tmp_path, psys=True)
    with node.hub() as hub:
        job = Job(node, hub)
        node.rest_w += 60
        assert (job.window(), job.power.lag_s) == (approx(node.watts), 0)


@given(st.lists(st.tuples(st.floats(0, 9), st.booleans(), st.floats(0, 900), st.floats(0, 900), st.booleans())))
def test_no_readings_give_a_negative_power(samples):
    power, time_s, gpu_j = WindowPower(), 0.0, 0.0
    totals = EnergyTotals(quality="simulated", source="test", lag_s=6)
    for elapsed_s, is_covered, meter_w, fast_w, knows_gpus in samples:
        start, time_s, gpu_j = totals, time_s + elapsed_s, gpu_j + 100 * elapsed_s
        totals = msgspec.structs.replace(
            start,
            covered_s=start.covered_s + elapsed_s * is_covered,
            total_j=start.total_j + meter_w * elapsed_s * is_covered,
            cpu_j=start.cpu_j + fast_w * elapsed_s,
            gpu_j=gpu_j if knows_gpus else None,
        )
        power.add(time_s, totals)
        watts = power.between(start, totals)
        assert watts is None or (is_covered and watts >= 0)
