"""Uncore clocks, RAPL limits, GPUs and resctrl, each through a lease."""

import errno
import fcntl
import json
import os
import threading
from pathlib import Path

import pytest

from earpy.core.controls import Controls, Range
from earpy.core.errors import EarpyError
from earpy.daemon.inventory import CONTROLS
from earpy.daemon.steward import control_findings
from earpy.hardware import gpu_knobs
from earpy.hardware.cpu_layout import CpuLayout
from earpy.hardware.gpu import GpuError
from earpy.hardware.rapl_limits import find_package_limits
from earpy.hardware.sysfs import CPU_FOLDER, Sysfs
from earpy.hardware.uncore import FOLDER as UNCORE
from tests.controls_support import CARDS, LIMITS, ZONES, Bench
from tests.node_support import INTEROP, wait_for, write_tree

DIES = [f"{UNCORE}/package_0{socket}_die_00" for socket in range(2)]


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        yield bench.build()


def groups(bench):
    return sorted((bench.root / "fs/resctrl").glob("earpy-*"))


def test_an_uncore_needs_its_whole_die_and_keeps_the_sites_values(bench):
    bench.put({f"{DIES[0]}/min_freq_khz": 2_000_000, f"{DIES[0]}/max_freq_khz": 2_200_000})
    bench.put({f"{DIES[0].removesuffix('0')}1/{end}_freq_khz": 2_200_000 for end in ("min", "max")})
    bench.put({f"{CPU_FOLDER}/cpu1/topology/die_id": 1})
    found = bench.snapshot()
    bench.start()
    with pytest.raises(EarpyError, match=r"does not run on \(3\). Bind it to whole sockets"):
        bench.take(cpus=[2], uncore_khz=1_500_000)
    for asked, expected in [(1_550_000, 1_500_000), (0, 1_200_000), (9_000_000, 2_200_000), (1_300_000, 1_300_000)]:
        assert bench.take(cpus=[0, 2], uncore_khz=asked).uncore_khz == expected
        assert bench.numbers(DIES, "max_freq_khz") == [expected, 2_400_000]
    assert {path.rpartition("/")[0] for path, _ in bench.kernel.writes} == {DIES[0]}
    bench.take()
    assert bench.snapshot() == found


def test_tpmi_clusters_are_set_and_restored_one_by_one(bench):
    clusters = [f"{UNCORE}/uncore0{number}" for number in range(3)]
    for folder, package, khz in zip(clusters, (0, 0, 1), (2_500_000, 1_800_000, 2_500_000), strict=True):
        write_tree(bench.root / folder, {"package_id": package, "min_freq_khz": 800_000, "max_freq_khz": khz})
    found = bench.snapshot()
    bench.start()
    bench.take(cpus=[0, 1], uncore_khz=1_000_000)
    assert bench.numbers(clusters + DIES, "max_freq_khz") == [1e6, 1e6, 2.5e6, 2.4e6, 2.4e6]
    bench.take()
    assert bench.snapshot() == found


@pytest.mark.parametrize(
    ("settings", "field", "allowed"),
    [
        ({"slowest_uncore_pstate": 5}, "uncore_khz", Range(1_900_000, 2_400_000)),
        ({"uncore_min_khz": 1_450_000, "uncore_max_khz": 2_050_000}, "uncore_khz", Range(1_500_000, 2_000_000)),
        ({"uncore_min_khz": 2_300_000, "uncore_max_khz": 2_000_000}, "uncore_khz", Range(2_000_000, 2_000_000)),
        ({"gpu_default_khz": 1_200_000}, "gpu_mhz", Range(210, 1200)),
        ({}, "gpu_limit_w", Range(100, 300)),
        ({}, "package_limit_w", Range(20, 200)),
        ({}, "cache_percent", Range(10, 100)),
        ({}, "bandwidth_percent", Range(10, 100)),
    ],
)
def test_values_are_clamped_to_the_hardware_and_the_site(bench, settings, field, allowed):
    assert bench.start(**settings).ranges("job", bench.claim(cards=[0]))[field] == allowed
    applied = [getattr(bench.take(cards=[0], **{field: value}), field) for value in (-(10**400), 10**400)]
    assert applied == [allowed.lowest, allowed.highest]


def test_odd_constraint_files(bench):
    bench.put({LIMITS[0]: 135_000_000, f"{ZONES[0]}/constraint_0_max_power_uw": 55_000_000})
    bench.put({f"{ZONES[1]}/constraint_0_max_power_uw": 0})
    bench.kernel.unreadable[f"{ZONES[1]}/constraint_0_time_window_us"] = errno.ENODATA
    bench.start()
    assert bench.take(package_limit_w=100).package_limit_w == 100
    assert bench.limits_w()[:2] == [100, 100]
    bench.take()
    assert bench.limits_w()[:2] == [135, 200]


