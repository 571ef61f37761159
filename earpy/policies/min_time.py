"""A faster clock than the default, for programs that repay it. Its threshold is EAR's gain ratio."""

from typing import ClassVar

from earpy.core.policy import Decision, History
from earpy.core.signature import Setting, Signature
from earpy.policies.ear_rules import EarRule, Ladder, Projections, Stepping
from earpy.policies.long_windows import is_cpu_bound, time_ratio

GAIN_RATIO = 0.7
NOTHING_FASTER = "the default is the fastest setting on offer; a lower DefaultPstate leaves room above it"


def gain_ratio(time: float, clock: float) -> float:
    """The share of time saved, over the share by which the clock rose, from ratios of new to old."""
    return (1 - time) / (clock - 1)


def threshold_of(history: History) -> float:
    return GAIN_RATIO if history.threshold is None else history.threshold


class MinTime(EarRule):
    default_limit: ClassVar[float | None] = None
    default_threshold = GAIN_RATIO
    may_exceed_default = True

    def choose(self, projections: Projections, ladder: Ladder, history: History) -> Decision:
        best, threshold = ladder.default, threshold_of(history)
        for setting in ladder.faster:
            if setting not in projections:
                break
            time = projections[setting].time / projections[best].time
            if gain_ratio(time, ladder.value(setting) / ladder.value(best)) >= threshold:
                best = setting
        if best != ladder.default:
            return Decision(best, f"the model expects {1 - projections[best].time:.1%} less time")
        too_little = f"by the model, no faster setting has a gain ratio of {threshold:g}"
        return Decision(best, too_little if ladder.faster else NOTHING_FASTER)

    def route(self, reference: Signature, ladder: Ladder) -> Decision | list[Setting]:
        if not ladder.faster:
            return Decision(ladder.default, NOTHING_FASTER)
        if ladder.knob == "cpu_khz" and is_cpu_bound(reference):
            return Decision(ladder.faster[-1], "CPU-bound, by its CPI and memory traffic")
        return ladder.faster

    def objection(self, window: Signature, stage: Stepping, ladder: Ladder, history: History) -> str | None:
        clock = ladder.value(stage.decision.setting) / ladder.value(stage.last_setting)
        gain, threshold = gain_ratio(time_ratio(window, stage.last), clock), threshold_of(history)
        return f"had a gain ratio of {gain:.2f}, under {threshold:g}" if gain < threshold else None
