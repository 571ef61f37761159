"""A job that the daemon knows, and the hold that it has on the node."""

import random
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from earpy.config.permissions import User, grant, user_with
from earpy.core.errors import EarpyError
from earpy.core.grants import Grant, Wish
from earpy.core.protocol import JobEnergy
from earpy.daemon.account import Account, JobKey
from earpy.daemon.allocation import Allocation
from earpy.daemon.pins import Pin
from earpy.daemon.station import Station
from earpy.daemon.stay import Stay
from earpy.daemon.steward import Claim
from earpy.daemon.totals import Labels, Mark, energy_between

NOTHING = Claim(frozenset(), frozenset(), frozenset())


class Guest(NamedTuple):
    """Where in a job a connection is."""

    step: str
    job: str  # as its Occupy spells it, which tells apart the `earpy run`s of one step


def key_of(uid: int, scheduler: str, job_id: str) -> JobKey:
    """No Occupy can spell a colon, so nobody can open this account by naming it."""
    return JobKey(uid, f"{scheduler}:{job_id}")


@dataclass(eq=False)
class Tenant:
    stay: Stay
    station: Station
    account: Account | None = None  # while it is being charged
    allocation: Allocation = field(default_factory=Allocation)
    fixed: Grant | None = None  # of the step whose clock holds for the whole job
    guests: dict[Hashable, Guest] = field(default_factory=dict)
    identity: User | None = None
    luck: float = field(default_factory=random.random)  # spreads the nodes' questions to the scheduler
    met_s: float = 0.0  # these three by the daemon's clock
    stirred_s: float = 0.0  # the last end of a step, Tell or leaving guest
    asked_s: float | None = None
    is_being_asked: bool = False
    is_answered: bool = False  # the latest question
    is_displaced: bool = False  # its CPUs went to another job while it had no step

    def __post_init__(self) -> None:
        self.met_s = self.stirred_s = self.station.clock()

    @property
    def key(self) -> JobKey:
        return JobKey(self.stay.job.uid, self.stay.account_id)

    @property
    def is_scheduled(self) -> bool:
        return self.stay.job.scheduler != "earpy"

    @property
    def party(self) -> Hashable:
        return party_of(self.fixed, self.key)

    def vouched(self, user: User) -> User:
        job = self.stay.job
        if not self.is_scheduled or self.stay.last:
            return user
        return user._replace(account=job.account if job.is_vouched else None, is_scheduled=True)

    def confine(self, claim: Claim) -> Claim:
        """An ordinary user may steer only what the scheduler has given the job."""
        cpus, gpus = self.allocation.cpus or frozenset(), self.allocation.gpus or frozenset()
        if cpus.isdisjoint(claim.cpus):
            raise EarpyError("the job's processes run on no core that the scheduler is known to have given it")
        cards = (claim.gpus & gpus) - self.allocation.partial_gpus
        return Claim(claim.pids, claim.cpus & cpus, cards, claim.waiting_cpus & cpus)

    def observe(self) -> Mark:
        """Its totals at the station's last sample."""
        if not self.account:
            return self.stay.trail[-1]
        reading = self.account.reading
        if reading.covered_s:
            self.stay.labels = Labels(reading.quality, reading.source)
        return self.stay.observe(self.station.sampled_s(), self.account.totals)

    def move_in(self) -> None:
        """Opens its account, with what an earlier daemon has charged it."""
        self.account = self.station.accounts.open(self.key)
        self.account.totals, self.account.is_recorded = self.stay.trail[-1].totals, True
        self.observe()

    def hold(self) -> None:
        """Brings a scheduled job's account, CPUs and clock into line with what is now known of it."""
        stay, station = self.stay, self.station
        self.allocation = given = station.topology.allocation(stay.job)
        if not self.account or not self.is_scheduled:
            return
        steps = list(stay.open_steps())
        reach = given.cpus or station.topology.cpus
        pids = [step.process.pid for step in steps if step.process]
        station.accounts.allocate(self.key, given, pids)
        self.fixed = None
        for step in steps:
            if granted := self._fixed_grant(step.wish):
                self.fixed, step.energy_tag = granted, granted.energy_tag
                stay.energy_tag = stay.energy_tag or granted.energy_tag
        is_taken = any(step.is_clock_taken for step in steps)
        # A wish must not slow CPUs that may be a neighbour's, but the site's own order may.
        is_sure = given.cpus or is_taken or station.config.mode == "benchmarking"
        station.steward.pin(self, Pin(reach, self.fixed, is_taken) if is_sure else None)
        claim = NOTHING._replace(cpus=given.cpus or frozenset(), gpus=given.gpus or frozenset())
        station.steward.occupy(self, self.party, claim)

    def end(self, mark: Mark, *, is_cut_short: bool) -> None:
        """What it was charged after `mark` goes back to the idle node."""
        self.stay.end(mark, is_cut_short)
        self.stirred_s, self.fixed = self.station.clock(), None
        account, self.account = self.account, None
        if account and self.is_scheduled:
            accounts, steward = self.station.accounts, self.station.steward
            accounts.jobs_j -= min(account.totals.total_j - mark.totals.total_j, account.reading.total_j)
            accounts.close(self.key)
            for holder in (*self.guests, self):
                steward.forget(holder, "its job has ended")
            steward.pin(self, None)

    def summary(self) -> JobEnergy:
        stay = self.stay
        energy = energy_between(stay.first, stay.last or self.observe(), stay.labels)
        key = self.key
        return JobEnergy(key.id, key.uid, not stay.last, energy.is_apportioned, energy.total_j, energy.covered_s)

    def _fixed_grant(self, wish: Wish) -> Grant | None:
        station, job = self.station, self.stay.job
        if not wish.energy_tag and wish.learning_pstate is None and station.config.mode != "benchmarking":
            return None
        self.identity = self.identity or user_with(job.uid, job.gid)
        granted = grant(station.config, station.node, self.vouched(self.identity), wish)
        return replace(granted, notes=[]) if granted.is_fixed else None


def party_of(granted: Grant | None, key: JobKey) -> Hashable:
    """Jobs that must run at the same fixed clock cannot slow each other."""
    return (granted.default_khz, granted.default_pstate) if granted and granted.is_fixed else key
