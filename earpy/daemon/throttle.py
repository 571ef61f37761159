"""Shares out the daemon's time, so that nobody's flood of requests keeps others waiting."""

import time
from collections.abc import Hashable


class Throttle:
    """A bucket of seconds for each key, which refills at `share` of real time. It can count other things too."""

    def __init__(self, share: float, burst_s: float) -> None:
        self._share, self._burst_s = share, burst_s
        self._repaid_at_s: dict[Hashable, float] = {}

    def is_spent(self, key: Hashable) -> bool:
        return (self._repaid_at_s.get(key, 0.0) - time.monotonic()) * self._share > self._burst_s

    def spend(self, key: Hashable, spent_s: float) -> None:
        self._repaid_at_s[key] = max(self._repaid_at_s.get(key, 0.0), time.monotonic()) + spent_s / self._share

    def forget_the_repaid(self) -> None:
        now_s = time.monotonic()
        self._repaid_at_s = {key: at_s for key, at_s in self._repaid_at_s.items() if at_s > now_s}
