"""Work that may hang, kept off the daemon's thread."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Errands:
    """One at a time. Unlike an executor's, the thread does not keep the daemon from stopping."""

    def __init__(self, name: str) -> None:
        self._queue: SimpleQueue[tuple[Callable[[], Any], Callable[[Any], None]]] = SimpleQueue()
        self._done: deque[Callable[[], None]] = deque()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self.unfinished = 0

    def run(self, work: Callable[[], Result], then: Callable[[Result | None], None]) -> None:
        """`collect` calls `then`, with None if the work has failed."""
        self.unfinished += 1
        self._queue.put((work, then))
        if self._thread.ident is None:
            self._thread.start()

    def collect(self) -> None:
        while self._done:
            self.unfinished -= 1
            self._done.popleft()()

    def finish(self, timeout_s: float) -> None:
        """For a daemon that is stopping."""
        deadline_s = time.monotonic() + timeout_s
        while self.unfinished and time.monotonic() < deadline_s:
            time.sleep(0.002)
            self.collect()

    def _work(self) -> None:
        while True:
            work, then = self._queue.get()
            result = None
            try:
                result = work()
            except Exception:
                log.exception("failed on the thread for %s", self._thread.name)
            self._done.append(partial(then, result))
