"""The open jobs, kept in files so that they outlive the daemon and the boot.

One copy is under TmpDir, which is in memory, beside a log of the notices that have come since. The other is under
StateDir, written to its disk by a thread.
"""

import logging
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from earpy.config.identity import is_root_or_self
from earpy.core.entries import NodePower
from earpy.core.findings import Finding
from earpy.core.protocol import Notice
from earpy.daemon.dispatch import Record
from earpy.daemon.errands import Errands
from earpy.daemon.journal import boot_id, replace_file
from earpy.daemon.roster import Past
from earpy.daemon.stay import Stay

VERSION = 1
FILE_NAME, LOG_NAME = "jobs.json", "notices.jsonl"
DISK_AFTER_CHANGE_S, DISK_EVERY_S, CLOSE_WAIT_S = 1.0, 60.0, 2.0

log = logging.getLogger(__name__)


class Header(msgspec.Struct):
    version: int


class Saved(Header):
    boot_id: str
    number: int  # rises with each, whatever the clock does
    stays: list[Stay]
    past: list[Past]
    period: NodePower | None  # as far as it has gone
    kept: msgspec.Raw  # the dispatch's records

    def records(self) -> list[Record]:
        return msgspec.json.decode(self.kept, type=list[Record])


class Checkpoint:
    def __init__(self, memory_path: Path, disk_path: Path | None, node: str) -> None:
        """Both paths are folders. Nodes may share that on the disk."""
        self._memory, self._disk = memory_path / FILE_NAME, disk_path and disk_path / f"{node}.{FILE_NAME}"
        self._log, self._has_log = memory_path / LOG_NAME, True
        self.boot_id = boot_id()
        self._writer = Errands("the checkpoint")
        self._number = 0
        self._unwritten: bytes | None = None
        self._written_s, self._is_urgent = -DISK_EVERY_S, False
        self._problems: dict[Path, str | None] = {}

    def load(self) -> Saved | None:
        copies = [saved for path in (self._memory, self._disk) if path and (saved := _read(path))]
        newest = max(copies, key=lambda saved: (saved.boot_id == self.boot_id, saved.number), default=None)
        self._number = newest.number if newest else 0
        return newest

    def logged(self) -> list[bytes]:
        with suppress(FileNotFoundError):
            return self._log.read_bytes().splitlines()
        return []

    def log(self, notice: Notice) -> None:
        """Cheap enough to come before the answer. A folder that cannot take it fails the next `save` too."""
        self._has_log = True
        with suppress(OSError), self._log.open("ab", buffering=0) as file:
            file.write(msgspec.json.encode(notice) + b"\n")

    def save(
        self, stays: list[Stay], past: list[Past], period: NodePower | None, kept: msgspec.Raw, *, is_changed: bool
    ) -> None:
        self._number += 1
        brief = [msgspec.structs.replace(stay, trail=stay.trail[-1:]) for stay in stays]
        self._unwritten = msgspec.json.encode(Saved(VERSION, self.boot_id, self._number, brief, past, period, kept))
        self._is_urgent |= is_changed
        self._note(self._memory, _write(self._memory, self._unwritten, is_durable=False))
        if self._has_log and not self._problems[self._memory]:
            self._log.unlink(missing_ok=True)
            self._has_log = False

    def attend(self) -> None:
        self._writer.collect()
        wait_s = DISK_AFTER_CHANGE_S if self._is_urgent else DISK_EVERY_S
        if not self._writer.unfinished and time.monotonic() - self._written_s >= wait_s:
            self._write_to_disk()

    def findings(self) -> list[Finding]:
        remedy = "Make room there, or set another folder in ear.conf. Until then a crash may lose running jobs."
        return [
            Finding("service", "checkpoint", False, f"cannot write {path.resolve()}: {problem}", remedy)
            for path, problem in self._problems.items()
            if problem
        ]

    def close(self) -> None:
        self._write_to_disk()
        self._writer.finish(CLOSE_WAIT_S)

    def _write_to_disk(self) -> None:
        if self._disk and (data := self._unwritten):
            self._unwritten, self._written_s, self._is_urgent = None, time.monotonic(), False
            self._writer.run(partial(_write, self._disk, data, is_durable=True), partial(self._note, self._disk))

    def _note(self, path: Path, problem: str | None) -> None:
        if problem and problem != self._problems.get(path):
            log.error("cannot write the checkpoint %s: %s", path, problem)
        self._problems[path] = problem
        self._is_urgent |= bool(problem)


def _write(path: Path, data: bytes, *, is_durable: bool) -> str | None:
    try:
        if is_durable:
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        replace_file(path, data, is_durable=is_durable)
    except OSError as error:
        return error.strerror
    return None


def _read(path: Path) -> Saved | None:
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if not is_root_or_self(os.fstat(file.fileno()).st_uid):
                raise ValueError("it belongs to another user")
            data = file.read()
        if (version := msgspec.json.decode(data, type=Header).version) != VERSION:
            raise ValueError(f"it has version {version}, and this earpy reads {VERSION}")
        saved = msgspec.json.decode(data, type=Saved)
        saved.records()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        log.error("cannot use the checkpoint %s: %s. It is kept with the suffix .damaged", path.resolve(), error)
        with suppress(OSError):
            path.replace(path.with_suffix(".damaged"))
        return None
    return saved
