"""The folder in which a scheduler's plugin leaves the notices that the daemon did not answer."""

import logging
import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from earpy.core.protocol import INBOX_NAME

MOST_AT_ONCE = 1000
LARGEST_FILE_BYTES = 65536
# The kernel's form of a POSIX access list: a version, then kind, permissions and id for each entry, in this order.
ACL_NAME, ACL_VERSION, ACL_ENTRY = "system.posix_acl_access", struct.pack("<I", 2), struct.Struct("<HHI")
OWNER, USER, GROUP, MASK, OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20

log = logging.getLogger(__name__)


class Inbox:
    def __init__(self, tmp_path: Path) -> None:
        self._path = tmp_path / INBOX_NAME
        self._writers: frozenset[int] = frozenset()

    def prepare(self, writers: frozenset[int]) -> None:
        """Lets these users write to it and nobody else. It stays ours, or under systemd we could not empty it."""
        self._writers = writers
        others = sorted(writers - {0, os.geteuid()})
        try:
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                self._path.unlink()
            self._path.mkdir(mode=0o700, exist_ok=True)
            folder = self._open()
            try:
                os.fchown(folder, os.geteuid(), -1)
                os.fchmod(folder, 0o700)  # which also masks an earlier list
                if others:
                    users = [(USER, 7, uid) for uid in others]
                    entries = [(OWNER, 7, 0), *users, (GROUP, 0, 0), (MASK, 7, 0), (OTHERS, 0, 0)]
                    os.setxattr(folder, ACL_NAME, ACL_VERSION + b"".join(ACL_ENTRY.pack(*each) for each in entries))
            finally:
                os.close(folder)
        except OSError as error:
            log.error("cannot prepare the inbox under TmpDir for SchedulerUsers: %s", error.strerror)

    def empty(self, take: Callable[[list[bytes]], None]) -> bool:
        """Removes the files only after `take` has returned. False if there may be more."""
        try:
            folder = self._open()
        except OSError:
            return True
        try:
            names = sorted(entry.name for entry in os.scandir(folder) if not entry.name.startswith("."))
            if names:
                take([data for name in names[:MOST_AT_ONCE] if (data := self._read(folder, name))])
            removed = sum(_remove(folder, name) for name in names[:MOST_AT_ONCE])
        finally:
            os.close(folder)
        return len(names) <= MOST_AT_ONCE or not removed

    def _open(self) -> int:
        return os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)

    def _read(self, folder: int, name: str) -> bytes | None:
        with suppress(OSError):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                status = os.fstat(descriptor)
                is_theirs_alone = status.st_nlink == 1 and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
                if stat.S_ISREG(status.st_mode) and status.st_uid in self._writers and is_theirs_alone:
                    return os.read(descriptor, LARGEST_FILE_BYTES)
            finally:
                os.close(descriptor)
        log.warning("ignored %r in the inbox: it is not a plain file that only root or a scheduler could write", name)
        return None


def _remove(folder: int, name: str) -> bool:
    try:
        os.unlink(name, dir_fd=folder)
    except OSError:
        with suppress(OSError):  # a folder, which is put out of sight
            os.rename(name, f".{os.urandom(8).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
        return False
    return True
