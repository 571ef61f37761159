"""Reporters and tracers: the shipped ones, the documented ones, and those that fail."""

import csv
import json
import re
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from earpy.core.errors import EarpyError
from earpy.core.recording import NodeRecording
from earpy.core.registry import load_plugin
from earpy.core.signature import Signature
from earpy.runtime.publishing import locate_output, publish
from earpy.tracers.timeline import rows_of
from tests.kit_support import EXAMPLES, a_recording, a_report, write_plugin


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_paraver(path):
    """Each task's events as (time, label, value), by the rules of Paraver's own reader."""
    header, *records = path.read_text().splitlines()
    end, nodes, cpus, tasks = re.fullmatch(
        r"#Paraver \(\d\d/\d\d/\d{4} at \d\d:\d\d\):(\d+):(\d+)\(([\d,]+)\):1:(\d+)\((?:1:\d+,?)+\)", header
    ).groups()
    assert int(nodes) == len(cpus.split(",")) == int(tasks)
    types = {}
    for section in path.with_suffix(".pcf").read_text().split("EVENT_TYPE\n")[1:]:
        first, *rest = section.strip().split("\n")
        _, number, label = first.split(" ", 2)
        values = dict(line.split(" ", 1) for line in rest if line != "VALUES")
        types[int(number)] = label, 10 ** int(values.pop("PRECISION", 0)), values
    events, latest = {task: [] for task in range(1, int(tasks) + 1)}, 0
    for kind, _, _, task, _, time, *rest in (map(int, record.split(":")) for record in records):
        assert latest <= time <= (rest[0] if kind == 1 else time) <= int(end)
        latest = time
        for number, value in zip(rest[::2], rest[1::2], strict=True) if kind == 2 else []:
            label, scale, names = types[number]
            events[task].append((time, label, names[str(value)] if names else value / scale))
    return events


def test_a_paraver_trace_has_its_three_files(tmp_path):
    notes = publish(a_report(), a_recording(), [], ["tracer_paraver.so=traces/"])
    assert notes == ["The trace is in traces/job-1.prv."]
    events = read_paraver(tmp_path / "traces/job-1.prv")
    powers = [(time, value) for time, label, value in events[2] if label == "Power (W), simulated"]
    assert powers == [(0, 310.5), (1_000_000, 250), (2_000_000, 0)]
    assert (1_000_000, "Decision", "1.80 GHz, GPU 900 MHz: it waits for: memory STATES") in events[1]
    assert {(0, "Phase", "set up"), (1_000_000, "Setting: CPU (GHz)", 1.8)} <= set(events[1])
    assert "LEVEL THREAD SIZE 2\na\nb\n" in (tmp_path / "traces/job-1.row").read_text()


def test_a_perfetto_trace_has_a_process_for_each_node(tmp_path):
    recording = replace(a_recording(), is_shadow=True, quality="measured")
    load_plugin("tracer", "perfetto")().write(recording, tmp_path / "job.json")
    events = json.loads((tmp_path / "job.json").read_text())["traceEvents"]
    nodes = {event["args"]["name"]: event["pid"] for event in events if event["name"] == "process_name"}
    assert list(nodes) == ["a", "b"]
    of_b = [event for event in events if event["pid"] == nodes["b"]]
    assert [(at["ts"], at["args"]["(W)"]) for at in of_b if at["name"] == "Power"] == [(0, 310.5), (1e6, 250)]
    slices = [(event["name"], event["ts"], event["dur"]) for event in of_b if event["ph"] == "X"]
    assert slices == [("2.40 GHz", 0, 1e6), ("set\nup", 0, 1e6), ("1.80 GHz, GPU 900 MHz", 1e6, 1e6)]
    (decision,) = [event for event in events if event["ph"] == "i"]
    assert decision["name"].startswith("Would choose 1.80 GHz") and "memory" in decision["args"]["reason"]


