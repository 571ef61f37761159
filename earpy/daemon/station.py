"""The daemon's sensors, controls and accounts, without its sockets."""

import logging
import time
from collections.abc import Callable, Hashable
from pathlib import Path

import msgspec

from earpy.config.model import Config
from earpy.core.findings import Finding
from earpy.core.protocol import READING_GAP_S
from earpy.core.readings import NodeReading
from earpy.daemon.accounts import Accounts
from earpy.daemon.allocation import Topology
from earpy.daemon.steward import Steward
from earpy.daemon.totals import reading_at
from earpy.hardware.cpu_time import cpu_times
from earpy.hardware.gpus import find_gpus
from earpy.hardware.hub import SensorHub
from earpy.hardware.sysfs import Sysfs

SAMPLE_EVERY_S = 0.9  # far below the fastest wrap of an energy counter
SENSOR_SETTINGS = (
    "energy_plugin",
    "redfish",
    "ipmi",
    "min_power_w",
    "max_power_w",
    "error_power_w",
    "max_temperature_c",
)

log = logging.getLogger(__name__)


def _accounts_of(config: Config) -> tuple[object, ...]:
    return config.accounting.keeps_accounts, config.accounting.state_dir, config.node_name


class Station:
    def __init__(
        self,
        config: Config,
        state_path: Path,
        state_descriptor: int,
        clock: Callable[[], float] = time.monotonic,
        threaded: bool = True,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.state_path, self.wall_clock = state_path, wall_clock
        self.config, self.node, self.clock = config, config.for_node(), clock
        self._threaded = threaded
        self._sysfs = Sysfs(config.sysfs_root)
        self.gpus, self._gpu_findings = find_gpus(self._sysfs)
        self.topology = Topology(self._sysfs, self.gpus)
        self._is_simulated = self._sysfs.is_simulated
        self.steward = Steward(self._sysfs, self.gpus, self.node, state_path, state_descriptor, clock)
        self.hub = self._open_sensors()
        self.gpu_tuners: set[Hashable] = set()  # their windows are too short for a sample a second
        self._ticked = self.hub.read()
        self.accounts = Accounts(self._ticked, self._cpu_busy_s)

    def _cpu_busy_s(self) -> dict[int, float]:
        """A simulated node may have other CPUs than this machine."""
        busy_s = {cpu: times.busy_s for cpu, times in cpu_times().items()}
        return {cpu: busy_s.get(cpu, 0.0) for cpu in self.topology.cpus} if self._is_simulated else busy_s

    def _open_sensors(self) -> SensorHub:
        return SensorHub(self._sysfs, self.node, self.gpus, self.clock, threaded=self._threaded)

    def sample(self) -> NodeReading:
        if self.clock() - self.accounts.node.time_s >= READING_GAP_S:
            self.accounts.settle(self.hub.read(), self.hub.gpu_readings())
        return self.accounts.node

    def wall_offset_s(self) -> float:
        """What turns the time of a reading into the wall clock's."""
        return self.wall_clock() - self.clock()

    def sampled_s(self) -> float:
        """By the wall clock, until when jobs have been charged."""
        return self.accounts.node.time_s + self.wall_offset_s()

    def sample_until(self, wall_s: float) -> float:
        """Charges no further than this, for something that happened while the daemon was not looking.

        Returns the time between the two readings that this had to fall between.
        """
        before, time_s = self.accounts.node, wall_s - self.wall_offset_s()
        if time_s - before.time_s < READING_GAP_S:
            return 0.0
        reading = self.hub.read()
        is_late = reading.meter == before.meter and reading.time_s - time_s >= READING_GAP_S
        self.accounts.settle(reading_at(time_s, before, reading) if is_late else reading, self.hub.gpu_readings())
        return (reading.time_s - before.time_s) * is_late

    def tick(self) -> None:
        is_capped = self.steward.power_cap_w is not None
        self.hub.hurry_gpus(is_capped or bool(self.gpu_tuners))
        if not is_capped and self.clock() - self.accounts.node.time_s < SAMPLE_EVERY_S:
            self.steward.tick(None, None, {})  # only a cap needs power at every tick
            return
        reading, before = self.sample(), self._ticked
        self._ticked = reading
        power, span_s = self.hub.node_power(), reading.time_s - before.time_s
        cpu_power_w = None
        if reading.cpu_j is not None and before.cpu_j is not None and reading.meter == before.meter and span_s > 0:
            cpu_power_w = (reading.cpu_j - before.cpu_j) / span_s
        self.steward.tick(power[0] if power else None, cpu_power_w, self.hub.gpu_readings())

    def findings(self) -> list[Finding]:
        return [*self.hub.findings(), *self._gpu_findings, *self.steward.findings()]

    def reconfigure(self, config: Config) -> None:
        if (config.tmp_dir, config.sysfs_root) != (self.config.tmp_dir, self.config.sysfs_root):
            log.warning("TmpDir and SysfsRoot keep their old values until the daemon restarts")
        if _accounts_of(config) != _accounts_of(self.config):
            log.warning("NodeUseDB, StateDir and the node's name in the accounts change when the daemon restarts")
        self.config = msgspec.structs.replace(config, tmp_dir=self.config.tmp_dir, sysfs_root=self.config.sysfs_root)
        before, self.node = self.node, config.for_node()
        self.steward.reconfigure(self.node)
        if any(getattr(before, name) != getattr(self.node, name) for name in SENSOR_SETTINGS):
            self.sample()
            self.hub.close()
            self.hub = self._open_sensors()
            self.accounts.restart(self.hub.read())

    def close(self) -> None:
        self.steward.close()
        self.hub.close()
