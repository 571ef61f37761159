"""The least product of energy and time, within the slowdown limit: 1% of time must buy more than 1% of energy."""

from earpy.models.mix import Vector
from earpy.policies.search import Search


class EnergyDelay(Search):
    aim = "energy x time"

    def cost(self, time: Vector, power: Vector) -> Vector:
        return time**2 * power
