"""EAR's CSV files through `eacct -f`, and earpy's own written and read back."""

import csv
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpy.core.entries import GpuMetrics
from earpy.core.errors import EarpyError
from earpy.core.queries import JobRecord
from earpy.formats import ear_csv_reader
from earpy.formats.ear_csv_writer import append_user_db
from earpy.formats.text import from_cell, printable, to_cell, to_json
from tests.commands_support import (
    HOSTILE_NAMES,
    START_S,
    application,
    as_json,
    csv_rows,
    dated_file,
    earpy,
    loop,
    loops_file,
    make_run,
    summary_file,
    table,
    undated_file,
    usage,
    write_csv,
)
from tests.node_support import INTEROP

SAMPLES = INTEROP / "ear-csv"


def jobs_in(*paths, more=()):
    return as_json("acct", *(word for path in paths for word in ("-f", path)), *more)["jobs"]


def metrics_in(path):
    return jobs_in(path)[0]["steps"][0]["applications"][0]["metrics"]


def test_a_layout_without_dates_adds_its_steps_and_knows_no_zeros(tmp_path):
    path = undated_file(tmp_path / "a.csv", (5, 0, "n1", 100, 300), (5, 0, "n2", 100, 200), (5, 1, "n1", 50, 400))
    [job] = jobs_in(path)
    assert (job["user"], job["account"], job["group"], job["started_s"]) == ("ann", "physics", None, None)
    assert job["energy"]["total_j"] == 70_000
    assert job["energy"]["dram_j"] is None
    assert metrics_in(path)["others"] == {"DPOPS_256": 14}
    row = table(earpy("acct", "-f", path, "-F", "jNpgDFX").stdout)[1]
    assert list(row.values())[:5] == ["5-0", "2", "500", "40", "---"]
    assert (row["FLOPS7"], row["START TIME"], row["NOTES"]) == ("14", "---", "from EAR")


def test_the_batch_step_is_the_total_and_overlapping_steps_count_once(tmp_path):
    steps = [(5, "sb", "n1", 1000, 300, 0), (5, 0, "n1", 900, 310, 50), (5, 0, "n2", 900, 200, 50)]
    [job] = jobs_in(dated_file(tmp_path / "a.csv", *steps, (5, 1, "n2", 100, 200, 100), (5, 2, "n2", 100, 100, 900)))
    assert [node["energy"]["total_j"] for node in job["nodes"]] == pytest.approx([300_000, 180_000 + 5_000])
    assert [step["step"] for step in job["steps"]] == ["batch", "0", "1", "2"]
    assert job["steps"][0]["applications"] == []


def test_headings_in_the_wrong_order_and_missing_gpu_columns(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "NODE_ID;JOB_ID;STEP_ID;POLICY;TIME;IO_MBS;P.MPI;GBS;DC-NODE-POWER;GPU1_POWER;GPU1_FREQ;GPU1_UTIL\n"
        "n1;5;0;monitoring;10;14;0.5;50;300\nn1;5;1;monitoring;10;14;0.5;50;300;120;1500000;80\n"
    )
    metrics = metrics_in(path)
    assert (metrics["memory_bytes_per_s"], metrics["io_bytes_per_s"], metrics["mpi_share"]) == (14e9, 2**19, 0.5)
    result = earpy("acct", "-f", path, "-j", "5.1")
    assert "are read as GBS, IO and MPI" in result.stderr
    assert [table(result.stdout)[0][name] for name in ("G-POW (T/U)", "G-FREQ")] == ["120.00/120.00", "1.500"]


def test_ear_6_has_the_runtimes_and_the_daemons_figures(tmp_path):
    header = (
        "GPU0_sm_active;JOBID;STEPID;APPID;USERID;JOBNAME;JOB_START_TIME;JOB_END_TIME;POLICY;EARL_ENABLED;NODENAME;"
        "TIME_SEC;CPI;DC_NODE_POWER_W;NODEMGR_DC_NODE_POWER_W;NODEMGR_TIME_SEC"
    )
    values = [0.75, 5, 0, 9, "ann", "x", START_S, START_S + 110, "min_time", 1, "N1.site", 100, "-nan", 300, 290, 110]
    path = write_csv(tmp_path / "a.csv", header, [dict(zip(header.split(";"), values, strict=True))])
    assert jobs_in(path)[0]["energy"]["total_j"] == 290 * 110
    assert metrics_in(path)["others"] == {"GPU0_SM_ACTIVE": 0.75}
    for flags, expected in (([], ["n1", "100", "300", "---"]), (["-m"], ["n1", "110", "290", "---"])):
        assert list(table(earpy("acct", "-f", path, "-F", "ntpC", *flags).stdout)[1].values())[:4] == expected


