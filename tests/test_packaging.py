"""earpy installs outside the checkout, and the demo runs there for an ordinary user with no system MPI."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import CHECKOUT, EARPY, MPICH, require, run_alone

LOCK = ["--constraint", CHECKOUT / "requirements.lock"]
NOBODY = 65534


def check(command, **options):
    done = run_alone(command, timeout_s=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it is now, committed."""
    folder = tmp_path_factory.mktemp("repository")
    listing = check([require("git"), "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=CHECKOUT)
    for name in filter(lambda name: (CHECKOUT / name).is_file(), listing.stdout.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All"],
    ):
        check(["git", *words], cwd=folder)
    return folder


@pytest.fixture
def place():
    """A folder that any user can reach."""
    with tempfile.TemporaryDirectory(prefix="earpy-install-") as name:
        Path(name).chmod(0o777)
        yield Path(name)


def install(environment, python, requirement):
    check([python, "-m", "venv", environment])
    check([environment / "bin/pip", "install", *LOCK, requirement])
    return environment / "bin/earpy"


def assert_demo_saves(earpy, place, **options):
    done = check(
        [earpy, "demo", "--seconds", 12, "--json", "demo.json"],
        cwd=place,
        env={"PATH": "/nonexistent", "HOME": place},
        **options,
    )
    report = json.loads((place / "demo.json").read_text())
    assert (report["mpi"]["ranks"], report["energy"]["quality"]) == (2, "simulated")
    assert f"\n{report['loops'][0]['iterations']} steps" in done.stdout
    assert report["policy"]["saving"] > 0 and "Saved" in done.stderr


def test_a_wheel_runs_the_demo_embeds_and_builds_slurms_plugin_under_a_path_with_spaces(repository, place):
    check([sys.executable, "-m", "build", "--outdir", place, repository])  # by way of the source archive
    earpy = install(place / "my software", sys.executable, f"{next(place.glob('*.whl'))}[demo]")
    assert_demo_saves(earpy, place)
    check(
        [
            earpy,
            "run",
            "--engine",
            "embedded",
            "--json",
            "r.json",
            *MPICH.launch(1, MPICH.compile("run_steps.c"), 1.5, 5),
        ],
        cwd=place,
    )
    assert json.loads((place / "r.json").read_text())["nodes"][0]["engine"] == "embedded"
    require("srun")
    plugin = place / "earpy.so"
    line = check([earpy, "setup", "slurm", "--output", plugin], cwd=place).stdout
    assert line == f"optional {plugin} default=on localstatedir=/run/earpy\n"
    assert b"my software/lib/python" in plugin.read_bytes()


def test_a_git_url_runs_the_demo_without_root(repository, place):
    earpy = install(place / "software", require("/usr/bin/python3"), f"earpy[demo] @ git+file://localhost{repository}")
    assert_demo_saves(
        earpy, place, **({"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {})
    )


def test_the_demo_names_its_missing_extra():
    if Path(sys.executable).with_name("mpiexec").exists():
        pytest.skip("the demo extra is installed here")
    done = run_alone([*EARPY, "demo"])
    assert done.returncode == 1 and "pip install '.[demo]'" in done.stderr
