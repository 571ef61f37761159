"""`eacct` and `ereport` against a real collector and SQLite."""

import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from earpy.config.loader import load_config
from earpy.core.entries import Choice, Energy, Event, NodePower
from earpy.core.signature import Setting
from earpy.formats.text import from_cell
from earpy.store.database import open_store
from tests.bus_support import CollectorProcess, open_folder
from tests.commands_support import (
    HOSTILE_NAMES,
    IDS,
    KWH,
    START_S,
    application,
    as_json,
    csv_rows,
    dated_file,
    earpy,
    loop,
    make_run,
    table,
    usage,
)
from tests.support import EARPY

NOBODY = 65534
DAY_S = 86400
FLUX_ID, FLUX_ALIAS = 6731191091817518, "fuZZybuNNy"
PRICES = ("--price", "0.25", "--carbon-intensity", "200")
# The interpreter's own files may be closed to other users, so everything is imported first.
AS_NOBODY = f"""
import os, sys, difflib, encodings.utf_8_sig, hostlist, earpy.cli.acct, earpy.cli.report, earpy.dataplane.client
from earpy.cli.main import main
os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
main(sys.argv[1:])
"""


def tuned_job():
    run = make_run(12, name="campaign", account="physics", group="staff")
    saving = {"policy": "min_energy", "saved_j": 36_000.0, "saved_margin_j": 3600.0, "lost_s": 8.0}
    for node in ("n1", "n2"):
        yield usage(run, node, power_w=1800.0, energy_tag="eco", island=1)
        yield usage(run, node, "0", 2000.0, 600.0, step_name="solver")
        yield usage(run, node, "1", 2000.0, 600.0, step_name="workflow")
        yield application(run, node, **saving)
        yield loop(run, node, 20.0)
    yield usage(run, "n1", "batch", 1800.0, step_name="batch")
    yield from (application(run, "n1", "1", application=number, name=f"part{number}") for number in (1, 2))
    where = {"node": "n1", "run": run, "step": "0", "time_s": START_S + 30}
    yield Choice(id=next(IDS), setting=Setting(cpu_khz=2_000_000), reason="memory\x1b bound", **where)
    yield Event(id=next(IDS), kind="clock_refused", text="=taken", **where)


def other_jobs():
    def later(days, job, **more):
        return make_run(job, **{"user": "bob", "uid": 1002, "started_s": START_S + days * DAY_S} | more)

    yield usage(later(1, 20), "n1", energy={"quality": "simulated", "is_apportioned": True, "covered_s": 500.0})
    yield from (loop(later(1, 20), "n1", index / 2) for index in range(1100))
    yield usage(later(2, 21), "n1", power_w=None, energy={"quality": None, "covered_s": 0.0}, is_cut_short=True)
    yield usage(later(3, 22), "n1", "0")
    doubtful = later(-120, 23, user="cy", uid=1005)
    yield from (usage(doubtful, "n1", step) for step in (None, "0"))
    yield application(doubtful, "n1", saved_j=100.0, saved_margin_j=200.0)
    yield from (usage(later(4, 30 + task, alias=f"30_{task}"), "n1") for task in (0, 1))
    yield from (usage(later(5, 40 + part, alias=f"40+{part}"), "n1") for part in (0, 1))
    yield from (usage(later(days, 50, attempt=attempt), "n1") for days, attempt in ((6, 0), (7, 1), (300, 0)))
    yield usage(later(8, FLUX_ID, scheduler="flux", alias=FLUX_ALIAS), "n1")
    yield usage(later(9, 60, user=pwd.getpwuid(NOBODY).pw_name, uid=NOBODY), "n1")
    for index, name in enumerate(HOSTILE_NAMES):
        yield usage(later(-40, 100 + index, name=name, account=name, user="eve", uid=1003), "n1")
    yield from (usage(later(-80, 1000 + index, user="many", uid=1004), "n3") for index in range(1200))