def test_a_summary_has_means_over_nodes_that_it_does_not_name(tmp_path):
    path = summary_file(tmp_path / "a.csv", "7-0,ann,md,ME,4,2.3,100,250,10,0.7,100000,0.5,90/60,1.4,80%/20%,1.9,TURBO")
    row = table(earpy("acct", "-f", path, "-F", "jMNprgsEG").stdout)[1]
    assert list(row.values())[:8] == ["7-0", "min_energy", "4", "1000", "2.30/---/1.90", "40", "0.50", "100000"]
    assert row["G-UTIL(G/MEM)"] == "80%/20%"


def test_loops_of_each_generation(tmp_path):
    counted = tmp_path / "counted.csv"
    counted.write_text(
        "JID;STEPID;NODENAME;TIME;DC-NODE-POWER;FIRST_EVENT;ITERATIONS;TIMESTAMP\n5;0;n1;2;300;1;41;31\n"
    )
    nameless = tmp_path / "nameless.csv"
    nameless.write_text("NODENAME;AVG.FREQ;TIME;DC-NODE-POWER;FIRST_EVENT;ITERATIONS\nn1;2000000;2;300;1;10\n")
    loops = {job["id"][:5]: job["loops"] for job in jobs_in(counted, nameless, loops_file(tmp_path / "new.csv", 6, 20))}
    seen = {job: [(each["time_s"], each["iterations"]) for each in found] for job, found in loops.items()}
    assert seen == {"5": [(None, 41)], "loops": [(None, 10)], "6": [(START_S + 20, None)]}
    assert "names no job" in earpy("acct", "-f", nameless).stderr


def test_a_requeue_another_user_and_a_reused_id_are_other_runs(tmp_path):
    first = dated_file(tmp_path / "a.csv", *[(5, "sb", "n1", 100, 300, after_s) for after_s in (0, 200, 90 * 86400)])
    jobs = jobs_in(first, dated_file(tmp_path / "b.csv", (5, 0, "n2", 10, 300, 0), user="bob"))
    assert sorted((job["user"], job["energy"]["total_j"]) for job in jobs) == [*[("ann", 30_000)] * 3, ("bob", 3000)]


def test_filters_apply_to_files(tmp_path):
    path = dated_file(tmp_path / "a.csv", (5, 0, "n1", 100, 300, 0), (6, 0, "n1", 100, 300, 40 * 86400))
    cases = {("-n", "1"): ["6"], ("--during", "2025-06"): ["5"], ("-u", "bob"): [], ("-a", "solver"): ["6", "5"]}
    for options, ids in cases.items():
        assert [job["id"] for job in jobs_in(path, more=options)] == ids


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Jobs of June\n\n" + text + ";;;\n",
        lambda text: text.replace(";", ","),
        lambda text: text.replace(".", ","),
        lambda text: "".join('"' + line.replace(";", '";"') + '"\n' for line in text.splitlines()),
        lambda text: text + text,
    ],
    ids=["windows", "title", "commas", "decimal commas", "quoted", "joined"],
)
def test_a_file_that_a_spreadsheet_saved_reads_the_same(tmp_path, change):
    path = dated_file(tmp_path / "a.csv", (5, 0, "n1", 100.125, 300.5, 0))
    changed = tmp_path / "b.csv.gz"
    changed.write_bytes(gzip.compress(change(path.read_text()).encode()))
    assert jobs_in(changed) == jobs_in(path)


