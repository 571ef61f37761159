"""EAR's own min_energy rule, as a baseline."""

from earpy.core.policy import Decision, History
from earpy.core.signature import Setting, Signature
from earpy.policies.ear_rules import EarRule, Ladder, Projections, Stepping
from earpy.policies.long_windows import energy_ratio, is_cpu_bound, time_ratio

IO_BYTES_PER_S = 10e6


def least_energy(projections: Projections, ladder: Ladder, limit: float) -> Decision:
    allowed = [setting for setting in ladder.slower if setting in projections and projections[setting].time < 1 + limit]
    best = min([ladder.default, *allowed], key=lambda setting: projections[setting].energy)
    if best == ladder.default:
        return Decision(best, f"the model finds no saving within {limit:.1%}")
    time, energy = projections[best].time, projections[best].energy
    return Decision(best, f"the model expects {1 - energy:.1%} less energy, {time - 1:.1%} slower")


class EarMinEnergy(EarRule):
    def choose(self, projections: Projections, ladder: Ladder, history: History) -> Decision:
        return least_energy(projections, ladder, history.limit)

    def route(self, reference: Signature, ladder: Ladder) -> Decision | list[Setting]:
        if ladder.knob == "cpu_khz" and is_cpu_bound(reference):
            return Decision(ladder.default, "CPU-bound, by its CPI and memory traffic")
        return ladder.slower or Decision(ladder.default, "there is no slower setting")

    def objection(self, window: Signature, stage: Stepping, ladder: Ladder, history: History) -> str | None:
        slowdown, more_energy = time_ratio(window, stage.reference) - 1, energy_ratio(window, stage.last) - 1
        if slowdown > history.limit:
            return f"was {slowdown:.1%} slower than the default"
        return f"took {more_energy:.1%} more energy" if more_energy > 0 else None

    def special_case(self, window: Signature, ladder: Ladder) -> Decision | None:
        if special := super().special_case(window, ladder):
            return special
        if ladder.knob == "cpu_khz" and ladder.slower and (window.io_bytes_per_s or 0) > IO_BYTES_PER_S:
            return Decision(ladder.slower[-1], "an I/O phase: the lowest clock")
        return None
