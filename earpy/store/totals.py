"""Writes runs, and keeps the sums over them in step: each change takes the old row out and puts the new one in."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, delete, select, update

from earpy.store import bulk
from earpy.store.runs import Draft, RunRow
from earpy.store.schema import AMOUNTS, OWNERSHIP, USAGE_KINDS, Kind, entries, runs, totals
from earpy.store.values import digest

amounts_of, ownership_of = attrgetter(*AMOUNTS), attrgetter(*OWNERSHIP)
NOTHING = (None,) * len(AMOUNTS)
TotalRow = msgspec.defstruct("TotalRow", [str(column.name) for column in totals.columns], gc=False)
COUNTED_COLUMNS = entries.c[
    "number", "run", "node", "id", "kind", "started_s", "ended_s", "joules", "covered_s", "quality"
]
DELETE_EMPTY = delete(totals).where(
    totals.c.period == bindparam("its_period"), totals.c.digest == bindparam("its_digest"), totals.c.runs == 0
)


def save_runs(connection: Connection, kept: Collection[Draft], dropped: Collection[Draft] = ()) -> None:
    new_rows = [draft.finish() for draft in kept]
    bulk.insert(connection, runs, new_rows, replacing=RunRow.__struct_fields__[1:])
    for numbers in bulk.chunks(draft.stored.number for draft in dropped if draft.stored):
        connection.execute(delete(runs).where(runs.c.number.in_(numbers)))
    change_totals(connection, [draft.stored for draft in (*kept, *dropped) if draft.stored], new_rows)


def change_totals(connection: Connection, old_rows: Iterable[RunRow], new_rows: Iterable[RunRow]) -> None:
    changes: dict[tuple[Any, ...], list[Any]] = {}
    for sign, rows in ((-1, old_rows), (1, new_rows)):
        for row in rows:
            if (amounts := amounts_of(row)) == NOTHING:
                continue
            # Runs are summed only with those that know the same amounts, so an unknown one never turns into zero.
            key = (row.period, ownership_of(row), *[value is None for value in amounts])
            change = [sign, *[value and sign * value for value in amounts]]
            if earlier := changes.get(key):
                change = [None if one is None else one + other for one, other in zip(earlier, change, strict=True)]
            changes[key] = change
    sums: list[Any] = [
        TotalRow(key[0], total_digest(key[1:]), *key[1], *change) for key, change in changes.items() if any(change)
    ]
    bulk.insert(connection, totals, sums, adding=("runs", *AMOUNTS))
    if shrunk := [{"its_period": row.period, "its_digest": row.digest} for row in sums if row.runs < 0]:
        connection.execute(DELETE_EMPTY, shrunk)


def total_digest(key: tuple[Any, ...]) -> int:
    return int.from_bytes(digest(msgspec.json.encode(key).decode()), signed=True)


def recount(connection: Connection, drafts: Collection[Draft]) -> None:
    """Takes the runs' totals afresh from their stored entries."""
    found = defaultdict(list)
    statement = select(*COUNTED_COLUMNS).where(entries.c.kind <= Kind.APPLICATION.value)
    for entry in bulk.select_among(connection, statement, entries.c.run, [draft.row.number for draft in drafts]):
        found[entry.run].append(Counted(*entry))
    changed: dict[int, list[int]] = defaultdict(list)
    for draft in drafts:
        its_entries = found[draft.row.number]
        if draft.run.scheduler == "ear":
            for entry in choose_steps(its_entries):
                changed[entry.kind].append(entry.number)
        for name in AMOUNTS:
            setattr(draft.row, name, None)
        for entry in its_entries:
            draft.row.count(entry)
    for kind, numbers in changed.items():
        for chunk in bulk.chunks(numbers):
            connection.execute(update(entries).where(entries.c.number.in_(chunk)).values(kind=kind))


Counted: Any = msgspec.defstruct("Counted", [str(column.name) for column in COUNTED_COLUMNS], gc=False)


def choose_steps(run_entries: list[Any]) -> list[Any]:
    """EAR records steps alone, and they overlap. Marks those that stand for the job, and returns what it changed.

    On each node the longest go first, and one that lies mostly inside those does not count.
    """
    by_node = defaultdict(list)
    for entry in run_entries:
        if entry.kind in USAGE_KINDS:
            by_node[entry.node].append(entry)
    changed = []
    for usages in by_node.values():
        has_whole_job = any(usage.kind == Kind.JOB for usage in usages)
        counted: list[tuple[float, float]] = []
        usages.sort(key=lambda usage: (usage.joules is None, usage.started_s - usage.ended_s, usage.id))
        for usage in usages:
            if usage.kind == Kind.JOB:
                continue
            counts = not has_whole_job and claim(counted, usage.started_s, usage.ended_s)
            if usage.kind != (kind := Kind.COUNTED_STEP.value if counts else Kind.STEP.value):
                usage.kind = kind
                changed.append(usage)
    return changed


def claim(spans: list[tuple[float, float]], started_s: float, ended_s: float) -> bool:
    """Adds the span to the sorted ones, unless most of it is taken. None is shorter, so only neighbours overlap it."""
    place = bisect.bisect(spans, (started_s, ended_s))
    neighbours = spans[max(place - 1, 0) : place + 1]
    taken_s = sum(max(min(end_s, ended_s) - max(start_s, started_s), 0) for start_s, end_s in neighbours)
    if taken_s > (ended_s - started_s) / 2 or any(
        start_s < started_s <= ended_s < end_s for start_s, end_s in neighbours
    ):
        return False
    spans.insert(place, (started_s, ended_s))
    return True