@pytest.mark.parametrize("name", ['"open', "a;b;c", "=1+1", "x;JOBID;STEPID;NODENAME;TIME;POWER(W);y"])
def test_names_that_ear_did_not_escape(tmp_path, name):
    [job] = jobs_in(dated_file(tmp_path / "a.csv", (5, 0, "n1", 100, 300, 0), (5, 1, "n1", 100, 300, 100), name=name))
    assert (job["name"], job["energy"]["total_j"]) == (name, 60_000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "FROM;TO;Available;A\n1;2;1;0.5\n", "coefficients of an energy model"),
        (lambda text: "", "no header of EAR's"),
        (lambda text: text[:-12], "line 2 has 19 fields, but the header has 23"),
        (lambda text: text.rstrip() + ";1;2;3\n", "line 2 has 26 fields"),
        (lambda text: text.replace(";300;", ";lots;"), "line 2: DC_NODE_POWER_W is 'lots'"),
        (lambda text: text.replace("n1;5;", "n1;\x1b1.2E+07;"), "line 2: '\\x1b1.2E+07' is no job id"),
        (lambda text: text.replace("n1;", " ;"), "line 2: '' is no node's name"),
        (lambda text: text.replace("n1;", "Total;"), "line 2: 'Total' is no node's name"),
        (lambda text: text.replace(f";{START_S};", f";{START_S}000;"), "not seconds since 1970"),
    ],
)
def test_a_bad_file_gets_a_message(tmp_path, change, message):
    path = dated_file(tmp_path / "a.csv", (5, 0, "n1", 100, 300, 0))
    path.write_text(change(path.read_text()))
    result = earpy("acct", "-f", path, expect=1)
    assert message in result.stderr and str(path) in result.stderr and not result.stdout


def test_an_impossible_figure_is_unknown_and_is_reported(tmp_path):
    result = earpy("acct", "-f", dated_file(tmp_path / "a.csv", (5, 0, "n1", 100, -3, 0)))
    assert "line 2: DC_NODE_POWER_W is out of range" in result.stderr
    assert {row["ENERGY(KWh)"] for row in table(result.stdout)} == {"---"}


def test_too_much_is_refused(tmp_path, monkeypatch):
    path = dated_file(tmp_path / "a.csv", (5, 0, "n1", 100, 300, 0))
    monkeypatch.setattr(ear_csv_reader, "MOST_BYTES", path.stat().st_size + 1)
    assert "fewer at a time" in earpy("acct", "-f", path, "-f", path, expect=1).stderr


@given(st.data())
def test_damaged_files_are_read_or_refused(tmp_path_factory, data):
    path = dated_file(
        tmp_path_factory.getbasetemp() / "damaged.csv", (5, "sb", "n1", 100, 300, 0), (5, 0, "n1", 9, 3, 1)
    )
    cells = path.read_text().split(";")
    odd = st.sampled_from(["", "-1", "1e400", "nan", "9" * 30, "1e29", "\n", '"', "1,5", "0", "\0"]) | st.text(
        max_size=5
    )
    for place in data.draw(st.lists(st.integers(0, len(cells) - 1), max_size=4)):
        cells[place] = data.draw(odd)
    path.write_text(";".join(cells))
    try:
        rows = ear_csv_reader.read_files([path], [])
    except EarpyError:
        return
    assert all(row.usage.ended_s >= row.usage.started_s >= 0 for row in rows)


@given(st.text() | st.text("\\x3bn;\"',= -\n\x1b") | st.sampled_from(HOSTILE_NAMES))
def test_any_text_stays_text_and_comes_back(text):
    cell = to_cell(text)
    assert from_cell(cell) == text
    assert cell.isprintable() and not set(cell) & set(';"') and cell == cell.strip()
    assert not any(part.strip().startswith(tuple("=+-@")) for part in cell.split(","))
    assert printable(text).isprintable()
    assert to_json(text).isascii() and to_json(text).isprintable() and json.loads(to_json(text)) == text


def written_record(name="solver"):
    run = make_run(12, name=name, group="staff", account="physics", alias="10_2", attempt=1)
    energy = {"quality": "simulated", "is_apportioned": True, "covered_s": 400.0, "cpu_j": 9e4, "gpu_j": 0.0}
    gpus = (GpuMetrics(), GpuMetrics(power_w=80.0, clock_khz=1_400_000, use=0.5, memory_use=0.0))
    metrics = {"gpus": gpus, "cpu_khz": 2_100_000, "io_bytes_per_s": 2.0**21, "vector_share": 0.25, "mpi_share": 0.0}
    tuned = {
        "policy": "min_energy",
        "threshold": 0.05,
        "ranks": 4,
        "saved_j": -12.5,
        "saved_margin_j": 20.0,
        "lost_s": 3.0,
    }
    return JobRecord(
        number=0,
        run=run,
        usages=[
            usage(run, node, "0", time_s=500.0, after_s=0.25, energy=energy, energy_tag="eco") for node in ("n1", "n2")
        ],
        applications=[application(run, node, metrics=metrics, name=name, **tuned) for node in ("n1", "n2")],
        loops=[loop(run, "n1", 20.5, iterations=40.0, duration_s=10.0, calls_per_iteration=2.5)],
    )


