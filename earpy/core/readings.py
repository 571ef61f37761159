"""What a node's sensors say."""

from typing import Literal

import msgspec

Quality = Literal["measured", "estimated", "simulated"]


class NodeReading(msgspec.Struct, frozen=True):
    """Totals since the meter started. They never fall, and what is unknown is None.

    Two readings can be subtracted only if they come from the same `meter`.
    """

    meter: str
    time_s: float  # CLOCK_MONOTONIC, taken with the reading
    covered_s: float  # the part of the meter's life that the totals cover
    quality: Quality
    source: str  # in words, for the report: "RAPL packages and DRAM"
    total_j: float
    cpu_j: float | None = None
    dram_j: float | None = None
    gpu_j: float | None = None
    memory_bytes: float | None = None
    may_be_late: bool = False  # after a silence, the totals may bring the energy of all that time at once
    lag_s: float = 0.0  # until a change of power has shown in full in total_j
    has_slow_parts: bool = False  # cpu_j and dram_j come from a slow meter too
    gpu_busy_s: float | None = None  # in a job's reading: the mean use of the cards that it computes on, over time
