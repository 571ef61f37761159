"""Discovery and steering under each driver, with the kernel's refusals and delays injected at the I/O seam."""

import errno
import json

import pytest

from earpy.core.errors import EarpyError
from earpy.hardware.cpufreq import current_khz, find_policies
from earpy.hardware.sysfs import CPU_FOLDER, Sysfs
from tests.controls_support import POLICIES, Bench
from tests.node_support import INTEROP, write_tree

TOP = [3_700_000] * 4
FIRST_MAX = f"{POLICIES[0]}/scaling_max_freq"


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        bench.put({f"{folder}/related_cpus": cpu for cpu, folder in enumerate(POLICIES)})
        bench.put({f"{CPU_FOLDER}/online": "0-3"})
        bench.put_in_policies(
            scaling_driver="amd-pstate-epp",
            scaling_governor="powersave",
            cpuinfo_min_freq=400_000,
            scaling_min_freq=400_000,
            scaling_max_freq=3_700_000,
        )
        yield bench


@pytest.mark.parametrize(
    ("driver", "governor"),
    [
        ("acpi-cpufreq", "ondemand"),
        ("intel_pstate", "powersave"),
        ("intel_cpufreq", "schedutil"),
        ("amd-pstate-epp", "powersave"),
        ("amd-pstate", "performance"),
        ("cppc_cpufreq", "schedutil"),
    ],
)
def test_every_driver_is_steered_and_restored(bench, driver, governor):
    bench.put_in_policies(scaling_driver=driver, scaling_governor=governor, scaling_available_frequencies="")
    assert list(bench.start().steps("job", bench.claim(), "cpu_khz").allowed) == list(
        range(3_700_000, 399_999, -100_000)
    )
    assert bench.journal.load() is None
    for asked, expected in [(2_000_000, 2_000_000), (2_099_999, 2_000_000), (1, 400_000), (10**400, 3_700_000)]:
        assert bench.take(cpu_khz=asked).cpu_khz == expected
        assert bench.maxima() == [expected] * 4
    bench.take(cpu_khz=900_000)
    bench.take()
    assert (bench.maxima(), bench.journal.load()) == (TOP, None)
    assert {path.rpartition("/")[2] for path, _ in bench.kernel.writes} == {"scaling_max_freq"}


@pytest.mark.parametrize(
    ("files", "fastest"),
    [
        ({"scaling_max_freq": 2_450_000}, [2_450_000, 2_400_000]),
        ({"scaling_max_freq": 2_000_000, "scaling_available_frequencies": "800000 3000000 2000000"}, [2e6, 8e5]),
        ({"scaling_governor": "userspace", "scaling_setspeed": 1_800_000}, [1_800_000, 1_700_000]),
        ({"scaling_driver": "cppc_cpufreq"}, [400_000]),
    ],
    ids=["limit", "limit and list", "userspace", "generic powersave"],
)
def test_nothing_above_the_sites_ceiling_is_offered(bench, files, fastest):
    bench.put_in_policies(**files)
    assert list(bench.start().steps("job", bench.claim(), "cpu_khz").allowed)[:2] == fastest


def test_the_userspace_governors_speed_follows_and_returns(bench):
    bench.put_in_policies(scaling_driver="acpi-cpufreq", scaling_governor="userspace", scaling_setspeed=1_800_000)
    found = bench.snapshot()
    bench.start()
    for asked, expected in [(1_000_000, 1_000_000), (3_000_000, 1_800_000), (1_500_000, 1_500_000)]:
        bench.take(cpu_khz=asked)
        assert bench.numbers(POLICIES, "scaling_setspeed") == bench.maxima() == [expected] * 4
    bench.take()
    assert bench.snapshot() == found


def test_pstates_bound_a_job_and_count_from_the_nominal_clock(bench):
    bench.put_in_policies(scaling_driver="intel_pstate", base_frequency=2_400_000)
    steward = bench.start(fastest_pstate=1, slowest_pstate=3)
    assert [steward.pstate_khz(bench.claim(), pstate) for pstate in (0, 1, 2, 1000)] == [3.7e6, 2.4e6, 2.3e6, 4e5]
    assert list(steward.steps("job", bench.claim(), "cpu_khz").allowed) == [2.4e6, 2.3e6, 2.2e6]
    assert [bench.take(cpu_khz=khz).cpu_khz for khz in (3_700_000, 1)] == [2.4e6, 2.2e6]


def test_a_pinned_minimum_moves_out_of_the_way_and_back(bench):
    bench.put_in_policies(scaling_min_freq=3_000_000)
    bench.start()
    for khz, limits in [
        (2_000_000, [2e6, 2e6]),
        (3_500_000, [3e6, 3.5e6]),
        (1_000_000, [1e6, 1e6]),
        (None, [3e6, 3.7e6]),
    ]:
        bench.take(cpu_khz=khz)
        assert [bench.numbers(POLICIES, "scaling_min_freq")[0], bench.maxima()[0]] == limits


def test_a_repeated_request_touches_no_policy(bench):
    bench.start()
    bench.take(cpu_khz=2_000_000)
    bench.kernel.unreadable = dict.fromkeys(POLICIES, errno.EIO)
    assert bench.take(cpu_khz=2_000_000).cpu_khz == 2_000_000
    bench.kernel.unreadable = {}


