"""A job's description, and the folder through which its nodes report."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from earpy.config.model import NodeConfig
from earpy.core.errors import EarpyError
from earpy.core.grants import Grant, Wish
from earpy.core.protocol import Occupy
from earpy.core.records import RECORD_VERSION, EngineRecord
from earpy.core.registry import is_known
from earpy.hardware.meter import NodeMeter
from earpy.runtime.daemon_client import DaemonClient


class Job(msgspec.Struct, frozen=True, kw_only=True):
    version: int = RECORD_VERSION
    id: str
    started_at_s: float  # by the wall clock, which nodes share
    launcher_node: str
    launcher_pid: int
    socket_path: str
    sysfs_root: str
    energy_plugin: str | None
    wish: Wish
    grant: Grant  # by the launcher's ear.conf, for a node whose daemon does not answer
    gpu_variables: dict[str, str]
    is_shadow: bool = False
    is_recorded: bool = False

    def occupy(self, daemon: DaemonClient, pids: list[int], *, is_launcher: bool = False) -> Grant:
        """Makes the job known to this node's daemon, and returns what that allows it."""
        occupation = Occupy(self.id, pids, self.wish, self.gpu_variables, is_launcher)
        with suppress(EarpyError):
            return with_known_policy(daemon.occupy(occupation), self.wish)
        return with_known_policy(self.grant, self.wish)

    def open_meter(self, cpu_seconds: Callable[[], float]) -> NodeMeter:
        return NodeMeter(Path(self.sysfs_root), cpu_seconds, node=NodeConfig(energy_plugin=self.energy_plugin))

    def monotonic_origin_s(self) -> float:
        """When the job began, by this node's CLOCK_MONOTONIC."""
        return time.monotonic() - (time.time() - self.started_at_s)


def with_known_policy(grant: Grant, wish: Wish) -> Grant:
    """A site's default that we lack is not the user's mistake, so the job still runs."""
    if grant.policy == wish.policy or is_known("policy", grant.policy):
        return grant
    note = f"earpy has no policy {grant.policy!r}, the site's default, so it only monitored."
    return msgspec.structs.replace(grant, policy="monitoring", notes=[*grant.notes, note])


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        # A copy of the user's, so that all nodes start alike, also those that do not see the user's cache.
        self.recollection_path = path / "recollection.json"

    def write_job(self, job: Job) -> None:
        (self.path / "job.json").write_bytes(msgspec.json.encode(job))

    def read_job(self) -> Job:
        return msgspec.json.decode((self.path / "job.json").read_bytes(), type=Job)

    def write_record(self, engine_id: str, record: EngineRecord) -> None:
        """A folder that is full or gone costs the report this node, and the job nothing."""
        with suppress(OSError):
            draft = self.path / f"{engine_id}.draft"
            draft.write_bytes(msgspec.json.encode(record))
            draft.replace(draft.with_suffix(".record"))

    def read_records(self, node: str = "*", latest: int = 0) -> list[EngineRecord]:
        """Each node's in the order in which their engines began; all of them unless `latest` is given."""
        records = []
        for path in sorted(self.path.glob(f"{node}.*.record"))[-latest:]:
            with suppress(OSError, msgspec.DecodeError):
                records.append(msgspec.json.decode(path.read_bytes(), type=EngineRecord))
        return records

    def has_other_nodes(self) -> bool:
        with suppress(OSError):
            return any(not path.name.startswith(f"{node_name()}.") for path in self.path.glob("*.record"))
        return False

    def read_failures(self) -> list[str]:
        return [path.read_text(errors="replace") for path in sorted(self.path.glob("*.failure"))]

    def write_failure(self, text: str) -> None:
        with suppress(OSError):
            (self.path / f"{node_name()}.{os.getpid()}.failure").write_text(text, errors="replace")


def node_name() -> str:
    return os.uname().nodename
