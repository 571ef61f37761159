"""Many rows in a statement. SQLAlchemy's own handling of each row would take more time than the database does."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec.structs import astuple
from sqlalchemy import Column, Connection, Row, Select, Table, bindparam, func
from sqlalchemy.types import NullType

Item = TypeVar("Item")
AnySelect: TypeAlias = "Select[*tuple[Any, ...]]"
AnyRow: TypeAlias = "Row[*tuple[Any, ...]]"

ROWS_PER_STATEMENT = 2000
CHARACTERS_PER_STATEMENT = 500_000  # well within max_allowed_packet
VALUES_PER_LIST = 900  # from 1000, MariaDB turns a list into a subquery


def chunks(items: Iterable[Item], size: int = VALUES_PER_LIST) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def select_among(
    connection: Connection, statement: AnySelect, column: Column[Any], values: Iterable[Any]
) -> Iterator[AnyRow]:
    has_arrays = connection.dialect.name == "postgresql"
    for chunk in chunks(values):
        is_among = column == func.any(bindparam(None, chunk, NullType())) if has_arrays else column.in_(chunk)
        yield from connection.execute(statement.where(is_among)).all()


def insert(
    connection: Connection,
    table: Table,
    rows: Sequence[msgspec.Struct],
    *,
    replacing: Sequence[str] = (),
    adding: Sequence[str] = (),
) -> int:
    """A row's fields are named as the columns. One whose key is taken changes only the columns named here.

    With none named, returns how many rows were new.
    """
    if not rows:
        return 0
    backend, fields = connection.dialect.name, ", ".join(rows[0].__struct_fields__)
    offered = "VALUES({})" if backend == "mysql" else "excluded.{}"
    changes = ", ".join(
        [f"{name} = {offered.format(name)}" for name in replacing]
        + [f"{name} = {table.name}.{name} + {offered.format(name)}" for name in adding]
    )
    target = f"INTO {table.name} ({fields})"
    key = ", ".join(column.name for column in table.primary_key)
    conflict = f"ON CONFLICT ({key}) DO UPDATE SET {changes}" if changes else "ON CONFLICT DO NOTHING"
    calls: Iterable[tuple[str, Any]]
    if backend == "postgresql":
        source = f"SELECT {fields} FROM json_populate_recordset(NULL::{table.name}, %s::text::json)"
        texts = (msgspec.json.encode(chunk).decode() for chunk in chunks(rows, ROWS_PER_STATEMENT))
        calls = ((f"INSERT {target} {source} {conflict}", (text,)) for text in texts)
    elif backend == "sqlite":
        places = ", ".join("?" * len(rows[0].__struct_fields__))
        calls = [(f"INSERT {target} VALUES ({places}) {conflict}", list(map(astuple, rows)))]
    else:
        verb, conflict = ("INSERT", f"ON DUPLICATE KEY UPDATE {changes}") if changes else ("INSERT IGNORE", "")
        calls = ((f"{verb} {target} VALUES {values} {conflict}", None) for values in mariadb_values(rows))
    options = {"preserve_rowcount": True, "no_parameters": backend == "mysql"}
    return sum(connection.exec_driver_sql(statement, values, options).rowcount for statement, values in calls)


def mariadb_values(rows: Sequence[msgspec.Struct]) -> Iterator[str]:
    """As PyMySQL would write them, without its four calls for each value."""
    from pymysql.converters import escape_string

    quoted = functools.cache(lambda text: f"'{escape_string(text)}'")
    tuples: list[str] = []
    size = 0
    for row in rows:
        values = ["NULL" if one is None else quoted(one) if isinstance(one, str) else repr(one) for one in astuple(row)]
        tuples.append(f"({','.join(values)})")
        size += len(tuples[-1])
        if size > CHARACTERS_PER_STATEMENT or row is rows[-1]:
            yield ",".join(tuples)
            tuples, size = [], 0
