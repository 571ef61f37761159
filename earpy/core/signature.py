"""A setting, and what one window of a job looked like on one node."""

from typing import Literal, NamedTuple, Self

import msgspec

Resource = Literal["cpu", "memory", "gpu", "io", "network"]


class Knob(NamedTuple):
    label: str
    unit: str
    per_unit: float  # of the field's own units
    is_power_limit: bool = False


KNOBS = {
    "cpu_khz": Knob("", "GHz", 1e6),
    "uncore_khz": Knob("uncore ", "GHz", 1e6),
    "package_limit_w": Knob("package limit ", "W", 1, is_power_limit=True),
    "gpu_mhz": Knob("GPU ", "MHz", 1),
    "gpu_memory_mhz": Knob("GPU memory ", "MHz", 1),
    "gpu_limit_w": Knob("GPU limit ", "W", 1, is_power_limit=True),
    "waiting_khz": Knob("waiting ranks ", "GHz", 1e6),
}


class Setting(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True, order=True):
    """None is a knob that the node does not offer, or in a policy's choice, one that stays at its default."""

    cpu_khz: int | None = None
    uncore_khz: int | None = None
    package_limit_w: int | None = None
    gpu_mhz: int | None = None
    gpu_memory_mhz: int | None = None
    gpu_limit_w: int | None = None
    waiting_khz: int | None = None  # a ceiling for the CPUs of ranks that mostly wait for others

    def replace(self, **values: int | None) -> Self:
        return msgspec.structs.replace(self, **values)

    def values(self) -> dict[str, int]:
        return {knob: value for knob, value in msgspec.structs.asdict(self).items() if value is not None}

    def describe(self, default: "Setting | None" = None) -> str:
        """In words; with a default, only the knobs that differ from it."""
        changed = {knob: value for knob, value in self.values().items() if value != getattr(default, knob, None)}
        words = []
        for name, value in changed.items():
            knob = KNOBS[name]
            words.append(f"{knob.label}{value / knob.per_unit:.{2 if knob.per_unit > 1 else 0}f} {knob.unit}")
        return ", ".join(words) or "the default"


class Signature(msgspec.Struct, frozen=True, kw_only=True):
    """Means over the window. What is unknown is None; a timed window, with no loop, has no iterations."""

    time_s: float  # of its end, since the job began
    duration_s: float
    setting: Setting | None = None  # None where earpy does not steer
    iterations: float | None = None
    iteration_s: float | None = None
    mpi_share: float | None = None
    power_w: float | None = None  # the whole node's, or the job's part of it
    cpu_khz: int | None = None  # as the hardware reports it, which may not be what was asked for
    io_bytes_per_s: float | None = None
    cpi: float | None = None
    memory_bytes_per_s: float | None = None
    bytes_per_instruction: float | None = None  # EAR's TPI
    vector_share: float | None = None  # of instructions that are AVX-512; EAR's VPI
    gpu_power_w: float | None = None
    gpu_use: float | None = None  # 0 to 1
    phase: str | None = None  # these two as the program itself has reported them
    needs: tuple[Resource, ...] = ()
