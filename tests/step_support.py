"""Runs steps as a scheduler's plugin would, through tests/programs/step_launcher.c."""

import csv
import sys
import sysconfig
from pathlib import Path

from earpy.runtime.workspace import NATIVE
from tests.support import compile_once

ERUN = Path(sysconfig.get_path("scripts"), "erun")
SHIM = NATIVE / "libearpy.so"


def step(*command, job=7, name=0, tasks=1, config="", python=sys.executable, shim=SHIM):
    return list(map(str, [compile_once("cc", "step_launcher.c"), python, shim, config, job, name, tasks, *command]))


def user_rows(prefix, kind="apps"):
    """Of all nodes' files."""
    paths = sorted(prefix.parent.glob(f"{prefix.name}_*_{kind}.csv"))
    return [row for path in paths for row in csv.DictReader(path.read_text().splitlines(), delimiter=";")]
