import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx

from earpy.core.entries import Choice, Energy, GpuMetrics, Metrics
from earpy.core.queries import EventQuery, JobName, PowerQuery
from earpy.core.signature import Setting
from earpy.store.database import open_store
from tests.database_support import accounting_at
from tests.store.conftest import empty
from tests.store.samples import (
    ADMIN,
    ANN,
    BOB,
    T,
    energy,
    event,
    identity,
    ids,
    imported,
    jobs,
    joules,
    loop,
    power,
    program,
    report,
    run,
    usage,
)

DETAILS = ("loops", "choices", "events")


def test_every_kind_comes_back_as_it_was_and_is_stored_once(store):
    job = run(account="a", group="g", name="x", partition="p", attempt=2)
    metrics = Metrics(cpi=0.1 + 0.2, gpus=(GpuMetrics(power_w=70.5), GpuMetrics()), others={"run": 1e18})
    choice = Choice(**identity("n1"), run=job, step="0", time_s=T + 0.1, setting=Setting(cpu_khz=2), reason="why")
    batch = [
        usage(job, cores=4),
        program(job, -3.5, metrics=metrics),
        loop(job, loop=2**63 - 1),
        choice,
        event(run=job),
    ]
    others = [power(6000.0, 0, 60, jobs_j=10.0, island=0), event(20)]
    assert store.add([*batch[:2], batch[0]]) == 2
    assert store.add(batch + others) == 5
    assert store.add(batch + others) == store.add([]) == 0
    [found] = jobs(store, details=DETAILS)
    assert found.usages + found.applications + found.loops + found.choices + found.events == batch
    assert jobs(store) == [replace(found, loops=[], choices=[], events=[])]
    assert list(store.answer(PowerQuery(), ADMIN)) == others[:1]
    assert list(store.answer(EventQuery(), ADMIN)) == [batch[-1], others[1]]
    assert (joules(store), joules(store, "node")) == ({"ann": 100}, {"n1": 6000})


def test_what_is_stored_cannot_be_rewritten_but_gaps_are_filled(store):
    first = usage(run(user=None, name="real"))
    store.add([first])
    assert joules(store) == {"1001": 100}
    assert store.add([replace(first, energy=energy(5.0, 1), run=run("43"))]) == 0
    assert store.add([replace(first, node="n2", run=run(name="forged", account="physics"))]) == 1
    [found] = jobs(store)
    assert found.run == run(name="real", account="physics")
    assert (joules(store), joules(store, "account")) == ({"ann": 200}, {"physics": 200})


def test_a_requeued_job_and_a_reused_id_are_separate_runs(store):
    store.add([usage(run(), 100.0), usage(run(at=500, attempt=1), 200.0), usage(run(at=900, who=BOB), 400.0)])
    assert [record.usages[0].energy.total_j for record in jobs(store, "42")] == [400, 200, 100]
    assert joules(store) == {"ann": 300, "bob": 400}


@pytest.mark.parametrize("is_start_known", [True, False])
def test_guessed_starts_join_their_peers_in_any_order(store, is_start_known):
    batch = [
        usage(run(is_start_guessed=not is_start_known), 1.0, end=1000),
        usage(run(at=2, is_start_guessed=True, account="a"), 2.0, end=50, node="n2"),
        usage(run(at=900, is_start_guessed=True), 4.0, end=990, node="n3"),
    ]
    strangers = [
        usage(run(at=1000, is_start_guessed=True), 8.0),
        usage(run(at=3, is_start_guessed=True, attempt=1), 16.0),
        usage(run(at=3, is_start_guessed=True, who=BOB), 32.0),
    ]
    for order in itertools.permutations(batch):
        for batches in ([order], [[entry] for entry in order]):
            empty(store).add(strangers)
            assert sum(map(store.add, batches)) == 3
            *others, joined = jobs(store)
            assert (len(others), len(joined.usages), joined.run) == (3, 3, replace(batch[0].run, account="a"))
            assert joules(store, "account") == {"a": 7, None: 56}


def test_a_guess_never_joins_two_known_starts(store):
    store.add([usage(run()), usage(run(at=200))])
    store.add([usage(run(at=90, is_start_guessed=True), end=290, node="n2")])
    assert [len(record.usages) for record in jobs(store)] == [2, 1]


