"""The values to put back, kept in a file so that they outlive the daemon."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from earpy.core.errors import EarpyError
from earpy.hardware.knob import Values

VERSION = 2  # 1 had only files as targets, and no originals
FILE_NAME = "journal.json"

log = logging.getLogger(__name__)

Undos = dict[str, Values]  # by knob


class Header(msgspec.Struct):
    version: int
    boot_id: str


class Record(Header):
    sysfs_root: str
    undos: Undos  # what to write if the daemon dies. It ends leases and the idle setting, and leaves the power cap.
    originals: Undos = {}  # what the knobs under the power cap were found with


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def replace_file(path: Path, data: bytes, *, is_durable: bool = False) -> None:
    """A setting need not be durable: whatever loses the page cache also resets the hardware."""
    draft = path.with_suffix(".draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as file:
        os.posix_fallocate(file.fileno(), 0, len(data))  # or ext4 would write to the disk at every rename
        file.write(data)
        if is_durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)


class Journal:
    def __init__(self, state_path: Path) -> None:
        self._path = state_path / FILE_NAME
        self._boot_id = boot_id()

    def save(self, sysfs_root: Path, undos: Undos, originals: Undos) -> None:
        if undos or originals:
            record = Record(VERSION, self._boot_id, str(sysfs_root), undos, originals)
            replace_file(self._path, msgspec.json.encode(record))
        else:
            self._path.unlink(missing_ok=True)

    def load(self) -> Record | None:
        """None if there is nothing to restore in this boot."""
        try:
            data = self._path.read_bytes()
            header = msgspec.json.decode(data, type=Header)
            if header.boot_id != self._boot_id:
                self._path.unlink()
                return None
            if not 1 <= header.version <= VERSION:
                raise EarpyError(
                    f"{self._path.resolve()} has version {header.version}, and this earpy reads up to {VERSION}. "
                    "Start and stop the earpy that wrote it, so that it restores its settings."
                )
            return msgspec.json.decode(data, type=Record)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeError) as error:
            kept = self._path.replace(self._path.with_suffix(".damaged"))
            log.error("cannot read the journal (%s): check the node's limits. It is kept as %s", error, kept.resolve())
            return None

    def replay(self, write_back: Callable[[Path, Undos], dict[str, OSError]], *, keep: bool = False) -> Record | None:
        """Writes the undos back, and returns what is left. That stays in the file; with `keep`, all does."""
        record = self.load()
        if record is None or not record.undos:
            return record
        root = Path(record.sysfs_root)
        failures = write_back(root, record.undos)
        log.warning("restored %d of %d settings from the journal", len(record.undos) - len(failures), len(record.undos))
        for key, error in failures.items():
            log.error("cannot restore %s: %s", key, error)
        record.undos = {key: record.undos[key] for key in failures}
        if not keep:
            self.save(root, record.undos, record.originals)
        return record
