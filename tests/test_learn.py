"""`earpy learn`, on sweeps and on the simulated node."""

import csv
import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from earpy.cli.main import main
from earpy.config.node_range import short_name
from earpy.core.model_choice import ModelChoice
from earpy.hardware.sysfs import SIMULATED_MARKER
from earpy.kit.kernels import KERNELS
from earpy.kit.learn_samples import write_sweep
from earpy.models.files import open_model
from earpy.sim.model import MAX_KHZ
from earpy.sim.node import SimulatedNode
from tests.model_support import CLOCKS_KHZ, training_samples, window
from tests.node_support import CHECKOUT, DaemonProcess, RunningNode
from tests.support import EARPY

QUICKLY = ["--steps=2", "--seconds=0.1"]


@pytest.fixture
def sweep(tmp_path):
    write_sweep(tmp_path / "sweep.csv", "node", training_samples(6))
    return tmp_path / "sweep.csv"


def learn(*options, expect=0):
    result = CliRunner().invoke(main, ["learn", *map(str, options)], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return json.loads(result.stdout) if "--json" in options and not expect else result.output


def learn_apart(*options):
    """It binds itself to CPUs."""
    result = subprocess.run([*EARPY, "learn", "--json", *options], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_model_is_stored_where_the_sites_policies_look(tmp_path, sweep):
    config = tmp_path / "ear.conf"
    config.write_text(
        f"CoefficientsDir={tmp_path}/coeffs\nTag=genoa default=yes coeffs=coeffs.genoa energy_model=avx512_model.so\n"
        f"Island=3 Nodes={short_name(None)}\n"
    )
    own = learn("--config", config, "--sweep", sweep, "--json")
    assert (own["model"], own["verdict"], own["samples"]) == ("ear_avx512", "good", 66)
    assert own["path"] == f"{tmp_path}/coeffs/island3/coeffs.{short_name(None)}"
    assert own["errors"]["projected"] == own["errors"]["asked"] == 60
    assert open_model("ear_avx512", ModelChoice(coefficients_dir=f"{tmp_path}/coeffs", island=3)).table
    text = learn("--config", config, "--sweep", sweep, "--scope=tag")
    assert f"Stored in {tmp_path}/coeffs/island3/coeffs.genoa" in text
    assert f"read {own['path']}, which comes first" in text


def test_the_error_is_of_programs_left_out_of_the_fit(tmp_path):
    samples = training_samples(3)
    samples["odd"] = [window(khz, 0.5, power_w=200.0 + khz / 1e9) for khz in CLOCKS_KHZ]
    write_sweep(tmp_path / "sweep.csv", "node", samples)
    result = learn("--sweep", tmp_path / "sweep.csv", "--dry-run", "--json")
    assert result["programs"]["odd"]["power"] > 0.1
    assert (result["verdict"], result["path"]) == ("poor", None)


def test_the_online_model_is_judged_on_settings_that_it_was_not_shown(tmp_path, sweep):
    result = learn("--sweep", sweep, "--model=online", "--output", tmp_path / "out", "--json")
    assert (result["errors"]["asked"], result["verdict"], result["path"]) == (30, "good", None)
    assert not (tmp_path / "out").exists()


def test_the_documented_model_is_fitted_stored_and_blamed(tmp_path, sweep):
    code = (CHECKOUT / "docs/models.md").read_text().split("```python\n")[1].split("```")[0]
    plugin = tmp_path / "average.py"
    plugin.write_text(code)
    result = learn("--sweep", sweep, "--model", plugin, "--output", tmp_path, "--json")
    assert result["path"].endswith(".average.json")
    assert 0.01 < result["errors"]["time"] < 0.2
    assert open_model(str(plugin), ModelChoice(coefficients_dir=str(tmp_path))).parameters["2.00 GHz"][0] > 1.2
    plugin.write_text(code + "\n    def fit(self, samples):\n        1 / 0\n")
    message = learn("--sweep", sweep, "--model", plugin, "--dry-run", expect=1)
    assert f"{plugin}, line {len(plugin.read_text().splitlines())}: ZeroDivisionError" in message


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["a,x,2000,1,90", "a,x,1000,2,50", "b,x,2000,1,90"], [], "Choose with --machine among a, b"),
        (["a,x,2000,1,90"], ["--machine=c"], "no machine 'c', only a"),
        (["a,x,2000,1,90", "a,x,1000,2,50", "a,y,2000,1,90"], [], "needs two programs"),
        (["a,x,2000,1,90", "a,x,1000,2,50", "a,y,2000,1,90", "a,y,1000,1,60"], [], "needs the CPI"),
        (["a,x,2000,1,90"], ["--model=wrong"], "there is no model 'wrong'"),
    ],
)
def test_samples_that_cannot_be_used_are_explained(tmp_path, rows, options, message):
    (tmp_path / "sweep.csv").write_text("\n".join(["machine,app,cpu_mhz,time_s,power_w", *rows]))
    assert message in learn("--sweep", tmp_path / "sweep.csv", "--dry-run", *options, expect=1)


