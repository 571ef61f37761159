"""What the daemon knows of one connection."""

import math
from dataclasses import dataclass, field

from earpy.config.identity import Peer
from earpy.config.permissions import User
from earpy.core.protocol import Occupy
from earpy.daemon.accounts import Account, JobKey
from earpy.daemon.steward import Claim
from earpy.daemon.tenant import Tenant


@dataclass(eq=False)
class Client:
    peer: Peer
    heard_s: float = 0.0
    user: User | None = None  # remembered, because the user database may be across the network
    request: Occupy = field(default_factory=lambda: Occupy("none", []))  # its latest
    job: JobKey | None = None
    tenant: Tenant | None = None  # None for a job that gets no record
    account: Account | None = None  # it stands still once a scheduled job has ended
    occupation: Claim | None = None
    named_gpus: dict[str, bool] = field(default_factory=dict)  # true for a card that the job has only a part of
    used_gpus: frozenset[str] = frozenset()
    claimed_pids: tuple[list[int], list[int]] = ([], [])  # all, and the waiting ones
    claim: Claim | None = None
    claimed_s: float = -math.inf

    def __str__(self) -> str:
        return f"uid {self.peer.uid} (pid {self.peer.pid})"

    @property
    def has_outlived_job(self) -> bool:
        return self.tenant is not None and self.tenant.stay.last is not None
