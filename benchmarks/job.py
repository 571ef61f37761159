"""One run of a program under a tool: timed from outside, and checked for the tool's presence."""

import json
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from benchmarks.machine import require
from benchmarks.tools import Tool
from earpy.cli.simulated_site import EARPY
from earpy.core.errors import EarpyError
from earpy.core.report import Report

TIMEOUT_S = 900.0
LOOK_EVERY_S = 0.005
DEFAULT_VARIABLES = {
    "EARPY_RECOLLECTION": "off",  # no run may profit from the one before
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # Probing for fabrics would make MPI_Init long and unsteady.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMP_NUM_THREADS": "1",
    "GMX_MAXBACKUP": "-1",
}

Found = TypeVar("Found")


def verify(condition: object, problem: str) -> None:
    if not condition:
        raise EarpyError(f"the figures would mean nothing: {problem}")


@dataclass(frozen=True)
class Run:
    command_s: float
    output: str
    readings: list[dict[str, float]]  # one from each rank of our own programs
    earpy_report: Report | None

    @property
    def report(self) -> Report:
        assert self.earpy_report
        return self.earpy_report

    @property
    def job_s(self) -> float:
        """From the start of mpirun to its end."""
        return self.earpy_report.elapsed_s if self.earpy_report else self.command_s

    def verify_count(self, call: str, expected: float) -> None:
        counted = self.report.mpi.calls.get(call, 0)
        verify(counted == expected, f"earpy counted {counted} calls of {call}, not {expected:.0f}")

    def verify_loop(self) -> None:
        verify(self.report.loops, f"earpy found no loop in `{shlex.join(self.report.command)}`")

    def verify_engine(self, mode: str) -> None:
        found = self.report.nodes[0].engine
        verify(found == mode, f"the engine should be {mode}, but the report says {found}. {self.report.notes}")


class Job:
    """Starts at once. With no `ranks`, there is no mpirun."""

    def __init__(self, folder: Path, tool: Tool, command: Sequence[object], ranks: int | None = None) -> None:
        self._tool = tool
        self._output_path, self._errors_path, self._report_path = (
            folder / name for name in ("stdout.txt", "stderr.txt", "report.json")
        )
        self._report_path.unlink(missing_ok=True)
        words = list(map(str, command))
        if tool.variables:
            words = ["env", *(f"{name}={value}" for name, value in tool.variables.items()), *words]
        if ranks:
            words = [require("mpirun"), "-n", str(ranks), *words]
        if tool.earpy_options is not None:
            words = [*EARPY, "run", "--json", str(self._report_path), *tool.earpy_options, "--", *words]
        self._words = words
        environment = DEFAULT_VARIABLES | dict(os.environ) | {"EXPECTED_MAPPINGS": ":".join(tool.mappings)}
        with self._output_path.open("w") as output, self._errors_path.open("w") as errors:
            self.started_s = time.monotonic()
            self.process = subprocess.Popen(
                words, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=errors
            )
        # A wait with a time-out polls, which would blur the end by up to 50 ms.
        self._watchdog = threading.Timer(TIMEOUT_S, self.process.terminate)
        self._watchdog.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._watchdog.cancel()
        self.process.terminate()
        self.process.communicate()

    def readings(self) -> list[dict[str, float]]:
        lines = self._output_path.read_text(errors="replace").splitlines()
        return [json.loads(line) for line in lines if line.startswith('{"') and line.endswith("}")]

    def wait_for(self, look: Callable[[], Found | None], what: str, patience_s: float = 20.0) -> Found:
        while not (found := look()):
            if self.process.poll() is not None or time.monotonic() > self.started_s + patience_s:
                raise self._failure(f"showed no {what} in {time.monotonic() - self.started_s:.1f} s")
            time.sleep(LOOK_EVERY_S)
        return found

    def finish(self) -> Run:
        """Closes standard input, which ends workload.c, and waits."""
        self.process.communicate()
        self.process.stdin = None
        command_s = time.monotonic() - self.started_s
        if self.process.returncode:
            raise self._failure(f"ended with status {self.process.returncode}")
        report = None
        if self._tool.earpy_options is not None:
            if not self._report_path.exists():
                raise self._failure("wrote no report")
            report = msgspec.json.decode(self._report_path.read_bytes(), type=Report)
        readings = self.readings()
        verify(all(reading["is_active"] for reading in readings), f"{self._tool.name} was not active in the program")
        return Run(command_s, self._output(), readings, report)

    def _output(self) -> str:
        return "".join(path.read_text(errors="replace") for path in (self._output_path, self._errors_path))

    def _failure(self, problem: str) -> EarpyError:
        last_lines = "\n".join(self._output().splitlines()[-20:])
        return EarpyError(f"`{shlex.join(self._words)}` {problem}\n{last_lines}")
