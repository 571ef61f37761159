"""`earpy db import`: however files overlap and in whatever order they come, each job counts once."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from earpy.config.loader import load_config
from earpy.core.queries import JobQuery, JobRecord, ReportQuery
from earpy.formats.ear_csv_reader import read_files
from earpy.formats.ear_csv_writer import APPLICATION_HEADER, append, application_row
from earpy.formats.history import History
from earpy.formats.lines import lines_of
from earpy.store.database import Viewer, open_store
from tests.commands_support import (
    START_S,
    as_json,
    dated_file,
    earpy,
    loops_file,
    make_run,
    summary_file,
    undated_file,
    usage,
)
from tests.database_support import database_url  # noqa: F401
from tests.node_support import INTEROP

ADMIN, ANN, BOB = Viewer(0, "root", True), Viewer(1001, "ann", False), Viewer(1002, "bob", False)


class Site:
    def __init__(self, folder, url=None):
        self.path = folder / "ear.conf"
        self.path.write_text(f"DBUrl={url or f'sqlite:///{folder}/accounts.db'}\n")
        self.path.chmod(0o600)

    def load(self, *words):
        return as_json("db", "import", *words, "--config", self.path)

    def ask(self, query, viewer=ADMIN):
        with open_store(load_config(self.path).accounting) as store:
            return list(store.answer(query, viewer))

    def joules(self, by="user", viewer=ADMIN, **period):
        return {row.key: pytest.approx(row.total_j) for row in self.ask(ReportQuery(by=by, **period), viewer)}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_overlapping_files_and_layouts_count_once(tmp_path, database_url):  # noqa: F811
    site = Site(tmp_path, database_url)
    old = undated_file(tmp_path / "old.csv", (5, 0, "n1", 100.5, 300), (6, 0, "n1", 10, 100))
    new = dated_file(tmp_path / "new.csv", (5, 0, "n1", 100.5, 300, 10), (5, 0, "n2", 100, 200, 10), name="a\0'; --")
    assert [site.load(path)["lines"]["new"] for path in (new, old, new, old)] == [2, 1, 0, 0]
    assert site.joules() == site.joules(viewer=ANN) == {"ann": 30_150 + 20_000 + 1000}
    assert site.joules("node") == {"n1": 31_150, "n2": 20_000}
    assert site.joules(since_s=START_S) == {"ann": 50_150}
    assert site.ask(JobQuery(), BOB) == []


@pytest.mark.parametrize("make_steps", [dated_file, lambda path, step: undated_file(path, step[:5])])
def test_a_batch_step_that_comes_later_adds_only_the_rest(site, tmp_path, make_steps):
    site.load(make_steps(tmp_path / "steps.csv", (5, 0, "n1", 100, 400, 10)))
    site.load(dated_file(tmp_path / "batch.csv", (5, "sb", "n1", 200, 300, 0)))
    assert site.joules() == {"ann": 60_000}
    assert len(site.ask(JobQuery())) == 1


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 50)), min_size=1, max_size=6), st.booleans(), st.randoms())
def test_the_total_is_the_time_that_any_step_ran_in_every_order(tmp_path_factory, spans, has_batch, random):
    steps = [(5, step, "n1", 10 * length, 100, 10 * start) for step, (start, length) in enumerate(spans)]
    steps += [(5, "sb", "n1", 1100, 100.5, 0)] * has_batch
    rows = read_files([dated_file(tmp_path_factory.getbasetemp() / "any.csv", *steps)], [])
    history = History([])
    for row in random.sample(rows * 2, 2 * len(rows)):
        history.add([row])
    [record] = history.records()
    busy = {second for start, length in spans for second in range(start, start + length)}
    total_j = sum(usage.energy.total_j for usage in record.usages if usage.step is None)
    assert total_j == pytest.approx(110_550 if has_batch else 1000 * len(busy))
    assert history.fates == {"new": len(rows), "known": len(rows)}


def test_loops_wait_for_their_owner(site, tmp_path):
    loops = loops_file(tmp_path / "loops.csv", 5, 20, 30)
    assert "Jobs without a user: 1" in site.load(loops)["notes"][0]
    assert site.ask(JobQuery(), ANN) == []
    site.load(dated_file(tmp_path / "apps.csv", (5, 0, "n1", 100, 300, 0)))
    assert site.load(loops_file(loops, 5, 20, 30, 40))["lines"]["new"] == 1
    [record] = site.ask(JobQuery(details=("loops",)), ANN)
    assert (len(record.loops), len(record.applications)) == (3, 1)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_summary_and_some_of_its_nodes(site, tmp_path, order):
    summary = summary_file(tmp_path / "sum.csv", "5-0,ann,md,MO,3,2.3,100,250,10,0.7,75000,0.5,---,---,---,1.9,2.4")
    files = [summary, undated_file(tmp_path / "n1.csv", (5, 0, "n1", 100, 300))]
    lines = [site.load(files[index])["lines"] for index in order * 2]
    assert site.joules() == {"ann": 75_000}
    assert lines[1]["summed" if order[0] == 0 else "new"] == 1
    assert lines[2]["new"] == lines[3]["new"] == 0


def test_a_sum_under_one_nodes_name_is_not_mixed_with_the_nodes(site, tmp_path):
    site.load(dated_file(tmp_path / "sum.csv", (5, 0, "n1", 100, 600, 0)))
    nodes = dated_file(tmp_path / "nodes.csv", (5, 0, "n2", 100, 300, 0), (5, 0, "n1", 100, 300, 0))
    assert (
        "nodes.csv, line 3: step 5.0 has 300 W" in earpy("db", "import", nodes, "--config", site.path, expect=1).stderr
    )
    assert site.joules() == {"ann": 60_000}


def exported(path, record, by_node):
    append(path, APPLICATION_HEADER, map(application_row, lines_of(record, by_node=by_node)))
    return path


@pytest.mark.parametrize("imports", [["nodes", "sum"], ["sum", "nodes"], ["sum", "nodes sum"], ["nodes sum"]])
def test_earpys_own_sums_and_nodes_count_once_in_any_order(site, tmp_path, imports):
    run = make_run(5)
    usages = [usage(run, node, step, 300.0, 100.0) for node in ("n1", "n2") for step in (None, "0")]
    record = JobRecord(number=1, run=run, usages=[*usages, usage(run, "n1", "batch", 300.0, 100.0)])
    paths = {name: exported(tmp_path / name, record, name == "nodes") for name in ("nodes", "sum")}
    for names in imports:
        site.load(*map(paths.get, names.split()))
    [found] = site.ask(JobQuery())
    by_step = {line.step: line.use.energy.total_j for line in lines_of(found)}
    assert (site.joules(), by_step) == ({"ann": 60_000}, {None: 60_000, "batch": 30_000, "0": 60_000})


def test_a_total_that_comes_after_its_step_adds_only_the_rest(site, tmp_path):
    run = make_run(5)
    for name, entry in (("step", usage(run, "n1", "0", 400.0, 100.0, 10.0)), ("job", usage(run, "n1", None, 300, 200))):
        site.load(exported(tmp_path / name, JobRecord(number=1, run=run, usages=[entry]), by_node=True))
    assert site.joules() == {"ann": 60_000}


def test_an_id_that_a_spreadsheet_rounded_is_refused(site, tmp_path):
    run = make_run("6.73119E+15", scheduler="flux")
    path = exported(tmp_path / "a.csv", JobRecord(number=1, run=run, usages=[usage(run, "n1")]), by_node=True)
    assert "'6.73119E+15' is no job id" in earpy("db", "import", path, "--config", site.path, expect=1).stderr


def test_a_date_for_the_undated(site, tmp_path):
    path = undated_file(tmp_path / "a.csv", (5, 0, "n1", 100, 300))
    assert "Jobs without a date: 1" in site.load(path, "--dry-run")["notes"][0]
    assert not (tmp_path / "accounts.db").exists()
    assert site.load(path, "--date", f"@{START_S - 90 * 86400}")["notes"] == []
    assert site.load(path, dated_file(tmp_path / "b.csv", (5, 0, "n1", 100, 300, 0)))["lines"]["known"] == 2
    assert site.joules(since_s=START_S - 91 * 86400, until_s=START_S - 89 * 86400) == {"ann": 30_000}


def test_nothing_goes_to_another_database_when_the_secrets_cannot_be_read(site, tmp_path, monkeypatch):
    config = replace(load_config(site.path), has_unread_secrets=True)
    monkeypatch.setattr("earpy.cli.db_opening.load_config", lambda _: config)
    path = dated_file(tmp_path / "a.csv", (5, 0, "n1", 100, 300, 0))
    assert "Run this as root" in earpy("db", "import", path, expect=1).stderr
    assert not (tmp_path / "accounts.db").exists()


def test_a_bad_file_changes_nothing(site, tmp_path):
    good, bad = (dated_file(tmp_path / f"{job}.csv", (job, 0, "n1", 100, 300, 0)) for job in (5, 6))
    bad.write_text(bad.read_text() + "n1;7\n")
    assert "6.csv: line 3" in earpy("db", "import", good, bad, "--config", site.path, expect=1).stderr
    assert site.ask(JobQuery()) == []
    assert "Lines read: 1 (1 new)" in earpy("db", "import", good, "--config", site.path).stdout


@pytest.mark.skipif(not INTEROP.is_dir(), reason="the public samples of EAR's files are absent")
def test_the_public_samples_load_once(site):
    paths = [path for path in sorted((INTEROP / "ear-csv").glob("*.csv")) if not path.name.startswith("coeffs")]
    count = sum(len(path.read_text().splitlines()) - 1 for path in paths)
    assert sum(site.load(path)["lines"]["new"] for path in reversed(paths)) == count
    assert site.load(*paths)["lines"]["known"] == count
    jobs = as_json("acct", *(word for path in paths for word in ("-f", path)))["jobs"]
    assert site.joules(None) == {None: sum(job["energy"]["total_j"] or 0 for job in jobs)}
