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
LONE_CYCLES_FROM_SLOT = 96  # doubles them once more on a job's only node, which can add a reference at need
GRACE_S = 2.5  # on a job's only node, a loop's first window is a reference in any case
SHARED_SLOT_S = 1.0  # the shortest in a job of several nodes
START_SPREAD_S = 3.0  # how far apart its nodes may see a program start
SKEW_S = 0.15  # how far apart the nodes' clocks, and their answers to them, may be
PERIOD_DOUBT = 1.1  # and their estimates of the period
LEAST_LAGS = 3
LONG_WINDOW_S = 4.0  # from here on, one misjudged window matters to the whole run


class Slot(NamedTuple):
    start_s: float
    end_s: float
    is_reference: bool
    is_others_reference: bool = False  # on a node that started later, or whose slots have another length


def slot_seconds(least_s: float) -> float:
    """Powers of two, so that nodes whose estimates of the period differ a little still agree."""
    return SHORTEST_SLOT_S * 2.0 ** math.ceil(math.log2(max(least_s / SHORTEST_SLOT_S, 1)))


def cycle_slots(age_in_slots: float) -> int:
    return SHORTEST_CYCLE_SLOTS << bisect(LONGER_CYCLES_FROM_SLOT, age_in_slots)


def drawn_reference(job_id: str, index: int, slots: int) -> int:
    """In the cycle round `index`.

    A random place, since a fixed one could fall in step with the program's output; in one half, for even gaps.
    """
    cycle = index // slots
    return cycle * slots + (zlib.crc32(f"{job_id} {cycle}".encode()) * 0x9E3779B1 >> 24) % (slots // 2)


def nested_reference(job_id: str, index: int, slots: int) -> int:
    """A longer cycle's references are among a shorter one's, so nodes of slightly different ages share those."""
    if (
        slots < cycle_slots(math.inf)
        and (outer := nested_reference(job_id, index, 2 * slots)) // slots == index // slots
    ):
        return outer
    return drawn_reference(job_id, index, slots)


class Schedule(NamedTuple):
    job_id: str
    started_s: float  # when the program began to run on this node, since the job began
    origin_s: float = 0.0  # when the job began here by the wall clock, if its nodes do not agree on that

    def next_slot(self, situation: Situation) -> Slot:
        return self._own_slot(situation) if situation.choices.is_whole_job else self._shared_slot(situation)

    def _own_slot(self, situation: Situation) -> Slot:
        age_s, lag_s = situation.age_s, situation.choices.power_lag_s
        aged_s = SHORTEST_SLOT_S * 2 ** bisect(LONGER_SLOTS_FROM_S, age_s + SHORTEST_SLOT_S / 2)
        length_s = slot_seconds(max(aged_s, LEAST_ITERATIONS * situation.period_s, LEAST_LAGS * lag_s))
        index = round(age_s / length_s)
        start_s = index * length_s
        slots = cycle_slots(index) * (2 if index >= LONE_CYCLES_FROM_SLOT else 1)
        is_reference = start_s >= GRACE_S and index == drawn_reference(self.job_id, index, slots)
        return Slot(start_s, start_s + length_s, is_reference)

    def _shared_slot(self, situation: Situation) -> Slot:
        """Whatever differs between nodes, such as their meters, must stay out of this."""
        shorter_s, length_s, longer_s = (
            slot_seconds(max(LEAST_ITERATIONS * situation.period_s * doubt, SHARED_SLOT_S))
            for doubt in (1 / PERIOD_DOUBT, 1, PERIOD_DOUBT)
        )
        start_s = (self.origin_s + situation.age_s + SKEW_S / 3) // length_s * length_s

        def is_reference(time_s: float, slot_s: float, age_error_s: float) -> bool:
            index = int(time_s // slot_s)
            age_s = index * slot_s - self.origin_s - self.started_s + age_error_s
            return index == nested_reference(self.job_id, index, cycle_slots(age_s / slot_s))

        # A node goes on sparing a cycle's references for a while after it has stopped measuring in them.
        is_others = any(
            is_reference(start_s + offset_s, other_s, -START_SPREAD_S)
            for other_s in {shorter_s, longer_s}
            for offset_s in (0, length_s / 2)
        )
        own_start_s = start_s - self.origin_s
        return Slot(own_start_s, own_start_s + length_s, is_reference(start_s, length_s, 0.0), is_others)
