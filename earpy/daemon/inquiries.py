"""Asks the scheduler and the user database about a job, on threads, for either may take its time."""

import importlib
import logging
from functools import partial

from msgspec.structs import replace

from earpy.config.permissions import names_of
from earpy.core.protocol import ScheduledJob
from earpy.daemon.errands import Errands
from earpy.daemon.notices import bounded, is_same, may_be_same, merged
from earpy.daemon.roster import Roster
from earpy.daemon.tenant import Tenant

PATIENCE_S = 60.0  # then its entries go without what has not been answered
# The nodes of a large job ask at different times, so that the scheduler gets about this many questions a second.
QUESTIONS_PER_S, FEW_NODES, LONGEST_SPREAD_S, UNKNOWN_SPREAD_S = 200, 16, 20.0, 1.0
START_SLACK_S = 2.0  # a scheduler's times are whole seconds, by another machine's clock
MOST_SKEW_S = 300.0  # beyond this, MUNGE would have refused the scheduler's own messages
FIRST_CHECK_S, RAREST_CHECK_S = 300.0, 3600.0
LONGEST_SILENCE_S = 7 * 86_400.0

log = logging.getLogger(__name__)


def describe(job: ScheduledJob) -> ScheduledJob | None:
    answer: ScheduledJob | None = importlib.import_module(f"earpy.schedulers.{job.scheduler}").describe(job)
    return answer


class Inquiries:
    def __init__(self, roster: Roster) -> None:
        self._roster, self._station = roster, roster.station
        self._scheduler, self._directory = Errands("the scheduler"), Errands("users' names")
        self._named: dict[Tenant, bool] = {}  # those that are not yet known, and whether their user's name has come

    def collect(self) -> None:
        self._directory.collect()
        self._scheduler.collect()

    def finish(self, timeout_s: float) -> None:
        self._directory.finish(timeout_s)
        self._scheduler.finish(timeout_s)

    def attend(self, tenant: Tenant) -> None:
        """For a job that is not yet known."""
        job, age_s = tenant.stay.job, self._station.clock() - tenant.met_s
        if tenant not in self._named:
            self._named[tenant] = False
            self._directory.run(partial(names_of, job.uid, job.gid), partial(self._take_names, tenant))
        is_complete = not tenant.is_scheduled or (job.is_vouched and job.started_s is not None)
        if not is_complete and tenant.asked_s is None and age_s >= tenant.luck * _spread_s(job.nodes):
            self._ask(tenant)
        is_settled = is_complete or (tenant.asked_s is not None and not tenant.is_being_asked)
        if (is_settled and self._named[tenant]) or age_s > PATIENCE_S:
            self.conclude(tenant)

    def conclude(self, tenant: Tenant) -> None:
        """The job has held the node since the scheduler's start, even if its first notice came much later."""
        stay, roster = tenant.stay, self._roster
        self._named.pop(tenant, None)
        stay.is_known = roster.is_changed = True
        if not tenant.is_scheduled:
            return
        earlier = [past for past, other in roster.ends(tenant.key) if other is not tenant]
        is_repeated = any(is_same(past, stay.job) for past in earlier)
        is_untimed = tenant.is_answered and stay.job.started_s is None  # as when it has been requeued since
        if stay.last == stay.first and not stay.steps and (is_repeated or is_untimed):
            stay.is_entered = True  # an end alone would be an empty record beside the job's real one
        elif stay.job.started_s is not None and stay.job.started_s < stay.since_s - START_SLACK_S:
            ends_s = [past.ended_s for past in earlier if past.ended_s <= stay.since_s]
            stay.since_s = max([stay.job.started_s, *ends_s])

    def check(self, tenant: Tenant) -> None:
        """For a job that shows no life. It may be an allocation that waits for its next step, or long over."""
        if tenant.is_being_asked:
            return
        silent_s = self._station.wall_clock() - tenant.stay.seen.time_s
        unasked_s = self._station.clock() - (tenant.met_s if tenant.asked_s is None else tenant.asked_s)
        age_s = self._station.wall_clock() - tenant.stay.since_s
        every_s = min(max(FIRST_CHECK_S, age_s / 4), RAREST_CHECK_S) * (1 + tenant.luck / 2)
        if tenant.is_displaced or min(silent_s, unasked_s) >= every_s:
            self._ask(tenant)

    def _ask(self, tenant: Tenant) -> None:
        job, clock = tenant.stay.job, self._station.clock
        tenant.asked_s, tenant.is_being_asked = clock(), True
        late_s = clock() + PATIENCE_S  # so that a queue behind a silent scheduler clears itself
        then = partial(self._take_answer, tenant, self._station.wall_clock())
        self._scheduler.run(lambda: describe(job) if clock() < late_s else None, then)

    def _take_names(self, tenant: Tenant, names: tuple[str | None, str | None] | None) -> None:
        tenant.stay.user, tenant.stay.group = names or (None, None)
        if tenant in self._named:
            self._named[tenant] = True

    def _take_answer(self, tenant: Tenant, asked_s: float, answer: ScheduledJob | None) -> None:
        stay, now_s = tenant.stay, self._station.wall_clock()
        tenant.is_being_asked, tenant.is_answered = False, answer is not None
        answer = answer and bounded(answer, now_s)
        is_other = answer is not None and not _describes(answer, tenant)
        if not stay.is_known:
            if answer and not is_other:
                placed = {name: value for name in ("cores", "gpus") if (value := getattr(stay.job, name)) is not None}
                self._station.sample()
                stay.job = merged(stay.job, replace(answer, **placed))  # a step's notice knows those best
                tenant.hold()
            return
        is_replaced = tenant.is_displaced and not stay.process and not any(True for _ in stay.open_steps())
        tenant.is_displaced = False
        if stay.last or stay.seen.time_s >= asked_s:
            return
        if answer and not answer.has_ended and not is_other:
            stay.seen = tenant.observe()
        elif answer or now_s - stay.seen.time_s > LONGEST_SILENCE_S or is_replaced:
            log.warning("job %s has ended without a notice", tenant.key.id)
            self._roster.cut_short(tenant)


def _describes(answer: ScheduledJob, tenant: Tenant) -> bool:
    """A job that was requeued meanwhile is described as its next attempt."""
    stay = tenant.stay
    is_too_new = answer.started_s is not None and answer.started_s > stay.heard_s + (
        START_SLACK_S if stay.last and stay.job.attempt is None else MOST_SKEW_S
    )
    return answer.uid == stay.job.uid and may_be_same(stay.job, answer) and not is_too_new


def _spread_s(nodes: int | None) -> float:
    if nodes is None:
        return UNKNOWN_SPREAD_S
    return 0.0 if nodes <= FEW_NODES else min(nodes / QUESTIONS_PER_S, LONGEST_SPREAD_S)
