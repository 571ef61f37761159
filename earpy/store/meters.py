"""What is kept for each node: the sums of its meter by hour and by day, and which times they cover."""

from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import Connection, select, update

from earpy.store import bulk
from earpy.store.entry_rows import JOB, EntryRow
from earpy.store.schema import DAY_S, HOUR_S, POWER_KINDS, USAGE_KINDS, meters, nodes, state

Span = tuple[float, float]

LEAST_GAP_S = 0.1
MOST_SPANS = 200
decode_spans = msgspec.json.Decoder(list[Span]).decode


class NodeRow(msgspec.Struct, gc=False):
    name: str
    island: str | None = None
    metered_since_s: float | None = None
    pruned_until_s: float | None = None
    unmetered_since_s: float | None = None  # these two bound the jobs that ran before the meter did
    unmetered_until_s: float | None = None
    pruned_spans: str | None = None  # as JSON, the times whose power is in the sums alone

    def note_pruned(self, periods: Iterable[Span]) -> None:
        """Periods follow each other without a gap, so they make one span for each run of the daemon."""
        spans: list[Span] = []
        for started_s, ended_s in sorted([*decode_spans(self.pruned_spans or "[]"), *periods]):
            if spans and started_s <= spans[-1][1] + LEAST_GAP_S:
                spans[-1] = (spans[-1][0], max(spans[-1][1], ended_s))
            else:
                spans.append((started_s, ended_s))
        if len(spans) > MOST_SPANS:
            spans = [(spans[0][0], spans[-MOST_SPANS][1]), *spans[1 - MOST_SPANS :]]
        self.pruned_until_s, self.pruned_spans = spans[-1][1], msgspec.json.encode(spans).decode()


class MeterRow(msgspec.Struct, gc=False):
    length_s: int
    started_s: int
    node: str
    island: str
    quality: int
    node_s: float = 0.0
    covered_s: float = 0.0
    joules: float | None = None
    idle_j: float | None = None


class KnownNodes:
    """The nodes' rows, which rarely change, as last read. Only the writer whose turn it is uses them."""

    def __init__(self) -> None:
        self.changes = -1
        self.rows: dict[str, tuple[Any, ...]] = {}

    def look_up(self, connection: Connection, changes: int, names: set[str]) -> dict[str, tuple[Any, ...]]:
        if changes != self.changes:
            self.changes, self.rows = changes, {}
        unknown = [name for name in names if name not in self.rows]
        self.rows |= {row[0]: tuple(row) for row in bulk.select_among(connection, select(nodes), nodes.c.name, unknown)}
        return self.rows


def save_nodes(connection: Connection, changed: list[NodeRow]) -> None:
    if changed:
        bulk.insert(connection, nodes, changed, replacing=NodeRow.__struct_fields__[1:])
        connection.execute(update(state).values(node_changes=state.c.node_changes + 1))


class Nodes:
    """The nodes of one transaction."""

    def __init__(self, connection: Connection, known: KnownNodes, changes: int, rows: Iterable[EntryRow]) -> None:
        self.connection = connection
        names = {row.node for row in rows if row.kind in POWER_KINDS or row.kind in USAGE_KINDS}
        self.stored = known.look_up(connection, changes, names)
        self.nodes = {name: NodeRow(*self.stored.get(name, (name,))) for name in names}

    def was_pruned(self, row: EntryRow) -> bool:
        """Such a period is still in the sums, though its id is gone."""
        if row.kind not in POWER_KINDS or row.ended_s > ((node := self.nodes[row.node]).pruned_until_s or -1):
            return False
        spans = decode_spans(node.pruned_spans or "[]")
        return any(since_s <= row.started_s and row.ended_s <= until_s for since_s, until_s in spans)

    def take(self, rows: list[EntryRow]) -> None:
        sums: dict[tuple[Any, ...], MeterRow] = {}
        for row in rows:
            if (node := self.nodes.get(row.node)) is None:
                continue
            node.island = row.island or node.island
            is_early = node.metered_since_s is None or row.started_s < node.metered_since_s
            if row.kind in POWER_KINDS:
                spread(row, HOUR_S, sums)
                spread(row, DAY_S, sums)
                if is_early:
                    node.metered_since_s = row.started_s
            elif is_early and row.kind == JOB:
                if node.unmetered_since_s is None or row.started_s < node.unmetered_since_s:
                    node.unmetered_since_s = row.started_s
                node.unmetered_until_s = max(node.unmetered_until_s or 0, (row.ended_s // DAY_S + 1) * DAY_S)
        changed = [node for name, node in self.nodes.items() if msgspec.structs.astuple(node) != self.stored.get(name)]
        save_nodes(self.connection, changed)
        bulk.insert(self.connection, meters, list(sums.values()), adding=("node_s", "covered_s", "joules", "idle_j"))


def spread(row: EntryRow, length_s: int, sums: dict[tuple[Any, ...], MeterRow]) -> None:
    duration_s = row.ended_s - row.started_s
    started_s = int(row.started_s // length_s) * length_s
    while True:
        part_s = min(row.ended_s, started_s + length_s) - max(row.started_s, started_s)
        share = part_s / duration_s if duration_s else 1.0
        key = (length_s, started_s, row.node, row.island or "", -1 if row.quality is None else row.quality)
        if (total := sums.get(key)) is None:
            total = sums[key] = MeterRow(*key)
        total.node_s += part_s
        if row.joules is not None:
            total.covered_s += share * (row.covered_s or 0.0)
            total.joules = (total.joules or 0.0) + share * row.joules
            total.idle_j = (total.idle_j or 0.0) + share * (row.idle_j or 0.0)
        started_s += length_s
        if started_s >= row.ended_s:
            return