def meters():
    for node in ("n1", "n2"):
        energy = Energy(total_j=KWH, cpu_j=KWH / 2, covered_s=1200.0, quality="measured")
        times = {"started_s": START_S - 100, "ended_s": START_S + 1100}
        yield NodePower(node=node, id=next(IDS), energy=energy, jobs_j=KWH / 2, island=1, **times)
    yield Event(node="n2", id=next(IDS), time_s=START_S, kind="daemon_started")


@pytest.fixture(scope="module")
def site():
    """The option that names its ear.conf."""
    with open_folder() as folder:
        path = folder / "ear.conf"
        path.write_text(
            f"TmpDir={folder}/run\nStateDir={folder}/state\nAdminUsers={pwd.getpwuid(os.getuid()).pw_name}\n"
        )
        with open_store(load_config(path).accounting) as store:
            store.add([*tuned_job(), *other_jobs(), *meters()])
        history = dated_file(
            folder / "old.csv", (7, "sb", "n9", 100, 360, -200 * DAY_S), user=pwd.getpwuid(NOBODY).pw_name
        )
        earpy("db", "import", history, "--config", path)
        with CollectorProcess(path):
            yield ("--config", str(path))


def acct(site, *words):
    return table(earpy("acct", *site, *words).stdout)


def as_nobody(*words):
    if os.getuid() != 0:
        pytest.skip("only root can act as another user")
    done = subprocess.run([sys.executable, "-c", AS_NOBODY, *words], capture_output=True, text=True, cwd="/")
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_a_job_has_ears_columns_and_a_total_that_is_not_the_sum_of_its_steps(site):
    rows = acct(site, "-j", "12")
    assert " ".join(list(rows[0])[:12]) == (
        "JOB-STEP AID USER APPLICATION POWER(W) NODES AVG/DEF/MEM(GHz) TIME(s) GBS CPI GFLOPS/W ENERGY(KWh)"
    )
    assert [
        tuple(row[name] for name in ("JOB-STEP", "APPLICATION", "POWER(W)", "GBS", "ENERGY(KWh)")) for row in rows
    ] == [
        ("12", "campaign", "3600", "---", "1.00"),
        ("12-sb", "campaign", "1800", "---", "0.50"),
        ("12-0", "solver", "4000", "40", "0.67"),
        ("12-1", "workflow", "4000", "---", "0.67"),
        ("12-1", "part1", "400", "20", "0.056"),
        ("12-1", "part2", "400", "20", "0.056"),
    ]
    assert [(row["NODE"], row["GBS"]) for row in acct(site, "-j", "12.0", "-l")] == [("n1", "20"), ("n2", "20")]
    assert [row["CPI"] for row in acct(site, "-j", "12.1", "-m")] == ["---"]


def test_json(site):
    answer = as_json("acct", *site, "-j", "12", "-r", "-x", "--decisions", *PRICES, "--pue", "1.5")
    [job] = answer["jobs"]
    assert (answer["version"], job["energy"]["total_j"], job["cost"], job["co2_g"]) == (1, KWH, 0.375, 300)
    assert job["saving"] == {"saved_j": 72_000, "margin_j": 7200, "lost_s": 8}
    assert [node["node"] for node in job["nodes"]] == ["n1", "n2"]
    assert job["steps"][1]["applications"][0]["nodes"][1]["metrics"]["cpi"] == 0.5
    assert [len(job[name]) for name in ("loops", "decisions", "events")] == [2, 1, 1]
    assert as_json("acct", *site, "-j", "999999")["jobs"] == []