@pytest.mark.parametrize("fault", ["unreadable", "refused"])
def test_one_policy_that_refuses_stops_no_other(bench, fault):
    bench.start()
    getattr(bench.kernel, fault)[POLICIES[2]] = errno.EBUSY
    bench.take(cpu_khz=2_000_000)
    assert bench.maxima() == [2e6, 2e6, 3.7e6, 2e6]
    with pytest.raises(EarpyError, match="busy"):
        bench.take("other", [2], cpu_khz=2_000_000)
    bench.take()
    assert (bench.maxima(), bench.journal.load()) == (TOP, None)


def test_policies_follow_the_online_cpus(bench):
    bench.start()
    bench.take_offline(2)
    bench.take(cpu_khz=2_000_000)
    assert bench.maxima() == [2e6, 2e6, 3.7e6, 2e6]
    bench.take()
    assert bench.maxima() == TOP
    bench.put({f"{POLICIES[3]}/related_cpus": "2 3"})
    assert [policy.cpus for policy in find_policies(bench.kernel)] == [{0}, {1}, {3}]


def test_a_cpu_that_was_offline_at_the_end_is_restored_when_it_returns(bench):
    bench.start()
    bench.take(cpu_khz=2_000_000)
    bench.take_offline(0)
    bench.take()
    assert (bench.maxima(), list(bench.journal.load().undos)) == ([2e6, *TOP[1:]], POLICIES[:1])
    bench.kernel.unreadable.clear()
    bench.tick()
    assert (bench.maxima(), bench.journal.load()) == (TOP, None)


def test_a_value_that_is_still_owed_is_not_taken_for_the_original(bench):
    bench.start()
    bench.take(cpu_khz=2_000_000)
    bench.kernel.refused[POLICIES[0]] = errno.EIO
    bench.take()
    bench.tick(2)
    bench.kernel.refused.clear()
    assert bench.take(cpus=[0], cpu_khz=3_000_000).cpu_khz == 3_000_000
    bench.take()
    assert (bench.maxima(), bench.journal.load()) == (TOP, None)


def test_a_stale_read_back_is_not_taken_for_the_original(bench):
    bench.start()
    bench.take(cpu_khz=2_000_000)
    bench.tick(2)
    bench.take()
    bench.kernel.stale[FIRST_MAX] = "2000000"
    bench.put({f"{POLICIES[1]}/scaling_max_freq": 2_500_000})  # but an admin's new ceiling is
    bench.take(cpu_khz=1_500_000)
    bench.take()
    assert bench.maxima() == [3.7e6, 2.5e6, 3.7e6, 3.7e6]


def test_another_programs_change_is_logged_once_and_not_fought(bench, caplog):
    bench.start()
    bench.take(cpu_khz=2_000_000)
    bench.put({FIRST_MAX: 2_300_000, f"{POLICIES[1]}/scaling_max_freq": 1_996_800})  # the second is only rounding
    for _ in range(3):
        bench.tick(1)
        bench.take(cpu_khz=2_000_000)
    assert bench.maxima()[0] == 2_300_000
    assert caplog.text.count("conflict") == 1
    bench.take()
    assert bench.maxima() == TOP


def test_nothing_is_written_without_a_journal(bench):
    bench.start()
    (bench.state_path / "journal.draft").mkdir()
    with pytest.raises(EarpyError, match="journal"):
        bench.take(cpu_khz=2_000_000)
    assert (bench.kernel.writes, bench.steward.leased("job").cpu_khz) == ([], None)


def test_the_current_clock_is_a_mean_of_what_can_be_read(tmp_path):
    assert current_khz(tmp_path, [0]) is None
    assert current_khz(tmp_path, []) is None
    clocks = {cpu: 1_000_000 if cpu < 32 else 3_000_000 for cpu in range(64)} | {1: "<unknown>"}
    write_tree(tmp_path / CPU_FOLDER, {f"cpu{cpu}/cpufreq/scaling_cur_freq": khz for cpu, khz in clocks.items()})
    assert current_khz(tmp_path, range(64)) == 2_000_000
    assert current_khz(tmp_path, [1, 40, 99]) == 3_000_000


@pytest.mark.skipif(not INTEROP.exists(), reason="the sample trees are not beside the checkout")
@pytest.mark.parametrize(
    ("tree", "count", "first_cpus", "fastest", "slowest"),
    [
        ("sysfs-ceems/tree.json", 1, {0}, 3_700_000, 800_000),  # all four CPUs give 0 as related_cpus
        ("sysfs-procfs/tree.json", 2, {0}, 2_400_000, 800_000),
        ("sysfs-mammut/repara.json", 48, {0, 24}, 2_401_000, 1_200_000),
    ],
)
def test_trees_from_other_projects(tmp_path, tree, count, first_cpus, fastest, slowest):
    write_tree(tmp_path, json.loads((INTEROP / tree).read_text()))
    policies = find_policies(Sysfs(tmp_path / "sys"))
    scale = policies[0].scales(policies[0].read())["cpu_khz"]
    assert (len(policies), policies[0].cpus, scale.highest, scale.lowest) == (count, first_cpus, fastest, slowest)


def test_a_policy_with_only_affected_cpus_is_steered(bench):
    for folder in POLICIES:
        (bench.root / folder / "related_cpus").rename(bench.root / folder / "affected_cpus")
    bench.start()
    bench.take(cpus=[1], cpu_khz=2_000_000)
    assert bench.maxima() == [3_700_000, 2_000_000, 3_700_000, 3_700_000]


def test_policies_that_name_no_cpu_are_not_called_a_missing_driver(bench):
    bench.put_in_policies(related_cpus="")
    assert "no cpufreq policy names an online CPU" in bench.start().findings()[0].detail
