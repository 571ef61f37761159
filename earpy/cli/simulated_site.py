"""A simulated node with the real daemon on it, for as long as one command runs."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from earpy.config.loader import load_config
from earpy.core.errors import EarpyError
from earpy.runtime.daemon_client import DaemonClient, DaemonUnavailable
from earpy.sim.node import SimulatedNode

EARPY = [sys.executable, "-P", "-m", "earpy"]
MEMORY_FOLDER = "/dev/shm"
DAEMON_START_S = 20.0


@contextmanager
def running_daemon(config_path: Path) -> Iterator[None]:
    log_path = config_path.with_name("daemon.log")
    with ExitStack() as stack:
        log = stack.enter_context(log_path.open("w"))
        process = stack.enter_context(
            subprocess.Popen([*EARPY, "daemon", "--config", config_path], stderr=log, start_new_session=True)
        )
        stack.callback(process.terminate)
        client = stack.enter_context(closing(DaemonClient(load_config(config_path).socket_path)))
        deadline_s = time.monotonic() + DAEMON_START_S
        while True:
            with suppress(DaemonUnavailable):
                client.read()
                break
            if process.poll() is not None or time.monotonic() > deadline_s:
                raise EarpyError(f"the daemon did not start:\n{log_path.read_text()}")
            time.sleep(0.05)
        yield


@contextmanager
def simulated_site(prefix: str, most_cpus: int, load: float | None = None) -> Iterator[tuple[SimulatedNode, Path]]:
    """The node and its ear.conf, in a temporary folder whose name starts with `prefix`."""
    cpus = sorted(os.sched_getaffinity(0))[:most_cpus]
    os.sched_setaffinity(0, cpus)  # the simulated node has only these
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that all is cleared away
    in_memory = MEMORY_FOLDER if os.access(MEMORY_FOLDER, os.W_OK) else None  # as /sys is; a disk would stall it
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=in_memory) as name,
        SimulatedNode(Path(name, "sys"), cpus, load=load) as node,
    ):
        config_path = Path(name, "ear.conf")
        node.write_config(config_path, Path(name, "run"))
        with running_daemon(config_path):
            yield node, config_path