@pytest.mark.parametrize(
    ("jobs", "labels"),
    [
        ("12.sb,12-0", ["12-sb", "12-0"]),
        ("30_1", ["30_1"]),
        ("30", ["30_0", "30_1"]),
        ("40+1, 20", ["40+1", "20"]),
        *(
            (name, [FLUX_ALIAS])
            for name in (FLUX_ID, FLUX_ALIAS, "ƒuZZybuNNy", "0x17e9fb8df16c2e", "0017.e9fb.8df1.6c2e")
        ),
    ],
)
def test_spellings_of_a_job(site, jobs, labels):
    assert sorted(row["JOB-STEP"] for row in acct(site, "-j", jobs)) == sorted(labels)


def test_what_a_figure_is_stands_beside_it(site):
    rows = {row["JOB-STEP"]: (row["ENERGY(KWh)"], row["NOTES"]) for row in acct(site, "-j", "20,21,22,7")}
    assert rows["20"] == ("0.10", "simulated, apportioned, 50% covered")
    assert (rows["21"], rows["22"], rows["7"]) == (("---", "cut short"), ("---", "no total yet"), ("0.010", "from EAR"))
    unknown, simulated = csv_rows(earpy("acct", *site, "-j", "20,21", "-c", "no_file").stdout)
    assert (unknown["EARPY_ENERGY_J"], simulated["EARPY_QUALITY"], simulated["EARPY_COVERAGE"]) == (
        "",
        "simulated",
        "0.5",
    )


def test_requeued_and_reused_ids_are_separate_runs(site):
    notes = [row["NOTES"].split(" of ")[0] for row in acct(site, "-j", "50")]
    assert notes == ["", "attempt 2, earlier run", "earlier run"]


def test_filters_and_limits(site):
    for words in (
        ["-u", "ann"],
        ["-A", "physics", "-n", "1"],
        ["-a", "part1"],
        ["-t", "eco"],
        ["-s", f"@{START_S}", "-e", f"@{START_S + 9}"],
    ):
        assert [job["id"] for job in as_json("acct", *site, *words)["jobs"]] == ["12"]
    result = earpy("acct", *site, "-u", "many")
    assert len(table(result.stdout)) == 20 and "-n all" in result.stderr
    assert "-n all" in earpy("acct", *site, "-u", "many", "--json").stderr
    assert "-n all" in earpy("acct", *site, "-u", "many", "-r", expect=1).stderr
    assert len(acct(site, "-u", "many", "-n", "all")) == 1200
    assert "Not found: 9, 12.7" in earpy("acct", *site, "-j", "12.0,9,12.7").stderr


def test_savings_decisions_loops_and_events(site):
    job = acct(site, "-j", "12", "--savings")[0]
    assert [job[name] for name in ("SAVED(KWh)", "MARGIN(KWh)", "SAVED(%)", "LOST(s)")] == [
        "0.020",
        "0.0020",
        "2.0",
        "8.0",
    ]
    [decision] = acct(site, "-j", "12", "--decisions")
    assert (decision["SETTING"], decision["REASON"]) == ("2.00 GHz", "memory\\x1b bound")
    assert [(row["NODE"], row["TIME(s)"], row["MPI(%)"]) for row in acct(site, "-r", "-j", "12")] == [
        (node, "0.250", "0.0") for node in ("n1", "n2")
    ]
    assert [row["Event_type"] for row in acct(site, "-x", "12.0")] == ["clock_refused"]
    assert csv_rows(earpy("acct", *site, "-x", "-j", "12", "-c", "-").stdout)[0]["Text"] == "'=taken"
    assert "No loops found" in earpy("acct", *site, "-r", "-j", "21", expect=1).stderr


def test_a_saving_within_noise_is_marked_wherever_it_is_shown(site):
    assert [row["NOTES"] for row in acct(site, "-j", "23", "--savings")] == ["saving within noise"] * 2
    assert "noise" not in earpy("acct", *site, "-j", "23").stdout


def test_the_loops_of_a_large_job_are_printed_in_blocks(site, monkeypatch):
    monkeypatch.setattr("earpy.cli.acct.MOST_SORTED_DETAILS", 1)
    assert [row["NOTES"] for row in acct(site, "-r", "-j", "20")] == ["simulated, apportioned"] * 1100


