"""A job's saving, from its nodes' outcomes."""

from typing import NamedTuple

from earpy.core.records import Outcome


class Saving(NamedTuple):
    saved_j: float
    saving: float | None
    interval: tuple[float, float] | None


def job_saving(outcomes: list[Outcome], total_j: float | None, untuned_w: float, lost_s: float) -> Saving:
    """Nodes that were not tuned, such as one without a daemon, drew `untuned_w` while they waited for the others."""
    saved_j = sum(outcome.saved_j for outcome in outcomes) - untuned_w * lost_s
    if not total_j or total_j + saved_j <= 0:
        return Saving(saved_j, None, None)
    margins_j = [outcome.saved_margin_j for outcome in outcomes if outcome.saved_margin_j is not None]
    margin_j, interval = sum(margins_j), None  # nodes wait for each other, so their errors add in full
    if len(margins_j) == len(outcomes) and total_j + saved_j > margin_j:
        low_j, high_j = saved_j - margin_j, saved_j + margin_j
        interval = low_j / (total_j + low_j), high_j / (total_j + high_j)
    return Saving(saved_j, saved_j / (total_j + saved_j), interval)
