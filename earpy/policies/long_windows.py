"""Gathers the engine's short windows into the long ones that EAR's rules judge, and classes them as EAR does."""

import msgspec

from earpy.core.signature import Signature

WINDOW_S = 9.0  # EAR's 10 s, of which it lets a tenth be missing
AVERAGED = (
    "power_w",
    "mpi_share",
    "io_bytes_per_s",
    "cpi",
    "memory_bytes_per_s",
    "bytes_per_instruction",
    "vector_share",
    "gpu_power_w",
    "gpu_use",
)

CPU_BOUND_CPI, CPU_BOUND_BYTES_PER_S = 0.6, 30e9
MEMORY_BOUND_CPI, MEMORY_BOUND_BYTES_PER_S = 0.8, 100e9
CHANGE_SHARE, CHANGE_BYTES_PER_S, CHANGE_GPU_USE = 0.2, 30e9, 0.1


def is_long_enough(windows: list[Signature]) -> bool:
    return sum(window.duration_s for window in windows) >= WINDOW_S


def joined(windows: list[Signature]) -> Signature:
    """Of windows that all have an iteration's time."""
    means = {}
    for name in AVERAGED:
        known = [(value, window.duration_s) for window in windows if (value := getattr(window, name)) is not None]
        if known:
            means[name] = sum(value * seconds for value, seconds in known) / sum(seconds for _, seconds in known)
    duration_s = sum(window.duration_s for window in windows)
    iterations = sum(window.duration_s / window.iteration_s for window in windows if window.iteration_s)
    return msgspec.structs.replace(
        windows[-1], duration_s=duration_s, iterations=iterations, iteration_s=duration_s / iterations, **means
    )


def time_ratio(window: Signature, other: Signature) -> float:
    assert window.iteration_s and other.iteration_s
    return window.iteration_s / other.iteration_s


def energy_ratio(window: Signature, other: Signature) -> float:
    assert window.power_w and other.power_w
    return time_ratio(window, other) * window.power_w / other.power_w


def is_cpu_bound(window: Signature) -> bool:
    if window.cpi is None or window.memory_bytes_per_s is None:
        return False
    return window.cpi < CPU_BOUND_CPI and window.memory_bytes_per_s < CPU_BOUND_BYTES_PER_S


def is_memory_bound(window: Signature) -> bool:
    return (window.cpi or 0) > MEMORY_BOUND_CPI and (window.memory_bytes_per_s or 0) > MEMORY_BOUND_BYTES_PER_S


def has_changed(window: Signature, before: Signature) -> bool:
    """Whether the program now behaves otherwise, at the same setting."""
    if None not in (window.gpu_use, before.gpu_use) and _moved(window.gpu_use, before.gpu_use) >= CHANGE_GPU_USE:
        return True
    if not (window.cpi and before.cpi) or None in (window.memory_bytes_per_s, before.memory_bytes_per_s):
        return abs(time_ratio(window, before) - 1) > CHANGE_SHARE  # EAR would not tune such a job at all
    return (
        (abs(window.cpi / before.cpi - 1) > CHANGE_SHARE and is_cpu_bound(window) != is_cpu_bound(before))
        or is_memory_bound(window) != is_memory_bound(before)
        or _moved(window.memory_bytes_per_s, before.memory_bytes_per_s) > CHANGE_BYTES_PER_S
    )


def _moved(value: float | None, before: float | None) -> float:
    return abs((value or 0) - (before or 0))