def test_the_long_term_limit_is_found_by_name_and_switched_on_for_the_lease(bench):
    zone = {"constraint_0_name": "short_term", "constraint_1_name": "long_term", "enabled": 0}
    zone |= {
        "constraint_1_power_limit_uw": 0,
        "constraint_1_max_power_uw": 0,
        "constraint_1_time_window_us": 55_967_744,
    }
    write_tree(bench.root / ZONES[0], zone)
    found = bench.snapshot()
    bench.start()
    assert bench.take(cpus=[0, 1], package_limit_w=4096).package_limit_w == 4095  # 4096 would be stored as 0
    bench.take()
    assert [(Path(path).name, value) for path, value in bench.kernel.writes] == [
        ("constraint_1_power_limit_uw", 4_095_000_000),
        ("constraint_1_time_window_us", 1_000_000),
        ("enabled", 1),
        ("enabled", 0),
        ("constraint_1_time_window_us", 55_967_744),
        ("constraint_1_power_limit_uw", 0),
    ]
    assert bench.snapshot() == found


def test_a_sockets_dies_share_its_limit(bench):
    bench.put({f"{zone}/name": f"package-0-die-{die}" for die, zone in enumerate(ZONES)})
    bench.start()
    assert bench.take(package_limit_w=250).package_limit_w == 250
    assert bench.limits_w()[:2] == [125, 125]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda kernel: kernel.refused.update({ZONES[0]: errno.ENODATA}), "locked"),
        (lambda kernel: kernel.ignored.add(f"{ZONES[0]}/enabled"), "locked"),
        (lambda kernel: kernel.ignored.add(LIMITS[0]), "reads 200000000"),
    ],
    ids=["BIOS lock", "enabling has no effect", "the limit has no effect"],
)
def test_a_limit_that_does_not_hold_is_refused_with_the_rest_of_the_lease(bench, spoil, reason):
    bench.put({f"{ZONES[0]}/enabled": 0})
    found = bench.snapshot()
    bench.start()
    spoil(bench.kernel)
    with pytest.raises(EarpyError, match=reason):
        bench.take(cpus=[0, 1], cpu_khz=2_000_000, package_limit_w=120)
    assert (bench.snapshot(), bench.journal.load(), bench.steward.leased("job")) == (found, None, Controls())


@pytest.mark.skipif(not INTEROP.exists(), reason="the sample trees are not beside the checkout")
@pytest.mark.parametrize(
    ("tree", "zones", "highest_w", "rated_w"),
    [("sysfs-ceems", ["0", "1"], 300, 150), ("sysfs-procfs", ["0", "a"], 4090, 95)],
)
def test_rapl_limits_in_trees_from_other_projects(tmp_path, tree, zones, highest_w, rated_w):
    write_tree(tmp_path, json.loads((INTEROP / tree / "tree.json").read_text()))
    sysfs = Sysfs(tmp_path / "sys")
    limits = find_package_limits(sysfs, CpuLayout(sysfs))
    assert [limit.key.rpartition(":")[2] for limit in limits] == zones
    scales = [limit.scales(limit.read())["package_limit_w"] for limit in limits]
    assert {(scale.highest, scale.nominal) for scale in scales} == {(highest_w, rated_w)}
    assert [finding.works for finding in control_findings(sysfs, [])][:3] == [True, False, True]


def test_only_the_jobs_own_card_is_set(bench):
    found = bench.snapshot()
    bench.start()
    assert bench.take(cards=[1], gpu_mhz=1000, gpu_limit_w=150) == Controls(gpu_mhz=990, gpu_limit_w=150)
    assert (bench.numbers(CARDS, "locked_mhz"), bench.limits_w()[2:]) == ([0, 990], [300, 150])
    with pytest.raises(EarpyError, match="no GPUs"):
        bench.take("other", gpu_mhz=1000)
    bench.take()
    assert bench.snapshot() == found


