"""Core clocks of scheduled jobs that no policy steers: the site has fixed them, or the scheduler sets them itself."""

import logging
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from earpy.core.errors import EarpyError
from earpy.core.grants import Grant
from earpy.daemon.inventory import Inventory
from earpy.daemon.layers import AS_FOUND, Dial, Layer, Layers
from earpy.daemon.leases import Leases
from earpy.daemon.scales import site_scale
from earpy.hardware.knob import Wish

log = logging.getLogger(__name__)


class Pin(NamedTuple):
    """One job's. With neither `fixed` nor `is_taken`, it only keeps a neighbour's fixed clock off its CPUs."""

    cpus: frozenset[int]
    fixed: Grant | None = None
    is_taken: bool = False


class Pins:
    """A clock that the scheduler takes is held as it was found, which writes nothing.

    The scheduler saves a clock, sets it, and later writes back what it saved. Whatever we have changed is therefore put
    back before, and written once more afterwards, and nothing of the scheduler's is ever taken for the site's.
    """

    def __init__(self, inventory: Inventory, layers: Layers, leases: Leases) -> None:
        self._inventory, self._layers, self._leases = inventory, layers, leases
        self._pins: dict[Hashable, Pin] = {}
        self._held: dict[Layer, list[Dial]] = {"taken": [], "fixed": []}

    def set(self, holder: Hashable, pin: Pin | None) -> bool:
        """True if that is a change."""
        before = self._pins.pop(holder, None)
        if pin:
            self._pins[holder] = pin
        return pin != before

    def apply(self, may_fix: bool) -> None:
        pins = self._pins.values()
        if not any(self._held.values()) and not any(pin.fixed or pin.is_taken for pin in pins):
            return
        self._inventory.refresh()
        taken = self._leases.taken_cpus = frozenset(cpu for pin in pins if pin.is_taken for cpu in pin.cpus)
        wishes: dict[Layer, dict[Dial, Wish]] = {"taken": {}, "fixed": {}}
        for policy in self._inventory.policies:
            sharers = [pin for pin in pins if not pin.cpus.isdisjoint(policy.cpus)]
            grants = [pin.fixed for pin in sharers if pin.fixed]
            is_whole = policy.cpus <= frozenset[int]().union(*(pin.cpus for pin in sharers))
            with suppress(OSError):
                if not taken.isdisjoint(policy.cpus):
                    wishes["taken"][self._layers.dial(policy)] = AS_FOUND
                elif may_fix and is_whole and len(grants) == len(sharers):
                    dial = self._layers.dial(policy)
                    wishes["fixed"][dial] = Wish({"cpu_khz": max(self._khz(dial, grant) for grant in grants)})
        # A dial passes from one layer to the other without being let go, so what it was found with is not read again.
        for layer, wanted in wishes.items():
            self._put(layer, wanted)
        for layer, wanted in wishes.items():
            self._layers.clear(layer, [dial for dial in self._held[layer] if dial not in wanted])
            cause = "the scheduler sets its clock" if layer == "taken" else "a step of its job has a fixed clock"
            self._leases.end_on(wanted.keys() - self._held[layer], cause)
            self._held[layer] = list(wanted)

    def _khz(self, dial: Dial, grant: Grant) -> int:
        scale = dial.scales["cpu_khz"]
        wanted_khz = grant.default_khz or scale.pstate(grant.default_pstate or 0)
        if wanted_khz >= scale.highest:
            return round(scale.highest)
        return min(site_scale(self._leases.node, "cpu_khz", scale).steps, key=lambda khz: abs(khz - wanted_khz))

    def _put(self, layer: Layer, wishes: dict[Dial, Wish]) -> None:
        try:
            failures: dict[Dial, OSError] = self._layers.put(layer, wishes)
        except EarpyError as error:
            log.warning("cannot hold a job's clock: %s", error)
            return
        for dial, failure in failures.items():
            log.warning("cannot set %s: %s", dial.knob.key, failure)
        self._layers.clear(layer, failures)
