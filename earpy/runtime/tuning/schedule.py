"""When windows end, and which run at the default setting as references.

It follows from the job's id and the wall clock alone, so all of a job's nodes agree without a message. Otherwise
each would take its neighbours' slowing for the program's own speed.
"""

import math
import zlib
from bisect import bisect
from typing import NamedTuple

from earpy.core.turns import Situation

SHORTEST_SLOT_S = 0.5
LEAST_ITERATIONS = 3
LONGER_SLOTS_FROM_S = (32.0, 64.0)  # each doubles them: a young job must learn fast, an old one cost little
SHORTEST_CYCLE_SLOTS = 4  # one slot of each cycle is a reference
LONGER_CYCLES_FROM_SLOT = (8, 48)
GRACE_S = 2.5  # on a job's only node, a loop's first window is a reference in any case
SKEW_S = 0.15  # how far apart the nodes' clocks, and their answers to them, may be
PERIOD_DOUBT = 1.1  # and their estimates of the period
LEAST_LAGS = 3
LONG_WINDOW_S = 4.0  # from here on, one misjudged window matters to the whole run


class Slot(NamedTuple):
    start_s: float
    end_s: float
    is_reference: bool
    is_others_reference: bool = False  # on a node whose slots have another length


def slot_seconds(age_s: float, least_s: float) -> float:
    """Powers of two, so that nodes whose estimates of the period differ a little still agree."""
    least_s = max(least_s, SHORTEST_SLOT_S * 2 ** bisect(LONGER_SLOTS_FROM_S, age_s + SHORTEST_SLOT_S / 2))
    return SHORTEST_SLOT_S * 2.0 ** math.ceil(math.log2(least_s / SHORTEST_SLOT_S))


def is_reference(job_id: str, index: int) -> bool:
    cycle_slots = SHORTEST_CYCLE_SLOTS * 2 ** bisect(LONGER_CYCLES_FROM_SLOT, index)
    cycle, place = divmod(index, cycle_slots)
    # A random place, since a fixed one could fall in step with the program's output; in one half, for even gaps.
    return bool(place == (zlib.crc32(f"{job_id} {cycle}".encode()) * 0x9E3779B1 >> 24) % (cycle_slots // 2))


def next_slot(job_id: str, situation: Situation) -> Slot:
    age_s, period_s, choices = situation.age_s, situation.period_s, situation.choices
    if choices.is_whole_job:
        length_s = slot_seconds(age_s, max(LEAST_ITERATIONS * period_s, LEAST_LAGS * choices.power_lag_s))
        index = round(age_s / length_s)
        start_s = index * length_s
        return Slot(start_s, start_s + length_s, start_s >= GRACE_S and is_reference(job_id, index))

    # Whatever differs between nodes, such as their meters, must stay out of this.
    shorter_s, length_s, longer_s = (
        slot_seconds(age_s, max(LEAST_ITERATIONS * period_s * doubt, 2 * SHORTEST_SLOT_S))
        for doubt in (1 / PERIOD_DOUBT, 1, PERIOD_DOUBT)
    )
    index = int((age_s + SKEW_S / 3) / length_s)
    start_s = index * length_s
    others = {
        int((start_s + offset_s) / other_s) for other_s in (shorter_s, longer_s) for offset_s in (0, length_s / 2)
    }
    return Slot(
        start_s, start_s + length_s, is_reference(job_id, index), any(is_reference(job_id, other) for other in others)
    )
