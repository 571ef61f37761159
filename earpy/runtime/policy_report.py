"""Adds up what the policy did on all nodes of a job."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from earpy.core.records import Change, EngineRecord, Outcome
from earpy.core.report import PolicyReport


def total(values: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    listed = list(values)
    return None if not listed or None in listed else sum(value for value in listed if value is not None)


def real_changes(changes: list[Change]) -> list[Change]:
    """Each of a job's engines on a node announces the default, which is news only once."""
    kept: list[Change] = []
    latest: dict[str, object] = {}
    for change in sorted(changes, key=lambda change: change.time_s):
        if latest.get(change.node) != (said := (change.setting, change.fallback, change.reason)):
            latest[change.node] = said
            kept.append(change)
    return kept


def mean_times(tables: list[tuple[str, dict[int, float]]], usual: int | None, elapsed_s: float) -> dict[int, float]:
    """A node's seconds at each of a knob's values, highest first. While nothing steered, it was at `usual`."""
    nodes = {node for node, table in tables if table}
    seconds_at: defaultdict[int, float] = defaultdict(float)
    for _, table in tables:
        for value, seconds in table.items():
            seconds_at[value] += seconds / len(nodes)
    if usual and (unsteered_s := elapsed_s - sum(seconds_at.values())) > 0:
        seconds_at[usual] += unsteered_s
    return dict(sorted(seconds_at.items(), reverse=True))


def with_saving(
    report: PolicyReport, outcomes: list[tuple[str, Outcome]], power_w: float | None, elapsed_s: float
) -> PolicyReport:
    saved_j = total(outcome.saved_j for _, outcome in outcomes)
    saving = interval = slowdown = None
    total_j = power_w and power_w * elapsed_s  # the saving is of the whole run, whatever share a sensor covered
    if saved_j is not None and total_j and total_j + saved_j > 0:
        saving = saved_j / (total_j + saved_j)
        # Nodes wait for each other, so their errors add in full.
        margin_j = total(outcome.saved_margin_j for _, outcome in outcomes)
        if margin_j is not None and total_j + saved_j > margin_j:
            low_j, high_j = saved_j - margin_j, saved_j + margin_j
            interval = (low_j / (total_j + low_j), high_j / (total_j + high_j))
        lost_s: defaultdict[str, float] = defaultdict(float)
        for node, outcome in outcomes:
            lost_s[node] += outcome.lost_s
        slowdown = max(lost_s.values()) / (elapsed_s - max(lost_s.values()))
    return msgspec.structs.replace(report, saving=saving, saved_j=saved_j, saving_interval=interval, slowdown=slowdown)


def policy_report(
    name: str, records: list[EngineRecord], power_w: float | None, elapsed_s: float, *, is_shadow: bool
) -> PolicyReport:
    tunings = [(record.node, record.tuning) for record in records if record.tuning]
    if not tunings:
        return PolicyReport(name=name, shadow=is_shadow)
    first = tunings[0][1]
    # Where nodes differ, the first that has a knob gives its default.
    defaults = {knob: value for _, tuning in reversed(tunings) for knob, value in tuning.default.values().items()}
    clock_tables = [(node, tuning.seconds_at_khz) for node, tuning in tunings]
    report = PolicyReport(
        name=name,
        limit=next((tuning.limit for _, tuning in tunings if tuning.limit), None),
        threshold=next((tuning.threshold for _, tuning in tunings if tuning.threshold is not None), None),
        shadow=is_shadow,
        recalled=any(tuning.has_recalled for _, tuning in tunings),
        default_khz=defaults.get("cpu_khz"),
        seconds_at_khz=mean_times(clock_tables, first.found_khz, elapsed_s),
        default=first.default.replace(**defaults),
        seconds_at={
            knob: mean_times([(node, tuning.seconds_at.get(knob, {})) for node, tuning in tunings], value, elapsed_s)
            for knob, value in defaults.items()
            if knob != "cpu_khz"
        },
        decisions=real_changes([change for _, tuning in tunings for change in tuning.changes]),
        decisions_left_out=sum(tuning.changes_left_out for _, tuning in tunings),
    )
    outcomes = [(node, tuning.outcome) for node, tuning in tunings if tuning.outcome]
    return with_saving(report, outcomes, power_w, elapsed_s)
