"""A file that many jobs add to."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from earpy.core.errors import EarpyError


@contextmanager
def appending(path: Path) -> Iterator[TextIO]:
    """Locked, because NFS does not append atomically."""
    try:
        with path.expanduser().open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            yield file
    except OSError as error:
        raise EarpyError(f"cannot write {path}: {error.strerror}") from None
