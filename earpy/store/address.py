"""Where the accounts are, by ear.conf. The daemon asks too, so this does not import SQLAlchemy."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from earpy.config.model import Accounting
from earpy.core.errors import EarpyError

SQLITE_PREFIX = "sqlite:///"


def sqlite_path(accounting: Accounting) -> Path | None:
    """None if the accounts are on a server."""
    if accounting.database_url:
        url = accounting.database_url.reveal()
        if not url.startswith("sqlite:"):
            return None
        if not url.startswith(SQLITE_PREFIX) or "/" not in url.removeprefix(SQLITE_PREFIX) or "?" in url:
            raise EarpyError("DBUrl must name SQLite's file in full, as in sqlite:////var/lib/earpy/accounts.db")
        # Services and commands have different working folders, so three slashes mean the same as four.
        return Path("/", unquote(url.removeprefix(SQLITE_PREFIX)))
    if accounting.database_host or accounting.database_port or accounting.database_name or accounting.database_user:
        return None
    return accounting.state_path / "collector" / "accounts.db"


def prepare_file(path: Path) -> None:
    """Makes the file private. SQLite gives its side files the same mode and, as root, the same owner."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = path.parent.stat()
    is_anothers = os.geteuid() == 0 and folder.st_uid != 0
    if is_anothers and path.is_symlink():
        raise EarpyError(f"{path} is a link in another user's folder, which root does not follow")
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if is_anothers:
                os.fchown(descriptor, folder.st_uid, folder.st_gid)
        finally:
            os.close(descriptor)