@given(st.lists(st.builds(Signature, time_s=st.floats(-1, 10), duration_s=st.floats(0, 3)), max_size=8))
def test_a_nodes_windows_never_overlap(signatures):
    (row,) = rows_of(replace(a_recording(), nodes=[NodeRecording(name="a", started_s=0, signatures=signatures)]))
    edges = [0, *(edge for span in row.spans for edge in span[:2])]
    assert edges == sorted(edges)


def test_shipped_reporters_add_to_their_files(tmp_path):
    for name in ("jsonl", "csv"):
        for command in (["solver", "in put"], ["=1+1"]):
            load_plugin("reporter", name)().report(a_report(command), None)
    lines = (tmp_path / "earpy-jobs.jsonl").read_text().splitlines()
    assert [json.loads(line)["command"] for line in lines] == [["solver", "in put"], ["=1+1"]]
    rows = list(csv.DictReader((tmp_path / "earpy-jobs.csv").read_text().splitlines()))
    assert [row["command"] for row in rows] == ["solver 'in put'", "'=1+1"]
    assert (rows[0]["total_j"], rows[0]["quality"], rows[0]["slowdown"]) == ("900.0", "simulated", "")


def test_the_documented_reporter_and_tracer_work(tmp_path):
    reporter, tracer = f"{EXAMPLES}/sqlite_reporter.py=my=jobs.db", f"{EXAMPLES}/power_tracer.py=power"
    assert publish(a_report(), a_recording(), [reporter], [tracer]) == ["The trace is in power.csv."]
    with closing(sqlite3.connect("my=jobs.db")) as database:
        assert database.execute("SELECT * FROM jobs").fetchall() == [("solver 'in put'", 3, 900, "simulated")]
    assert (tmp_path / "power.csv").read_text().splitlines()[1] == "a,1.0,310.5,simulated"


def test_a_reporter_that_crashes_stops_no_other_and_prints_nothing_into_the_jobs_output(tmp_path, capfd):
    code = """
        import ctypes
        from earpy.core.plugins import Reporter
        class Faulty(Reporter):
            def report(self, report, target):
                print("about to")
                ctypes.string_at(0)
        """
    path = write_plugin(tmp_path / "faulty.py", code)
    notes = publish(a_report(), None, [path, "jsonl=missing/file", "jsonl"], ["perfetto"])
    assert notes == [
        f"The reporter faulty.py was dropped: {path}, line 6: it crashed: Segmentation fault",
        "The reporter jsonl was dropped: cannot write missing/file: No such file or directory",
        "The tracer perfetto was dropped: the job was not recorded",
    ]
    assert json.loads((tmp_path / "earpy-jobs.jsonl").read_text())["exit_code"] == 0
    assert capfd.readouterr() == ("", "about to\n")


def test_a_barred_user_runs_only_shipped_ones(tmp_path):
    (note,) = publish(a_report(), None, [f"{EXAMPLES}/sqlite_reporter.py", "csv"], [], bars_plugins=True)
    assert "does not let you run your own plugins" in note
    assert [path.name for path in tmp_path.iterdir()] == ["earpy-jobs.csv"]


def test_a_request_is_checked_before_the_job():
    assert locate_output("tracer", "Perfetto=a.json") == "perfetto=a.json"
    with pytest.raises(EarpyError, match="no tracer 'otf2': choose paraver, perfetto"):
        locate_output("tracer", "otf2=x")


@pytest.mark.parametrize(("name", "nodes", "cause"), [("a.txt", None, "end in .prv"), ("a.prv", [], "no empty trace")])
def test_paraver_is_given_no_file_that_it_would_refuse(tmp_path, name, nodes, cause):
    recording = a_recording() if nodes is None else replace(a_recording(), nodes=nodes)
    with pytest.raises(EarpyError, match=cause):
        load_plugin("tracer", "paraver")().write(recording, tmp_path / name)