def test_mistakes_show_before_anything_is_measured(tmp_path, sweep):
    config = tmp_path / "ear.conf"
    config.write_text(f"TmpDir={tmp_path}\n")
    assert "not a folder that you may write to" in learn("--config", config, "--output", sweep, expect=1)
    assert "--samples" in learn("--config", config, "--dry-run", "--samples", tmp_path / "no/file", expect=1)
    assert "no usable earpy daemon" in learn("--config", config, "--dry-run", expect=1)
    assert "--sweep runs nothing" in learn("--sweep", sweep, "--simulate", expect=2)


def test_the_simulated_node_is_measured_through_its_daemon(tmp_path):
    result = learn_apart("--simulate", *QUICKLY, f"--samples={tmp_path}/samples.csv")
    assert (result["quality"], result["samples"], result["path"]) == ("simulated", 12, None)
    assert "only if --output" in result["notes"][0]
    rows = csv.DictReader((tmp_path / "samples.csv").read_text().splitlines())
    times_s = {(row["app"], float(row["cpu_mhz"])): float(row["time_s"]) for row in rows}
    assert times_s["compute-100%", 1000] / times_s["compute-100%", 3000] == pytest.approx(3, rel=0.3)
    assert times_s["compute-10%", 1000] / times_s["compute-10%", 3000] == pytest.approx(1.2, rel=0.15)
    again = learn("--sweep", tmp_path / "samples.csv", "--dry-run", "--json")
    assert again["errors"] == pytest.approx(result["errors"], abs=1e-6)


def test_the_real_kernels_run_and_the_clocks_are_put_back(tmp_path):
    config = tmp_path / "ear.conf"
    with SimulatedNode(tmp_path / "sys", os.sched_getaffinity(0), load=1.0) as node:
        node.write_config(config, tmp_path / "run")
        (node.root / SIMULATED_MARKER).unlink()  # so that it passes for hardware
        with DaemonProcess(config) as daemon:
            bound = ["taskset", "-c", str(node.cpus[0])]  # a kernel for each CPU would fill a large machine's memory
            command = [*bound, *EARPY, "learn", f"--config={config}", "--model=neural", f"--output={tmp_path}"]
            result = subprocess.run([*command, *QUICKLY], capture_output=True, text=True, timeout=120)
            assert result.returncode == 0, result.stderr
            assert set(RunningNode(tmp_path, node, daemon).limits_khz().values()) == {MAX_KHZ}
    assert all(f"\n{name} " in result.stdout for name in KERNELS)
    model = open_model("neural", ModelChoice(coefficients_dir=str(tmp_path)))
    assert model.parameters.knobs == {"cpu_khz": (1_000_000, MAX_KHZ)}
