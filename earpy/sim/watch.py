"""Learns from inotify which settings were written: reading hundreds of files at each update would fill a core."""

import ctypes
import os
import struct
from collections.abc import Callable, Collection
from pathlib import Path

IN_MODIFY, IN_Q_OVERFLOW = 0x2, 0x4000
EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name that follows

_libc = ctypes.CDLL(None, use_errno=True)


class Watch:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._actions: dict[int, Callable[[], None]] = {}

    def on_write(self, paths: Collection[str], action: Callable[[], None]) -> None:
        """The files must be written in place, as the kernel's are. A folder stands for those in it."""
        for path in paths:
            watch = _checked(_libc.inotify_add_watch(self._descriptor, bytes(self._root / path), IN_MODIFY))
            self._actions[watch] = action

    def act(self) -> None:
        """Runs each action that is due, once."""
        due: set[Callable[[], None]] = set()
        while events := self._read():
            offset = 0
            while offset < len(events):
                watch, mask, _, name_bytes = EVENT.unpack_from(events, offset)
                due.update(self._actions.values() if mask & IN_Q_OVERFLOW else [self._actions[watch]])
                offset += EVENT.size + name_bytes
        for action in due:
            action()

    def close(self) -> None:
        os.close(self._descriptor)

    def _read(self) -> bytes:
        try:
            return os.read(self._descriptor, 16384)
        except BlockingIOError:
            return b""


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"inotify: {os.strerror(ctypes.get_errno())}")
    return result
