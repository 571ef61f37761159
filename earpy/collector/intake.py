"""From lines of JSON into the database. No bad entry holds up a good one."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from earpy.collector.keeper import Keeper
from earpy.collector.set_aside import Reject, SetAside, reject
from earpy.core.entries import AnyEntry
from earpy.core.errors import EarpyError
from earpy.dataplane.trouble import Trouble
from earpy.store.database import Store, StoreUnavailable

BATCH_ENTRIES = 5000
DECODER = msgspec.json.Decoder(AnyEntry)

Result = TypeVar("Result")
Rejects = dict[str, list[Reject]]  # by node

log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    node: str  # on the word of the bus or the daemon, not of the entries
    lines: bytes


class Intake:
    def __init__(self, keeper: Keeper, set_aside: SetAside, trouble: Trouble) -> None:
        self._keeper = keeper
        self._set_aside = set_aside
        self._trouble = trouble

    async def take(self, deliveries: Sequence[Delivery]) -> set[str]:
        """Waits for as long as the database is away. Returns the nodes with an entry that is still theirs to keep."""
        rejects = await self._persist(lambda store: _add(store, deliveries))
        keep = self._set_aside.keep
        return {node for node in rejects if not await asyncio.to_thread(keep, node, rejects[node])}

    async def revisit(self) -> None:
        """What an older earpy or a broken database refused may be good now."""
        try:
            await self._persist(self._add_set_aside)
        except OSError as error:
            log.error("cannot read the entries that were set aside: %s", error)

    def _add_set_aside(self, store: Store) -> None:
        for node, rejects in self._set_aside.revisit():
            rejects[:] = _add(store, [Delivery(node, each.lines) for each in rejects]).get(node, [])

    async def _persist(self, work: Callable[[Store], Result]) -> Result:
        while True:
            try:
                result = await asyncio.to_thread(lambda: work(self._keeper.store()))
            except EarpyError as error:
                await asyncio.sleep(self._trouble.begin(error))
            else:
                self._trouble.end()
                return result


def _add(store: Store, deliveries: Sequence[Delivery]) -> Rejects:
    entries: list[AnyEntry] = []
    rejects: Rejects = defaultdict(list)
    for node, lines in deliveries:
        bad_lines, cause = [], None
        for line in filter(None, lines.split(b"\n")):
            try:
                entries.append(_decode(node, line))
            except (ValueError, RecursionError) as error:
                bad_lines.append(line)
                cause = cause or error
        if bad_lines:
            rejects[node].append(reject(b"\n".join(bad_lines), cause))
    for first in range(0, len(entries), BATCH_ENTRIES):
        _add_or_halve(store, entries[first : first + BATCH_ENTRIES], rejects)
    return rejects


def _decode(node: str, line: bytes) -> AnyEntry:
    entry: AnyEntry = DECODER.decode(line)
    if entry.node != node:
        raise ValueError(f"it came from {node}, but names the node {entry.node}")
    return entry


def _add_or_halve(store: Store, entries: list[AnyEntry], rejects: Rejects) -> None:
    try:
        store.add(entries)
    except StoreUnavailable:
        raise
    except Exception as error:
        if len(entries) == 1:
            rejects[entries[0].node].append(reject(msgspec.json.encode(entries[0]), error))
        else:
            _add_or_halve(store, entries[: len(entries) // 2], rejects)
            _add_or_halve(store, entries[len(entries) // 2 :], rejects)
