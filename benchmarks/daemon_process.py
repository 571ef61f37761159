"""A real daemon that a benchmark can look at, kill and start again."""

import subprocess
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

import psutil

from benchmarks.job import LOOK_EVERY_S, verify
from earpy.cli.simulated_site import DAEMON_START_S, EARPY
from earpy.config.loader import load_config
from earpy.runtime.daemon_client import DaemonClient, DaemonUnavailable
from earpy.sim.node import SimulatedNode

PATIENCE_S = 10.0


def write_config(node: SimulatedNode) -> Path:
    path = node.root.with_name("ear.conf")
    node.write_config(path, node.root.with_name("run"))
    return path


class DaemonProcess:
    def __init__(self, node: SimulatedNode, earpy: Sequence[str] = EARPY) -> None:
        self.config_path = write_config(node)
        self.socket_path = load_config(self.config_path).socket_path
        self._command = [*earpy, "daemon", "--config", str(self.config_path)]
        self._log_path = self.config_path.with_name("daemon.log")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns when it answers."""
        with self._log_path.open("w") as log:
            self.process = psutil.Popen(self._command, stdin=subprocess.DEVNULL, stderr=log, start_new_session=True)
        deadline_s = time.monotonic() + DAEMON_START_S
        while self.process.poll() is None and time.monotonic() < deadline_s:
            with self.client() as client, suppress(DaemonUnavailable):
                client.read()
                return
            time.sleep(LOOK_EVERY_S)
        self.stop()
        verify(False, f"the daemon did not start:\n{self.log()}")

    def stop(self) -> None:
        if self.process.poll() is None:
            self.process.terminate()
            self.process.wait(PATIENCE_S)

    def client(self) -> closing[DaemonClient]:
        return closing(DaemonClient(self.socket_path, PATIENCE_S))

    def guardian(self) -> psutil.Process:
        children = self.process.children()
        verify(len(children) == 1, f"the daemon has {len(children)} children, not one guardian")
        return children[0]

    def log(self) -> str:
        return self._log_path.read_text()
