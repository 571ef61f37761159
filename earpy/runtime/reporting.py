"""One process that uses the application API: its phases, and how fast each advances. csrc/reports.c writes them."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from earpy._native.layout import ffi
from earpy.core.signature import Resource
from earpy.hardware.processes import is_alive
from earpy.runtime.segment import LAYOUT, ReportMemory

READ_ATTEMPTS = 3
MANY_REPORTS = 1000  # among which one that is half written makes no difference
STALLED_PERIODS, SHORTEST_STALL_S = 4, 1.0
# A phase that keeps returning for so little is a part of every iteration, like "backward", not a stretch of the run.
FEWEST_VISITS, BRIEF_VISIT_REPORTS, BRIEF_VISIT_S = 3, 3, 0.5


class Reading(NamedTuple):
    """A copy of struct earpy_phase."""

    reports: int = 0
    amount: float = 0.0
    first_s: float = 0.0
    last_s: float = 0.0
    visits: int = 0
    away_s: float = 0.0
    visit_s: float = 0.0
    visit_report: int = 0

    def is_interleaved(self) -> bool:
        inside_s = self.last_s - self.first_s - self.away_s
        is_brief = self.reports < BRIEF_VISIT_REPORTS * self.visits or inside_s < BRIEF_VISIT_S * self.visits
        return self.visits >= FEWEST_VISITS and is_brief

    def mean_period_s(self) -> float | None:
        """Between reports, without the time in other phases unless that is part of an iteration."""
        if self.is_interleaved():
            span_s, gaps = self.last_s - self.first_s, self.reports - 1
        else:
            span_s, gaps = self.last_s - self.first_s - self.away_s, self.reports - self.visits
        return span_s / gaps if gaps > 0 and span_s > 0 else None


class Phase:
    def __init__(self, shared: Any) -> None:
        self._shared = shared
        self.reading = Reading()
        self.period_s: float | None = None  # of recent reports

    @property
    def name(self) -> str | None:
        return str(ffi.string(self._shared.name).decode(errors="replace")) or None

    def needs(self) -> tuple[Resource, ...]:
        return tuple(resource for bit, resource in enumerate(get_args(Resource)) if self._shared.needs >> bit & 1)

    def update(self, *, is_final: bool = False) -> None:
        """Keeps the reading before if the process was interrupted in the middle of a report."""
        shared, before = self._shared, self.reading
        for _ in range(READ_ATTEMPTS):
            if (count := shared.count) == before.reports:
                return
            reading = Reading(
                count,
                shared.amount,
                shared.first_ns / 1e9,
                shared.last_ns / 1e9,
                shared.visits,
                shared.away_ns / 1e9,
                shared.visit_ns / 1e9,
                shared.visit_count,
            )
            if shared.begun == count or is_final or count - before.reports >= MANY_REPORTS:
                self._accept(reading)
                return

    def _accept(self, reading: Reading) -> None:
        before, self.reading = self.reading, reading
        if before.reports and (before.visits == reading.visits or reading.is_interleaved()):
            span_s, gaps = reading.last_s - before.last_s, reading.reports - before.reports
        else:
            span_s, gaps = reading.last_s - reading.visit_s, reading.reports - reading.visit_report
        if gaps > 0 and span_s > 0:
            kept = 0.5**gaps  # one odd gap is not yet a new pace
            self.period_s = kept * (self.period_s or span_s / gaps) + (1 - kept) * span_s / gaps
        elif self.period_s is None:
            self.period_s = reading.mean_period_s()

    def is_advancing(self, now_s: float, *, is_current: bool) -> bool:
        reading = self.reading
        if self.period_s is None:
            return False
        is_this_visit = self._shared.has_advanced and self._shared.visits == reading.visits
        if not (reading.is_interleaved() or (is_current and is_this_visit)):
            return False
        period_s = max(self.period_s, reading.mean_period_s() or 0.0)
        return now_s - reading.last_s <= max(STALLED_PERIODS * period_s, SHORTEST_STALL_S)

    def amount_at(self, time_s: float) -> float:
        """With the part of the next report that is probably done by then."""
        reading = self.reading
        if self.period_s is None:
            return reading.amount
        part = min(max(time_s - reading.last_s, 0.0) / self.period_s, 1.0)
        return reading.amount + part * reading.amount / reading.reports


class ReportingProcess:
    def __init__(self, pid: int, memory: ReportMemory) -> None:
        self.pid, self.memory = pid, memory
        self.rank = int(memory.header.rank)
        self.has_gone = False
        self._phases: list[Phase] = []

    def is_running(self) -> bool:
        self.has_gone = self.has_gone or not is_alive(self.pid)
        return not self.has_gone

    def phases(self) -> list[Phase]:
        header = self.memory.header
        while len(self._phases) <= min(header.last_phase, LAYOUT.EARPY_PHASES - 1):
            self._phases.append(Phase(header.phases[len(self._phases)]))
        return self._phases

    def current(self) -> Phase:
        slot, phases = self.memory.header.current, self.phases()
        return phases[slot if slot < len(phases) else 0]

    def update(self, *, is_final: bool = False) -> None:
        for phase in self.phases():
            phase.update(is_final=is_final)

    def advancing(self, now_s: float) -> Iterator[Phase]:
        """The phases whose progress shows the process's speed just now."""
        current = self.current()
        is_a_stretch = current.period_s is not None and not current.reading.is_interleaved()
        for phase in [current] if is_a_stretch else self._phases:
            if phase.is_advancing(now_s, is_current=phase is current):
                yield phase
