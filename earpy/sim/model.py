"""The simulated node's physics. Every figure is for one CPU or GPU, so the proportions hold on any number of them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from earpy.core.signature import Setting

MIN_KHZ, MAX_KHZ = 1_000_000, 3_000_000
STEPS_KHZ = tuple(range(MAX_KHZ, MIN_KHZ - 1, -100_000))
UNCORE_MIN_KHZ, UNCORE_MAX_KHZ = 1_200_000, 2_400_000
MIN_VOLTS, MAX_VOLTS = 0.75, 1.0

CORE_BUSY_W = 3.0  # at the top clock
PACKAGE_STATIC_W = 1.1
UNCORE_W = 0.4  # the part of the static power that follows the uncore's clock
DRAM_STATIC_W = 0.3
DRAM_BUSY_W = 0.3
REST_OF_NODE_W = 1.5  # fans, board, network, supply losses
DESIGN_POWER_W = 4.25  # a little more than a busy package draws, so the limit it starts with never bites

GPU_MIN_MHZ, GPU_MAX_MHZ = 210, 1410
GPU_STEPS_MHZ = tuple(range(GPU_MAX_MHZ, GPU_MIN_MHZ - 1, -30))
GPU_IDLE_W, GPU_BUSY_W = 50.0, 250.0
GPU_MIN_LIMIT_W, GPU_MAX_LIMIT_W = 100, 300

UNCORE_PART = 0.3  # of the work that does not follow the core clock, unless a workload says otherwise
SETTLING_ROUNDS = 20

FIRMWARE_LAG_S = 0.05
THERMAL_LAG_S = 10.0
INLET_C, RISE_AT_DESIGN_POWER_C = 25.0, 50.0
MIN_RPM, MAX_RPM = 3000, 12000


class Joules(NamedTuple):
    package: float
    dram: float
    platform: float  # includes the other two


def dynamic_share(clock: float, slowest: int, fastest: int) -> float:
    """f x V^2, as a share of that at the fastest clock. Voltage rises in a straight line with the clock."""
    volts = MIN_VOLTS + (MAX_VOLTS - MIN_VOLTS) * (clock - slowest) / (fastest - slowest)
    return clock / fastest * (volts / MAX_VOLTS) ** 2


def energy_j(clock_khz: float, busy_s: float, elapsed_s: float, uncore_khz: int = UNCORE_MAX_KHZ) -> Joules:
    """Static power all the time, plus f x V^2 while busy."""
    static_w = PACKAGE_STATIC_W - UNCORE_W * (1 - dynamic_share(uncore_khz, UNCORE_MIN_KHZ, UNCORE_MAX_KHZ))
    package_j = static_w * elapsed_s + CORE_BUSY_W * dynamic_share(clock_khz, MIN_KHZ, MAX_KHZ) * busy_s
    dram_j = DRAM_STATIC_W * elapsed_s + DRAM_BUSY_W * busy_s
    return Joules(package_j, dram_j, package_j + dram_j + REST_OF_NODE_W * elapsed_s)


def gpu_power_w(clock_mhz: float, load: float) -> float:
    return GPU_IDLE_W + GPU_BUSY_W * load * dynamic_share(clock_mhz, GPU_MIN_MHZ, GPU_MAX_MHZ)


def step_below(clock: float, steps: tuple[int, ...]) -> int:
    """The fastest step that is not above the clock, else the slowest."""
    return next((step for step in steps if step <= clock), steps[-1])


def approach(value: float, target: float, elapsed_s: float, lag_s: float) -> float:
    return target + (value - target) * math.exp(-elapsed_s / lag_s)


def warmed_c(temperature_c: float, share_of_design_power: float, elapsed_s: float) -> float:
    return approach(temperature_c, INLET_C + RISE_AT_DESIGN_POWER_C * share_of_design_power, elapsed_s, THERMAL_LAG_S)


def fan_rpm(temperature_c: float) -> int:
    return round(MIN_RPM + (MAX_RPM - MIN_RPM) * (temperature_c - INLET_C) / RISE_AT_DESIGN_POWER_C)


class Throttle:
    """Firmware that holds a power limit by a ceiling on the clock. It mixes steps, so the ceiling is continuous."""

    def __init__(self, slowest: int, fastest: int) -> None:
        self._slowest, self._fastest = slowest, fastest
        self.ceiling = self.target = float(fastest)

    @property
    def is_settled(self) -> bool:
        return self.ceiling == self.target

    def aim(self, power_w_at: Callable[[float], float], limit_w: float) -> None:
        low, high = float(self._slowest), float(self._fastest)
        if power_w_at(high) <= limit_w:
            low = high
        while high - low > self._fastest * 1e-6:
            middle = (low + high) / 2
            low, high = (middle, high) if power_w_at(middle) <= limit_w else (low, middle)
        self.target = low

    def advance(self, elapsed_s: float) -> None:
        self.ceiling = approach(self.ceiling, self.target, elapsed_s, FIRMWARE_LAG_S)
        if abs(self.ceiling - self.target) < self._fastest * 1e-4:
            self.ceiling = self.target


class Clocks(NamedTuple):
    cpu_khz: int = MAX_KHZ
    uncore_khz: int = UNCORE_MAX_KHZ
    gpu_mhz: int = GPU_MAX_MHZ


class Durations(NamedTuple):
    """The parts of one rank's step. Its CPU is busy only in the first."""

    cpu_s: float
    gpu_s: float
    blocked_s: float


