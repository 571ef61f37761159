"""What a node's processes have reported through the application API, as progress and as loops.

Ranks work in step, so one speaks for all, as with MPI loops. The processes of one rank, or of a job without ranks,
share its work, so theirs is added up.
"""

from collections import defaultdict
from dataclasses import dataclass

from earpy.core.loops import Loop, Progress
from earpy.core.signature import Resource
from earpy.runtime.reporting import Phase, ReportingProcess
from earpy.runtime.segment import LAYOUT, ReportMemory

FIRST_LOOP = 1 << 30  # beyond the numbers of MPI loops
LET_GO_EVERY = 64  # processes; each that is kept takes a descriptor
MISTAKES = {
    LAYOUT.EARPY_BAD_AMOUNT: "The program reported progress that is not a positive number, which was left out.",
    LAYOUT.EARPY_BAD_RESOURCE: "The program named a need other than cpu, memory, gpu, io or network; it was left out.",
    LAYOUT.EARPY_TOO_MANY_PHASES: (
        f"The program named more than {LAYOUT.EARPY_PHASES - 2} phases, and the rest were taken for one. "
        "Give work of the same kind the same name."
    ),
}

Key = tuple[int, str | None]  # a rank, and the name of a phase


@dataclass(frozen=True)
class Total:
    """Of one phase, over processes."""

    reports: int = 0
    amount: float = 0.0
    time_s: float = 0.0
    first_s: float = float("inf")
    last_s: float = 0.0

    def plus(self, phase: Phase) -> "Total":
        reading = phase.reading
        period_s = reading.mean_period_s() or 0.0
        return Total(
            self.reports + reading.reports,
            self.amount + phase.amount_at(float("inf")),  # as it was counted while we held the process
            self.time_s + period_s * reading.reports,
            min(self.first_s, reading.first_s - period_s),
            max(self.last_s, reading.last_s),
        )

    def loop(self) -> Loop:
        """Processes may have run one after another, or side by side."""
        span_s = self.last_s - self.first_s
        return Loop(self.reports, 0.0, min(self.time_s or span_s, span_s) / self.reports)


@dataclass
class Followed:
    number: int
    rank: int
    unit: float  # the amount that counts as an iteration: a report's, on average, when the phase was first seen
    iterations: float = 0.0


class Reports:
    def __init__(self) -> None:
        self.processes: list[ReportingProcess] = []  # by rank, then in the order in which they joined
        self._past: dict[Key, Total] = {}  # of processes that have been let go of
        self._past_mistakes = 0
        self._let_go_at = LET_GO_EVERY
        self._followed: dict[str | None, Followed] = {}
        self._next_loop = FIRST_LOOP
        self._latest: Key | None = None
        self._lead: Phase | None = None  # of the first process that is advancing

    def add(self, pid: int, memory: ReportMemory) -> None:
        if len(self.processes) >= self._let_go_at:
            self._let_go_of_past_processes()
        self.processes.append(ReportingProcess(pid, memory))
        self.processes.sort(key=lambda process: process.rank)

    def _let_go_of_past_processes(self) -> None:
        gone = [process for process in self.processes[1:] if not process.is_running()]
        self._past = self._totals(gone)
        for process in gone:
            self._past_mistakes |= process.memory.header.mistakes
            self.processes.remove(process)
        self._let_go_at = len(self.processes) + LET_GO_EVERY

    def follow(self, now_s: float) -> Progress | None:
        """Keeps to the rank and phase that it followed last, while they advance."""
        teams: defaultdict[int, list[ReportingProcess]] = defaultdict(list)
        if self._latest:
            teams[self._latest[0]] = []  # so that it comes first
        for process in self.processes:
            teams[process.rank].append(process)
        self._lead = None
        for rank, team in teams.items():
            for process in team:
                process.update()
            advancing = [phase for process in team for phase in process.advancing(now_s)]
            for phase in sorted(advancing, key=lambda phase: (rank, phase.name) != self._latest):
                followed = self._followed.get(phase.name)
                if followed and followed.rank == rank:
                    return self._progress(followed, phase, team)
                # Another rank may go at another pace, so it takes over only for good, and as a new loop.
                if not followed or not any(process.is_running() for process in teams.get(followed.rank, [])):
                    return self._progress(self._begin_to_follow(rank, phase), phase, team)
        return None

    def _begin_to_follow(self, rank: int, phase: Phase) -> Followed:
        self._next_loop += 1
        self._followed[phase.name] = Followed(self._next_loop, rank, phase.reading.amount / phase.reading.reports)
        return self._followed[phase.name]

    def _progress(self, followed: Followed, lead: Phase, team: list[ReportingProcess]) -> Progress:
        key = followed.rank, lead.name
        self._lead, self._latest = lead, key
        phases = [phase for process in team for phase in process.phases() if phase.name == key[1]]
        time_s = max(phase.reading.last_s for phase in phases)
        # Taking each at the same moment keeps workers that report in turn from looking like a changing speed.
        amount = self._past.get(key, Total()).amount + sum(phase.amount_at(time_s) for phase in phases)
        followed.iterations = max(followed.iterations, round(amount / followed.unit, 6))
        assert lead.period_s is not None
        return Progress(followed.number, followed.iterations, time_s, lead.period_s)

    def declared(self) -> tuple[str | None, tuple[Resource, ...]]:
        """Of the phase that is being followed; where that says nothing, of the first process that does."""
        phases = [process.current() for process in self.processes if not process.has_gone]
        if self._lead and self._lead.reading.is_interleaved():
            phases = []  # they are parts of an iteration, and the one that runs just now is chance
        phases = [self._lead, *phases] if self._lead else phases
        return next(((phase.name, phase.needs()) for phase in phases if phase.name or phase.needs()), (None, ()))

    def _totals(self, processes: list[ReportingProcess]) -> dict[Key, Total]:
        totals = dict(self._past)
        for process in processes:
            process.update(is_final=process.has_gone)
            for phase in process.phases():
                if phase.reading.reports:
                    key = process.rank, phase.name
                    totals[key] = totals.get(key, Total()).plus(phase)
        return totals

    def loops(self) -> list[Loop]:
        """One for each phase, from the first rank that made progress in it. An iteration is a report."""
        speakers: dict[str | None, Total] = {}
        for (_, name), total in sorted(self._totals(self.processes).items(), key=lambda item: item[0][0]):
            speakers.setdefault(name, total)
        return [loop for total in speakers.values() if (loop := total.loop()).period_s > 0]

    def notes(self) -> list[str]:
        mistakes = self._past_mistakes
        for process in self.processes:
            mistakes |= process.memory.header.mistakes
        # As one, so that the launcher's note and the engine's are the same.
        return [" ".join(text for bit, text in MISTAKES.items() if mistakes & bit)] if mistakes else []