def test_collectors_that_overlap_count_each_entry_once(store, shared_url):
    batch = [power(60.0, 60 * minute, 60 * minute + 60) for minute in range(100)]
    for job, node in itertools.product(range(20), range(10)):
        batch.append(usage(run(str(job), node, is_start_guessed=node > 0), 1.0, node=f"n{node}"))

    def collect(seed):
        mine = random.Random(seed).sample(batch, len(batch))
        with open_store(accounting_at(shared_url)) as own:
            return sum(own.add(mine[start : start + 50]) for start in range(0, len(mine), 40))

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(collect, range(4))) == len(batch)
    assert [len(record.usages) for record in jobs(store)] == [10] * 20
    assert (joules(store), joules(store, "node")["n1"]) == ({"ann": 200}, 6000)


TEXTS = [
    "a",
    "A",
    "a ",
    "á",
    "",
    "a\0b",
    "a\0c",
    "🙂",
    "🙃",
    "'; DROP --",
    '"\\',
    "%",
    "%s",
    ":x",
    "_",
    "\n\x1b[2J\x1a",
]


def test_any_text_stays_itself_and_distinct(store):
    batch = [
        usage(run(text, user=text, account=text, name=text), step=text, energy_tag=text, node=text.replace("\0", "0"))
        for text in TEXTS
    ]
    store.add([replace(entry, id=1) for entry in batch] + [replace(entry, id=2, step=None) for entry in batch])
    for text, entry in zip(TEXTS, batch, strict=True):
        assert [record.usages for record in jobs(store, JobName(text, text))] == [[replace(entry, id=1)]]
        for only in ({"users": (text,)}, {"accounts": (text,)}, {"name": text}, {"energy_tag": text}):
            assert ids(store, **only) == [text]
    for by in ("user", "account", "tag", "node"):
        assert list(joules(store, by).values()) == [100] * len(TEXTS)


def test_huge_and_unencodable_texts_are_cut_but_still_found(store):
    names = ["🙂" * 5_000_000 + "a", "🙂" * 300 + "b", "🙂" * 300 + "c", "latin\udce9"]
    assert store.add([usage(run(name, name=name, account=name), step_name=name, node=name) for name in names]) == 4
    assert len(joules(store, "account")) == 4
    for name in names:
        [found] = jobs(store, name, name=name)
        assert found.run.name == found.usages[0].step_name == name[:4096].replace("\udce9", "?")


FLOATS = st.sampled_from(
    [math.nan, math.inf, -math.inf, 1e308, -1e308, 5e-324, 1e-200, -1.0, 0.0, 1.0, T + 0.5, 2.0**33]
)
INTEGERS = st.sampled_from([-1, 0, 2**31, 2**63 - 1, 2**64 - 1, -(2**63)])


@settings(max_examples=12)
@given(st.lists(FLOATS, min_size=5, max_size=5), INTEGERS)
def test_no_number_harms_a_batch_or_anothers_report(shared_store, floats, integer):
    store = empty(shared_store)
    one, two, three, started_s, ended_s = floats
    odd = run("odd", uid=integer, started_s=integer, attempt=integer)
    spent = {"energy": Energy(total_j=one, cpu_j=two, covered_s=three), "started_s": started_s, "ended_s": ended_s}
    metrics = Metrics(cpi=one, cpu_khz=integer, others={"x": two}, gpus=(GpuMetrics(use=three),))
    batch = [
        replace(usage(run(), node="odd", cores=integer, island=integer), id=integer, run=odd, **spent),
        replace(power(1.0, 0, 1, node="odd", jobs_j=two), **spent),
        replace(program(odd, one, node="odd", metrics=metrics), started_s=started_s, ended_s=ended_s),
        replace(loop(odd, node="odd", metrics=metrics), time_s=two),
        replace(event(node="odd", value=one), time_s=three),
        usage(run(who=BOB)),
    ]
    assert (store.add(batch), store.add(batch)) == (6, 0)
    rows = [*jobs(store, details=DETAILS), *store.answer(PowerQuery(), ADMIN), *store.answer(EventQuery(), ADMIN)]
    assert len(rows) == 4
    for by, since in itertools.product(("user", "node"), (None, 50)):
        found = report(store, by, since=since)
        assert found["bob" if by == "user" else "n1"].total_j == approx(100 - (since or 0))
        rows += found.values()
    assert all(msgspec.json.decode(msgspec.json.encode(row), type=type(row)) == row for row in rows)


def test_imported_jobs_of_different_users_stay_apart(store):
    store.add([loop(imported(user=None)), usage(imported()), usage(imported(user="bob"))])
    assert [len(jobs(store, viewer=viewer)) for viewer in (ANN, BOB, ADMIN)] == [1, 1, 2]
