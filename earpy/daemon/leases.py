"""Who holds which knobs, and within which of the site's limits."""

import logging
from collections.abc import Hashable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import psutil

from earpy.config.model import NodeConfig
from earpy.core.controls import ControlRefused, Controls, Range
from earpy.core.errors import EarpyError
from earpy.daemon.inventory import CONTROLS, GPU_FIELDS, GROUP_FIELDS, WAITING_FIELD, Inventory
from earpy.daemon.layers import AS_FOUND, Dial, Layers
from earpy.daemon.processes import is_alive
from earpy.daemon.scales import Steps, site_scale, site_steps
from earpy.hardware.knob import Knob, Wish

log = logging.getLogger(__name__)


class Claim(NamedTuple):
    """What a job runs on. Whoever makes it has verified it."""

    pids: frozenset[int]
    cpus: frozenset[int]
    gpus: frozenset[str]
    waiting_cpus: frozenset[int] = frozenset()  # those on which only its waiting processes may run


@dataclass
class Lease:
    claim: Claim
    dials: list[Dial]
    dials_by_field: dict[str, list[Dial]]
    applied: Controls
    processes: list[psutil.Process] | None = None  # looked up at the next tick, which keeps the request short

    def is_in_use(self) -> bool:
        if self.processes is None:
            self.processes = []
            for pid in self.claim.pids:
                with suppress(psutil.Error):
                    self.processes.append(psutil.Process(pid))
        return any(map(is_alive, self.processes))


