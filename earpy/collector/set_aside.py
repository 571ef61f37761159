"""Entries that could not be stored, in a file for each node. Every start of a collector tries them again."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from earpy.dataplane.trouble import one_line

VERSION = 1
MOST_BYTES_A_NODE = 2**26

log = logging.getLogger(__name__)


class Reject(msgspec.Struct, frozen=True):
    cause: str  # of the first
    entries: str  # one a line; byte for byte, as Latin-1
    time_s: float = msgspec.field(default_factory=time.time)

    @property
    def lines(self) -> bytes:
        return self.entries.encode("latin-1")


def reject(lines: bytes, cause: object) -> Reject:
    return Reject(one_line(cause), lines.decode("latin-1"))


class SetAside:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keep(self, node: str, rejects: list[Reject]) -> bool:
        """False if there is no room, so that the node must go on keeping them."""
        path = self.folder / f"{node}.v{VERSION}.jsonl"
        try:
            self.folder.mkdir(0o700, exist_ok=True)
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink == 0:  # another collector has just finished trying it again
                    return self.keep(node, rejects)
                if file.tell() > MOST_BYTES_A_NODE:
                    raise OSError(f"it has passed {MOST_BYTES_A_NODE // 2**20} MB")
                file.write(_lines(rejects))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            log.error("cannot set bad entries aside in %s, so they stay on their node: %s", path, error)
            return False
        log.warning("bad entries are set aside in %s; the first: %s", path, rejects[0].cause)
        return True

    def revisit(self) -> Iterator[tuple[str, list[Reject]]]:
        """Each node and its list. A file goes once the caller has emptied its list."""
        for path in sorted(self.folder.glob(f"*.v{VERSION}.jsonl")):
            with suppress(FileNotFoundError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink == 0:
                    continue
                rejects = []
                for line in file:
                    with suppress(ValueError):  # torn by a crash, so its node has sent it again
                        rejects.append(msgspec.json.decode(line, type=Reject))
                yield path.name.partition(".")[0], rejects
                if not rejects:
                    path.unlink()
                    log.info("the entries that were set aside in %s are now stored", path)


def _lines(rejects: list[Reject]) -> bytes:
    """After an empty line, which ends one that a crash tore."""
    return b"\n" + msgspec.json.Encoder().encode_lines(rejects)
