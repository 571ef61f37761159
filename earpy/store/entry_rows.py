"""An entry as a row: columns for what is searched or added up, and the whole of it as JSON."""

from typing import Any, get_args

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from earpy.core.entries import AnyEntry, Application, Choice, Event, LoopSample, NodePower, NodeUsage, Run
from earpy.store.schema import DAY_S, HOUR_S, QUALITIES, Kind
from earpy.store.values import LONGEST_TEXT, MOST_J, amount, label, moment, repaired

LONGEST_PERIOD_S = 31 * DAY_S  # a clock that jumped must not make sums for every hour since 1970
ENTRY_TYPES = {type_.__name__: type_ for type_ in get_args(AnyEntry)}
INSTANT_KINDS = {LoopSample: Kind.LOOP.value, Choice: Kind.CHOICE.value, Event: Kind.EVENT.value}
QUALITY_NUMBERS = {quality: number for number, quality in enumerate(QUALITIES)}
JOB, STEP, APPLICATION = Kind.JOB.value, Kind.STEP.value, Kind.APPLICATION.value  # drivers want plain integers
encode = msgspec.json.Encoder().encode


class EntryRow(msgspec.Struct, gc=False):
    node: str
    id: int
    kind: int
    started_s: float
    ended_s: float
    step: str | None = None
    joules: float | None = None
    idle_j: float | None = None
    apportioned_j: float | None = None
    covered_s: float | None = None
    quality: int | None = None
    island: str | None = None
    body: str = ""
    run: int | None = None
    number: int = 0


def to_json(value: msgspec.Struct) -> str:
    try:
        text = encode(value)
        if len(text) <= LONGEST_TEXT and b":null" not in text:  # which is what becomes of NaN
            return text.decode()
    except UnicodeEncodeError:
        pass
    return encode(repaired(msgspec.to_builtins(value))).decode()


def to_row(entry: AnyEntry) -> EntryRow:
    node, id_ = label(entry.node), entry.id % 2**63
    omitted: dict[str, Any] = {"node": UNSET, "id": UNSET}
    if isinstance(entry, NodeUsage | NodePower | Application):
        started_s = moment(entry.started_s, moment(entry.ended_s))
        ended_s = max(moment(entry.ended_s), started_s)
        row = EntryRow(node, id_, APPLICATION, started_s, ended_s)
        if started_s != entry.started_s or ended_s != entry.ended_s:
            entry = replace(entry, started_s=started_s, ended_s=ended_s)
        if isinstance(entry, Application):
            row.joules = amount(entry.saved_j, -MOST_J)
            if row.joules is None:
                omitted["saved_j"] = None
        else:
            take_energy(row, entry)
            if row.joules is None:
                omitted["energy"] = replace(entry.energy, total_j=None)
    else:
        time_s = moment(entry.time_s)
        row = EntryRow(node, id_, INSTANT_KINDS[type(entry)], time_s, time_s)
        omitted["time_s"] = time_s
    if not isinstance(entry, NodePower):
        omitted["run"] = UNSET
        if entry.step is not None:
            row.step = label(entry.step)
    row.body = to_json(replace(entry, **omitted))
    return row


def take_energy(row: EntryRow, entry: NodeUsage | NodePower) -> None:
    energy = entry.energy
    row.joules = amount(energy.total_j)
    if isinstance(entry, NodeUsage):
        row.kind = JOB if entry.step is None else STEP
        row.apportioned_j = row.joules if energy.is_apportioned else None
    else:
        row.started_s = max(row.started_s, row.ended_s - LONGEST_PERIOD_S)
        row.kind = Kind.POWER.value if row.ended_s - row.started_s <= HOUR_S else Kind.LONG_POWER.value
        if row.joules is not None:
            row.idle_j = max(row.joules - (amount(entry.jobs_j) or 0.0), 0.0)
    row.covered_s = 0.0
    if row.joules is not None:
        row.covered_s = min(amount(energy.covered_s) or 0.0, row.ended_s - row.started_s)
        row.quality = QUALITY_NUMBERS[energy.quality or "unlabelled"]
    if entry.island is not None:
        row.island = label(str(entry.island))


def to_entry(node: str, id_: int, body: str, run: Run | None) -> Any:
    fields = msgspec.json.decode(body)
    fields.update(node=node, id=id_, run=run)
    return msgspec.convert(fields, ENTRY_TYPES[fields["type"]])
