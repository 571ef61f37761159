"""A simulated node with a real daemon, and the small tools that tests of either need."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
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

    def __init__(self, config_path, environment=None):
        self.config_path = config_path
        self.environment = environment or {}  # on top of ours, from the next start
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
        self.launch()
        self.wait_until_ready()

    def launch(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=CHECKOUT, env=os.environ | self.environment, stdin=subprocess.DEVNULL, stderr=log
            )

    def wait_until_ready(self):
        wait_for(self._answers, timeout_s=60)

    def kill(self):
        self.process.kill()
        self.process.wait()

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
        """A fork, unlike the daemon's other children. One that has died is still a child until it is reaped."""
        daemon = psutil.Process(self.process.pid)

        def forks():
            with suppress(psutil.Error):
                return [child for child in daemon.children() if child.cmdline() == daemon.cmdline()]

        return wait_for(forks)[0]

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
        self.simulated = simulated
        self.daemon = daemon
        self.config = daemon.config

    def limits_khz(self):
        """Each CPU's scaling_max_freq."""
        policies = self.sysfs_root / "devices/system/cpu/cpufreq"
        return {cpu: int((policies / f"policy{cpu}/scaling_max_freq").read_text()) for cpu in self.cpus}


def public_folder(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="earpy-test-")))
    folder.chmod(0o755)
    return folder


def launch_node(stack, folder, extra_config, environment=None, cpus=None, keeps_accounts=False, **hardware):
    """Does not wait for the daemon. `hardware` is for SimulatedNode."""
    simulated = stack.enter_context(SimulatedNode(folder / "sys", cpus or os.sched_getaffinity(0), **hardware))
    config_path = folder / "ear.conf"
    simulated.write_config(config_path, folder / "run")
    text = config_path.read_text()
    if keeps_accounts:
        text = text.replace("NodeUseDB=0", "NodeUseDB=1" if "StateDir" in extra_config else f"StateDir={folder}/state")
    config_path.write_text(text + extra_config)
    daemon = DaemonProcess(config_path, environment)
    daemon.launch()
    stack.callback(daemon.stop)
    return RunningNode(folder, simulated, daemon)


@contextmanager
def running_node(extra_config="", **options):
    """A simulated node of the CPUs that we may use, and its daemon, in a folder that every user can reach."""
    with ExitStack() as stack:
        node = launch_node(stack, public_folder(stack), extra_config, **options)
        node.daemon.wait_until_ready()
        yield node


@contextmanager
def running_nodes(names, extra_config="", folder=None, keeps_accounts=True, **options):
    """By name, nodes in FOLDER/NAME that each have hardware, ear.conf, TmpDir (run), StateDir (state) and a daemon.

    In `extra_config`, {node} stands for the name. It may also be a function of the name.
    """
    with ExitStack() as stack:
        folder, nodes = folder or public_folder(stack), {}
        for name in names:
            (folder / name).mkdir(exist_ok=True)
            extra = extra_config(name) if callable(extra_config) else extra_config.replace("{node}", name)
            text = f"NodeHostname={name}\n{extra}"
            nodes[name] = launch_node(stack, folder / name, text, keeps_accounts=keeps_accounts, **options)
        for node in nodes.values():
            node.daemon.wait_until_ready()
        yield nodes
