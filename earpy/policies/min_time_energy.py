"""min_time; and where a model finds no faster clock worthwhile, the least energy within the slowdown limit."""

from earpy.core.policy import Decision, History
from earpy.policies.ear_min_energy import least_energy
from earpy.policies.ear_rules import Ladder, Projections
from earpy.policies.min_time import MinTime


class MinTimeEnergy(MinTime):
    default_limit = 0.05

    def choose(self, projections: Projections, ladder: Ladder, history: History) -> Decision:
        faster = super().choose(projections, ladder, history)
        return least_energy(projections, ladder, history.limit) if faster.setting == ladder.default else faster
