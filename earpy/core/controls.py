"""What a job may ask the daemon to set."""

import msgspec

from earpy.core.errors import EarpyError


class Controls(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None leaves a control as it was found."""

    cpu_khz: int | None = None
    uncore_khz: int | None = None
    package_limit_w: int | None = None  # for each of the job's sockets
    gpu_mhz: int | None = None
    gpu_limit_w: int | None = None  # for each of the job's GPUs
    cache_percent: int | None = None
    bandwidth_percent: int | None = None
    waiting_khz: int | None = None  # a further ceiling, for the CPUs that only the waiting processes run on


class Range(msgspec.Struct, frozen=True):
    lowest: int
    highest: int


class ControlRefused(EarpyError):
    """One field of `Controls` cannot be had. The others may."""

    def __init__(self, reason: str, control: str) -> None:
        super().__init__(reason)
        self.control = control
