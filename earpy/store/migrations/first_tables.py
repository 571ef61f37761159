"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic.operations import Operations
from sqlalchemy.dialects import mysql, postgresql

BINARY = "utf8mb4_nopad_bin"
TYPES: dict[str, Any] = {
    "label": sa.Text()
    .with_variant(postgresql.TEXT(collation="C"), "postgresql")
    .with_variant(mysql.VARCHAR(255, collation=BINARY), "mysql"),
    "text": sa.Text().with_variant(mysql.MEDIUMTEXT(collation=BINARY), "mysql"),
    "row": sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
    "big": sa.BigInteger(),
    "int": sa.Integer(),
    "small": sa.SmallInteger(),
    "real": sa.Double(),
}
OWNERSHIP = "owner:label? user_name:label? account:label? group_name:label? tag:label?"
AMOUNTS = (
    "node_s:real? covered_s:real? measured_j:real? estimated_j:real? simulated_j:real? unlabelled_j:real? "
    "apportioned_j:real? saved_j:real?"
)
# The key, then the other columns. Those with a question mark may be NULL.
TABLES = {
    "state": ("id:int", "last_number:big node_changes:big longest_run_s:real"),
    "entries": (
        "number:row",
        "node:label id:big kind:small run:big? step:label? started_s:real ended_s:real joules:real? idle_j:real? "
        "apportioned_j:real? covered_s:real? quality:small? island:label? body:text",
    ),
    "runs": (
        "number:row",
        f"id:label alias:label? family:label? {OWNERSHIP} started_s:big period:big entries:big first_s:real "
        f"last_s:real {AMOUNTS} marks:text body:text",
    ),
    "totals": ("period:big digest:big", f"{OWNERSHIP} runs:big {AMOUNTS}"),
    "nodes": (
        "name:label",
        "island:label? metered_since_s:real? pruned_until_s:real? unmetered_since_s:real? unmetered_until_s:real? "
        "pruned_spans:text?",
    ),
    "meters": (
        "length_s:int started_s:big node:label island:label quality:small",
        "node_s:real covered_s:real joules:real? idle_j:real?",
    ),
}
INDEXES = {
    "entries": {"identity": "node id", "run": "run kind number", "time": "kind ended_s"},
    "runs": {
        "id": "id",
        "family": "family",
        "owner": "owner started_s number",
        "user": "user_name started_s number",
        "start": "started_s number",
        "period": "period",
    },
}
# Rows, then rows for each value of an index's columns. SQLite gathers no statistics by itself, and without these it
# takes an entry's kind for a narrower search than its run.
SQLITE_STATISTICS = {
    "entries_identity": "10000000 10000 1",
    "entries_run": "10000000 30 10 1",
    "entries_time": "10000000 2000000 2",
    "runs_id": "500000 1",
    "runs_family": "500000 10",
    "runs_owner": "500000 500 2 1",
    "runs_user": "500000 500 2 1",
    "runs_start": "500000 2 1",
    "runs_period": "500000 500",
}


def columns(words: str, is_key: bool) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, TYPES[type_.rstrip("?")], primary_key=is_key, autoincrement=False, nullable="?" in type_)
        for name, type_ in (word.split(":") for word in words.split())
    ]


def upgrade(op: Operations) -> None:
    for table, (key, others) in TABLES.items():
        parts = [*columns(key, True), *columns(others, False)]
        op.create_table(f"earpy_{table}", *parts, if_not_exists=True, mysql_engine="InnoDB", mysql_row_format="DYNAMIC")
        for name, fields in INDEXES.get(table, {}).items():
            is_unique = name == "identity"
            op.create_index(
                f"earpy_{table}_{name}", f"earpy_{table}", fields.split(), unique=is_unique, if_not_exists=True
            )
    if op.get_bind().dialect.name == "sqlite":
        op.execute("ANALYZE earpy_state")  # which creates the table
        for name, sizes in SQLITE_STATISTICS.items():
            op.execute(f"INSERT INTO sqlite_stat1 VALUES ('earpy_{name.split('_')[0]}', 'earpy_{name}', '{sizes}')")
    op.execute("DELETE FROM earpy_state")
    op.execute("INSERT INTO earpy_state VALUES (1, 0, 0, 0)")