class Leases:
    """A holder has at most one lease, and the first lease on a knob wins.

    None is granted where another job runs, as unbound jobs all do: it would be slowed without a say.
    """

    def __init__(self, inventory: Inventory, layers: Layers, node: NodeConfig) -> None:
        self.node = node
        self.taken_cpus: frozenset[int] = frozenset()  # whose clock the scheduler sets
        self._inventory, self._layers = inventory, layers
        self._leases: dict[Hashable, Lease] = {}
        self._occupied: dict[Hashable, tuple[Hashable, Claim]] = {}

    @property
    def is_vacant(self) -> bool:
        return not self._leases and not self._occupied

    def occupy(self, holder: Hashable, job: Hashable, claim: Claim) -> None:
        self._occupied[holder] = job, claim

    def forget(self, holder: Hashable, cause: str) -> None:
        self.end(holder, cause)
        self._occupied.pop(holder, None)

    def leased(self, holder: Hashable) -> Controls:
        return self._leases[holder].applied if holder in self._leases else Controls()

    def steps(self, holder: Hashable, claim: Claim, field: str) -> Steps:
        name = _scale_name(field)
        return site_steps(self.node, name, {dial.scales[name] for dial in self._lendable(holder, claim, field)})

    def ranges(self, holder: Hashable, claim: Claim) -> dict[str, Range]:
        ranges = {}
        for field in CONTROLS:
            with suppress(EarpyError):
                found = {dial.scales[field] for dial in self._lendable(holder, claim, field)}
                scales = [site_scale(self.node, field, scale) for scale in found]
                lowest, highest = min(scale.lowest for scale in scales), max(scale.highest for scale in scales)
                ranges[field] = Range(round(lowest), round(highest))
        return ranges

    def pstate_khz(self, claim: Claim, pstate: int) -> int:
        policies = self._existing("cpu_khz")
        own = [policy for policy in policies if not policy.cpus.isdisjoint(claim.cpus)]
        scales = {dial.scales["cpu_khz"] for dial in self._dials("cpu_khz", own or policies)}
        return max(scale.pstate(pstate) for scale in scales)

    def take(self, holder: Hashable, claim: Claim, wanted: Controls) -> Controls:
        """A control that is refused from the start changes nothing. After any other failure, there is no lease."""
        values = {field: value for field, value in msgspec.structs.asdict(wanted).items() if value is not None}
        if not values:
            self.end(holder)
            return wanted
        dials_by_field = {field: self._lend(holder, claim, field) for field in values}
        wishes = self._wishes(dials_by_field, values)
        before = self._leases.pop(holder, None)
        if before:
            self._layers.clear("job", [dial for dial in before.dials if dial not in wishes])
        try:
            applied = self._apply(wishes, dials_by_field)
        except EarpyError:
            self._layers.clear("job", wishes)
            raise
        processes = before.processes if before and before.claim.pids == claim.pids else None
        self._leases[holder] = Lease(claim, list(wishes), dials_by_field, applied, processes)
        return applied

    def end(self, holder: Hashable, cause: str | None = None) -> None:
        """A lease that is given back has no cause, and is too common to log."""
        if lease := self._leases.pop(holder, None):
            self._layers.clear("job", lease.dials)
            if cause:
                log.info("ended the lease of %s: %s", holder, cause)

    def end_all(self, cause: str) -> None:
        for holder in list(self._leases):
            self.end(holder, cause)

    def end_on(self, dials: Set[Dial], cause: str) -> None:
        for holder in [holder for holder, lease in self._leases.items() if not dials.isdisjoint(lease.dials)]:
            self.end(holder, cause)

    def watch(self) -> None:
        failures = self._layers.watch()  # a slow GPU can refuse after the lease was granted
        for holder, lease in list(self._leases.items()):
            if not lease.is_in_use():
                self.end(holder, "its processes are gone")
            elif failures and (failed := failures.keys() & lease.dials):
                self.end(holder, str(failures[failed.pop()]))

    def reconfigure(self, node: NodeConfig) -> None:
        """Brings the leases within the new limits."""
        self.node = node
        for holder, lease in list(self._leases.items()):
            wishes = {}
            for dial in lease.dials:
                ceilings = dial.wishes["job"].ceilings.items()
                wishes[dial] = Wish({name: site_scale(node, name, dial.scales[name]).fit(at) for name, at in ceilings})
            try:
                lease.applied = self._apply(wishes, lease.dials_by_field)
                lease.dials = list(wishes)
            except EarpyError as error:
                self.end(holder, str(error))

    def _lend(self, holder: Hashable, claim: Claim, field: str) -> list[Dial]:
        try:
            return self._lendable(holder, claim, field)
        except ControlRefused as refusal:
            if getattr(self.leased(holder), field) is not None:
                self.end(holder, str(refusal))
            raise

    def _wishes(self, dials_by_field: dict[str, list[Dial]], values: dict[str, int]) -> dict[Dial, Wish]:
        """A dial that two fields reach gets the lower value."""
        wishes: dict[Dial, Wish] = {}
        group: list[Dial] = []
        for field, value in values.items():
            if field in GROUP_FIELDS:  # one knob has both
                group = dials_by_field[field] = group or dials_by_field[field]
            name, dials = _scale_name(field), dials_by_field[field]
            scales = {dial.scales[name] for dial in dials}
            fitted = {scale: site_scale(self.node, name, scale).fit(value) for scale in scales}
            for dial in dials:
                earlier, ceiling = wishes.get(dial, AS_FOUND).ceilings, fitted[dial.scales[name]]
                wishes[dial] = Wish({**earlier, name: min(ceiling, earlier.get(name, ceiling))})
        return wishes

    def _apply(self, wishes: dict[Dial, Wish], dials_by_field: dict[str, list[Dial]]) -> Controls:
        """Takes the dials that refuse out of `wishes`. Raises if that leaves a control with none."""
        failures = self._layers.put("job", wishes)
        for dial, failure in failures.items():
            log.warning("cannot set %s: %s", dial.knob.key, failure)
            del wishes[dial]
        if failures:
            self._layers.clear("job", failures)
        applied = {}
        for field, dials in dials_by_field.items():
            name = _scale_name(field)
            if not (taken := [wishes[dial].ceilings[name] for dial in dials if dial in wishes]):
                cause = next(failures[dial] for dial in dials if dial in failures)
                raise ControlRefused(f"{CONTROLS[name].name} failed: {cause}", field)
            applied[field] = round(max(taken))
        return Controls(**applied)

    def _lendable(self, holder: Hashable, claim: Claim, field: str) -> list[Dial]:
        name = _scale_name(field)
        try:
            knobs = self._steerable(holder, claim, name)
            if field == WAITING_FIELD and not (knobs := [knob for knob in knobs if knob.cpus <= claim.waiting_cpus]):
                raise EarpyError("the waiting processes have no core clock of their own. Bind each rank to its cores.")
            return self._dials(name, knobs)
        except EarpyError as error:
            raise ControlRefused(str(error), field) from error

    def _dials(self, field: str, knobs: Sequence[Knob]) -> list[Dial]:
        dials, cause = [], None
        for knob in knobs:
            try:
                dials.append(self._layers.dial(knob))
            except OSError as error:
                cause = error
        if not dials:
            raise EarpyError(f"{CONTROLS[field].name} is unavailable: {cause}")
        return dials

    def _existing(self, field: str) -> Sequence[Knob]:
        self._inventory.refresh()
        if knobs := self._inventory.knobs(field):
            return knobs
        raise EarpyError(f"{CONTROLS[field].name} is unavailable: {CONTROLS[field].absent}")

    def _steerable(self, holder: Hashable, claim: Claim, field: str) -> Sequence[Knob]:
        control, knobs = CONTROLS[field], self._existing(field)
        things = "GPUs" if field in GPU_FIELDS else "CPUs"
        covered = [
            knob for knob in knobs if (knob.cpus or knob.gpus) and knob.cpus <= claim.cpus and knob.gpus <= claim.gpus
        ]
        if not covered:
            missing = sorted({cpu for knob in knobs if knob.cpus & claim.cpus for cpu in knob.cpus - claim.cpus})
            if not missing:
                raise EarpyError(f"{control.name} is unavailable: the job has no {things} that offer it")
            raise EarpyError(
                f"the job's CPUs share {control.shared} with CPUs that it does not run on "
                f"({', '.join(map(str, missing))}). Bind it to {control.whole}."
            )
        if field == "cpu_khz" and not (covered := _clear_of(covered, set(self.taken_cpus))):
            raise EarpyError("the scheduler sets the clock of these CPUs, as --cpu-freq has asked")
        others = {other: lease for other, lease in self._leases.items() if other != holder}
        taken = _reach(dial.knob for lease in others.values() for dial in lease.dials if field in dial.scales)
        if not (free := _clear_of(covered, taken)):
            raise EarpyError(f"another job holds the lease on these {things}")
        job = self._job_of(holder)
        claims = [theirs for other_job, theirs in self._occupied.values() if other_job != job]
        leased = [dial.knob for other, lease in others.items() if self._job_of(other) != job for dial in lease.dials]
        if not (unshared := _clear_of(free, _reach([*claims, *leased]))):
            raise EarpyError(f"another job runs on the same {things}. Bind each job to {things} of its own.")
        return [self._inventory.group(unshared)] if field in GROUP_FIELDS else unshared

    def _job_of(self, holder: Hashable) -> Hashable:
        return self._occupied[holder][0] if holder in self._occupied else holder


def _scale_name(field: str) -> str:
    return "cpu_khz" if field == WAITING_FIELD else field


def _reach(parts: Iterable[Knob | Claim]) -> set[int | str]:
    """Their CPUs and GPUs."""
    reach: set[int | str] = set()
    for part in parts:
        reach.update(part.cpus, part.gpus)
    return reach


def _clear_of(knobs: list[Knob], reach: set[int | str]) -> list[Knob]:
    return [knob for knob in knobs if reach.isdisjoint(knob.cpus or knob.gpus)] if reach else knobs
