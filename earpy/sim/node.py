"""A simulated node: a sysfs tree whose clocks follow its settings, and whose energy follows clocks and load.

`python -m earpy.sim.node ROOT` runs one until SIGTERM.
"""

import argparse
import signal
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from earpy.core.errors import EarpyError
from earpy.hardware.cpu_time import cpu_times
from earpy.hardware.sysfs import Sysfs
from earpy.sim import tree
from earpy.sim.parts import Card, Socket
from earpy.sim.watch import Watch

PERIOD_S = 0.01


class RealLoad:
    def __init__(self) -> None:
        self._charged_idle_s = {cpu: times.idle_s for cpu, times in cpu_times().items()}

    def busy_shares(self, elapsed_s: float) -> dict[int, float]:
        shares = {}
        for cpu, times in cpu_times().items():
            charged_s = self._charged_idle_s.get(cpu, times.idle_s)
            # Idle time is exact but shown in ticks as long as our period. What exceeds the interval is carried over.
            idle_s = min(elapsed_s, max(0.0, times.idle_s - charged_s))
            self._charged_idle_s[cpu] = charged_s + idle_s
            shares[cpu] = 1 - idle_s / elapsed_s
        return shares


class SimulatedNode:
    """Builds the tree on entry and keeps it alive from a thread until exit; unthreaded, only advance() moves it.

    It has all of this machine's CPUs, or only `cpus`: a small job cannot save much of a large, idle node's energy.
    `load` is the first argument of set_load(), or both. Without it, the load is this machine's (none if unthreaded).
    """

    def __init__(
        self,
        root: Path,
        cpus: Iterable[int] | None = None,
        sockets: int = 1,
        gpus: int = 0,
        load: float | tuple[float, float] | None = None,
        threaded: bool = True,
    ) -> None:
        self.root = root.absolute()
        self.cpus = sorted(set(cpu_times() if cpus is None else cpus))
        self.sockets, self.gpus = sockets, gpus
        self.time_s = 0.0  # since entry
        self.energy_j = 0.0  # the whole node's, true and unwrapped
        self._sockets: list[Socket] = []
        self._cards: list[Card] = []
        self._cpu_load: float | dict[int, float] = 0.0
        self._gpu_load = 0.0
        self._has_real_load = True
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="simulated-node", daemon=True) if threaded else None
        if load is not None:
            self.set_load(*load if isinstance(load, tuple) else (load,))

    def __enter__(self) -> Self:
        tree.build(self.root, self.cpus, self.sockets, self.gpus)
        sysfs, members = Sysfs(self.root), tree.cpus_by_socket(self.cpus, self.sockets)
        self._outputs, self._watch = tree.Outputs(self.root), Watch(self.root)
        self._sockets = [Socket(sysfs, self._watch, number, cpus) for number, cpus in enumerate(members)]
        self._cards = [Card(sysfs, self._watch, number) for number in range(self.gpus)]
        self._apply_load()
        self._publish()
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join()
        self._watch.close()

    def write_config(self, path: Path, tmp_dir: Path) -> None:
        path.write_text(
            "# A simulated node.\n"
            f"SysfsRoot={self.root}\n"
            f"TmpDir={tmp_dir.absolute()}\n"
            "NodeUseDB=0\n"
            "DefaultPowerPolicy=min_energy\n"
            "Policy=monitoring Settings=0\n"
            "Policy=min_energy Settings=0.05\n",
            encoding="utf-8",
        )

    def set_load(self, cpu: float, gpu: float = 0.0) -> None:
        """From now on every CPU and every GPU is busy for these shares of the time, whatever this machine does."""
        if not (0 <= cpu <= 1 and 0 <= gpu <= 1):
            raise EarpyError(f"A load is a share from 0 to 1, not {cpu} and {gpu}.")
        with self._lock:
            self._cpu_load, self._gpu_load, self._has_real_load = cpu, gpu, False
            self._apply_load()

    def power_w(self) -> float:
        """What the whole node truly draws at this moment."""
        with self._lock:
            return sum(part.power_w() for part in self._parts)

    def advance(self, seconds: float) -> None:
        """Takes up what has been written, then lets modelled time pass."""
        if self._thread:
            raise EarpyError("This simulated node keeps real time. Make it with threaded=False.")
        with self._lock:
            self._watch.act()
            self._apply_load()
            self._pass(seconds)
            self._publish()

    @property
    def _parts(self) -> list[Socket | Card]:
        return [*self._sockets, *self._cards]

    def _run(self) -> None:
        real_load, before_s = RealLoad(), time.monotonic()
        while not self._stopping.wait(PERIOD_S):
            with self._lock:
                now_s = time.monotonic()
                if self._has_real_load:
                    self._cpu_load = real_load.busy_shares(now_s - before_s)
                    self._apply_load()
                self._pass(now_s - before_s)  # at the clocks that the interval ran at
                before_s = now_s
                self._watch.act()
                self._apply_load()
                self._publish()

    def _apply_load(self) -> None:
        for socket in self._sockets:
            socket.set_load(self._cpu_load)
        for card in self._cards:
            card.set_load(self._gpu_load)

    def _pass(self, seconds: float) -> None:
        """In short steps while a throttle moves, and the rest at once."""
        self.time_s += seconds
        for part in self._parts:
            left_s = seconds
            while left_s > 0:
                step_s = left_s if part.throttle.is_settled else min(left_s, PERIOD_S)
                self.energy_j += part.advance(step_s)
                left_s -= step_s

    def _publish(self) -> None:
        values = {f"{tree.zone_folder(self.sockets)}/energy_uj": round(self.energy_j * 1e6) % tree.PACKAGE_RANGE_UJ}
        for part in self._parts:
            values |= part.outputs()
        # The counters go first: they are worth more the sooner they show.
        self._outputs.show({path: value for path, value in values.items() if "/energy_" in path})
        self._outputs.show(values)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m earpy.sim.node", description="Runs a simulated node until SIGTERM."
    )
    parser.add_argument("root", type=Path, help="a new or empty folder for its sysfs tree")
    parser.add_argument("--sockets", type=int, default=1, metavar="N", help="the CPUs are shared evenly among them")
    parser.add_argument("--cpus", type=int, metavar="N", help="CPUs in all, numbered from 0; default: this machine's")
    parser.add_argument("--gpus", type=int, default=0, metavar="N")
    options = parser.parse_args()
    if options.gpus < 0:
        parser.error("--gpus must be 0 or more")
    cpus = None if options.cpus is None else range(options.cpus)
    stop_signals = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    try:
        with SimulatedNode(options.root, cpus, options.sockets, options.gpus) as node:
            print(f"Simulated node of {len(node.cpus)} CPUs and {node.gpus} GPUs: SysfsRoot={node.root}", flush=True)
            signal.sigwait(stop_signals)
    except (EarpyError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