def test_loops_and_their_jobs_as_files(site, tmp_path):
    earpy("acct", *site, "-j", "12", "-r", "-o", "-c", tmp_path / "l.csv")
    [job] = as_json("acct", "-f", tmp_path / "l.csv", "-f", tmp_path / "out_jobs.l.csv")["jobs"]
    assert (job["user"], len(job["loops"])) == ("ann", 2)
    assert "START TIME" in earpy("acct", *site, "-j", "12", "-r", "-o").stdout


@pytest.mark.parametrize("flags", [[], ["-l"]])
def test_an_export_shows_what_the_accounts_show_and_adds_nothing_to_them(site, tmp_path, flags):
    words = ["-j", "12,20,21,30,50", *flags]
    earpy("acct", *site, *words, "-c", tmp_path / "out.csv")
    shown = [*words, "-F", "jxuaAXtpEgCMSl" + "nN"[not flags]]
    assert sorted(map(str, acct(site, *shown, "-f", tmp_path / "out.csv"))) == sorted(map(str, acct(site, *shown)))
    assert as_json("db", "import", "--dry-run", tmp_path / "out.csv", *site)["jobs"] == 0


def test_hostile_names_stay_text(site):
    words = ("acct", *site, "-u", "eve")
    for text in (earpy(*words).stdout, earpy("report", *site, "-s", "all", "-u", "eve", "-A", "all").stdout):
        assert len(text.splitlines()) == len(HOSTILE_NAMES) + 1 and text.replace("\n", "").isprintable()
    assert {from_cell(row["JOBNAME"]) for row in csv_rows(earpy(*words, "-c", "-").stdout)} == set(HOSTILE_NAMES)
    assert {job["name"] for job in as_json(*words)["jobs"]} == set(HOSTILE_NAMES)
    assert len(acct(site, "-a", "'; DROP TABLE runs;--")) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["acct", "-j", "999999"], "No jobs found"),
        (["acct", "-j", "1;2"], "is no job"),
        (["acct", "-n", "0"], "-n takes a number"),
        (["acct", "-F", "jZ"], "no letter 'Z'"),
        (["acct", "-r", "-x"], "different tables"),
        (["acct", "-s", "03/04/2025"], "ambiguous"),
        (["report", "-g"], "cluster manager"),
        (["report", "-u", "all", "-n", "all"], "Only one of -u and -n"),
        (["report", "-i", "dbd1"], "number of an Island"),
        (["report", "-z", "-u", "ann"], "-u cannot go with it"),
        (["report", "--during", "2001"], "No records from 2001-01-01"),
    ],
)
def test_messages(site, words, message):
    result = earpy(*words, *site, expect=1)
    assert message in result.stderr and not result.stdout


def test_without_a_collector(tmp_path):
    (tmp_path / "ear.conf").write_text(f"TmpDir={tmp_path}\n")
    result = earpy("acct", "--json", "--config", tmp_path / "ear.conf", expect=1)
    assert "no collector answers" in result.stderr and not result.stdout


def test_a_closed_pipe_ends_quietly_and_nothing_heavy_is_imported(site):
    command = [EARPY[0], "-X", "importtime", *EARPY[1:], "acct", *site, "-n", "all", "--json"]
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
            assert process.stdout.readline().startswith(b'{"version":1')
        errors.seek(0)
        lines = errors.readlines()
    assert all(line.startswith("import time:") for line in lines)
    assert not [line for line in lines if "sqlalchemy" in line or "numpy" in line]


def report(site, *words):
    return as_json("report", *site, "-s", f"@{START_S - 100}", "-e", f"@{START_S + 1100}", *words)


