"""Shadow mode, recordings, reporters and tracers, as `earpy run` offers them."""

import json

import pytest

from earpy.core.policy import Decision
from earpy.core.recording import NodeRecording, read_recording
from earpy.core.signature import Setting, Signature
from earpy.runtime import recorder
from earpy.runtime.logbook import KEPT_DECISIONS, Logbook
from earpy.sim.model import MAX_KHZ
from tests.node_support import running_node
from tests.support import EARPY, run_alone, run_earpy
from tests.test_tuning import steps, true_slowdown

MIXER = """
from earpy.core.policy import Decision, Policy

class Mixer(Policy):
    def decide(self, signature, history):
        return Decision(history.settings[2], "a little slower", fallback=history.settings[1])
"""


def test_a_shadow_says_what_it_would_do_changes_nothing_and_can_be_replayed(tmp_path):
    plugin, path = tmp_path / "mixer.py", tmp_path / "job.json.gz"
    plugin.write_text(MIXER)
    with running_node() as node:
        options = ["--config", node.config_path, "--ear-policy", plugin, "--ear-policy-th", 0.5]
        run = run_earpy(steps(node, 3.5, 1), *options, "--shadow", "--record", path)
    policy, recording = run.report["policy"], read_recording(path)
    assert (true_slowdown(run), policy["shadow"], policy["saving"]) == (0, True, None)
    assert list(policy["seconds_at_khz"]) == [str(MAX_KHZ)]
    decision = next(each for each in policy["decisions"] if each["reason"] == "a little slower")
    assert (decision["setting"]["cpu_khz"], decision["fallback"]["cpu_khz"]) == (2_800_000, 2_900_000)
    assert "would have chosen" in " ".join(run.stderr.split()) and "2.80 GHz, in turn with 2.90 GHz" in run.stderr

    assert (recording.is_shadow, recording.limit, recording.policy) == (True, 0.5, str(plugin))
    assert sum(len(part.signatures) for part in recording.nodes) == len(run.report["nodes"][0]["windows"])
    assert [change.reason for change in recording.nodes[-1].decisions] == [d["reason"] for d in policy["decisions"]]
    assert {turn.window.setting.cpu_khz for turn in recording.nodes[-1].turns} == {MAX_KHZ}
    replay = run_alone([*EARPY, "policy", "replay", plugin, path])
    assert replay.returncode == 0 and "a little slower" in replay.stdout, replay.stderr


def test_engines_record_only_when_asked():
    listing = run_earpy(["sh", "-c", 'sleep 1.4; ls "$EARPY_JOB"']).stdout
    assert ".record" in listing and recorder.SUFFIX not in listing


def test_ears_variables_name_reporters_and_a_tracer_and_an_unknown_one_does_not_stop_the_job(tmp_path):
    variables = {"SLURM_EAR_REPORT_ADD": "examon.so:jsonl=jobs.jsonl", "EAR_TRACE_PLUGIN": "tracer_paraver.so"}
    command = ["sh", "-c", "sleep 1.5; echo ran"]
    run = run_earpy(command, env=variables | {"EAR_TRACE_PATH": tmp_path / "traces"}, cwd=tmp_path)
    assert run.stdout == "ran\n" and "The reporter examon.so was dropped" in " ".join(run.report["notes"])
    assert json.loads((tmp_path / "jobs.jsonl").read_text())["command"] == command
    assert {path.suffix for path in (tmp_path / "traces").iterdir()} == {".prv", ".pcf", ".row"}


def test_a_recording_that_can_no_longer_be_written_leaves_the_status_and_the_report(tmp_path):
    (folder := tmp_path / "out").mkdir()
    run = run_earpy(["sh", "-c", f"rmdir {folder}; exit 3"], "--record", folder / "job.json", expect=3)
    assert "The recording was lost: cannot write" in " ".join(run.report["notes"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--record", "absent/job.json"], "No such file or directory"),
        (["--record", "same.json", "--json", "./same.json"], "would both write"),
        (["--reporter", "mail"], "no reporter 'mail': choose jsonl"),
        (["--tracer", "absent.py=out"], "absent.py: No such file"),
        (["--model", "oracle"], "no model 'oracle'"),
        (["--shadow", "--ear=off"], "needs the engine"),
    ],
)
def test_a_wrong_output_stops_the_job_before_it_starts(tmp_path, options, message):
    done = run_alone([*EARPY, "run", *options, "--", "touch", "ran"], cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


def record_windows(folder, name, count):
    writer = recorder.Recorder(folder, name, NodeRecording(name=name, started_s=0.0))
    for second in range(count):
        writer.pending.signatures.append(Signature(time_s=second, duration_s=1.0))
        writer.flush()
    return writer


def test_a_killed_engine_loses_only_the_part_that_it_was_writing(tmp_path):
    record_windows(tmp_path, "node", 3)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-20])
    (node,), notes = recorder.gather_recordings(tmp_path)
    assert ([signature.time_s for signature in node.signatures], notes) == ([0, 1], [])


def test_too_long_a_recording_keeps_every_nodes_beginning_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "LARGEST_PART_BYTES", 20_000)
    monkeypatch.setattr(recorder, "MOST_GATHERED_BYTES", 20_000)
    assert all("at most" in record_windows(tmp_path, name, 200).problem for name in ("a", "b"))
    nodes, (note,) = recorder.gather_recordings(tmp_path)
    assert [node.signatures[0].time_s for node in nodes] == [0, 0] and "the first 5" in note


def test_decisions_beyond_the_bound_are_counted():
    logbook = Logbook([])
    for number in range(2 * KEPT_DECISIONS + 5):
        logbook.add_decision(number, Decision(Setting(number), "a reason with \udc80 in it"))
    changes = logbook.changes.items()
    assert (len(changes), logbook.changes.left_out, changes[-1].time_s) == (2 * KEPT_DECISIONS, 5, number)
    assert changes[0].reason == "a reason with ? in it"


def test_reporters_add_nothing_to_standard_error_but_the_summary(tmp_path):
    run = run_earpy(["true"], "--reporter", "csv", "--reporter", "jsonl", cwd=tmp_path)
    assert run.stderr.startswith("earpy: exit status 0") and "Traceback" not in run.stderr
    assert (tmp_path / "earpy-jobs.csv").exists()