def test_a_hung_gpu_holds_up_nothing_and_is_restored_when_it_wakes(bench, monkeypatch):
    monkeypatch.setattr(gpu_knobs, "HUNG_S", 0.5)
    bench.start()
    awake, calls, lock_clock = threading.Event(), [], bench.gpus[0].lock_clock
    bench.gpus[0].lock_clock = lambda mhz: (calls.append(mhz), awake.wait(60), lock_clock(mhz))
    bench.take(cards=[0, 1], cpu_khz=2_000_000, gpu_mhz=600)
    wait_for(lambda: bench.tick() or bench.steward.leased("job") == Controls())
    wait_for(lambda: bench.tick() or list(bench.journal.load().undos) == [f"gpu-clock:{bench.gpus[0].uuid}"])
    assert (bench.maxima(), calls) == ([3e6] * 4, [600])
    awake.set()
    wait_for(lambda: bench.tick() or bench.journal.load() is None)
    assert (calls, bench.numbers(CARDS, "locked_mhz")) == ([600, None], [0, 0])


def test_a_gpu_that_refuses_gives_its_reason(bench):
    def refuse(mhz):
        raise GpuError("not supported")

    bench.start()
    bench.gpus[0].lock_clock = refuse
    with pytest.raises(EarpyError, match="not supported"):
        bench.take(cards=[0], gpu_mhz=600)
    assert bench.journal.load() is None


@pytest.mark.parametrize(
    ("schemata", "least", "expected"),
    [
        ("  L3:0=7ff;2=7ff\n  MB:0=100;2=100", 10, "L3:0=1f;2=1f\nMB:0=20;2=20"),
        ("L3:0=ffff\nMB:0=2048\nSMBA:0=2048", 0, "L3:0=ff\nMB:0=512\nSMBA:0=2048"),
        ("L3:0=fff\nMB:0=4294967295", 10, "L3:0=3f\nMB:0=61035"),
        ("L3:0=fff\nMB:0=8000", 10, "L3:0=3f\nMB:0=2000"),
        ("L3CODE:0=ff0\nL3DATA:0=0ff\nL2:0=ff\nMB:0= 50", 10, "L3CODE:0=f0\nL3DATA:0=f\nL2:0=ff\nMB:0=20"),
    ],
    ids=["percent", "eighths of GB/s", "MiB/s", "MiB/s with a site's limit", "CDP"],
)
def test_a_group_gets_its_shares_and_is_removed(bench, schemata, least, expected):
    bench.put({"fs/resctrl/schemata": schemata, "fs/resctrl/info/MB/min_bandwidth": least})
    bench.start()
    bench.take(cpus=[2, 3], cache_percent=100)
    bench.take(cpus=[2, 3], cache_percent=50, bandwidth_percent=25)
    (group,) = groups(bench)
    assert (bench.text(group / "schemata"), bench.text(group / "cpus_list")) == (expected, "2,3")
    bench.take()
    assert (groups(bench), bench.journal.load()) == ([], None)


def test_resctrl_is_left_alone_while_another_program_holds_its_lock(bench):
    bench.start()
    bench.take(cpus=[0], cache_percent=50)
    descriptor = os.open(bench.root / "fs/resctrl", os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    with pytest.raises(EarpyError, match="holds the lock"):
        bench.take("other", [1], cache_percent=50)
    bench.take()
    assert len(groups(bench)) == 1
    os.close(descriptor)
    bench.tick()
    assert (groups(bench), bench.journal.load()) == ([], None)


def test_cpus_are_not_taken_from_the_sites_own_group(bench):
    bench.put({"fs/resctrl/cpus_list": "0-2"})
    bench.start()
    with pytest.raises(EarpyError, match="another resctrl group"):
        bench.take(bandwidth_percent=50)
    assert groups(bench) == []


def test_a_group_that_the_kernel_refuses_is_removed_again(bench, monkeypatch):
    def refuse(path, text):
        raise OSError(errno.EINVAL, "Invalid argument")

    bench.put({"fs/resctrl/info/last_cmd_status": "Overlaps with exclusive group"})
    bench.start()
    monkeypatch.setattr(Path, "write_text", refuse)
    with pytest.raises(EarpyError, match="Overlaps with exclusive group"):
        bench.take(cache_percent=50)
    assert (groups(bench), bench.journal.load()) == ([], None)


def test_findings_cover_every_control_and_write_nothing(bench, tmp_path):
    bench.start()
    findings = control_findings(bench.kernel, bench.gpus)
    assert [finding.works for finding in findings] == [True] * len(CONTROLS)
    assert (findings[0].detail, bench.kernel.writes) == ("4 of 4, 1000000 to 3000000 kHz, driver acpi-cpufreq", [])
    assert bench.steward.findings() == findings
    bare = control_findings(Sysfs(tmp_path / "bare"), [])
    assert [(finding.works, bool(finding.remedy)) for finding in bare] == [(False, True)] * len(findings)
