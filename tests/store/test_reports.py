import itertools
import random
from collections import Counter

from msgspec.structs import replace
from pytest import approx

from earpy.core.entries import Application, Energy, NodePower, NodeUsage
from earpy.core.queries import ReportRow
from tests.store.samples import (
    ANN,
    BOB,
    DAY,
    HOUR,
    T,
    identity,
    imported,
    joules,
    power,
    program,
    report,
    run,
    span,
    usage,
)


def test_unknown_is_not_zero_and_qualities_stay_apart(store):
    job = run()
    partly = NodeUsage(**identity("n3"), run=job, **span(0, 100), energy=Energy(total_j=8.0, covered_s=25.0))
    for entry in (
        usage(job, None),
        usage(job, 2.0, node="n2"),
        usage(job, 4.0, node="n4", quality="simulated"),
        partly,
    ):
        store.add([entry])
    store.add([usage(run(who=BOB), None), program(job, 1.0), program(job, -0.25), program(job)])
    by_quality = {"measured": 2, "simulated": 4}
    assert list(report(store).values()) == [
        ReportRow(key="ann", total_j=14, saved_j=0.75, node_s=400, covered_s=225, joules_by_quality=by_quality),
        ReportRow(key="bob", total_j=None, node_s=100),
    ]


def test_shares_of_a_node_are_marked_and_add_up_to_its_meter(store):
    for who, total_j in ((ANN, 10e3), (BOB, 30e3)):
        share = Energy(total_j=total_j, covered_s=100.0, quality="measured", is_apportioned=True)
        store.add([replace(usage(run(who=who), step=step), energy=share) for step in (None, "batch")])
    store.add([power(40e3, 0, 100, jobs_j=40e3), usage(run("43", 200), 5.0)])
    assert [(row.total_j, row.apportioned_j) for row in report(store).values()] == [(10_005, 10e3), (30e3, 30e3)]
    assert report(store, since=75)["bob"].apportioned_j == 7500
    [meter] = report(store, "node").values()
    assert (meter.total_j, meter.idle_j) == (40e3, 0)


def test_meters_include_idle_time_and_jobs_fill_in_before_them(store):
    store.add([usage(imported(at=-DAY), 70.0), usage(imported("8", -DAY), 5.0, node="retired")])
    store.add([usage(run(), 400.0), program(run(), 30.0), power(1000.0, 0, 200, jobs_j=400.0)])
    [whole] = report(store, None).values()
    assert (whole.total_j, whole.idle_j, whole.saved_j, whole.node_s) == (1075, 600, 30, 400)
    assert joules(store, "node") == {"n1": 1070, "retired": 5}
    assert joules(store, "node", user=("ann",)) == {"n1": 470, "retired": 5}
    assert joules(store, None, node=("n1",), since=50) == {None: 750}


def made_up_history(chance):
    def moment():
        return chance.choice([chance.uniform(0, 6 * DAY), chance.randrange(6) * DAY, chance.randrange(144) * HOUR])

    history = []
    for node in range(3):
        edges = sorted({-1, 12 * DAY, *(moment() for _ in range(200))})
        for start, end in itertools.pairwise(edges):
            history.append(power(chance.uniform(0, 1e6), start, end, f"n{node}", island=node % 2))
    for job in range(120):
        start = moment()
        facts = {"account": chance.choice(["x", "y", None]), "group": chance.choice("gh")}
        of, tag = run(str(job), int(start), chance.choice([ANN, BOB]), **facts), chance.choice(["cool", None])
        for node in chance.sample(range(3), chance.randint(1, 3)):
            end = start + chance.choice([0, 50, HOUR, DAY, chance.uniform(0, 4 * DAY)])
            quality = chance.choice(["measured", "estimated"])
            history.append(
                usage(of, chance.uniform(0, 1e6), start, end, f"n{node}", quality, island=node % 2, energy_tag=tag)
            )
            history.append(usage(of, 5e5, start, end, f"n{node}", step="0"))
            history.append(program(of, chance.uniform(-10, 1e3), start, end, f"n{node}"))
    chance.shuffle(history)
    return history, [(None, None), (DAY, 4 * DAY), (100, 200), *(sorted([moment(), moment()]) for _ in range(4))]


def add_up_plainly(history, by, since, until, only):
    since_s, until_s = T + (-DAY if since is None else since), T + (99 * DAY if until is None else until)
    tags = {entry.run: entry.energy_tag for entry in history if isinstance(entry, NodeUsage) and entry.step is None}
    counted = NodePower if {by, *only} <= {None, "node", "island"} else NodeUsage
    sums = Counter()
    for entry in history:
        facts = {None: None, "node": entry.node, "island": str(int(entry.node[1]) % 2)}
        if job := getattr(entry, "run", None):
            facts |= {"user": job.user, "account": job.account, "group": job.group, "tag": tags[job]}
        length_s = entry.ended_s - entry.started_s
        inside_s = max(min(entry.ended_s, until_s) - max(entry.started_s, since_s), 0)
        share = inside_s / length_s if length_s else since_s <= entry.started_s < until_s
        if isinstance(entry, Application):
            amounts = {"saved_j": entry.saved_j}
        elif isinstance(entry, counted) and getattr(entry, "step", None) is None:
            amounts = {entry.energy.quality: entry.energy.total_j, "node_s": length_s}
        else:
            continue
        if all(facts[name] in values for name, values in only.items()):
            sums.update({(facts[by], name): share * value for name, value in amounts.items() if share * value})
    return dict(sums)


def test_every_grouping_and_time_agrees_with_adding_up_the_entries(store):
    history, ranges = made_up_history(random.Random(5))
    for start in range(0, len(history), 100):
        store.add(history[start : start + 100])
    questions = [(by, {}) for by in (None, "user", "account", "group", "node", "tag", "island")]
    questions += [("tag", {"account": ("x",)}), ("user", {"island": ("1",)}), (None, {"node": ("n0", "n2")})]
    for by, only in questions:
        for since, until in ranges:
            found = {
                (key, name): value
                for key, row in report(store, by, since=since, until=until, **only).items()
                for name, value in {**row.joules_by_quality, "node_s": row.node_s, "saved_j": row.saved_j}.items()
                if value
            }
            assert found == approx(add_up_plainly(history, by, since, until, only), rel=1e-9), (by, only, since, until)
