"""`earpy policy list`, `new`, `replay` and `trace`, on jobs that ran in modelled time or on the simulated node."""

import codecs
import json
import random

import msgspec
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from earpy.cli.main import main
from earpy.core import recording as recording_module
from earpy.core.errors import EarpyError
from earpy.core.recording import NodeRecording, Recording, read_recording, write_recording
from earpy.core.registry import SHIPPED_POLICIES, load_policy
from earpy.core.signature import Setting
from earpy.kit.apps import App, Point
from earpy.kit.player import ModelledRig, fly, play
from earpy.kit.scenarios import Conditions
from earpy.kit.world import World
from earpy.runtime.isolation import close_policy, open_policy
from earpy.runtime.tuning.tuner import Tuner, terms_for
from tests.kit_support import EXAMPLES, a_recording, install, write_plugin
from tests.node_support import running_node
from tests.support import MPICH, run_earpy

STEPPING = str(EXAMPLES / "stepping_policy.py")
SPEEDS = {Setting(khz): khz / 3e6 for khz in range(3_000_000, 1_100_000, -100_000)}
APPS = {
    name: App(
        "model", name, {at: Point(1 + share * (1 / speed - 1), 150 + 150 * speed**2) for at, speed in SPEEDS.items()}
    )
    for name, share in (("memory-bound", 0.1), ("compute-bound", 1.0))
}
GAMBLER = """
    import random
    from earpy.core.policy import Decision, Policy
    class Gambler(Policy):
        def decide(self, signature, history):
            return Decision(random.choice(history.settings), str(hash("a")))
    """


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def earpy_policy(*arguments, expect=0):
    result = CliRunner().invoke(main, ["policy", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result.output


def record(name, path, wished=None, *, is_shadow=False):
    """Returns the job's decisions."""
    world = World(APPS["memory-bound"], Conditions(seconds=40), random.Random(1))
    rig, node = ModelledRig(world, world.nodes[0], 0.0), NodeRecording(name="n1", started_s=0.0)
    rig.on_turn, rig.on_signature = node.turns.append, node.signatures.append
    policy = open_policy(name)
    terms = terms_for(policy, wished)
    fly(world, [rig], [Tuner("job", policy, terms, 0.0, is_shadow=is_shadow)])
    close_policy(policy)
    facts = {"policy": name, "limit": terms.limit, "threshold": terms.threshold, "is_shadow": is_shadow}
    write_recording(path, Recording(job_id="job", command=["solver"], nodes=[node], **facts))
    return json.loads(msgspec.json.encode(rig.decisions))


def replayed(*arguments):
    (node,) = json.loads(earpy_policy("replay", *arguments, "--json"))["nodes"]
    return node, [{key: made[key] for key in ("setting", "reason", "fallback")} for made in node["decisions"]]


@pytest.mark.parametrize(
    ("name", "wished", "is_shadow"),
    [("min_energy", 0.08, False), ("min_energy", None, True), ("ear_min_energy", 0.1, False), (None, 0.2, False)],
)
def test_the_recorded_policy_makes_the_recorded_decisions(tmp_path, name, wished, is_shadow):
    name = name or write_plugin(tmp_path / "gambler.py", GAMBLER)
    decisions = record(name, tmp_path / "job.json.gz", wished, is_shadow=is_shadow)
    node, again = replayed("job.json.gz")
    assert again == decisions != []
    assert node["windows_as_recorded"] == node["windows"] > 20


def test_another_policy_or_limit_replays_differently_but_always_alike(tmp_path):
    decisions = record("min_energy", tmp_path / "job.json")
    text = earpy_policy("replay", STEPPING, "job.json")
    assert "trying the next step down" in text and "choices and no saving" in text
    assert earpy_policy("replay", STEPPING, "job.json") == text
    assert replayed("job.json", "--limit", "0.005")[1] != decisions


def test_a_replay_that_cannot_be_made_says_why(tmp_path):
    record("min_energy", tmp_path / "job.json")
    assert "only watches" in earpy_policy("replay", "monitoring", "job.json", expect=1)
    path = write_plugin(tmp_path / "faulty.py", GAMBLER.replace("history.settings", "[]"))
    assert f"{path}, line 5: IndexError" in earpy_policy("replay", "faulty.py", "job.json", expect=1)
    content = json.loads((tmp_path / "job.json").read_text())
    for turn in content["nodes"][0]["turns"]:
        turn["situation"]["choices"]["steps"] = {}
    (tmp_path / "job.json").write_text(json.dumps(content))
    assert "not such as a job records" in earpy_policy("replay", "job.json", expect=1)
    write_recording(tmp_path / "job.json", a_recording())
    assert "no window in which a policy was asked" in earpy_policy("replay", "job.json", expect=1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", None, "cannot read .*: No such file"),
        ("a.json", b"", "not a recording"),
        ("a.json", b'{"version": 1, "command": ["a report"]}', "not a recording"),
        ("a.json", b'{"version": 2, "job_id": "j"}', "version 2, and this earpy reads 1"),
        ("a.json.gz", b"\x1f\x8b\x08", "cannot read"),
        ("a.json", b" " * 5000, "larger than"),
    ],
)
def test_a_file_that_is_no_recording_is_refused(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(recording_module, "LARGEST_RECORDING_BYTES", 4096)
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(EarpyError, match=message):
        read_recording(tmp_path / name)


@given(st.integers(0, 2000), st.binary(max_size=4))
def test_a_damaged_recording_is_read_or_refused_in_words(tmp_path_factory, place, damage):
    path, content = tmp_path_factory.getbasetemp() / "damaged.json", msgspec.json.encode(a_recording())
    path.write_bytes(content[:place] + damage + content[place + len(damage) :])
    try:
        assert len(read_recording(path).nodes) <= 3
    except EarpyError as error:
        assert str(path) in str(error)


def test_a_recording_that_an_editor_has_saved_can_be_traced(tmp_path):
    content = msgspec.json.format(msgspec.json.encode(a_recording())).replace(b"\n", b"\r\n")
    (tmp_path / "job.json").write_bytes(codecs.BOM_UTF8 + content)
    assert read_recording(tmp_path / "job.json") == a_recording()
    assert earpy_policy("trace", "paraver=view", "job.json") == "view.prv\n"
    assert sorted(path.name for path in tmp_path.glob("view.*")) == ["view.pcf", "view.prv", "view.row"]
    assert "would replace the recording" in earpy_policy("trace", "perfetto=job", "job.json", expect=1)


@pytest.mark.parametrize("name", ["gentle", "2-fast.py", None])
def test_a_new_policy_and_the_documented_one_save_energy_within_the_limit(tmp_path, name):
    if name:
        assert "earpy policy evaluate" in earpy_policy("new", name)
        assert "exists already" in earpy_policy("new", name, expect=1)
    path = next(tmp_path.glob("*.py"), EXAMPLES / "stepping_policy.py")
    assert len(path.read_text().splitlines()) <= 25
    runs = {app: play(load_policy(str(path)), APPS[app], Conditions(), 1) for app in ("memory-bound", "compute-bound")}
    assert runs["memory-bound"].saving > 0.05
    assert all(run.slowdown < 0.055 and not run.failure for run in runs.values())


def test_the_list_has_shipped_installed_and_site_plugins_and_runs_none(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "unrun", "1 / 0", "[earpy.policies]\ngentle = unrun:A\n[earpy.tracers]\notf = unrun")
    (tmp_path / "ear.conf").write_text(f"Policy={STEPPING}")
    listed = json.loads(earpy_policy("list", "--json", "--config", "ear.conf"))
    origins = {plugin["name"]: plugin["origin"] for plugin in listed["plugins"]}
    assert origins == dict.fromkeys(SHIPPED_POLICIES, "earpy") | {"gentle": "unrun", STEPPING: "ear.conf"}
    assert listed["default_policy"] == STEPPING
    rows = [line.split()[:2] for line in earpy_policy("list", "--all").splitlines()]
    assert all(row in rows for row in (["tracer", "otf"], ["sensor", "rapl"], ["model", "neural"], ["reporter", "csv"]))


def run_steps(node, seconds, *options):
    command = MPICH.launch(1, MPICH.compile("run_steps.c"), seconds, 10, 0.05, node.sysfs_root)
    return run_earpy(command, "--config", node.config_path, "--recollection", "off", *options)


def test_a_live_job_under_the_documented_policy_is_replayed_reported_and_traced(tmp_path):
    with running_node() as node:
        options = "--record", "job.json", "--tracer", "perfetto=view", "--reporter", "jsonl"
        report = run_steps(node, 4, "--ear-policy", STEPPING, *options).report
    content = json.loads((tmp_path / "job.json").read_text())
    (tmp_path / "sorted.json").write_text(json.dumps(content, sort_keys=True))
    assert replayed("min_energy", "sorted.json") == replayed("min_energy", "job.json")
    replay, again = replayed("job.json")
    assert replay["windows_as_recorded"] == replay["windows"]
    reported = [{key: made[key] for key in again[0]} for made in report["policy"]["decisions"]]
    assert [made for made in again if made not in reported] == []
    assert json.loads((tmp_path / "earpy-jobs.jsonl").read_text())["energy"] == report["energy"]
    assert '"(W), simulated"' in (tmp_path / "view.json").read_text()


def test_a_live_job_outlives_a_policy_that_hangs(tmp_path):
    code = GAMBLER.replace("import random", "import time").replace("return Decision", "time.sleep(60); Decision")
    path = write_plugin(tmp_path / "faulty.py", code)
    with running_node() as node:
        report = run_steps(node, 5, "--ear-policy", path).report
    assert f"The policy was dropped: {path}, line 5: it did not return within 2.5 s" in " ".join(report["notes"])
    assert report["loops"] and report["energy"]["total_j"] > 0


def test_a_replay_prints_a_reason_as_one_line_of_plain_text(tmp_path):
    record("min_energy", tmp_path / "job.json")
    write_plugin(tmp_path / "loud.py", GAMBLER.replace('str(hash("a"))', r'"one\ntwo\athree"'))
    assert "one two three" in earpy_policy("replay", "loud.py", "job.json")


def test_a_trace_into_a_missing_folder_names_the_folder(tmp_path):
    write_recording(tmp_path / "job.json", a_recording())
    assert "there is no folder gone" in earpy_policy("trace", "perfetto=gone/x.json", "job.json", expect=1)


def test_a_new_policy_is_not_offered_as_an_option():
    assert "evaluate ./-x.py" in earpy_policy("new", "--", "-x")


def test_a_limit_of_zero_is_the_default_as_in_a_job():
    options = "--scenario", "short", "--seconds", 2, "--seeds", 1, "--workers", 1, "--json"
    assert json.loads(earpy_policy("evaluate", "min_energy", "--limit", 0, *options))["limit"] == 0.05
