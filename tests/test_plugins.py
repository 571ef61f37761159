"""How plugins are found, and what becomes of a policy that fails."""

import math
import re
import subprocess
import sys

import psutil
import pytest
from pytest import approx

from earpy.core.errors import EarpyError, PluginFailed
from earpy.core.model_choice import ModelChoice
from earpy.core.policy import Decision, History
from earpy.core.registry import FAMILIES, load_plugin, load_policy, locate_plugin
from earpy.core.signature import Setting, Signature
from earpy.runtime import isolated_policy
from earpy.runtime.isolation import close_policy, open_policy
from tests.kit_support import EXAMPLES, install, write_plugin
from tests.node_support import CHECKOUT, wait_for, write_tree
from tests.sensor_support import Node, finding

SETTINGS = [Setting(khz) for khz in (2_400_000, 2_000_000, 1_200_000)]
HISTORY = History(SETTINGS[0], SETTINGS, math.inf, [], SETTINGS[0])
SIGNATURE = Signature(time_s=1, duration_s=1, setting=SETTINGS[0], mpi_share=0.5, iteration_s=0.1, power_w=300)
POLICY = """\
import ctypes, os, re, subprocess, sys
from earpy.core.policy import Decision, Policy
from earpy.core.signature import Setting
def helper(history):
    {body}
class Own(Policy):
    def decide(self, signature, history):
        return helper(history)
"""


def ask(name, model=None):
    policy = open_policy(name, model)
    try:
        return policy.decide(SIGNATURE, HISTORY)
    finally:
        close_policy(policy)


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in FAMILIES for name in FAMILIES[kind].shipped])
def test_each_shipped_name_leads_to_a_class_of_its_own_module(kind, name):
    assert load_plugin(kind, name).__module__.startswith(f"{FAMILIES[kind].group}.{name}")


def test_a_file_may_build_on_another_plugin_and_be_saved_on_windows(tmp_path):
    code = """\ufefffrom __future__ import annotations
from dataclasses import dataclass
from earpy.core.registry import load_plugin
@dataclass
class Own(load_plugin("policy", "min_energy")):
    count: int = 0
Later = load_plugin("policy", "monitoring")
"""
    (tmp_path / "own.py").write_text(code, encoding="utf-8", newline="\r\n")
    assert type(load_policy(str(tmp_path / "own.py"))).__name__ == "Own"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "cannot read the policy file"),
        ("def f(:", r"not valid Python.*line 1"),
        ("x = 1", "defines no subclass of earpy.core.policy.Policy with a decide method"),
        ("from earpy.core.policy import Policy\nclass Own(Policy):\n  def decid(self): ...", "with a decide method"),
    ],
)
def test_a_file_that_is_no_policy_is_refused(tmp_path, code, message):
    if code:
        write_plugin(tmp_path / "own.py", code)
    with pytest.raises(EarpyError, match=message):
        load_policy(str(tmp_path / "own.py"))


def test_an_entry_point_is_found_and_isolated_but_replaces_no_shipped_plugin(tmp_path, monkeypatch):
    points = "[earpy.policies]\nGentle = lab:Own\nmin_energy = lab:Own\nwrong = lab:helper"
    install(tmp_path, monkeypatch, "lab", POLICY.format(body="raise KeyError('clock')"), points)
    assert locate_plugin("policy", "Gentle") == "gentle"
    with pytest.raises(PluginFailed, match=re.escape(f"{tmp_path}/lab.py, line 5: KeyError: 'clock'")):
        ask("gentle")
    assert "lab" not in sys.modules
    assert load_plugin("policy", "min_energy").__module__ == "earpy.policies.min_energy"
    with pytest.raises(EarpyError, match="not a subclass"):
        load_policy("wrong")
    with pytest.raises(EarpyError, match=r"choose min_energy, .*gentle"):
        load_policy("gently")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("re.compile('(')", r"line 5: (Pattern)?[Ee]rror: missing \)"),
        ("sys.exit(3)", "line 5: SystemExit: 3"),
        ("os._exit(0)", "line 5: it exited with status 0"),
        ("ctypes.string_at(0)", "line 5: it crashed: Segmentation fault"),
        ("os.kill(os.getpid(), 9)", "line 7: it crashed: Killed"),
        ("re.match('(a+)+b', 'a' * 99)", "line 5: it did not return within 0.3 s"),
        ("return history.default", "line 7: decide returned Setting.*, not a Decision"),
        ("return Decision(1800, 'low')", "line 7: decide chose 1800, not a Setting"),
        ("return Decision(Setting(float('nan')), 'low')", "line 7: .* not of numbers"),
    ],
)
def test_a_policy_that_fails_is_named_with_its_line(tmp_path, monkeypatch, body, message):
    if "within" in message:
        monkeypatch.setattr(isolated_policy, "DECIDING_PATIENCE_S", 0.3)
    path = write_plugin(tmp_path / "política mía.py", POLICY.format(body=body))
    children = psutil.Process().children()
    with pytest.raises(PluginFailed, match=f"^{re.escape(path)}, {message}"):
        ask(path)
    assert set(psutil.Process().children()) <= set(children)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import no_such_library", ", line 9: ModuleNotFoundError"),
        ("os.abort()", ", line 9: it crashed: Aborted"),
        ("Own.default_limit = '5%'", ": default_limit is '5%'"),
    ],
)
def test_a_policy_may_also_fail_while_it_loads(tmp_path, line, message):
    path = write_plugin(tmp_path / "own.py", POLICY.format(body="pass") + line)
    with pytest.raises(PluginFailed, match=re.escape(path + message)):
        open_policy(path)


