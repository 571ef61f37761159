"""Sockets and GPUs: each takes up its settings, draws power and says what its files should show."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from earpy.hardware.processes import is_alive
from earpy.hardware.sysfs import Sysfs
from earpy.sim import model, tree
from earpy.sim.watch import Watch

POLICY_SETTINGS = ("scaling_governor", "scaling_min_freq", "scaling_max_freq")
LIMIT_SETTINGS = ("constraint_0_power_limit_uw", "constraint_1_power_limit_uw")
LIMIT_UNIT_W, LIMIT_MASK = 0.125, 0x7FFF  # the register's: what does not fit is cut off, as on a real part
USERS_CHECK_S = 0.1


class Socket:
    def __init__(self, sysfs: Sysfs, watch: Watch, number: int, cpus: Sequence[int]) -> None:
        self._sysfs, self._number, self._zone = sysfs, number, tree.zone_folder(number)
        self._asked_khz = dict.fromkeys(cpus, model.MAX_KHZ)
        self._uncore_khz, self._limit_w = model.UNCORE_MAX_KHZ, math.inf
        self._load: float | Mapping[int, float] = 0.0
        self._busy_cpus: Mapping[int, float] = {}  # by the clock that they ask for
        self._is_stale = self._has_new_clocks = True
        self._shown_ceiling_khz = model.MAX_KHZ
        self._temperature_c = model.INLET_C
        self._package_j = self._dram_j = 0.0
        self.throttle = model.Throttle(model.MIN_KHZ, model.MAX_KHZ)
        for cpu in cpus:
            settings = [f"{tree.policy_folder(cpu)}/{name}" for name in POLICY_SETTINGS]
            watch.on_write(settings, partial(self._take_up_policy, cpu))
        watch.on_write([f"{self._zone}/{name}" for name in ("enabled", *LIMIT_SETTINGS)], self._take_up_limit)
        watch.on_write([f"{tree.uncore_folder(number)}/max_freq_khz"], self._take_up_uncore)

    def set_load(self, load: float | Mapping[int, float]) -> None:
        """The busy share of every CPU, or of some by their numbers. The throttle aims anew if anything has changed."""
        if load == self._load and not self._is_stale:
            return
        self._load, self._is_stale = load, False
        if isinstance(load, Mapping):
            self._busy_cpus = busy_cpus = dict.fromkeys(model.STEPS_KHZ, 0.0)
            for cpu in load.keys() & self._asked_khz.keys():
                busy_cpus[self._asked_khz[cpu]] += load[cpu]
        else:
            self._busy_cpus = {khz: count * load for khz, count in Counter(self._asked_khz.values()).items()}
        self.throttle.aim(lambda ceiling_khz: self._second_j(ceiling_khz).package, self._limit_w)

    def power_w(self) -> float:
        """With its DRAM and its share of the rest of the node."""
        return self._second_j(self.throttle.ceiling).platform

    def advance(self, elapsed_s: float) -> float:
        """Returns the joules that power_w() amounts to."""
        package_w, dram_w, platform_w = self._second_j(self.throttle.ceiling)
        self._package_j += package_w * elapsed_s
        self._dram_j += dram_w * elapsed_s
        design_w = model.DESIGN_POWER_W * len(self._asked_khz)
        self._temperature_c = model.warmed_c(self._temperature_c, package_w / design_w, elapsed_s)
        self.throttle.advance(elapsed_s)
        return platform_w * elapsed_s

    def outputs(self) -> dict[str, int]:
        values = {
            f"{self._zone}/energy_uj": round(self._package_j * 1e6) % tree.PACKAGE_RANGE_UJ,
            f"{tree.dram_folder(self._number)}/energy_uj": round(self._dram_j * 1e6) % tree.DRAM_RANGE_UJ,
            f"{tree.uncore_folder(self._number)}/current_freq_khz": self._uncore_khz,
            f"{tree.thermometer_folder(self._number)}/temp1_input": round(self._temperature_c) * 1000,
            f"{tree.FAN_FOLDER}/fan{self._number + 1}_input": model.fan_rpm(round(self._temperature_c)),
        }
        ceiling_khz = model.step_below(self.throttle.target, model.STEPS_KHZ)
        if self._has_new_clocks or ceiling_khz != self._shown_ceiling_khz:
            self._has_new_clocks, self._shown_ceiling_khz = False, ceiling_khz
            for cpu, khz in self._asked_khz.items():
                values[f"{tree.policy_folder(cpu)}/scaling_cur_freq"] = min(khz, ceiling_khz)
        return values

    def _second_j(self, ceiling_khz: float) -> model.Joules:
        parts = [model.energy_j(ceiling_khz, 0, len(self._asked_khz), self._uncore_khz)]
        parts += [model.energy_j(min(khz, ceiling_khz), busy, 0) for khz, busy in self._busy_cpus.items() if busy]
        return model.Joules(*map(sum, zip(*parts, strict=True)))

    def _take_up_policy(self, cpu: int) -> None:
        folder = tree.policy_folder(cpu)
        is_saving = self._sysfs.read_optional(f"{folder}/scaling_governor") == "powersave"
        if khz := self._sysfs.read_optional_int(f"{folder}/scaling_{'min' if is_saving else 'max'}_freq"):
            self._asked_khz[cpu] = model.step_below(khz, model.STEPS_KHZ)
            self._is_stale = self._has_new_clocks = True

    def _take_up_limit(self) -> None:
        limits_uw = [self._sysfs.read_optional_int(f"{self._zone}/{name}") for name in LIMIT_SETTINGS]
        units = [int(uw / 1e6 / LIMIT_UNIT_W) & LIMIT_MASK for uw in limits_uw if uw is not None]
        is_enabled = self._sysfs.read_optional_int(f"{self._zone}/enabled")
        self._limit_w = min(units) * LIMIT_UNIT_W if is_enabled and units else math.inf
        self._is_stale = True

    def _take_up_uncore(self) -> None:
        if khz := self._sysfs.read_optional_int(f"{tree.uncore_folder(self._number)}/max_freq_khz"):
            self._uncore_khz = min(max(khz // 100_000 * 100_000, model.UNCORE_MIN_KHZ), model.UNCORE_MAX_KHZ)
            self._is_stale = True


class Card:
    def __init__(self, sysfs: Sysfs, watch: Watch, number: int) -> None:
        self._sysfs, self._folder = sysfs, tree.gpu_folder(number)
        self._asked_mhz, self._limit_w = model.GPU_MAX_MHZ, float(model.GPU_MAX_LIMIT_W)
        self._users_folder = tree.gpu_users_folder(number)
        self._user_loads: dict[int, float] = {}
        self._load = self._energy_j = self._unchecked_s = 0.0
        self._temperature_c = model.INLET_C
        self.throttle = model.Throttle(model.GPU_MIN_MHZ, model.GPU_MAX_MHZ)
        watch.on_write([f"{self._folder}/locked_mhz", f"{self._folder}/power_limit_mw"], self._take_up_settings)
        watch.on_write([self._users_folder], self._take_up_users)

    def set_load(self, load: float) -> None:
        """The load of the processes on the card comes on top."""
        load = min(load + sum(self._user_loads.values()), 1.0)
        if load != self._load:
            self._load = load
            self.throttle.aim(self._power_w_at, self._limit_w)

    def power_w(self) -> float:
        return self._power_w_at(self.throttle.ceiling)

    def advance(self, elapsed_s: float) -> float:
        """Returns the joules used."""
        power_w = self.power_w()
        self._energy_j += power_w * elapsed_s
        self._temperature_c = model.warmed_c(self._temperature_c, power_w / model.GPU_MAX_LIMIT_W, elapsed_s)
        self.throttle.advance(elapsed_s)
        self._unchecked_s += elapsed_s
        if self._user_loads and self._unchecked_s >= USERS_CHECK_S:
            self._take_up_users()
        return power_w * elapsed_s

    def outputs(self) -> dict[str, int]:
        return {
            f"{self._folder}/energy_mj": round(self._energy_j * 1000),
            f"{self._folder}/power_mw": round(self.power_w() * 1000),
            f"{self._folder}/clock_mhz": min(
                self._asked_mhz, model.step_below(self.throttle.target, model.GPU_STEPS_MHZ)
            ),
            f"{self._folder}/utilisation_percent": round(self._load * 100),
            f"{self._folder}/temperature_mc": round(self._temperature_c) * 1000,
        }

    def _power_w_at(self, ceiling_mhz: float) -> float:
        return model.gpu_power_w(min(self._asked_mhz, ceiling_mhz), self._load)

    def _take_up_users(self) -> None:
        loads, self._unchecked_s = {}, 0.0
        for name in filter(str.isdecimal, self._sysfs.names(self._users_folder)):
            if is_alive(int(name)):
                loads[int(name)] = (self._sysfs.read_optional_int(f"{self._users_folder}/{name}") or 0) / 1e6
            else:
                (self._sysfs.root / self._users_folder / name).unlink(missing_ok=True)
        if loads.keys() != self._user_loads.keys():
            tree.publish(self._sysfs.root / self._folder / "pids", " ".join(map(str, loads)))
        self._user_loads = loads

    def _take_up_settings(self) -> None:
        locked_mhz = self._sysfs.read_optional_int(f"{self._folder}/locked_mhz")
        self._asked_mhz = model.step_below(locked_mhz or model.GPU_MAX_MHZ, model.GPU_STEPS_MHZ)
        if limit_mw := self._sysfs.read_optional_int(f"{self._folder}/power_limit_mw"):
            self._limit_w = max(limit_mw / 1000, model.GPU_MIN_LIMIT_W)
        self.throttle.aim(self._power_w_at, self._limit_w)
