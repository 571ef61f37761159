"""Looks at the open jobs now and then: their power and clock, and whether they are still there."""

from functools import partial
from pathlib import Path

from earpy.daemon.errands import Errands
from earpy.daemon.inquiries import Inquiries
from earpy.daemon.lineage import is_running
from earpy.daemon.roster import Roster
from earpy.daemon.stay import Span
from earpy.daemon.tenant import Tenant
from earpy.daemon.totals import Mark
from earpy.hardware.cpufreq import current_khz

LOOK_EVERY_S = 1.9  # every other sample of the station's
LOOKS_A_CLOCK_SAMPLE = 4
SHORTEST_POWER_S = 1.0
RECONNECT_S = 10.0  # for an `earpy run` to find a daemon that has started again


class Vigil:
    def __init__(self, roster: Roster, inquiries: Inquiries) -> None:
        self._roster, self._inquiries, self._station = roster, inquiries, roster.station
        self._clocks = Errands("jobs' clocks")  # older kernels take 10 ms to say what a CPU's is
        self._looked_s, self._looks = self._station.accounts.node.time_s, 0
        self._before: dict[Tenant, Mark] = {}

    def attend(self) -> None:
        self._clocks.collect()
        if self._station.accounts.node.time_s - self._looked_s >= LOOK_EVERY_S:
            self.look()

    def look(self) -> None:
        self._looked_s, self._looks = self._station.accounts.node.time_s, self._looks + 1
        before, self._before = self._before, {}
        wanted: list[tuple[frozenset[int], list[Span]]] = []
        for tenant in list(self._roster.open.values()):
            stay = tenant.stay
            mark = self._before[tenant] = tenant.observe()
            spans = [stay, *stay.open_steps()]
            for span in spans:
                _note_power(span, max(before.get(tenant, span.first), span.first), mark)
            if tenant.account and (self._looks % LOOKS_A_CLOCK_SAMPLE == 0 or not spans[-1].clock_samples):
                wanted.append((tenant.account.holding({}).cpus or self._station.topology.cpus, spans))
            self._check(tenant, mark)
        if wanted and not self._clocks.unfinished:
            work = partial(_read_clocks, self._station.config.sysfs_root, [cpus for cpus, _ in wanted])
            self._clocks.run(work, partial(_note_clocks, [spans for _, spans in wanted]))

    def _check(self, tenant: Tenant, mark: Mark) -> None:
        """A process must be missed twice, which leaves time for the notice of its end."""
        stay, is_alive = tenant.stay, bool(tenant.guests) and not tenant.is_scheduled  # a user cannot prolong a job
        for step in list(stay.open_steps()):
            if is_running(step.process) if step.process else is_alive and not tenant.is_scheduled:
                step.seen, is_alive = mark, True
            elif step.is_missing:
                step.last, step.is_cut_short = step.seen, True
                self._roster.is_changed = True
                tenant.hold()
            else:
                step.is_missing = bool(step.process)
        if is_alive or (stay.process and not tenant.is_displaced and is_running(stay.process)):
            stay.seen, stay.is_missing, tenant.is_displaced = mark, False, False
        elif not tenant.is_scheduled:
            if self._station.clock() - tenant.met_s > RECONNECT_S:
                self._roster.cut_short(tenant)
        elif stay.process and not is_running(stay.process):
            if stay.is_missing:
                self._roster.cut_short(tenant)
            stay.is_missing = True
        elif stay.is_known:
            self._inquiries.check(tenant)


def _note_power(span: Span, before: Mark, now: Mark) -> None:
    used = now.totals.plus(before.totals, -1)
    if used.covered_s >= SHORTEST_POWER_S and used.total_j > 0:
        span.note_power(round(used.total_j / used.covered_s, 2))


def _read_clocks(sysfs_root: Path, cpu_sets: list[frozenset[int]]) -> list[int | None]:
    return [current_khz(sysfs_root, cpus) for cpus in cpu_sets]


def _note_clocks(span_lists: list[list[Span]], clocks_khz: list[int | None] | None) -> None:
    for spans, khz in zip(span_lists, clocks_khz or (), strict=False):
        for span in spans if khz else ():
            span.summed_khz += khz or 0
            span.clock_samples += 1
