"""The part of the hardware's scales that jobs may use, and the steps that a policy searches."""

import math
from collections.abc import Collection
from typing import NamedTuple

from earpy.config.model import NodeConfig
from earpy.hardware.knob import Scale

LIMIT_STEPS = 10
LOWEST_LIMIT_SHARE = 1 / 3  # of the rated power; the hardware takes less, and then hardly runs


class Steps(NamedTuple):
    found: int  # what holds without a lease, which the site's limits may not let a lease ask for
    allowed: tuple[int, ...]  # fastest first


def site_scale(node: NodeConfig, field: str, scale: Scale) -> Scale:
    """The part of the hardware's scale that ear.conf leaves to jobs."""

    def pstate(number: int | None) -> int | None:
        return None if number is None else scale.pstate(number)

    if field == "cpu_khz":
        return scale.within(pstate(node.slowest_pstate), pstate(node.fastest_pstate))
    if field == "uncore_khz":
        return scale.within(max(pstate(node.slowest_uncore_pstate) or 0, node.uncore_min_khz or 0), node.uncore_max_khz)
    if field == "gpu_mhz" and node.gpu_default_khz:
        return scale.within(None, node.gpu_default_khz / 1000)
    return scale


def site_steps(node: NodeConfig, field: str, scales: Collection[Scale]) -> Steps:
    """For parts that all get one value, each rounding it down to a step of its own."""
    found = math.ceil(max(scale.highest for scale in scales))
    clocks = {step for scale in scales for step in site_scale(node, field, scale).steps}
    return Steps(found, tuple(sorted(clocks or {found, *_limit_steps_w(scales)}, reverse=True)))


def _limit_steps_w(scales: Collection[Scale]) -> set[int]:
    """From the rated power down: a limit that was found far above that holds nothing back."""
    top_w = math.ceil(max(scale.nominal or scale.highest for scale in scales))
    bottom_w = math.ceil(max(min(scale.lowest for scale in scales), top_w * LOWEST_LIMIT_SHARE))
    return {round(top_w - (top_w - bottom_w) * step / (LIMIT_STEPS - 1)) for step in range(LIMIT_STEPS)}
