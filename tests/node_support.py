"""A simulated node with a real daemon, and the small tools that tests of either need."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from earpy.config.loader import load_config
from earpy.runtime.daemon_client import DaemonClient, DaemonUnavailable
from earpy.sim.node import SimulatedNode

CHECKOUT = Path(__file__).resolve().parent.parent
INTEROP = CHECKOUT.parent / "shared" / "data" / "interop"


def wait_for(condition, timeout_s=20):
    """Returns the condition's first true value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.02)
    return value


def write_tree(root, files):
    """`files` maps a path to its content, or to {"symlink": target}."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            path.symlink_to(content["symlink"])
        else:
            path.write_text(f"{content}\n")


class DaemonProcess:
    """`python -m earpy daemon`, which can be started again after it has been stopped or killed."""

    def __init__(self, config_path):
        self.config_path = config_path
        self.config = load_config(config_path)
        self.log_path = config_path.with_name("daemon.log")
        self.command = [sys.executable, "-m", "earpy", "daemon", "--config", str(config_path)]
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=CHECKOUT, stdin=subprocess.DEVNULL, stderr=log)
        wait_for(self._answers)

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(20)
        finally:
            self.process.kill()

    def client(self):
        return closing(DaemonClient(self.config.socket_path))

    def log(self):
        return self.log_path.read_text()

    def guardian(self):
        return wait_for(psutil.Process(self.process.pid).children)[0]

    def _answers(self):
        assert self.process.poll() is None, self.log()
        with self.client() as client, suppress(DaemonUnavailable):
            return client.read()
        return None


class RunningNode:
    def __init__(self, folder, simulated, daemon):
        self.folder = folder
        self.sysfs_root = simulated.root
        self.cpus = simulated.cpus
        self.config_path = daemon.config_path
        self.daemon = daemon

    def limits_khz(self):
        """Each CPU's scaling_max_freq."""
        policies = self.sysfs_root / "devices/system/cpu/cpufreq"
        return {cpu: int((policies / f"policy{cpu}/scaling_max_freq").read_text()) for cpu in self.cpus}


@contextmanager
def running_node(extra_config="", gpus=0):
    """A simulated node of the CPUs that we may use, and its daemon, in a folder that every user can reach."""
    with tempfile.TemporaryDirectory(prefix="earpy-test-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        config_path = folder / "ear.conf"
        with SimulatedNode(folder / "sys", os.sched_getaffinity(0), gpus=gpus) as simulated:
            simulated.write_config(config_path, folder / "run")
            config_path.write_text(config_path.read_text() + extra_config)
            with DaemonProcess(config_path) as daemon:
                yield RunningNode(folder, simulated, daemon)
