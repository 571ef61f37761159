"""The collector's hold on the database, which may be down when the collector starts."""

import asyncio
import logging
import random
import threading

from earpy.config.model import Accounting
from earpy.core.errors import EarpyError
from earpy.store.database import Store, open_store

PRUNE_EVERY_S = 3600

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, accounting: Accounting) -> None:
        self._accounting = accounting
        self._store: Store | None = None
        self._lock = threading.Lock()

    def store(self) -> Store:
        """Blocks, and raises EarpyError until it has succeeded once."""
        with self._lock:
            self._store = self._store or open_store(self._accounting)
            return self._store

    async def keep_pruned(self) -> None:
        days = self._accounting.retention_days
        while days:
            try:
                if count := await asyncio.to_thread(lambda: self.store().prune(days)):
                    log.info("deleted %d loops, decisions and periods older than %d days", count, days)
            except EarpyError as error:
                log.warning("old entries stay for now: %s", error)
            await asyncio.sleep(PRUNE_EVERY_S * random.uniform(0.9, 1))  # collectors drift apart
