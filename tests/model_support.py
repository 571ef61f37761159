"""Programs whose time, power and counters at any clock are known exactly."""

import math

from earpy.core.policy import History
from earpy.core.signature import Setting, Signature

CLOCKS_KHZ = tuple(range(3_000_000, 1_999_999, -100_000))
TOP_KHZ = CLOCKS_KHZ[0]


def window(khz, compute_share, core_cpi=0.7, **changes):
    """Memory's latency is fixed in seconds, so its part of the CPI grows with the clock and the traffic."""
    traffic = core_cpi * (1 - compute_share) / compute_share * 10
    iteration_s = compute_share * TOP_KHZ / khz + 1 - compute_share
    fields = {
        "time_s": 0.0,
        "duration_s": 1.0,
        "setting": Setting(khz),
        "iteration_s": iteration_s,
        "power_w": 100 + (150 + 100 * compute_share) * (khz / TOP_KHZ) ** 2,
        "cpi": core_cpi + traffic / 10 * khz / TOP_KHZ,
        "bytes_per_instruction": traffic,
        "memory_bytes_per_s": 60e9 * (1 - compute_share) / iteration_s,
    }
    return Signature(**fields | changes)


def training_samples(count=12):
    programs = [(0.1 + 0.9 * index / (count - 1), 0.4 + 0.15 * (index % 4)) for index in range(count)]
    return {f"program {index}": [window(khz, *each) for khz in CLOCKS_KHZ] for index, each in enumerate(programs)}


def history_at(default_khz=TOP_KHZ, limit=math.inf, **more):
    settings = [Setting(khz) for khz in CLOCKS_KHZ if khz <= default_khz]
    return History(settings[0], settings, limit, more.pop("trials", []), settings[0], {"cpu_khz": CLOCKS_KHZ}, **more)
