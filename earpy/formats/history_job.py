"""One imported run, which takes rows in any order and keeps each second of each node once."""

import bisect
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from earpy.core.entries import Application, Energy, LoopSample, NodeUsage, Run
from earpy.core.queries import JobRecord
from earpy.formats.lines import SPANNING_STEPS, UNDATED_SOURCE, dated
from earpy.formats.sums import product

Imported = TypeVar("Imported", NodeUsage, Application, LoopSample)
Span = tuple[float, float]

ROUNDING_S = 1.0  # EAR's dates are whole seconds
UNNAMED = "unnamed-"  # and a number: the nodes among which a sum is shared
SPANNING = (None, *SPANNING_STEPS)


class Spans:
    """The times that are taken."""

    def __init__(self) -> None:
        self._edges: list[float] = []  # a start, an end, a start...

    def take(self, usage: NodeUsage) -> None:
        low, high = bisect.bisect_left(self._edges, usage.started_s), bisect.bisect_right(self._edges, usage.ended_s)
        self._edges[low:high] = [usage.started_s] * (low % 2 == 0) + [usage.ended_s] * (high % 2 == 0)

    def free(self, usage: NodeUsage) -> list[Span]:
        """The parts of a usage that are not, without those that only the rounding of dates makes."""
        start_s, end_s = usage.started_s, usage.ended_s
        low = bisect.bisect_right(self._edges, start_s)
        edges = [start_s, *self._edges[low : bisect.bisect_left(self._edges, end_s)], end_s]
        gaps = list(zip(edges[low % 2 :: 2], edges[low % 2 + 1 :: 2], strict=False))
        free_s = sum(end - start for start, end in gaps)
        if gaps and end_s - start_s - free_s <= min(ROUNDING_S, free_s):
            return [(start_s, end_s)]
        return gaps if free_s >= ROUNDING_S else []


def scaled_energy(energy: Energy, factor: float, time_factor: float) -> Energy:
    parts = {name: product(getattr(energy, name), factor) for name in ("total_j", "cpu_j", "dram_j", "gpu_j")}
    return replace(energy, covered_s=energy.covered_s * time_factor, **parts)


def part_of(usage: NodeUsage, span: Span, factor: float = 1.0) -> NodeUsage:
    if span == (usage.started_s, usage.ended_s) and factor == 1:
        return usage
    share = (span[1] - span[0]) / (usage.ended_s - usage.started_s)
    return replace(usage, started_s=span[0], ended_s=span[1], energy=scaled_energy(usage.energy, share * factor, share))