def test_the_users_files_have_ears_columns_and_read_back(tmp_path):
    append_user_db(tmp_path / "p", written_record())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p_n1_apps.csv", "p_n1_loops.csv", "p_n2_apps.csv"]
    [row] = csv_rows((tmp_path / "p_n1_apps.csv").read_text())
    assert list(row)[:4] == ["JOBID", "STEPID", "APPID", "USERID"] and list(row).index("NODEMGR_DEF_FREQ_KHZ") == 152
    figures = [row[name] for name in ("MEM_GBS", "IO_MBS", "PERC_MPI", "TPI", "GPU1_UTIL_PERC", "EARPY_QUALITY")]
    assert figures == ["20", "2", "0", "", "50", "simulated"]
    [job] = jobs_in(*tmp_path.iterdir(), more=["-r"])
    assert (job["alias"], job["attempt"], job["started_s"], job["energy_tag"]) == ("10_2", 1, START_S + 0.25, "eco")
    assert job["energy"] == {
        **{"total_j": 360_000, "cpu_j": 180_000, "dram_j": None, "gpu_j": 0, "source": "BMC"},
        **{"quality": "simulated", "coverage": 0.8, "apportioned": True},
    }
    assert job["saving"] == {"saved_j": -25, "margin_j": 40, "lost_s": 3}
    assert [(each["time_s"], each["iterations"]) for each in job["loops"]] == [(START_S + 20.5, 40)]
    assert table(earpy("acct", "-f", tmp_path / "p_n1_loops.csv").stdout)[0]["NOTES"] == "simulated, apportioned"


@pytest.mark.parametrize("flags", [["-l"], [], ["-l", "-m"], ["-r"]])
def test_what_is_written_reads_back_the_same(tmp_path, flags):
    append_user_db(tmp_path / "p", written_record())
    files = [word for path in tmp_path.iterdir() for word in ("-f", path)]
    earpy("acct", *files, *flags, "-c", tmp_path / "out.csv")
    assert earpy("acct", "-f", tmp_path / "out.csv", *flags).stdout == earpy("acct", *files, *flags).stdout
    again = earpy("acct", "-f", tmp_path / "out.csv", *flags, "-c", "no_file").stdout
    assert again.replace("unnamed-1", "n1") == (tmp_path / "out.csv").read_text()


def test_appending_keeps_one_header_and_survives_another_layout(tmp_path):
    dated_file(tmp_path / "p_n2_apps.csv", (5, 0, "n2", 100, 300, 0))
    for name in HOSTILE_NAMES:
        append_user_db(tmp_path / "p", written_record(name))
    with (tmp_path / "p_n1_apps.csv").open(newline="") as file:
        assert [from_cell(row["JOBNAME"]) for row in csv.DictReader(file, delimiter=";")] == HOSTILE_NAMES
    assert {job["id"] for job in jobs_in(tmp_path / "p_n2_apps.csv")} == {"5", "12"}
    with pytest.raises(EarpyError, match=r"Cannot write .*absent"):
        append_user_db(tmp_path / "absent" / "p", written_record())


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public samples of EAR's files are absent")
def test_every_line_of_the_public_samples_is_shown():
    for path in sorted(set(SAMPLES.glob("*.csv")) - set(SAMPLES.glob("coeffs*"))):
        jobs, lines = jobs_in(path), path.read_text().splitlines()[1:]
        steps = [step for job in jobs for step in job["steps"]]
        if "summary" in path.name:
            assert sum(job["energy"]["total_j"] for job in jobs) == pytest.approx(
                sum(float(line.split(",")[10]) for line in lines)
            )
        else:
            assert sum(len(job.get("loops", [])) for job in jobs) + sum(step["node_count"] for step in steps) == len(
                lines
            )
