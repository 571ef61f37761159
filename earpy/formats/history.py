"""Turns the rows of EAR's files into entries that are not yet in the accounts.

Files overlap, and the same step may come in several layouts, with and without dates and nodes. So rows are compared
with what is known, by their job, step, node, time and power.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from earpy.core.entries import Application, NodeUsage
from earpy.core.errors import EarpyError
from earpy.core.queries import JobRecord
from earpy.formats.ear_csv_reader import FileRow
from earpy.formats.history_job import SPANNING, UNNAMED, HistoryJob, scaled_energy
from earpy.formats.lines import SPANNING_STEPS, UNDATED_SOURCE, dated
from earpy.formats.sums import product, ratio, scaled

Fate = Literal["new", "known", "differing", "summed", "empty"]
Placed = TypeVar("Placed", NodeUsage, Application)

LONGEST_PAUSE_S = 7 * 86400  # between steps of one run; after it, the id is taken to be reused
CLOCKS_APART_S = 2.0
STARTS_APART_S = 60.0
MOST_UNNAMED = 2_000_000


class Figures(NamedTuple):
    started_s: float | None
    time_s: float | None
    power_w: float | None


class History:
    def __init__(self, known: Iterable[JobRecord], undated_s: float = 0.0) -> None:
        """Rows without a date are placed at `undated_s`."""
        self.fates: Counter[Fate] = Counter()
        self._undated_s = undated_s
        self._unnamed_count = 0
        self._jobs: dict[str, list[HistoryJob]] = {}
        for record in known:
            self._jobs.setdefault(record.run.id, []).append(HistoryJob(record))

    def add(self, rows: Iterable[FileRow]) -> None:
        for row in sorted(rows, key=_precedence):
            self.fates["known" if self._is_native(row) else self._take(row, self._job_of(row))] += 1

    def records(self) -> list[JobRecord]:
        """Of what is new, newest first."""
        records = [job.record() for jobs in self._jobs.values() for job in jobs]
        records.sort(key=lambda record: (record.run.started_s, len(record.run.id), record.run.id), reverse=True)
        return [record for record in records if record.usages or record.applications or record.loops]

    def _candidates(self, row: FileRow) -> list[HistoryJob]:
        user = row.run.user
        return [job for job in self._jobs.get(row.run.id, []) if not user or job.run.user in (None, user)]

    def _is_native(self, row: FileRow) -> bool:
        """Whether earpy itself has accounted for it, as for the files of `--ear-user-db`."""
        return any(
            job.run.scheduler != "ear"
            and (row.node is None or any(row.node in nodes for nodes in job.step_nodes.values()))
            and (distance_s := _distance_s(row, job)) is not None
            and distance_s <= STARTS_APART_S
            for job in self._candidates(row)
        )

    def _job_of(self, row: FileRow) -> HistoryJob:
        fitting = [job for job in self._candidates(row) if job.run.scheduler == "ear" and _may_belong(row, job)]
        if fitting:
            job = min(fitting, key=lambda job: (_distance_s(row, job) or 0, (row.node, row.step) not in job.usages))
            names = ("user", "group", "account", "name")
            if found := {
                name: getattr(row.run, name) for name in names if getattr(row.run, name) and not getattr(job.run, name)
            }:
                job.run = replace(job.run, **found)
        else:
            jobs = self._jobs.setdefault(row.run.id, [])
            started_s = row.run.started_s or int(row.started_s or self._undated_s)
            while any(job.run.started_s == started_s for job in jobs):  # it is part of a run's key
                started_s += 1
            jobs.append(job := HistoryJob(JobRecord(number=0, run=replace(row.run, started_s=started_s))))
        job.widen(row.started_s, row.ended_s)
        return job

    def _take(self, row: FileRow, job: HistoryJob) -> Fate:
        if row.loop:
            return "new" if job.add_loop(row.loop, self._undated_s) else "known"
        if not (row.usage or row.application):
            return "empty"
        job.has_total |= row.step is None
        if row.node is None:
            return self._take_sum(row, job)
        is_summed = row.step in job.summed_steps or (None in job.summed_steps and not job.has_total)
        if is_summed and not row.node.startswith(UNNAMED) and row.node not in job.step_nodes.get(row.step, ()):
            return "summed"
        return _take_node(row, row.node, job)

    def _take_sum(self, row: FileRow, job: HistoryJob) -> Fate:
        """A sum over nodes is shared among those that no other row has named."""
        named = [node for node in job.step_nodes.get(row.step, ()) if not node.startswith(UNNAMED)]
        self._unnamed_count += row.node_count
        if self._unnamed_count > MOST_UNNAMED:
            raise EarpyError(f"The summaries stand for more than {MOST_UNNAMED:,} nodes in all. Give fewer at a time")
        batch_nodes = [node for step in SPANNING_STEPS for node in job.step_nodes.get(step, ())]
        is_counted = sum(not node.startswith(UNNAMED) for node in set(batch_nodes)) < row.node_count
        named_j = sum(usage.energy.total_j or 0.0 for node in named for usage in job.usages[node, row.step])
        fates = {
            _take_node(share, f"{UNNAMED}{number}", job, is_counted=is_counted)
            for number, share in enumerate(_shares(row, row.node_count - len(named), named_j), 1)
        }
        job.note_sums([row.step, None])
        return "new" if "new" in fates else "differing" if "differing" in fates else "known"


def _precedence(row: FileRow) -> tuple[object, ...]:
    """The rows that say most come first: totals, then those by node, with a date, by the daemon, and the longest."""
    span = 0 if row.step is None else 1 if row.step in SPANNING else 2
    order = (
        (row.started_s - (row.ended_s or 0), row.started_s) if row.started_s else (len(row.step or ""), row.step or "")
    )
    return (
        row.loop is not None,
        span > 0,
        row.node is None,
        row.started_s is None,
        span,
        row.application is not None,
        order,
    )


def _distance_s(row: FileRow, job: HistoryJob) -> float | None:
    """None if either has no date."""
    if row.started_s is None or row.ended_s is None or math.isinf(job.started_s):
        return None
    return max(0.0, job.started_s - row.ended_s, row.started_s - job.ended_s)


def _may_belong(row: FileRow, job: HistoryJob) -> bool:
    if row.run.started_s and dated(job.run.started_s):  # earpy's own files name the run
        apart_s = abs(row.run.started_s - job.run.started_s)
        return apart_s == 0 or (apart_s <= STARTS_APART_S and row.run.attempt == job.run.attempt)
    if job.spanned and row.step in SPANNING and row.usage and not row.application and row.started_s and row.ended_s:
        # A batch step at another time is a requeue.
        overlap_s = min(row.ended_s, job.spanned[1]) - max(row.started_s, job.spanned[0])
        return overlap_s > CLOCKS_APART_S or abs(row.started_s - job.spanned[0]) <= CLOCKS_APART_S
    return (_distance_s(row, job) or 0) <= LONGEST_PAUSE_S


def _shares(row: FileRow, count: int, named_j: float) -> Iterator[FileRow]:
    usage, application, share = row.usage, row.application, 1 / row.node_count
    if usage and count > 0:
        rest = max(0.0, 1 - named_j / (usage.energy.total_j or math.inf))
        least_w, most_w = product(usage.least_power_w, share), product(usage.most_power_w, share)
        energy = scaled_energy(usage.energy, rest / count, share)
        usage = replace(usage, energy=energy, least_power_w=least_w, most_power_w=most_w)
    if application:
        saved_j, margin_j = product(application.saved_j, share), product(application.saved_margin_j, share)
        metrics = scaled(application.metrics, share)
        application = replace(application, metrics=metrics, saved_j=saved_j, saved_margin_j=margin_j)
    for index in range(count):
        ranks = application and application.ranks and (application.ranks + index) // row.node_count
        yield replace(row, usage=usage, application=application and replace(application, ranks=ranks))


def _figures(entry: NodeUsage | Application, is_dated: bool) -> Figures:
    started_s = dated(entry.started_s) if is_dated else None
    if isinstance(entry, Application):
        return Figures(started_s, entry.metrics.time_s, entry.metrics.power_w)
    return Figures(started_s, entry.ended_s - entry.started_s, ratio(entry.energy.total_j, entry.energy.covered_s))


def _twin(row: FileRow, node: str, job: HistoryJob) -> Fate | None:
    """Whether the job has this row already."""
    usages = job.usages.get((node, row.step), [])
    is_dated = row.started_s is not None and all(usage.energy.source != UNDATED_SOURCE for usage in usages)
    entry = row.application or row.usage
    assert entry
    ours, differs = _figures(entry, is_dated), False
    for other in job.applications.get((node, row.step), []) if row.application else usages:
        theirs = _figures(other, is_dated)
        apart_s = abs(ours.started_s - theirs.started_s) if ours.started_s and theirs.started_s else None
        numbers = {getattr(entry, "application", 0), getattr(other, "application", 0)}
        if (apart_s or 0) > CLOCKS_APART_S or len(numbers - {0}) > 1:
            continue
        if all(
            math.isclose(one or 0, two or 0, rel_tol=1e-6, abs_tol=1e-5)
            for one, two in zip(ours[1:], theirs[1:], strict=True)
        ):
            return "known"
        is_as_long = math.isclose(ours.time_s or 0, theirs.time_s or 0, rel_tol=0.02)
        if is_as_long and len(numbers) == 1 and (apart_s is not None or (ours.time_s == theirs.time_s)):
            _check_powers(row, node, ours.power_w, theirs.power_w)
            differs = True
    return "differing" if differs else None


def _check_powers(row: FileRow, node: str, ours_w: float | None, theirs_w: float | None) -> None:
    if ours_w and theirs_w and not 2 / 3 < ours_w / theirs_w < 3 / 2:
        raise EarpyError(
            f"{row.path}, line {row.line}: step {row.run.id}.{row.step} has {ours_w:.0f} W on {node}, but another line "
            f"has given it {theirs_w:.0f} W. EAR's `eacct -c` without -l puts the sum of all nodes under the first "
            "one's name: use such a file or the nodes' own lines, and not both"
        )


def _take_node(row: FileRow, node: str, job: HistoryJob, *, is_counted: bool = True) -> Fate:
    if fate := _twin(row, node, job):
        return fate
    shift_s = 0.0 if row.started_s else job.next_start_s(node, row.step)

    def placed(entry: Placed) -> Placed:
        return replace(entry, node=node, started_s=entry.started_s + shift_s, ended_s=entry.ended_s + shift_s)

    if row.application:
        job.add_application(placed(row.application))
    is_new = row.usage and job.add_usage(placed(row.usage), is_counted=is_counted)
    return "new" if is_new or row.application else "known"
