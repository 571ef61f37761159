"""Folders that are reached by descriptor, so that neither a long path nor a renamed parent matters."""

import os
from contextlib import suppress
from pathlib import Path


def make_folder(path: Path, mode: int) -> int:
    """Opens it, which must not be a link. Whatever the umask, a new one has this mode and new parents have 755."""
    for folder in (*reversed(path.parents), path):
        if not folder.exists():
            with suppress(FileExistsError):
                folder.mkdir(0o700)
                folder.chmod(mode if folder == path else 0o755)
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def by_descriptor(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}")
