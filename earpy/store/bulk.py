"""Many rows in a statement. SQLAlchemy's own handling of each row would take more time than the database does."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Column, Connection, Row, Select, Table

Item = TypeVar("Item")

ROWS_PER_STATEMENT = 2000
VALUES_PER_LIST = 900  # from 1000, MariaDB turns a list into a subquery


def chunks(items: Iterable[Item], size: int = VALUES_PER_LIST) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def select_among(
    connection: Connection, statement: Select[Any], column: Column[Any], values: Iterable[Any]
) -> Iterator[Row[Any]]:
    for chunk in chunks(values):
        yield from connection.execute(statement.where(column.in_(chunk))).all()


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
    backend, fields = connection.dialect.name, rows[0].__struct_fields__
    offered = "VALUES({})" if backend == "mysql" else "excluded.{}"
    changes = ", ".join(
        [f"{name} = {offered.format(name)}" for name in replacing]
        + [f"{name} = {table.name}.{name} + {offered.format(name)}" for name in adding]
    )
    target = f"INTO {table.name} ({', '.join(fields)})"
    key = ", ".join(column.name for column in table.primary_key)
    conflict = f"ON CONFLICT ({key}) DO UPDATE SET {changes}" if changes else "ON CONFLICT DO NOTHING"
    if backend == "postgresql":
        source = f"SELECT {', '.join(fields)} FROM json_populate_recordset(NULL::{table.name}, %s::json)"
        statement = f"INSERT {target} {source} {conflict}"
    elif backend == "sqlite":
        statement = f"INSERT {target} VALUES ({', '.join('?' * len(fields))}) {conflict}"
    else:
        target += f" VALUES ({', '.join(['%s'] * len(fields))})"
        statement = f"INSERT {target} ON DUPLICATE KEY UPDATE {changes}" if changes else f"INSERT IGNORE {target}"
    count = 0
    for chunk in chunks(rows, ROWS_PER_STATEMENT):
        values: Any = (
            (msgspec.json.encode(chunk).decode(),)
            if backend == "postgresql"
            else list(map(msgspec.structs.astuple, chunk))
        )
        count += connection.exec_driver_sql(statement, values, {"preserve_rowcount": True}).rowcount
    return count
