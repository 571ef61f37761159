"""`earpy setup slurm`. tests/slurm runs the plugin that it builds."""

import pytest

from tests.node_support import write_tree
from tests.support import EARPY, require, run_alone


def setup_slurm(*words, **variables):
    require("srun")
    return run_alone([*EARPY, "setup", "slurm", *words], env=variables)


def test_it_prints_one_line_and_replaces_the_plugin_without_writing_to_it(tmp_path):
    write_tree(tmp_path, {"etc/ear/ear.conf": "TmpDir=/var/run/ear", "lib/earpy.so": "in use"})
    plugin = tmp_path / "lib/earpy.so"
    with plugin.open() as loaded:
        done = setup_slurm("--output", plugin, "--default=off", EAR_ETC=tmp_path / "etc")
        assert loaded.read() == "in use\n"
    assert done.stdout == f"optional {plugin} default=off localstatedir=/var/run/ear sysconfdir={tmp_path}/etc\n"
    assert "closed to other users" in done.stderr  # pytest's folders are
    assert plugin.read_bytes().startswith(b"\x7fELF") and list(plugin.parent.iterdir()) == [plugin]


@pytest.mark.parametrize(
    ("output", "variables", "advice"),
    [
        ("earpy.so", {"CC": "no-such-compiler"}, "Install gcc"),
        ("earpy.so", {"CFLAGS": "-nostdinc"}, "libslurm-dev or slurm-devel"),
        ("my plugins/earpy.so", {}, "without spaces"),
        ("/proc/earpy.so", {}, "cannot write /proc/earpy.so"),
    ],
)
def test_it_names_what_is_wrong(tmp_path, output, variables, advice):
    done = setup_slurm("--output", tmp_path / output, **variables)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False)
    assert advice in done.stderr and not any(tmp_path.iterdir())


def test_headers_of_another_release_are_refused(tmp_path):
    write_tree(tmp_path, {"bin/srun": '#!/bin/sh\ngrep -q ClusterName "$SLURM_CONF" && echo slurm 17.11.2'})
    (tmp_path / "bin/srun").chmod(0o755)
    done = setup_slurm("--output", tmp_path, "--slurm-prefix", tmp_path)
    assert done.returncode == 1 and "is Slurm 17.11, but the headers are of" in done.stderr
