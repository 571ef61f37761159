"""The ranks of one MPI launch on this node. An engine follows them live; the launcher closes their account."""

import time
from dataclasses import dataclass

import msgspec
import numpy as np

from earpy.core.loops import Loop, Progress
from earpy.core.records import StepRecord
from earpy.core.signature import Resource
from earpy.hardware.processes import is_alive
from earpy.runtime.loops.tracker import LoopTracker, TrackerState
from earpy.runtime.segment import CALL_NAMES, Segment

LEAST_SHARE_OF_EVENTS = 0.02  # a rank with fewer, beside the busiest, only starts or steers the others


@dataclass(eq=False)
class Rank:
    pid: int
    segment: Segment
    gone_s: float | None = None

    def is_running(self) -> bool:
        if self.gone_s is None and not is_alive(self.pid):
            self.gone_s = time.monotonic()
        return self.gone_s is None

    def end_s(self, now_s: float) -> float:
        return float(self.segment.header.ended_ns / 1e9 or self.gone_s or now_s)

    def seconds(self, now_s: float) -> tuple[float, float]:
        """In MPI calls, and in all, since MPI started."""
        end_s = self.end_s(now_s)
        active_s = max(end_s - self.segment.header.started_ns / 1e9, 0.0)
        return min(self.segment.mpi_seconds(end_s), active_s), active_s


class Step:
    def __init__(self) -> None:
        self._ranks: list[Rank] = []
        self._watched: Rank | None = None
        self._tracker: LoopTracker | None = None
        # Of ranks that have gone and been let go of, so that a farm of small launches takes no more memory.
        self._past_ranks = 0
        self._past_calls = np.zeros(len(CALL_NAMES), np.uint64)
        self._past_mpi_s = self._past_active_s = 0.0
        self._let_go_at = 64

    def add(self, pid: int, segment: Segment) -> None:
        if len(self._ranks) >= self._let_go_at:
            self._let_go_of_past_ranks()
        self._ranks.append(Rank(pid, segment))
        self._ranks.sort(key=lambda rank: rank.segment.header.rank)

    def _let_go_of_past_ranks(self) -> None:
        for rank in self._ranks[1:]:
            if rank is not self._watched and not rank.is_running():
                mpi_s, active_s = rank.seconds(time.monotonic())
                self._past_ranks += 1
                self._past_calls += rank.segment.call_counts()
                self._past_mpi_s += mpi_s
                self._past_active_s += active_s
                self._ranks.remove(rank)
        self._let_go_at = len(self._ranks) + 64

    def __bool__(self) -> bool:
        return bool(self._ranks)

    def running_pid(self) -> int | None:
        return next((rank.pid for rank in self._ranks if rank.is_running()), None)

    def ended_before(self, time_s: float) -> bool:
        """A rank of this launch may start late, but not after all the others have finished with MPI."""
        return self.running_pid() is None and all(rank.segment.header.ended_ns / 1e9 < time_s for rank in self._ranks)

    def pids(self) -> list[int]:
        return [rank.pid for rank in self._ranks if rank.gone_s is None]

    def started_s(self) -> float:
        return float(min(rank.segment.header.started_ns for rank in self._ranks) / 1e9)

    def share_of_job(self) -> float | None:
        header = self._ranks[0].segment.header
        if header.node_ranks > 0 and header.world_ranks > 0:
            return float(header.node_ranks / header.world_ranks)
        return 1 / header.nodes if header.nodes > 0 else None

    def is_whole_job(self) -> bool:
        share = self.share_of_job()
        return share >= 1 if share is not None else self._ranks[0].segment.header.world_ranks <= len(self._ranks)

    def seconds(self, now_s: float, most_ranks: int | None = None) -> tuple[float, float]:
        """In MPI calls, and in all, summed over the ranks or over an even sample of them."""
        stride = -(-len(self._ranks) // (most_ranks or len(self._ranks))) | 1  # odd, unlike most decompositions
        each = [rank.seconds(now_s) for rank in self._ranks[::stride]]
        return self._past_mpi_s + sum(mpi for mpi, _ in each), self._past_active_s + sum(total for _, total in each)

    def seconds_by_pid(self, now_s: float) -> dict[int, tuple[float, float]]:
        """In MPI calls, and in all, for each rank that is not known to have gone."""
        return {rank.pid: rank.seconds(now_s) for rank in self._ranks if rank.gone_s is None}

    def declared(self) -> tuple[str | None, tuple[Resource, ...]]:
        """The phase and the needs that the program has reported."""
        return None, ()

    def follow(self, *, is_urgent: bool) -> Progress | None:
        tracker = self._choose_tracker()
        tracker.update(is_urgent=is_urgent)
        return tracker.progress()

    def _choose_tracker(self) -> LoopTracker:
        """Watches the first rank that takes real part, and keeps to it once it has shown a loop."""
        if self._tracker and (self._tracker.progress() or self._tracker.loops()):
            return self._tracker
        least = LEAST_SHARE_OF_EVENTS * max(rank.segment.header.position for rank in self._ranks)
        chosen = next(rank for rank in self._ranks if rank.segment.header.position >= least)
        if not self._tracker or chosen is not self._watched:
            self._watched, self._tracker = chosen, LoopTracker(chosen.segment)
        return self._tracker

    def resume(self, records: list[StepRecord]) -> None:
        """Goes on from the last that an engine knew of these ranks' loops."""
        for record in records:
            for rank in self._ranks:
                if rank.pid == record.watched_pid:
                    state = msgspec.json.decode(record.tracker, type=TrackerState)
                    self._watched, self._tracker = rank, LoopTracker(rank.segment, state)

    def _loops(self, final: bool) -> list[Loop]:
        tracker = self._choose_tracker()
        if final:
            tracker.finish()
        return tracker.loops()

    def record(self, origin_s: float, *, final: bool) -> StepRecord:
        now_s = time.monotonic()
        loops = self._loops(final)
        assert self._watched and self._tracker
        calls = sum((rank.segment.call_counts() for rank in self._ranks), self._past_calls)
        mpi_s, active_s = self.seconds(now_s)
        return StepRecord(
            started_s=self.started_s() - origin_s,
            ended_s=max(rank.end_s(now_s) for rank in self._ranks) - origin_s,
            pids=[rank.pid for rank in self._ranks],
            ranks=self._past_ranks + len(self._ranks),
            first_rank=self._ranks[0].segment.header.rank,
            share_of_job=self.share_of_job(),
            calls={CALL_NAMES[index]: int(calls[index]) for index in np.flatnonzero(calls)},
            mpi_s=mpi_s,
            active_s=active_s,
            loops=loops,
            watched_pid=self._watched.pid,
            tracker=msgspec.Raw(msgspec.json.encode(self._tracker.state())),
        )
