"""Real collectors, NATS servers and MUNGE services on loopback, and entries to send through them."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.ingest_site import CollectorProcess, NatsServer, Process, free_port, write_config
from earpy.core.entries import Energy, LoopSample, NodeUsage, Run
from tests.node_support import wait_for
from tests.support import require

__all__ = ["CollectorProcess", "free_port", "write_config"]


def usage(number, node="n1", uid=1000, name="job"):
    """Job `number`, which took that many joules."""
    run = Run(scheduler="slurm", id=str(number), uid=uid, started_s=1_700_000_000 + number, name=name)
    energy = Energy(total_j=float(number), covered_s=10, quality="simulated")
    return NodeUsage(node=node, id=number, run=run, started_s=run.started_s, ended_s=run.started_s + 10, energy=energy)


def loop(number, node="n1"):
    return LoopSample(node=node, id=10**9 + number, run=usage(1).run, step="0", time_s=1_700_000_000 + number)


@contextmanager
def open_folder():
    """One that every user can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="earpy-bus-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def nats_server(folder, nodes, collectors="head", tls=None):
    """A context manager, set up by `earpy setup nats`. `.settings(host)` are that host's lines for ear.conf."""
    require("nats-server")
    return NatsServer(folder, nodes, collectors, tls)


@contextmanager
def munge_server(folder):
    """Yields the path of its socket."""
    folder.mkdir()
    folder.chmod(0o755)
    Process([require("mungekey"), "-c", "-k", folder / "key"], folder / "log").finish()
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    with Process([require("munged"), "-F", "-f", f"--socket={folder}/socket", *files], folder / "log"):
        wait_for((folder / "pid").exists)
        yield folder / "socket"
