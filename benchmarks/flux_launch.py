"""Time that the Flux plugins add to `flux run`, with the daemon alive, frozen and dead."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from benchmarks.daemon_process import DaemonProcess
from benchmarks.estimates import interleave, median
from benchmarks.machine import require
from benchmarks.private_flux import PrivateFlux, install_plugins
from benchmarks.results import Figure, figure
from benchmarks.workbench import Workbench
from earpy.sim.node import SimulatedNode

TARGET_MS, TARGET_WITHOUT_DAEMON_MS = 20, 1000


def measure(workbench: Workbench) -> Iterator[Figure]:
    require("flux")
    rounds, folder = workbench.rounds(quick=8, full=60), workbench.folder
    workbench.notes.append("One simulated node. Two instances, with and without the plugins, take turns.")
    with ExitStack() as stack:
        daemon = DaemonProcess(stack.enter_context(SimulatedNode(folder / "sys")))
        daemon.config_path.write_text(daemon.config_path.read_text().replace("NodeUseDB=0", f"StateDir={folder}/state"))
        table, variables = install_plugins(folder / "plugins", daemon.config_path)
        plain = stack.enter_context(PrivateFlux(folder / "plain", ["n0"], 1))
        ours = stack.enter_context(PrivateFlux(folder / "ours", ["n0"], 1, table, variables))
        with daemon:
            yield from compare("The daemon answers", plain, ours, rounds, TARGET_MS)
            daemon.process.suspend()
            try:
                yield from compare("The daemon is frozen", plain, ours, rounds // 4 + 1, TARGET_WITHOUT_DAEMON_MS)
            finally:
                daemon.process.resume()
        yield from compare("The daemon is dead", plain, ours, rounds // 4 + 1, TARGET_WITHOUT_DAEMON_MS)


def compare(case: str, plain: PrivateFlux, ours: PrivateFlux, rounds: int, target_ms: float) -> Iterator[Figure]:
    plain_ms, ours_ms = map(np.array, interleave([plain, ours], rounds, time_job_ms).values())
    added_ms = ours_ms - plain_ms
    yield figure(case, "plain `flux run true`", "ms", median(plain_ms[:, 0]))
    yield figure(case, "added to the command", "ms", median(added_ms[:, 0]), target_ms)
    yield figure(case, "added from allocation to end", "ms", median(added_ms[:, 1]), target_ms)
    yield figure(case, "the same, at most", "ms", median([added_ms[:, 1].max()]))


def time_job_ms(flux: PrivateFlux) -> tuple[float, float]:
    """The whole command, and the part of it in which the job holds its node."""
    started_s = time.perf_counter()
    flux.check("run", "true")
    command_s = time.perf_counter() - started_s
    times_s = flux.times_s(flux.check("job", "last"))
    return 1000 * command_s, 1000 * (times_s["clean"] - times_s["alloc"])
