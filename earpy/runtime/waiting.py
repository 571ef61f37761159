"""Which of a node's ranks mostly wait for the others."""

from collections.abc import Mapping

SHORTEST_SPAN_S = 0.5
# A rank's work is its time outside MPI, over that of the node's busiest rank. The gap between the two gives hysteresis.
JOINING_WORK, LEAVING_WORK = 0.7, 0.85
LEAST_SLACK = 0.2  # of the time: where every rank waits for another node, their little work differs by chance
SPANS_TO_CHANGE = 2  # in a row, so that a load that wanders from rank to rank marks nobody


class WaitingRanks:
    """Judges only by time in which no rank was slowed, since a slowed rank waits less and makes the others wait.

    If the slowed ones become critical, the tuner sees the loss and stops slowing them, and they are judged again.
    """

    def __init__(self) -> None:
        self._before: Mapping[int, tuple[float, float]] = {}
        self._was_slowed = False
        self._waiting: set[int] = set()
        self._doubts: dict[int, int] = {}  # the spans in a row that have spoken against a rank's verdict

    def update(self, seconds: Mapping[int, tuple[float, float]], waiting_is_slowed: bool) -> list[int]:
        """`seconds` has each process's running totals: its time in MPI, and its time as a rank."""
        before, self._before = self._before, dict(seconds)
        self._waiting.intersection_update(seconds)
        if not (waiting_is_slowed or self._was_slowed):
            self._judge(_work_shares(before, seconds))
        self._was_slowed = waiting_is_slowed
        if len(self._waiting) == len(seconds):  # the critical ranks have gone
            self._waiting.clear()
        return sorted(self._waiting)

    def _judge(self, shares: dict[int, float]) -> None:
        most = max(shares.values(), default=0.0)
        doubts = {}
        for pid, share in shares.items():
            if pid in self._waiting:
                is_doubted = share >= LEAVING_WORK * most
            else:
                is_doubted = share <= min(JOINING_WORK * most, most - LEAST_SLACK)
            if is_doubted:
                doubts[pid] = self._doubts.get(pid, 0) + 1
        self._waiting ^= {pid for pid, spans in doubts.items() if spans >= SPANS_TO_CHANGE}
        self._doubts = {pid: spans for pid, spans in doubts.items() if spans < SPANS_TO_CHANGE}


def _work_shares(
    before: Mapping[int, tuple[float, float]], after: Mapping[int, tuple[float, float]]
) -> dict[int, float]:
    shares = {}
    for pid in before.keys() & after.keys():
        mpi_s, active_s = after[pid][0] - before[pid][0], after[pid][1] - before[pid][1]
        if active_s >= SHORTEST_SPAN_S:
            shares[pid] = min(max(1 - mpi_s / active_s, 0.0), 1.0)  # sampled calls scatter
    return shares
