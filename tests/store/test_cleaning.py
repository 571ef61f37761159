import json
import time

import pytest
from click.testing import CliRunner
from pytest import approx

from earpy.cli.main import main
from earpy.core.queries import PowerQuery
from earpy.store import retention
from tests.store.samples import (
    ADMIN,
    BOB,
    T,
    event,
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

NOW = int(time.time()) - T


@pytest.fixture
def db(shared_url, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_PER_TURN", 3)
    monkeypatch.setattr(retention, "SQLITE_PAUSE_S", 0)
    path = tmp_path / "ear.conf"
    path.write_text(f"DBUrl={shared_url}\n")
    path.chmod(0o600)

    def call(words, status=0):
        result = CliRunner().invoke(main, ["db", *words.split(), "--config", str(path)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in words else result.output

    return call


def test_pruning_keeps_jobs_and_the_meters_sums(store):
    job = run()
    old = [power(60.0 * (1 + minute // 30), 60 * minute, 60 * minute + 60) for minute in range(60)]
    late = old.pop(45)
    recent, undated = power(1.0, NOW - 60, NOW), loop(imported(at=-T), at=-T)
    store.add([usage(job), loop(job), loop(job, NOW), undated, *old, recent])
    assert joules(store, "node", until=1800) == {"n1": approx(1800)}
    assert store.prune(0) == store.prune(30, should_stop=lambda: True) == 0
    assert store.prune(30) == 60
    assert [len(record.loops) for record in jobs(store, details=("loops",))] == [1, 1]
    assert list(store.answer(PowerQuery(), ADMIN)) == [recent]
    assert store.add([*old, late]) == store.prune(30) == 1
    assert store.add([*old, late]) == 0
    assert (joules(store), joules(store, "node")) == ({"ann": 100}, {"n1": 5401})
    assert joules(store, "node", until=1800)["n1"] == approx(2700)


def test_cleaning_only_counts_until_told_to_run(store, db):
    old, new = run("1", who=BOB), run("2", NOW - 200)
    batch = [usage(old, node=f"n{node}") for node in range(7)] + [loop(old), program(old, 5.0), usage(new)]
    store.add([*batch, power(9.0, 0, 60), event()])
    assert db("clean-jobs -d 30") == "Would delete 9 records of 1 job. Add --run to do so.\n"
    assert [db(f"{name} -d 30 --json")["entries"] for name in ("prune", "clean-power", "clean-events")] == [2, 1, 1]
    counts = {name: holding["count"] for name, holding in db("status --json")["contents"].items()}
    assert (counts["jobs"], counts["job_records"], counts["loops"], counts["power_periods"]) == (2, 8, 1, 1)

    assert db("clean-jobs -d 30 -l -r --json") == {"version": 1, "deleted": True, "jobs": 1, "entries": 1}
    db("clean-jobs -d 30 -a -r")
    assert (report(store)["bob"].total_j, report(store)["bob"].saved_j) == (700, None)
    db("clean-jobs -d 30 -r -z")
    assert (ids(store), joules(store)) == (["2"], {"ann": 100})
    assert (store.add(batch), store.add(batch), joules(store)) == (9, 0, {"ann": 100, "bob": 700})
    assert db("clean-power -d 30 -r") == "Deleted 1 periods of node power.\n"
    assert "power periods              0\n" in db("status")


def test_history_without_dates_has_no_age(store, db):
    store.add([usage(imported(at=-T)), usage(run())])
    assert db("status --json")["contents"]["jobs"] == {"count": 2, "oldest_s": T, "newest_s": T}
    db("clean-jobs -d 0 -r")
    assert (ids(store), db("status").splitlines()[4].split()) == (["7"], ["jobs", "1"])


def test_cleaning_named_jobs_and_steps(store, db):
    job, history = run("1"), imported("3", user="bob")
    store.add([usage(job), usage(job, step="0"), program(job, 5.0), usage(job, step="1"), usage(run("2"))])
    store.add([usage(history, 20.0), usage(history, step="batch")])
    assert db("clean-jobs -j 1-0,0x2 -j 3.sb -r --json")["entries"] == 4
    assert [[entry.step for entry in record.usages] for record in jobs(store)] == [[None], [None, "1"]]
    assert (joules(store), report(store)["ann"].saved_j) == ({"ann": 100, "bob": 20}, None)
    assert "with -d or -j" in db("clean-jobs -r", status=2)
    assert "is no job" in db("clean-jobs -j 1. -r", status=1)
    assert "no DBRetentionDays" in db("prune -r", status=2)
