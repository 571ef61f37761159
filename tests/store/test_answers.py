import math

import pytest
from msgspec.structs import replace

from earpy.core.errors import EarpyError
from earpy.core.queries import EventQuery, JobName, JobQuery, PowerQuery, ReportQuery
from earpy.store.database import Viewer
from tests.store.samples import (
    ADMIN,
    ANN,
    BOB,
    DAY,
    HOUR,
    event,
    ids,
    imported,
    jobs,
    joules,
    power,
    program,
    report,
    run,
    times,
    usage,
)


def test_users_see_only_their_own(store):
    namesake = Viewer(2000, "ann", False)
    owned = [run("1", account="a"), run("2", 1, BOB, account="a"), imported("3", 2), imported("4", 3, user=None)]
    owned += [run("5", 4, namesake), imported("6", 5, user="1001")]
    store.add([usage(job, energy_tag="t", island=1) for job in owned] + [power(9e3, 0, 100, island=1)])
    store.add([program(owned[1], 50.0)])
    assert ids(store) == list("654321")
    assert ids(store, users=("ann", "bob")) == list("5321")
    assert ids(store, viewer=ANN) == ids(store, *"123456", viewer=ANN) == list("31")
    assert ids(store, viewer=ANN, users=("ann",)) == list("31")
    assert ids(store, viewer=ANN, accounts=("a",)) == ["1"]
    assert ids(store, viewer=Viewer(3000, None, False)) == []
    for by in (None, "user", "account", "group", "node", "tag", "island"):
        for since, share in ((None, 200), (53, 47 + 49)):
            rows = report(store, by, viewer=ANN, since=since).values()
            assert sum(row.total_j for row in rows) == pytest.approx(share)
            assert {(row.idle_j, row.saved_j) for row in rows} == {(None, None)}


@pytest.mark.parametrize(
    ("query", "viewer", "message"),
    [
        (JobQuery(users=("ann", "bob")), ANN, "only your own jobs"),
        (ReportQuery(only={"user": ("bob",)}), ANN, "only your own jobs"),
        (PowerQuery(), ANN, "admins may see the nodes' power"),
        (EventQuery(), ANN, "admins may see the nodes' events"),
        (JobQuery(version=99), ADMIN, "version 99"),
        (JobQuery(limit=-1), ADMIN, "negative"),
        (JobQuery(users=("x",) * 5001), ADMIN, "at most 5000"),
        (ReportQuery(since_s=2.0, until_s=1.0), ADMIN, "end before it starts"),
        (ReportQuery(until_s=math.nan), ADMIN, "end before it starts"),
    ],
)
def test_refusals_say_why(shared_store, query, viewer, message):
    with pytest.raises(EarpyError, match=message):
        list(shared_store.answer(query, viewer))


def test_arrays_and_heterogeneous_jobs(store):
    aliases = {"123": "123_9", "130": "123_4", "131": "123_41", "1234": None, "200": "200+0", "201": "200+1"}
    store.add([usage(run(id_, at, alias=alias)) for at, (id_, alias) in enumerate(aliases.items())])
    assert (ids(store, "123_4"), ids(store, "200+1"), ids(store, "130")) == (["130"], ["201"], ["130"])
    assert (ids(store, "123"), ids(store, "200")) == (["131", "130", "123"], ["201", "200"])
    assert ids(store, "12", "123_", "123_5") == []
    assert ids(store, *map(str, range(1000, 6000))) == ["1234"]


def test_steps_are_found_but_never_added_to_their_job(store):
    job, other = run(), run("43", 1)
    steps = [usage(job, 100.0, step="batch"), usage(job, 80.0, step="0", step_name="solve", energy_tag="cool")]
    store.add([*steps, program(job, name="lmp"), usage(other, step="1")])
    assert joules(store) == {}
    store.add([usage(job, 100.0)])
    assert joules(store) == joules(store, since=-5, until=500) == {"ann": 100}
    [found] = jobs(store, JobName("42", "0"), JobName("43", "0"), limit=1)
    assert (found.usages, len(found.applications)) == (steps[1:], 1)
    assert ids(store, name="solve") == ids(store, name="lmp") == ids(store, energy_tag="cool") == ["42"]
    assert ids(store, name="cool") == []


def test_times_and_limits(store):
    store.add([usage(run("long"), end=40 * DAY), *(usage(run(str(day), day * DAY)) for day in range(1, 31))])
    assert ids(store, since=29 * DAY + 50, until=30 * DAY) == ["29", "long"]
    assert ids(store, since=29 * DAY + 100) == ["30", "long"]
    assert (ids(store, limit=2), ids(store, limit=0), len(ids(store, limit=2**63))) == (["30", "29"], [], 31)
    assert len(list(store.answer(JobQuery(since_s=-math.inf, until_s=1e300), ANN))) == 20


def test_long_answers_come_in_pieces_and_hold_no_connection(store):
    wide = [usage(run("wide", 1), node=f"n{node}") for node in range(2100)]
    store.add(wide + [usage(run(str(job))) for job in range(600)])
    answer = store.answer(JobQuery(limit=None), ANN)
    records = [next(answer)]
    assert store.database.engine.pool.checkedout() == 0
    records += answer
    assert [len(record.usages) for record in records] == [500] * 4 + [100] + [1] * 600
    assert [entry for record in records[:5] for entry in record.usages] == wide
    assert len({record.number for record in records}) == 601
    assert len(jobs(store, limit=1)) == 5


def test_power_and_events_come_oldest_first(store):
    periods = [power(60.0, 60 * (count // 700), 60 * (count // 700 + 1), f"n{count % 700}") for count in range(2100)]
    asleep = power(None, 30, 5 * HOUR, "other")
    events = [event(5), event(6, "n2"), event(7)]
    store.add([asleep, *periods, *events[::-1]])
    assert list(store.answer(PowerQuery(), ADMIN)) == [*periods, asleep]
    query = PowerQuery(nodes=("n1", "other"), **times(60, 120))
    assert list(store.answer(query, ADMIN)) == [periods[701], asleep]
    assert list(store.answer(EventQuery(), ADMIN)) == events
    assert list(store.answer(replace(EventQuery(nodes=("n1",)), **times(5, 7)), ADMIN)) == events[:1]
