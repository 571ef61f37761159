"""The log of a service that keeps trying."""

import logging
import random
from collections.abc import Callable

FIRST_PAUSE_S = 0.1
LONGEST_PAUSE_S = 10.0
LONGEST_CAUSE = 500

log = logging.getLogger(__name__)


def log_as(role: str) -> None:
    logging.basicConfig(format=f"%(asctime)s earpy {role}[%(process)d] %(levelname)s %(message)s")
    logging.getLogger("earpy").setLevel(logging.INFO)
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of its own code whenever a TLS connection ends


def one_line(error: object) -> str:
    """It may quote a job's name or a stranger's message."""
    text = " ".join((str(error) or type(error).__name__)[:LONGEST_CAUSE].split())
    return "".join(character if character.isprintable() else "?" for character in text)


class Trouble:
    """Logs a cause once however often it recurs, and paces the attempts."""

    def __init__(self, effect: str, on_change: Callable[[], None] = lambda: None) -> None:
        self.cause: str | None = None
        self._effect = effect
        self._on_change = on_change
        self._pause_s = FIRST_PAUSE_S

    def begin(self, error: object) -> float:
        """Returns the seconds to wait, which differ among nodes that lost a server together."""
        if (cause := one_line(error)) != self.cause:
            self.cause = cause
            log.warning("%s: %s", self._effect, cause)
            self._on_change()
        self._pause_s = min(1.5 * self._pause_s, LONGEST_PAUSE_S)
        return self._pause_s * random.uniform(0.5, 1)

    def end(self) -> None:
        self._pause_s = FIRST_PAUSE_S
        if self.cause:
            self.cause = None
            log.info("no longer true: %s", self._effect)
            self._on_change()
