"""Which job a connection belongs to: a scheduler's, an `earpy run`'s own, or none that is kept."""

from collections.abc import Hashable

from earpy.config.identity import Peer
from earpy.core.protocol import Occupy, OwnRun, ScheduledJob, own_run_id
from earpy.daemon.account import JobKey
from earpy.daemon.lineage import find_step
from earpy.daemon.notices import bounded
from earpy.daemon.roster import MOST_OPEN_JOBS, Roster
from earpy.daemon.stay import Step
from earpy.daemon.tenant import Tenant, key_of
from earpy.daemon.throttle import Throttle

OWN_STEP = "0"
RUNS_PER_S, BURST_RUNS = 20, 500  # that are kept of one user's; the others are only measured


class Seating:
    def __init__(self, roster: Roster) -> None:
        self._roster, self._station = roster, roster.station
        self._own_runs = Throttle(share=RUNS_PER_S, burst_s=BURST_RUNS)

    def named_job(self, peer: Peer, request: Occupy) -> Tenant | None:
        """The key has the kernel's uid, so a name finds only a job that the scheduler has given this user."""
        named = request.step
        return self._roster.open.get(key_of(peer.uid, named.scheduler, named.job)) if named else None

    def scheduled_seat(self, peer: Peer, request: Occupy) -> tuple[Tenant, str] | None:
        """The scheduler's job and step that the sender runs in. One that has just ended counts, for a last Tell."""
        named, tenant = request.step, self.named_job(peer, request)
        if named and not tenant:
            ended = self._roster.ended.get(key_of(peer.uid, named.scheduler, named.job), [])
            tenant = ended[-1] if ended and named.step else None
        if tenant and named and named.step in tenant.stay.steps:
            return tenant, named.step
        tenants = [tenant] if tenant else [each for each in self._roster.open.values() if each.key.uid == peer.uid]
        steps = {
            step.process: (each, name)
            for each in tenants
            for name, step in each.stay.steps.items()
            if step.process and not step.last
        }
        found = next(filter(None, (find_step(pid, steps) for pid in (peer.pid, *request.pids[:1]))), None)
        if not tenant or not named:
            return found
        open_steps = [name for name, step in tenant.stay.steps.items() if not step.last]
        return tenant, named.step or (found[1] if found else open_steps[0] if open_steps else OWN_STEP)

    def own_seat(self, peer: Peer, request: Occupy) -> tuple[Tenant, str] | None:
        key = JobKey(peer.uid, request.job)
        tenant = self._roster.open.get(key)
        is_full = self._own_runs.is_spent(peer.uid) or len(self._roster.open) >= MOST_OPEN_JOBS // 2
        if not tenant and request.run and not is_full:
            self._own_runs.spend(peer.uid, 1)
            tenant = self._begin(key, peer, request.run)
        if tenant and not tenant.account:
            tenant.move_in()
        return (tenant, OWN_STEP) if tenant else None

    def leave(self, tenant: Tenant, holder: Hashable) -> None:
        """An `earpy run` ends with its last connection."""
        del tenant.guests[holder]
        tenant.stirred_s = self._station.clock()
        if not tenant.is_scheduled and not tenant.guests and not tenant.stay.last:
            self._roster.end(tenant, tenant.observe(), is_cut_short=False)

    def _begin(self, key: JobKey, peer: Peer, run: OwnRun) -> Tenant:
        now_s = self._station.sampled_s()
        job = ScheduledJob(
            scheduler="earpy",
            id=own_run_id(key.id),
            uid=peer.uid,
            gid=peer.gid,
            started_s=run.started_s,
            name=run.name,
            is_vouched=True,
        )
        tenant = self._roster.meet(key, bounded(job, now_s), self._station.wall_clock(), now_s)
        stay = tenant.stay
        stay.is_start_guessed = run.is_start_guessed
        stay.steps[OWN_STEP] = Step(first=stay.first, seen=stay.first, name=stay.job.name)
        for earlier in self._roster.ended.get(key, ()):  # it had to connect again, and has more to say of these
            stay.programs, earlier.stay.programs = stay.programs | earlier.stay.programs, {}
        self._roster.admit(tenant)
        return tenant
