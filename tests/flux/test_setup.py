"""`earpy setup flux`, and Flux's spelling of ids."""

import json
import os
import random
import shlex
import subprocess
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.private_flux import PrivateFlux, install_plugins
from earpy.schedulers.building import SHIM
from earpy.schedulers.flux import BASE58, decimal_id
from tests.flux.site import require_flux
from tests.node_support import running_node, wait_for
from tests.support import EARPY, run_alone


def test_it_says_what_is_missing(tmp_path):
    done = run_alone([*EARPY, "setup", "flux", "--into", tmp_path / "out"], env={"PATH": tmp_path})
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot run flux" in done.stderr
    assert not (tmp_path / "out").exists()


def test_odd_paths_and_the_default_reach_the_plugins(tmp_path):
    require_flux()
    config_path, tmp_dir = tmp_path / 'é "a" ]].conf', tmp_path / 'é"run'
    config_path.write_text(f"TmpDir={tmp_dir}\n")
    table, variables = install_plugins(tmp_path / "é'plugins", config_path, "--default=off")
    assert tomllib.loads(table) == {"earpy": {"tmp-dir": str(tmp_dir)}}
    with PrivateFlux(tmp_path / "flux", ["n0"], 1, table, variables) as flux:
        show = ["sh", "-c", "echo ${LD_PRELOAD##*/}"]
        assert (flux.check("run", *show), flux.check("run", "--ear=on", *show)) == ("", "libearpy.so")
        assert "--ear-policy-th" in flux.check("batch", "--help")
    assert flux.log() == ""
    assert len(list((tmp_dir / "inbox").iterdir())) == 8  # there is no daemon


def test_the_docs_trial_in_fluxs_own_folders_gives_a_job_without_variables_the_runtime_and_a_record(tmp_path):
    """The folders are copies, in a mount namespace of the test's own."""
    require_flux()
    if os.geteuid() or run_alone(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root, with the right to make namespaces")
    with running_node(keeps_accounts=True) as node:
        script = f"""
            for folder in "$(flux config builtin confdir)" "$(dirname "$(flux config builtin module_path)")"; do
                copy=$(mktemp -d -p .); cp -a "$folder/." $copy; mount --bind $copy "$folder"
            done
            {shlex.join(EARPY)} setup flux --config {node.config_path} > earpy.toml
            flux start --config-path=earpy.toml flux run --env=-* /bin/sh -c 'echo $FLUX_JOB_ID $LD_PRELOAD'"""
        done = run_alone(["unshare", "--mount", "sh", "-ec", script], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        job, preload = done.stdout.split()
        acct = [*EARPY, "acct", "--json", "--config", node.config_path, "-j", job]
        (record,) = wait_for(lambda: json.loads(run_alone(acct).stdout or '{"jobs": []}')["jobs"], 60)
    assert (preload, record["user"], record["name"]) == (str(SHIM), "root", "sh")


def test_ids_are_read_as_flux_reads_them():
    require_flux()
    numbers = [str(number) for number in (0, 57, 58, 2**64 - 1, *map(random.Random(0).getrandbits, range(1, 65)))]
    spelled = subprocess.run(["flux", "job", "id", "--to=f58", *numbers], capture_output=True, text=True, check=True)
    assert list(map(decimal_id, spelled.stdout.split())) == numbers


@pytest.mark.parametrize(
    "text", ["", "f", "123", "123_4", "f0", "fl", "F2", "f2\n", "f2.0", "fzzzzzzzzzzz", "e1a2b3c4"]
)
def test_other_text_is_no_id(text):
    assert decimal_id(text) is None


@settings(derandomize=True, database=None, max_examples=50)
@given(st.text(BASE58, min_size=1, max_size=9), st.sampled_from(BASE58))
def test_ids_count_in_base_58(digits, last):
    assert int(decimal_id(f"ƒ{digits}{last}")) == 58 * int(decimal_id(f"f{digits}")) + BASE58.index(last)
