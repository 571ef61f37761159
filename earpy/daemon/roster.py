"""The jobs that are on this node or have just left it."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from earpy.core.errors import EarpyError
from earpy.core.protocol import ScheduledJob
from earpy.daemon.account import JobKey
from earpy.daemon.station import Station
from earpy.daemon.stay import Stay
from earpy.daemon.tenant import Tenant
from earpy.daemon.totals import Labels, Mark

MOST_OPEN_JOBS = 4096
REMEMBERED_ENDS = 1000


class Past(NamedTuple):
    """What is kept of a scheduled job that has ended, so that a notice that comes again makes no second record."""

    key: JobKey
    attempt: int | None
    started_s: int | None
    ended_s: float
    is_cut_short: bool

    @staticmethod
    def of(tenant: Tenant) -> "Past":
        stay = tenant.stay
        assert stay.last
        return Past(tenant.key, stay.job.attempt, stay.job.started_s, stay.last.time_s, stay.is_cut_short)


class Roster:
    def __init__(self, station: Station) -> None:
        self.station = station
        self.open: dict[JobKey, Tenant] = {}
        self.ended: dict[JobKey, list[Tenant]] = {}  # until all that is to be said of them is entered
        self.past: deque[Past] = deque(maxlen=REMEMBERED_ENDS)
        self.is_changed = False  # since the last checkpoint, by more than the passing of time

    def __iter__(self) -> Iterator[Tenant]:
        return iter([*self.open.values(), *(tenant for tenants in self.ended.values() for tenant in tenants)])

    def meet(self, key: JobKey, job: ScheduledJob, time_s: float, first_s: float) -> Tenant:
        """A new job, as yet neither open nor ended."""
        reading, first = self.station.accounts.node, Mark(first_s)
        labels = Labels(reading.quality, reading.source)
        stay = Stay(
            first=first,
            seen=Mark(min(time_s, first_s)),
            job=job,
            account_id=key.id,
            heard_s=time_s,
            since_s=min(time_s, first_s),
            labels=labels,
            trail=[first],
        )
        return Tenant(stay, self.station)

    def admit(self, tenant: Tenant) -> None:
        if len(self.open) >= MOST_OPEN_JOBS:
            raise EarpyError(f"a node may have at most {MOST_OPEN_JOBS} jobs at once")
        self.open[tenant.key] = tenant
        self.is_changed = True

    def end(self, tenant: Tenant, mark: Mark, *, is_cut_short: bool) -> None:
        if not tenant.stay.last:
            if self.open.get(tenant.key) is tenant:
                del self.open[tenant.key]
            self.ended.setdefault(tenant.key, []).append(tenant)
        tenant.end(mark, is_cut_short=is_cut_short)
        self.is_changed = True

    def cut_short(self, tenant: Tenant) -> None:
        self.station.sample()  # its neighbours' shares change from here
        self.end(tenant, tenant.stay.seen, is_cut_short=True)

    def forget(self, tenant: Tenant) -> None:
        self.ended[tenant.key].remove(tenant)
        if not self.ended[tenant.key]:
            del self.ended[tenant.key]

    def ends(self, key: JobKey) -> list[tuple[Past, Tenant | None]]:
        """The ended stays with this key, oldest first, each with its tenant for as long as that is kept."""
        found: list[tuple[Past, Tenant | None]] = [(Past.of(tenant), tenant) for tenant in self.ended.get(key, ())]
        kept = {past for past, _ in found}
        found += [(past, None) for past in self.past if past.key == key and past not in kept]
        return sorted(found, key=lambda end: end[0].ended_s)

    def restore(self, stays: list[Stay], past: list[Past], *, is_new_boot: bool) -> None:
        self.past.extend(past)
        for stay in stays:
            tenant = Tenant(stay, self.station)
            if stay.last:
                self.ended.setdefault(tenant.key, []).append(tenant)
            elif is_new_boot:
                self.end(tenant, stay.trail[-1], is_cut_short=True)
            else:
                self.open[tenant.key] = tenant
                if tenant.is_scheduled:  # a run of earpy's own is charged again when it connects again
                    tenant.move_in()
            tenant.hold()
