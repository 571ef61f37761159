"""Work on a disk that may never answer."""

import logging
import queue
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


class Errand:
    """A thread that does one job whenever it is asked to. Unlike an executor's, it does not delay our exit."""

    def __init__(self, job: Callable[[], None]) -> None:
        self._job = job
        self._requests: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()
        self._latest = threading.Event()
        self._latest.set()
        threading.Thread(target=self._serve, name=job.__name__, daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return not self._latest.is_set()

    def ask(self, wait_s: float = 0.0) -> bool:
        self._latest = threading.Event()
        self._requests.put(self._latest)
        return self._latest.wait(wait_s)

    def dismiss(self) -> None:
        self._requests.put(None)

    def _serve(self) -> None:
        while done := self._requests.get():
            try:
                self._job()
            except Exception:
                log.exception("the spool failed")
            done.set()
