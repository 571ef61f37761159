"""The user that a collector or a shipper becomes when root starts it."""

import ctypes
import os
import pwd
import signal
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from earpy.config.model import Accounting
from earpy.core.errors import EarpyError
from earpy.dataplane.folders import by_descriptor

# Not `nobody`, whose other processes could read the accounts. Debian reserves this one, and systemd leaves it unused.
NAMELESS_UID = 65531
PR_SET_PDEATHSIG = 1
PR_SET_NO_NEW_PRIVS = 38


class Owner(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str


def collector_owner(accounting: Accounting) -> Owner | None:
    """EAROwner if there is such a user, else the nameless uid if it really is nobody's."""
    with suppress(KeyError):
        user = pwd.getpwnam(accounting.collector_user or "")
        return Owner(user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid), user.pw_dir)
    try:
        pwd.getpwuid(NAMELESS_UID)
    except KeyError:
        return Owner(NAMELESS_UID, NAMELESS_UID, [], "/nonexistent")
    return None


def owner_to_become(accounting: Accounting) -> Owner | None:
    """None if we are not root."""
    if os.geteuid() != 0:
        return None
    if owner := collector_owner(accounting):
        return owner
    raise EarpyError(f"uid {NAMELESS_UID} is taken here. Name a user for the collector with EAROwner in ear.conf.")


def become(owner: Owner | None, needed: Mapping[Path, int]) -> str | None:
    """For good, and before any thread starts. `needed` gives paths and their os.access modes.

    Where the site has named no user and laid out its files for root alone, we stay root and return why.
    """
    _prctl(PR_SET_NO_NEW_PRIVS, 1)
    if owner is None or owner.uid == 0:
        return None
    if obstacle := _obstacle(owner, needed):
        if owner.uid != NAMELESS_UID:
            raise EarpyError(f"EAROwner {obstacle}. Give that user access, or name another.")
        return f"it runs as root, because an unprivileged user {obstacle}"
    _keep_modules_in_reach()
    os.setgroups(owner.groups)
    os.setgid(owner.gid)
    os.setuid(owner.uid)
    os.environ["HOME"] = owner.home
    os.chdir("/")
    return None


def die_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _obstacle(owner: Owner, needed: Mapping[Path, int]) -> str | None:
    for module in (os, msgspec):
        if not Path(str(module.__file__)).stat().st_mode & stat.S_IROTH:
            return f"cannot read {module.__file__}"
    present = [path for path in needed if path.exists()]
    groups, gid = os.getgroups(), os.getegid()
    try:
        os.setgroups(owner.groups)
        os.setegid(owner.gid)
        os.seteuid(owner.uid)
        closed = [path for path in present if not os.access(path, needed[path], effective_ids=True)]
    except OSError as error:
        return f"cannot be taken on ({error.strerror})"
    finally:
        with suppress(OSError):
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)
    return f"cannot use {closed[0]}" if closed else None


def _keep_modules_in_reach() -> None:
    """Python may lie below a private folder such as /root, and libraries import late. An open folder stays in reach."""
    ways = {}
    for folder in map(Path, sys.path):
        if folder.is_dir() and not all(parent.stat().st_mode & stat.S_IXOTH for parent in folder.resolve().parents):
            ways[folder] = by_descriptor(os.open(folder, os.O_PATH))

    def in_reach(name: str) -> str:
        path = Path(name)
        folder = next((folder for folder in (path, *path.parents) if folder in ways), None)
        return str(ways[folder] / path.relative_to(folder)) if folder else name

    packages = [getattr(module, "__dict__", {}).get("__path__") for module in list(sys.modules.values())]
    for names in (sys.path, *packages):
        if isinstance(names, list):
            names[:] = map(in_reach, names)
