"""TmpDir: the socket that everyone may use, and the state that nobody else may touch."""

import fcntl
import os
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from earpy.config.identity import is_root_or_self
from earpy.core.errors import EarpyError
from earpy.core.protocol import SOCKET_NAME

STATE_NAME = "earpy-state"
LOCK_WAIT_S = 2.0  # a dead daemon's guardian keeps the lock until it has restored the settings


class DaemonFolder:
    """Checks and locks TmpDir. It is then reached by descriptor, so renaming a part of its path redirects nothing."""

    def __init__(self, tmp_dir: Path) -> None:
        self._tmp_dir = tmp_dir
        try:
            with _umask(0o022):
                tmp_dir.mkdir(parents=True, exist_ok=True)
            descriptor = _open_folder(tmp_dir)
            self._check_shared(os.fstat(descriptor))
            self.path = _by_descriptor(descriptor)
            (self.path / STATE_NAME).mkdir(mode=0o700, exist_ok=True)
            self.state_descriptor = _open_folder(self.path / STATE_NAME)  # also the lock
        except OSError as error:
            raise EarpyError(
                f"cannot use TmpDir {tmp_dir}: {error.strerror}. It and its {STATE_NAME} must be folders, "
                "not symbolic links, that the daemon's user may write. Set TmpDir in ear.conf."
            ) from error
        self._check_private(os.fstat(self.state_descriptor))
        self.state_path = _by_descriptor(self.state_descriptor)
        self._lock()

    @contextmanager
    def listen(self) -> Iterator[socket.socket]:
        path = self.path / SOCKET_NAME  # short, however long TmpDir is
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as listener:
            try:
                path.unlink(missing_ok=True)  # we hold the lock, so it is a dead daemon's
                with _umask(0o111):
                    listener.bind(str(path))
            except OSError as error:
                raise EarpyError(f"cannot create {self._tmp_dir / SOCKET_NAME}: {error.strerror}") from error
            listener.listen(socket.SOMAXCONN)
            try:
                yield listener
            finally:
                path.unlink(missing_ok=True)

    def _check_shared(self, status: os.stat_result) -> None:
        if not is_root_or_self(status.st_uid):
            raise EarpyError(
                f"TmpDir {self._tmp_dir} belongs to uid {status.st_uid}, who could replace the daemon's files. "
                "Give it to the daemon's user with chown."
            )
        if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX:
            raise EarpyError(f"others could replace the daemon's files in TmpDir. Run: chmod go-w {self._tmp_dir}")

    def _check_private(self, status: os.stat_result) -> None:
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise EarpyError(
                f"{self._tmp_dir / STATE_NAME} must belong to the daemon's user and have mode 700. "
                "Remove it, or set another TmpDir."
            )

    def _lock(self) -> None:
        deadline_s = time.monotonic() + LOCK_WAIT_S
        while True:
            try:
                return fcntl.flock(self.state_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline_s:
                    raise EarpyError(f"another earpy daemon is already running with TmpDir {self._tmp_dir}") from None
                time.sleep(0.02)


def _open_folder(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def _by_descriptor(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}")


@contextmanager
def _umask(mask: int) -> Iterator[None]:
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)
