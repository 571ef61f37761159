"""One kernel process on each CPU."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from earpy.core.errors import EarpyError

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
ANSWER_S = 120.0  # hundreds of Pythons may be starting from a shared file system
POLL_S = 0.5


class Mark(NamedTuple):
    iterations: float
    time_s: float


class Workers:
    def __init__(self) -> None:
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes.values()]

    def start(self, cpus: list[int], simulated_root: Path | None) -> None:
        for cpu in cpus:
            self._processes[cpu] = subprocess.Popen(
                [sys.executable, "-P", "-m", "earpy.kit.kernels", str(cpu), *filter(None, [simulated_root])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env=os.environ | ONE_THREAD,
                process_group=0,  # Ctrl-C is for the command, which ends them
            )

    def marks(self, while_waiting: Callable[[], object], kernel: str = "") -> list[Mark]:
        """Where each worker is, after changing to `kernel` if one is named."""
        for process in self._processes.values():
            assert process.stdin
            with suppress(BrokenPipeError):  # its missing answer says so
                process.stdin.write(f"{kernel}\n".encode())
        deadline_s = time.monotonic() + ANSWER_S
        return [self._answer(cpu, deadline_s, while_waiting) for cpu in self._processes]

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.communicate()

    def _answer(self, cpu: int, deadline_s: float, while_waiting: Callable[[], object]) -> Mark:
        process, poller = self._processes[cpu], select.poll()
        assert process.stdout
        poller.register(process.stdout, select.POLLIN)
        while not poller.poll(POLL_S * 1000):
            while_waiting()
            if time.monotonic() > deadline_s:
                raise EarpyError(f"the kernel on CPU {cpu} gave no answer in {ANSWER_S:g} s")
        if not (words := process.stdout.readline().split()):
            raise EarpyError(f"the kernel on CPU {cpu} ended with status {process.wait()}; it needs 250 MB of memory")
        return Mark(*map(float, words))
