"""The energy that no job was charged for, kept for jobs that the daemon hears of late."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from earpy.daemon.totals import ZERO, Totals

FINEST_S = 1.0
MOST_SLOTS = 1024
LONGEST_S = 7 * 86_400

GPU_BITS = 256
GPUS = (1 << GPU_BITS) - 1

Parts = int  # a bit for each GPU, and above those for each CPU. A set of 128 CPUs would take 8 KB a slot


class Slot(NamedTuple):
    """Its times are those of readings."""

    started_s: float
    ended_s: float
    left: Totals
    held: Parts  # by the jobs that have had their part of it

    def between(self, started_s: float, ended_s: float) -> "Slot":
        part = (ended_s - started_s) / (self.ended_s - self.started_s)
        return Slot(started_s, ended_s, ZERO.plus(self.left, part), self.held)

    def joined(self, later: "Slot") -> "Slot | None":
        if later.started_s != self.ended_s or later.held != self.held:
            return None
        return Slot(self.started_s, later.ended_s, self.left.plus(later.left), self.held)


class History:
    """Bounded: the older a stretch, the coarser. What is taken is gone, so no joule is charged twice."""

    def __init__(self) -> None:
        self._slots: list[Slot] = []
        self._gpu_bits: dict[str, int] = {}

    def parts(self, cpus: Iterable[int], gpus: Iterable[str]) -> Parts:
        bits = {self._gpu_bits.setdefault(gpu, len(self._gpu_bits)) for gpu in gpus}
        return sum(1 << bit for bit in bits.union(GPU_BITS + cpu for cpu in cpus))

    def add(self, slot: Slot) -> None:
        slots = self._slots
        if slots and slots[-1].ended_s - slots[-1].started_s < FINEST_S and (joined := slots[-1].joined(slot)):
            slots[-1] = joined
        elif slot.ended_s > slot.started_s:
            slots.append(slot)
        if len(slots) > MOST_SLOTS:
            self._coarsen()

    def reaches(self, time_s: float) -> bool:
        return bool(self._slots) and self._slots[0].started_s < time_s

    def take(self, started_s: float, ended_s: float, own: Parts, node: Parts, is_alone: bool) -> tuple[Totals, float]:
        """A job's part of this time, and the length of the longest slot that had to be cut for it.

        Use is no longer known, so it goes by what was held. Time for which another job got all stays uncovered.
        """
        taken, gap_s, slots = ZERO, 0.0, []
        for slot in self._slots:
            if slot.ended_s <= started_s or slot.started_s >= ended_s or not own & ~slot.held:
                slots.append(slot)
                continue
            cuts = sorted({slot.started_s, slot.ended_s, max(started_s, slot.started_s), min(ended_s, slot.ended_s)})
            if len(cuts) > 2:
                gap_s = max(gap_s, slot.ended_s - slot.started_s)
            for piece in (slot.between(*times) for times in pairwise(cuts)):
                if started_s <= piece.started_s and piece.ended_s <= ended_s:
                    claimed = node if is_alone and not piece.held else own
                    share = _share(piece, claimed & ~piece.held, node & ~piece.held)
                    taken = taken.plus(share)
                    left = piece.left.plus(share, -1)._replace(covered_s=piece.left.covered_s, shared_s=0.0)
                    piece = piece._replace(left=left, held=piece.held | claimed)
                slots.append(piece)
        self._slots = slots
        if taken.covered_s > ended_s - started_s:  # a meter has caught up, with energy from before the job
            taken = ZERO.plus(taken, (ended_s - started_s) / taken.covered_s)
        return taken, gap_s

    def _coarsen(self) -> None:
        oldest_s, half = self._slots[-1].ended_s - LONGEST_S, len(self._slots) // 2
        old = [slot for slot in self._slots[:half] if slot.ended_s > oldest_s]
        # Only slots that are short for their age are joined, or the oldest would swallow all the others.
        coarse: list[Slot] = []
        for slot in old:
            is_short = coarse and slot.ended_s - coarse[-1].started_s < (self._slots[-1].ended_s - slot.ended_s) / 32
            if is_short and (joined := coarse[-1].joined(slot)):
                coarse[-1] = joined
            else:
                coarse.append(slot)
        self._slots = coarse[-(half * 3 // 4) :] + self._slots[half:]


def _share(slot: Slot, own: Parts, free: Parts) -> Totals:
    def fraction(kind: Parts) -> float | None:
        return (own & free & kind).bit_count() / (free & kind).bit_count() if free & kind else None

    left, of_cpus, of_gpus = slot.left, fraction(~GPUS) or 0.0, fraction(GPUS)
    cards_j = min(left.gpu_j, left.total_j)
    own_cards_j = cards_j * (of_cpus if of_gpus is None else of_gpus)
    total_j = (left.total_j - cards_j) * of_cpus + own_cards_j
    return ZERO.plus(left, of_cpus)._replace(
        covered_s=left.covered_s,
        total_j=total_j,
        gpu_j=own_cards_j,
        shared_s=slot.ended_s - slot.started_s if slot.held or own != free else 0.0,
    )
