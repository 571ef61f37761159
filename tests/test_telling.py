"""An engine's messages to the accounts, at a daemon that comes and goes or is older than they are."""

import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from earpy.config.model import Config
from earpy.core import protocol
from earpy.core.grants import Grant
from earpy.core.records import Change, EnergyTotals, EngineRecord
from earpy.core.signature import Setting, Signature
from earpy.daemon.service import MAX_REQUEST_BYTES
from earpy.runtime.daemon_client import DaemonClient, DaemonUnavailable
from earpy.runtime.description import Options, describe_run
from earpy.runtime.job import JobFolder
from earpy.runtime.metrics import Means
from earpy.runtime.telling import Teller

JOB = describe_run(["app"], Config(), Options())


class FickleDaemon:
    account_id = None

    def __init__(self, failures):
        self.failures, self.heard = list(failures), []

    def tell(self, telling):
        if self.failures and self.failures.pop():
            raise DaemonUnavailable("away")
        self.heard.append(telling)


def record(time_s, complete):
    energy = EnergyTotals(quality="measured", source="meter", covered_s=time_s, total_j=300 * time_s, gpu_j=time_s / 3)
    return EngineRecord(
        node="n",
        mode="helper",
        policy="p",
        complete=complete,
        energy=energy,
        step=None,
        tuning=None,
        windows=[],
        notes=[],
    )


@given(st.integers(1, 400), st.lists(st.booleans(), max_size=40), st.sampled_from(["short", "\x01" * 5000]))
def test_everything_arrives_once_in_packets_that_the_daemon_takes(windows, failures, text):
    daemon, third = FickleDaemon(failures), 1 / 3
    figures = dict.fromkeys(["cpi", "mpi_share", "memory_bytes_per_s", "io_bytes_per_s", "gpu_use"], third)
    with tempfile.TemporaryDirectory() as folder:
        teller = Teller(JOB, JobFolder(Path(folder)), daemon, Grant("p"), text)
        for time_s in range(1, windows + 1):
            teller.add_signature(Signature(time_s=time_s, duration_s=1, iterations=3, iteration_s=third, **figures))
            teller.add_change(Change(time_s, Setting(*[10**6] * 7), text, "n", Setting(*[10**7] * 7)))
            if time_s == 1 or teller.is_due:
                teller.tell(record(time_s, False), 0, time_s)
        daemon.failures.clear()
        teller.tell(record(windows, True), 0, windows)
    assert max(len(msgspec.json.encode(telling)) for telling in daemon.heard) <= MAX_REQUEST_BYTES
    assert sum(len(telling.choices) for telling in daemon.heard) == windows
    loops = [loop for telling in daemon.heard for loop in telling.loops]
    assert sum(loop.duration_s for loop in loops) == windows and sum(loop.iterations for loop in loops) == 3 * windows
    assert len(loops) == -(-windows // Config().accounting.loop_period_s)
    assert {loop.metrics.power_w for loop in loops} == {300}


def test_a_figure_that_no_window_had_is_unknown_and_megabytes_are_no_iterations():
    means = Means()
    means.add(Signature(time_s=1, duration_s=1, cpi=1.0, iterations=50, iteration_s=0.02, phase="I/O"))
    means.add(Signature(time_s=4, duration_s=3, cpi=2.0, iterations=6, iteration_s=0.5))
    means.add(Signature(time_s=9, duration_s=5))
    metrics = means.metrics(means.iteration_s, None, EnergyTotals(quality="measured", source="", covered_s=9), None)
    assert (metrics.cpi, metrics.time_s, metrics.mpi_share, metrics.power_w) == (1.75, 0.5, None, None)


def test_a_daemon_from_before_the_accounts_still_grants():
    def serve(listener):
        with listener.accept()[0] as connection:
            while packet := connection.recv(MAX_REQUEST_BYTES):
                is_known = msgspec.json.decode(packet).keys().isdisjoint({"run", "step"})
                reply = protocol.Granted(Grant("min_time")) if is_known else protocol.Refused("unknown field")
                connection.send(msgspec.json.encode(reply))

    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        ThreadPoolExecutor() as pool,
    ):
        listener.bind(f"{folder}/socket")
        listener.listen()
        pool.submit(serve, listener)
        client = DaemonClient(Path(folder, "socket"), timeout_s=20)
        granted = JOB.occupy(client, [os.getpid()])
        client.close()
    assert granted.policy == "min_time"