class HistoryJob:
    def __init__(self, record: JobRecord) -> None:
        self.run: Run = record.run
        self.new = JobRecord(number=record.number, run=record.run)
        self.usages: dict[tuple[str, str | None], list[NodeUsage]] = {}  # both by node and step
        self.applications: dict[tuple[str, str | None], list[Application]] = {}
        self.step_nodes: dict[str | None, set[str]] = {}
        self.started_s, self.ended_s = math.inf, -math.inf  # of what has a date
        self.spanned: Span | None = None  # the time of its batch step
        self.has_total = False  # earpy's own files give it, and then no step adds to it
        self.summed_steps: set[str | None] = set()  # another node's line would count a part of these twice
        self._taken: dict[tuple[str, str | None], Spans] = defaultdict(Spans)
        self._last_step_ended_s: dict[str, float] = {}
        self._loops = {(loop.node, loop.id) for loop in record.loops}
        for usage in record.usages:
            self._keep(usage)
        for application in record.applications:
            self.applications.setdefault((application.node, application.step), []).append(application)
        for loop in record.loops:
            self.widen(loop.time_s, loop.time_s)
        self.note_sums(self.step_nodes)

    def note_sums(self, steps: Iterable[str | None]) -> None:
        self.summed_steps.update(step for step in steps if f"{UNNAMED}1" in self.step_nodes.get(step, ()))

    def widen(self, started_s: float | None, ended_s: float | None) -> None:
        if started_s and ended_s and dated(started_s):
            self.started_s, self.ended_s = min(self.started_s, started_s), max(self.ended_s, ended_s)

    def next_start_s(self, node: str, step: str | None) -> float:
        """For a row without a date. Steps are laid end to end, and the batch step around them."""
        if step not in SPANNING:
            return self._last_step_ended_s.get(node, self.run.started_s)
        return max((usage.ended_s for usage in self.usages.get((node, step), [])), default=self.run.started_s)

    def add_usage(self, usage: NodeUsage, *, is_counted: bool = True) -> bool:
        """Whether any of it was new. The job's total gets the part that no other step covers."""
        spans = self._taken[usage.node, usage.step].free(usage)
        if usage.step is None:
            for part in self._uncounted_parts(usage):
                self._add(part)
            return bool(spans)
        for piece in [part_of(usage, span) for span in spans]:
            self._add(piece)
            if is_counted and not self.has_total:
                for part in self._uncounted_parts(piece):
                    self._add(replace(part, step=None, step_name=None))
        return bool(spans)

    def _uncounted_parts(self, usage: NodeUsage) -> list[NodeUsage]:
        gaps = self._taken[usage.node, None].free(usage)
        if usage.step not in SPANNING or not usage.energy.total_j or not gaps:
            return [part_of(usage, gap) for gap in gaps]
        # Its energy includes that of the steps that came first, so the gaps get the rest.
        counted_j = sum(
            whole.energy.total_j or 0.0
            for whole in self.usages.get((usage.node, None), [])
            if usage.started_s <= (whole.started_s + whole.ended_s) / 2 <= usage.ended_s
            or (whole.energy.source == UNDATED_SOURCE != usage.energy.source)
        )
        if not counted_j:
            return [part_of(usage, gap) for gap in gaps]
        free_share = sum(end - start for start, end in gaps) / (usage.ended_s - usage.started_s or math.inf)
        rest = max(0.0, 1 - counted_j / usage.energy.total_j)
        return [part_of(usage, gap, rest / free_share) for gap in gaps if free_share]

    def add_application(self, application: Application) -> None:
        others = self.applications.setdefault((application.node, application.step), [])
        numbers, number = {other.application for other in others}, application.application
        while number in numbers:  # the older layouts do not number a step's programs
            number += 1
        others.append(self._named(replace(application, application=number), number))
        self.new.applications.append(others[-1])

    def add_loop(self, loop: LoopSample, offset_s: float) -> bool:
        figures = (
            loop.time_s,
            loop.metrics.time_s,
            loop.metrics.power_w,
            None if dated(loop.time_s) else loop.iterations,
        )
        loop = self._named(loop, [round(figure or 0.0, 4) for figure in figures])
        if is_new := (loop.node, loop.id) not in self._loops:
            self._loops.add((loop.node, loop.id))
            self.new.loops.append(loop if dated(loop.time_s) else replace(loop, time_s=loop.time_s + offset_s))
        return is_new

    def record(self) -> JobRecord:
        """The new entries, with all that is now known of their run."""

        def stamped(entries: list[Imported]) -> list[Imported]:
            return [entry if entry.run is self.run else replace(entry, run=self.run) for entry in entries]

        usages, applications, loops = stamped(self.new.usages), stamped(self.new.applications), stamped(self.new.loops)
        return replace(self.new, run=self.run, usages=usages, applications=applications, loops=loops)

    def _named(self, entry: Imported, mark: object) -> Imported:
        """The same row gets the same id, also in two imports at the same time."""
        identity = repr((type(entry).__name__, self.run.id, self.run.started_s, entry.step, mark))
        return replace(
            entry, run=self.run, id=int.from_bytes(hashlib.blake2b(identity.encode(), digest_size=8).digest()) >> 1
        )

    def _add(self, usage: NodeUsage) -> None:
        self.new.usages.append(self._named(usage, (float(usage.started_s), float(usage.ended_s))))
        self._keep(usage)

    def _keep(self, usage: NodeUsage) -> None:
        node, step = usage.node, usage.step
        self.usages.setdefault((node, step), []).append(usage)
        self.step_nodes.setdefault(step, set()).add(node)
        self._taken[node, step].take(usage)
        if step not in SPANNING:
            self._last_step_ended_s[node] = max(self._last_step_ended_s.get(node, 0.0), usage.ended_s)
        if usage.energy.source != UNDATED_SOURCE and dated(usage.started_s):
            self.widen(usage.started_s, usage.ended_s)
            if step in SPANNING_STEPS and (node, step) not in self.applications:
                started_s, ended_s = self.spanned or (usage.started_s, usage.ended_s)
                self.spanned = min(started_s, usage.started_s), max(ended_s, usage.ended_s)