@pytest.mark.parametrize(("flag", "key"), [("-u", "ann"), ("-A", "physics"), ("-G", "staff"), ("-t", "eco")])
def test_reports_add_whole_jobs(site, flag, key):
    answer = report(site, flag, "all", *PRICES)
    [row] = answer["rows"]
    assert (answer["basis"], row["key"]) == ("jobs", key)
    figures = [row[name] for name in ("kwh", "cost", "co2_g", "saved_kwh", "saved_cost")]
    assert figures == pytest.approx([1, 0.25, 200, 0.02, 0.005])
    assert report(site, flag, key)["total"]["kwh"] == pytest.approx(1)


def test_an_admins_report_of_nodes_is_from_their_meters(site):
    answer = report(site, "-n", "n[1-2]")
    assert [(row["key"], row["kwh"], row["cost"]) for row in answer["rows"]] == [("n1", 1, None), ("n2", 1, None)]
    assert (answer["basis"], answer["total"]["idle_j"]) == ("meters", KWH)
    assert report(site, "-i", "1")["total"]["kwh"] == 2


def test_a_report_in_words_takes_its_prices_from_ear_conf_or_asks_for_them(site, tmp_path):
    words = ("report", "-s", "2025-06", "-u", "ann")
    result = earpy(*words, *site)
    assert ": 3600000 J (1.00 kWh)" in result.stdout and "Cost: --- EUR" in result.stdout
    assert "set EnergyPrice" in result.stderr and "set CarbonIntensity" in result.stderr
    priced = tmp_path / "ear.conf"
    priced.write_text(Path(site[1]).read_text() + "EnergyPrice=0.2\nCurrency=CHF\nCarbonIntensity=100\nPUE=1.5\n")
    text = earpy(*words, "--config", priced, "--carbon-intensity", "0").stdout
    assert "Cost: 0.30 CHF" in text and "Carbon footprint: 0.00 g" in text and "Saved by earpy: 0.020 kWh" in text


def test_report_tables_say_what_their_figures_are(site):
    rows = {row["User"]: row for row in table(earpy("report", *site, "-s", "all", "-u", "all").stdout)}
    assert list(rows["ann"])[:3] == ["Energy (J)", "User", "Carbon footprint(g)"]
    assert (rows["ann"]["Saved (%)"], rows["ann"]["NOTES"], rows["bob"]["Saved (%)"]) == ("2.0", "", "---")
    assert rows["bob"]["NOTES"] == "11% simulated, 11% apportioned, 85% covered"
    assert rows[pwd.getpwuid(NOBODY).pw_name]["NOTES"] == "9.1% from EAR"


def test_periods_and_the_daemons_events(site):
    def rows(*words):
        return table(earpy("report", *site, "-s", "2025-06", *words).stdout)

    assert [(row["Node"], row["DC power"], row["PCK power"], row["GPU power"]) for row in rows("-z", "-n", "n2")] == [
        ("n2", "3000", "1500", "---")
    ]
    assert [(row["Island"], row["Energy (J)"], row["Power"]) for row in rows("-d")] == [("1", "7200000", "6000")]
    assert [row["Event type"] for row in rows("-x")] == ["daemon_started", "clock_refused"]
    assert [
        len(report(site, flag)[name]) for flag, name in (("-z", "periods"), ("-d", "periods"), ("-x", "events"))
    ] == [2, 1, 2]


def test_an_ordinary_user_sees_only_their_own(site):
    assert [row["JOB-STEP"] for row in table(as_nobody("acct", *site).stdout)] == ["60", "7", "7-sb"]
    assert [row["Energy (J)"] for row in table(as_nobody("report", *site, "-s", "all", "-u", "all").stdout)] == [
        "396000"
    ]
    refusals = {
        ("acct", "-j", "12"): "No jobs found",
        ("acct", "-u", "ann"): "only your own",
        ("report", "-z"): "admins",
    }
    for words, message in refusals.items():
        done = as_nobody(*words, *site)
        assert (done.returncode, done.stdout) == (1, "") and message in done.stderr