def test_an_isolated_policy_keeps_its_terms_and_leaves_no_process(tmp_path):
    body = "return Decision(Setting(history.default.cpu_khz * 0.5), subprocess.Popen(['sleep', '60']).pid)"
    code = POLICY.format(body=body) + "    default_limit, default_threshold, may_exceed_default = None, 0.7, True"
    policy = open_policy(write_plugin(tmp_path / "own.py", code))
    assert (policy.default_limit, policy.default_threshold, policy.may_exceed_default) == (None, 0.7, True)
    decision = policy.decide(SIGNATURE, HISTORY)
    assert repr(decision.setting) == repr(Setting(1_200_000))
    sleeper = psutil.Process(int(decision.reason))
    close_policy(policy)
    wait_for(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE)


def test_a_models_failure_is_the_models(tmp_path):
    code = """
        from earpy.core.policy import Policy
        from earpy.core.registry import load_plugin
        class Projecting(Policy):
            def use_model(self, choice):
                self.model = load_plugin("model", choice.name)()
            def decide(self, signature, history):
                self.model.project(signature, [None], history)
        """
    model = str(EXAMPLES / "stretch_model.py")
    with pytest.raises(PluginFailed, match=rf"^{re.escape(model)}, line \d+: AttributeError"):
        ask(write_plugin(tmp_path / "own.py", code), ModelChoice(name=model))


def test_a_shipped_policy_is_opened_with_nothing_that_a_rank_must_not_import():
    code = (
        "import sys; sys.modules['_signal'] = sys.modules['signal'] = sys.modules['logging'] = None\n"
        "from earpy.runtime.isolation import open_policy\n"
        "print(type(open_policy('min_energy')).__module__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "earpy.policies.min_energy\n"


def test_the_documented_model_projects_and_serves_a_shipped_policy():
    path = str(EXAMPLES / "stretch_model.py")
    same, _, half = load_plugin("model", path)().project(SIGNATURE, SETTINGS, HISTORY)
    assert (same.energy, half.time, half.power) == approx((1, 1.5, 0.625))
    assert isinstance(ask("ear_min_energy", ModelChoice(name=path)), Decision)


@pytest.mark.parametrize("mode", [0o644, 0o666])
def test_the_documented_sensor_loads_from_a_file_that_only_its_owner_can_change(tmp_path, mode):
    path = tmp_path / "Pdu.py"
    path.write_bytes((EXAMPLES / "pdu_sensor.py").read_bytes())
    path.chmod(mode)
    node = Node(tmp_path / "sys")
    write_tree(node.root, {"class/pdu/outlet0/watts": 400})
    with node.hub(energy_plugin=str(path)) as hub:
        assert (node.run(hub, 12).source == "the rack's PDU") == (mode == 0o644)
        assert mode == 0o644 or "other users can change" in finding(hub, str(path)).detail


@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_the_docs_quote_each_example_as_it_is(example):
    page = "sensors.md" if example.endswith("_sensor.py") else "plugins.md"
    assert f"```python\n{(EXAMPLES / example).read_text()}```" in (CHECKOUT / "docs" / page).read_text()
