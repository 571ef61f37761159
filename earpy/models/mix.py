"""The cheapest way to share work between two settings without taking too long."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]


class Mix(NamedTuple):
    slow: int  # both are indices, and the same where one setting is best
    fast: int
    time: float
    cost: float
    price: float  # the cost that one more unit of time would save


def best_mix(times: Vector, costs: Vector, longest_time: float) -> Mix:
    """`times` and `costs` are for the same work at each setting. One of the times must be short enough."""
    cheapest = int(costs.argmin())
    if times[cheapest] <= longest_time:
        return Mix(cheapest, cheapest, float(times[cheapest]), float(costs[cheapest]), 0.0)
    fast, slow = np.flatnonzero(times <= longest_time), np.flatnonzero(times > longest_time)
    prices = (costs[fast, None] - costs[slow]) / (times[slow] - times[fast, None])
    mixed = costs[fast, None] - prices * (longest_time - times[fast, None])
    row, column = divmod(int(mixed.argmin()), len(slow))
    return Mix(int(slow[column]), int(fast[row]), longest_time, float(mixed[row, column]), float(prices[row, column]))
