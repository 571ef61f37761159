"""Which cards a job computes on, and how busy they are."""

from collections.abc import Iterable, Mapping

from earpy.daemon.steward import Claim
from earpy.hardware.gpu import GpuReading

LEAST_USE = 0.05


def cards_in_use(claim: Claim, gpus: Mapping[str, GpuReading]) -> frozenset[str]:
    """Naming a card is not using it. A named one that is busy counts, since under MPS the process is a server's."""
    return frozenset(
        uuid
        for uuid, gpu in gpus.items()
        if not claim.pids.isdisjoint(gpu.pids) or (uuid in claim.gpus and (gpu.utilisation or 0.0) >= LEAST_USE)
    )


class GpuUse:
    """A card stays the job's through its pauses, so that what the job is offered does not flicker."""

    def __init__(self) -> None:
        self.cards: frozenset[str] = frozenset()
        self._busy_s = 0.0

    def advance(self, claims: Iterable[Claim], gpus: Mapping[str, GpuReading], elapsed_s: float) -> float | None:
        """Returns the running total of the cards' mean use, or None while none of them tells."""
        self.cards = self.cards.union(*(cards_in_use(claim, gpus) for claim in claims))
        uses = [gpu.utilisation for uuid, gpu in gpus.items() if uuid in self.cards and gpu.utilisation is not None]
        if not uses:
            return None
        self._busy_s += elapsed_s * sum(uses) / len(uses)
        return self._busy_s
