"""Reads any number of rows a page at a time. A slow reader holds neither a connection nor a snapshot."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Column, or_

from earpy.core.errors import EarpyError
from earpy.core.queries import Query
from earpy.store.bulk import AnyRow, AnySelect
from earpy.store.connections import Database
from earpy.store.values import LAST_S, moment

PAGE_ROWS = 2000
END_S = LAST_S + 2  # after everything


def time_range(query: Query) -> tuple[float, float]:
    """It includes its start, but not its end."""
    since_s = 0.0 if query.since_s is None else query.since_s
    until_s = math.inf if query.until_s is None else query.until_s
    if not since_s <= until_s and (query.since_s is not None or math.isnan(until_s)):
        raise EarpyError("The time asked for must not end before it starts.")
    return moment(max(since_s, 0.0), END_S), moment(max(until_s, 0.0), END_S)


def fetch(database: Database, statement: AnySelect) -> Sequence[AnyRow]:
    return database.read(lambda connection: connection.execute(statement).all())


def in_order(
    database: Database,
    statements: Sequence[AnySelect],
    first: Column[Any],
    second: Column[Any],
    *,
    descending: bool = False,
    page_rows: int = PAGE_ROWS,
) -> Iterator[AnyRow]:
    """By two columns that are unique together. Each statement can follow an index, where their union would sort."""

    def pages(statement: AnySelect) -> Iterator[AnyRow]:
        order = (first.desc(), second.desc()) if descending else (first, second)
        page = statement = statement.order_by(*order).limit(page_rows)
        while True:
            rows = fetch(database, page)
            yield from rows
            if len(rows) < page_rows:
                return
            one, two = position(rows[-1])
            if descending:
                page = statement.where(first <= one, or_(first < one, second < two))
            else:
                page = statement.where(first >= one, or_(first > one, second > two))

    def position(row: AnyRow) -> tuple[Any, Any]:
        return getattr(row, first.name), getattr(row, second.name)

    return heapq.merge(*map(pages, statements), key=position, reverse=descending)
