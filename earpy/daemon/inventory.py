"""The node's knobs, and what `earpy doctor` says of them."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from earpy.core.findings import Finding
from earpy.hardware.cpu_layout import CpuLayout
from earpy.hardware.cpufreq import Policy, find_policies
from earpy.hardware.gpu import Gpu
from earpy.hardware.gpu_knobs import GpuClock, GpuLimit
from earpy.hardware.knob import Knob
from earpy.hardware.rapl_limits import PackageLimit, find_package_limits
from earpy.hardware.resctrl import FOLDER as RESCTRL_FOLDER
from earpy.hardware.resctrl import Group, Resctrl
from earpy.hardware.switchboard import Switchboard
from earpy.hardware.sysfs import CPU_FOLDER, Sysfs
from earpy.hardware.uncore import find_uncores

RESCAN_S = 60.0  # for a driver that is loaded later


class Control(NamedTuple):
    """The words for one field of `Controls`."""

    name: str
    unit: str
    shared: str  # what CPUs have in common
    whole: str  # what a job must be bound to
    absent: str
    remedy: str


_NO_GPU = "this node has no GPU that earpy can use", "See the findings on GPUs, if it has one."
_MOUNT = "Run `mount -t resctrl resctrl /sys/fs/resctrl`, if the CPU has the feature."
CONTROLS = {
    "cpu_khz": Control(
        "frequency control",
        "kHz",
        "their clock",
        "whole cores and whole cpufreq policies",
        "this node has no cpufreq driver",
        "Let the operating system control P-states in the BIOS, and load the CPU's cpufreq driver.",
    ),
    "uncore_khz": Control(
        "uncore frequency control",
        "kHz",
        "their uncore",
        "whole sockets",
        "this node has no intel_uncore_frequency driver",
        "On an Intel server, run `modprobe intel-uncore-frequency` (or `intel-uncore-frequency-tpmi`).",
    ),
    "package_limit_w": Control(
        "the RAPL power limit",
        "W",
        "their power limit",
        "whole sockets",
        "no RAPL package has a long_term limit",
        "On Intel, run `modprobe intel_rapl_msr`. AMD has none, and a power cap uses the clocks.",
    ),
    "gpu_mhz": Control("GPU clock control", "MHz", "", "", *_NO_GPU),
    "gpu_limit_w": Control("the GPU power limit", "W", "", "", *_NO_GPU),
    "cache_percent": Control("cache allocation", "%", "a core", "whole cores", "resctrl offers no L3", _MOUNT),
    "bandwidth_percent": Control("bandwidth allocation", "%", "a core", "whole cores", "resctrl offers no MB", _MOUNT),
}
GROUP_FIELDS = ("cache_percent", "bandwidth_percent")
GPU_FIELDS = ("gpu_mhz", "gpu_limit_w")
WAITING_FIELD = "waiting_khz"  # no control of its own: it sets some of the knobs of cpu_khz


class Inventory:
    policies: list[Policy]
    packages: list[PackageLimit]
    resctrl: Resctrl | None

    def __init__(self, board: Switchboard, clock: Callable[[], float] = time.monotonic) -> None:
        self._sysfs, self._clock = board.sysfs, clock
        self.gpu_limits = [GpuLimit(line) for line in board.lines.values()]
        self._gpu_clocks = [GpuClock(line) for line in board.lines.values()]
        self._scan()

    def refresh(self) -> None:
        """Looks again when a CPU has come or gone."""
        if self._sysfs.read_optional(f"{CPU_FOLDER}/online") != self._online:
            self._scan()

    def knobs(self, field: str) -> Sequence[Knob]:
        """For resctrl these are the cores, of which `group` makes one knob."""
        if not self._knobs[field] and self._clock() - self._scanned_s >= RESCAN_S:
            self._scan()
        return self._knobs[field]

    def group(self, cores: Sequence[Knob]) -> Group:
        assert self.resctrl
        return Group(self.resctrl, frozenset().union(*(core.cpus for core in cores)))

    def findings(self) -> list[Finding]:
        self.refresh()
        return [_finding(self._sysfs, field, self.knobs(field)) for field in CONTROLS]

    def settable(self, fields: Sequence[str]) -> list[Knob]:
        """The knobs of those controls that work, as far as can be told without writing."""
        self.refresh()
        knobs = {field: self.knobs(field) for field in fields}
        return [knob for field in fields if _finding(self._sysfs, field, knobs[field]).works for knob in knobs[field]]

    def _scan(self) -> None:
        sysfs = self._sysfs
        self._online, self._scanned_s = sysfs.read_optional(f"{CPU_FOLDER}/online"), self._clock()
        layout = CpuLayout(sysfs)
        self.policies, self.packages, self.resctrl = find_policies(sysfs), find_package_limits(sysfs, layout), None
        self._knobs: dict[str, Sequence[Knob]] = {
            "cpu_khz": self.policies,
            "uncore_khz": find_uncores(sysfs, layout),
            "package_limit_w": self.packages,
            "gpu_mhz": self._gpu_clocks,
            "gpu_limit_w": self.gpu_limits,
            **dict.fromkeys(GROUP_FIELDS, ()),
        }
        with suppress(OSError):
            resctrl = self.resctrl = Resctrl(sysfs)
            self._knobs |= dict.fromkeys(resctrl.scales, tuple(Group(resctrl, core) for core in layout.cores()))


def control_findings(sysfs: Sysfs, gpus: list[Gpu]) -> list[Finding]:
    """Writes nothing, so it cannot tell a limit that the firmware has locked from one that is switched off."""
    return Inventory(Switchboard(sysfs, gpus)).findings()


def _finding(sysfs: Sysfs, field: str, knobs: Sequence[Knob]) -> Finding:
    control = CONTROLS[field]
    name = control.name.removeprefix("the ")
    if not knobs and field == "cpu_khz" and sysfs.names(f"{CPU_FOLDER}/cpufreq/policy0"):
        unbound = "no cpufreq policy names an online CPU in related_cpus or affected_cpus"
        return Finding("control", name, False, unbound, "Look for cpufreq errors in the kernel's log.")
    if not knobs:
        return Finding("control", name, False, control.absent, control.remedy)
    readings, cause = {}, None
    for knob in knobs:
        try:
            readings[knob] = knob.read()
        except OSError as error:
            cause = error
    if not readings:
        return Finding("control", name, False, f"it cannot be read: {cause}", "Look for the cause in the kernel's log.")
    first, found = next(iter(readings.items()))
    scale = first.scales(found)[field]
    detail = f"{len(readings)} of {len(knobs)}, {scale.lowest:.0f} to {scale.highest:.0f} {control.unit}"
    if isinstance(first, Policy):
        detail += f", driver {first.driver}"
    if any(target.endswith("/enabled") and not value for target, value in found.items()):
        detail += "; switched off, or locked in the BIOS"
    path = RESCTRL_FOLDER if field in GROUP_FIELDS else first.watched and first.watched[0]
    if path and not os.access(sysfs.root / path, os.W_OK):
        remedy = "Run the daemon as root, with /sys mounted for writing."
        return Finding("control", name, False, f"{detail}, but {path} is read-only for this user", remedy)
    return Finding("control", name, True, detail)
