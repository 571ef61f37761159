"""Writes runs, and keeps the sums over them in step: each change takes the old row out and puts the new one in."""

from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, delete, select

from earpy.store import bulk
from earpy.store.runs import Draft, RunRow
from earpy.store.schema import AMOUNTS, COUNTED_KINDS, OWNERSHIP, entries, runs, totals
from earpy.store.values import digest

amounts_of, ownership_of = attrgetter(*AMOUNTS), attrgetter(*OWNERSHIP)
NOTHING = (None,) * len(AMOUNTS)
TotalRow = msgspec.defstruct("TotalRow", [str(column.name) for column in totals.columns], gc=False)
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
    rows = {draft.row.number: draft.row for draft in drafts}
    for row in rows.values():
        for name in AMOUNTS:
            setattr(row, name, None)
    counted = entries.c["run", "kind", "started_s", "ended_s", "joules", "apportioned_j", "covered_s", "quality"]
    statement = select(*counted).where(entries.c.kind.in_(COUNTED_KINDS))
    for entry in bulk.select_among(connection, statement, entries.c.run, rows):
        rows[entry.run].count(entry)
