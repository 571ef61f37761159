"""The least energy for an iteration, within the slowdown limit."""

from earpy.models.mix import Vector
from earpy.policies.search import Search


class MinEnergy(Search):
    aim = "energy"

    def cost(self, time: Vector, power: Vector) -> Vector:
        return time * power
