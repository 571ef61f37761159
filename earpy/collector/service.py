"""What every collector is, wherever its entries come from."""

import asyncio
import importlib
import logging
import os
import stat
from collections.abc import Coroutine
from pathlib import Path

from msgspec.structs import replace

from earpy.collector.desk import Desk
from earpy.collector.doors import tcp_door, unix_door
from earpy.collector.intake import Intake
from earpy.collector.keeper import Keeper
from earpy.collector.set_aside import SetAside
from earpy.config.identity import is_root_or_self
from earpy.config.model import Accounting, Config
from earpy.core.errors import EarpyError
from earpy.dataplane import dialogue
from earpy.dataplane.folders import by_descriptor, make_folder
from earpy.dataplane.munge import Munge
from earpy.dataplane.privileges import Owner, become, owner_to_become
from earpy.dataplane.trouble import Trouble
from earpy.hardware.processes import allow_many_descriptors
from earpy.store.address import sqlite_path
from earpy.store.connections import database_url

NOBODY_UID = 65534

log = logging.getLogger(__name__)


class Collector:
    def __init__(self, config: Config, trouble: Trouble) -> None:
        """Makes its folders and sockets, and then gives up root's privileges."""
        allow_many_descriptors()
        state_path = config.accounting.state_path  # by who we are now
        accounting = replace(config.accounting, state_dir=state_path)
        if accounting.collector_addresses:
            Munge(accounting.munge_socket)  # says so now if the library is missing
        # Whoever starts a collector can read its database anyway. Unrelated services share `nobody`.
        admin_uid = 0 if os.geteuid() == NOBODY_UID else os.geteuid()
        owner = owner_to_become(accounting)
        os.close(_own_folder(state_path / "collector", 0o700, owner))
        socket_folder = _own_folder(dialogue.socket_folder(config), 0o755, owner)
        self._doors = [tcp_door(config, address) for address in accounting.collector_addresses]
        # The store imports this late, when an editable install in a private folder is out of reach.
        importlib.import_module("earpy.store.migrations")
        self.caution = become(owner, _needed_paths(accounting))
        if self.caution:
            log.warning("%s", self.caution)
        self._doors.append(unix_door(config, socket_folder))
        self._keeper = Keeper(accounting)
        self.desk = Desk(config, self._keeper, admin_uid)
        self.intake = Intake(self._keeper, SetAside(state_path / "collector" / "set-aside"), trouble)

    async def run(self, *work: Coroutine[None, None, None]) -> None:
        doors = [door.serve(self.desk.attend) for door in self._doors]
        await asyncio.gather(*doors, self.intake.revisit(), self._keeper.keep_pruned(), *work)


def _needed_paths(accounting: Accounting) -> dict[Path, int]:
    options = database_url(accounting).query.values()  # sockets and certificates
    needed = {Path(value): os.R_OK for value in options if isinstance(value, str) and value.startswith("/")}
    needed[accounting.state_path / "collector"] = os.W_OK | os.X_OK
    if path := sqlite_path(accounting):
        folder = next(folder for folder in path.parents if os.path.isdir(folder))  # noqa: PTH112 (never raises)
        needed |= {folder: os.W_OK | os.X_OK, path: os.R_OK | os.W_OK}
    if accounting.collector_addresses and accounting.munge_socket:
        needed[accounting.munge_socket] = os.W_OK
    return needed


def _own_folder(path: Path, mode: int, owner: Owner | None) -> int:
    try:
        folder = make_folder(path, mode)
        if owner:
            _hand_over(folder, owner)
        elif not (is_root_or_self(os.fstat(folder).st_uid) and os.access(by_descriptor(folder), os.W_OK)):
            raise PermissionError(0, "it is another user's")
    except OSError as error:
        raise EarpyError(f"the collector cannot use {path}: {error.strerror}. Check StateDir and TmpDir.") from error
    return folder


def _hand_over(folder: int, owner: Owner) -> None:
    """Root, or an earlier EAROwner, may have left files there. Links could lead to anybody's."""
    for _, _, names, inner in os.fwalk(dir_fd=folder):
        os.fchown(inner, owner.uid, owner.gid)
        for name in names:
            try:
                file = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=inner)
            except FileNotFoundError:
                continue
            status = os.fstat(file)
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                os.chown(by_descriptor(file), owner.uid, owner.gid)
            os.close(file)