class Workload(NamedTuple):
    """A step of `earpy.sim.workload`. The shares are of its time at the top clocks."""

    iteration_s: float = 0.01
    compute_share: float = 0.15
    uncore_share: float | None = None
    gpu_share: float = 0.0
    gpu_compute_share: float = 0.2
    imbalance: float = 0.0
    blocked_share: float = 0.0  # on a device that no clock speeds up

    def durations(self, clocks: Clocks, rank: int = 0) -> Durations:
        work_s = self.iteration_s * (1 - self.imbalance if rank else 1)
        uncore_share = UNCORE_PART * (1 - self.compute_share) if self.uncore_share is None else self.uncore_share
        cpu_factor = 1 + self.compute_share * (MAX_KHZ / clocks.cpu_khz - 1)
        cpu_factor += uncore_share * (UNCORE_MAX_KHZ / clocks.uncore_khz - 1)
        gpu_factor = 1 + self.gpu_compute_share * (GPU_MAX_MHZ / clocks.gpu_mhz - 1)
        return Durations(
            work_s * (1 - self.gpu_share - self.blocked_share) * cpu_factor,
            work_s * self.gpu_share * gpu_factor,
            work_s * self.blocked_share,
        )


IO_WORKLOAD = Workload(0.005, compute_share=0.15, uncore_share=0.0, blocked_share=0.8)  # the writing of one block


class Truth(NamedTuple):
    time_s: float  # of a step
    power_w: float  # the whole node's


def true_point(workload: Workload, setting: Setting, ranks: int = 2, cpus: int | None = None, gpus: int = 0) -> Truth:
    """What a setting does, on a node of one socket where each rank has a CPU of its own and spins while it waits.

    `waiting_khz` is for every rank but the first. The CPUs are as many as the ranks, unless `cpus` says otherwise.
    """
    cpus, uncore_khz = cpus or ranks, setting.uncore_khz or UNCORE_MAX_KHZ
    first_khz = step_below(setting.cpu_khz or MAX_KHZ, STEPS_KHZ)
    asked_khz = [first_khz, *[step_below(min(first_khz, setting.waiting_khz or MAX_KHZ), STEPS_KHZ)] * (ranks - 1)]
    asked_mhz = step_below(setting.gpu_mhz or GPU_MAX_MHZ, GPU_STEPS_MHZ)
    package, cards = Throttle(MIN_KHZ, MAX_KHZ), [Throttle(GPU_MIN_MHZ, GPU_MAX_MHZ) for _ in range(gpus)]
    busy_shares, loads = [0.0] * ranks, [0.0] * gpus

    def socket_j(ceiling_khz: float) -> Joules:
        parts = [energy_j(min(khz, ceiling_khz), busy, 0) for khz, busy in zip(asked_khz, busy_shares, strict=True)]
        return Joules(*map(sum, zip(energy_j(ceiling_khz, 0, cpus, uncore_khz), *parts, strict=True)))

    def card_w(card: int, ceiling_mhz: float) -> float:
        return gpu_power_w(min(asked_mhz, ceiling_mhz), loads[card])

    # A limit lowers a clock, which changes how busy the part is, which moves the clock again.
    for _ in range(SETTLING_ROUNDS):
        targets = [throttle.target for throttle in (package, *cards)]
        steps = []
        for rank, khz in enumerate(asked_khz):
            mhz = step_below(min(asked_mhz, cards[rank % gpus].target) if gpus else asked_mhz, GPU_STEPS_MHZ)
            clocks = Clocks(step_below(min(khz, package.target), STEPS_KHZ), uncore_khz, mhz)
            steps.append(workload.durations(clocks, rank))
        time_s = max(map(sum, steps))
        busy_shares = [1 - (step.gpu_s + step.blocked_s) / time_s for step in steps]
        loads = [min(sum(step.gpu_s for step in steps[card::gpus]) / time_s, 1.0) for card in range(gpus)]
        package.aim(lambda khz: socket_j(khz).package, setting.package_limit_w or math.inf)
        for card, throttle in enumerate(cards):
            throttle.aim(partial(card_w, card), setting.gpu_limit_w or GPU_MAX_LIMIT_W)
        if targets == [throttle.target for throttle in (package, *cards)]:
            break
    cards_w = sum(card_w(card, throttle.target) for card, throttle in enumerate(cards))
    return Truth(time_s, socket_j(package.target).platform + cards_w)
