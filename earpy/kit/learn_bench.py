"""Measures kernels at each setting of this node, through its daemon."""

import os
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import msgspec
import numpy as np

from earpy.config.model import Config
from earpy.core.errors import EarpyError
from earpy.core.grants import Wish
from earpy.core.protocol import Occupy
from earpy.core.readings import NodeReading
from earpy.core.signature import Setting, Signature
from earpy.core.turns import Choices
from earpy.hardware.counters import CounterTotals, ProcessCounters
from earpy.hardware.cpufreq import current_khz
from earpy.hardware.sysfs import Sysfs
from earpy.kit.kernels import KERNELS, SIMULATED_KERNELS
from earpy.kit.learn_workers import POLL_S, Mark, Workers
from earpy.runtime.daemon_client import DaemonClient
from earpy.runtime.steering import Steering
from earpy.runtime.windows import rate

SETTLING_SHARE, LEAST_SETTLING_S = 0.15, 0.1
LAGS_PER_SAMPLE = 3  # of a slow meter
LEAST_COVERAGE = 0.5
ATTEMPTS = 3
DAEMON_TIMEOUT_S = 2.0  # it competes with a kernel for every CPU


class Look(NamedTuple):
    marks: list[Mark]
    reading: NodeReading
    counters: CounterTotals | None


def settings_to_try(choices: Choices, knobs: list[str], most_steps: int) -> list[Setting]:
    """The default, and then one knob at a time over its whole range."""
    settings = [choices.default]
    for knob in knobs:
        steps = choices.steps.get(knob, ())
        if len(steps) < 2:
            raise EarpyError(f"the daemon offers no choice of {knob} here, only of {', '.join(choices.steps)}")
        places = np.linspace(0, len(steps) - 1, min(most_steps, len(steps))).round().astype(int)
        settings += [choices.default.replace(**{knob: steps[place]}) for place in places]
    return list(dict.fromkeys(settings))


class Bench:
    def __init__(self, config: Config, daemon: DaemonClient, workers: Workers, counters: ProcessCounters) -> None:
        self._root, self._daemon, self._workers, self._counters = config.sysfs_root, daemon, workers, counters
        self._steering = Steering(daemon)
        self._cpus = sorted(os.sched_getaffinity(0))
        self._started_s = time.monotonic()
        reading = self._read()  # before any work is begun
        self.quality, self.source = reading.quality, reading.source
        self._is_simulated = Sysfs(self._root).is_simulated
        self.kernels = list(SIMULATED_KERNELS if self._is_simulated else KERNELS)
        workers.start(self._cpus, self._root if self._is_simulated else None)
        workers.marks(self._read)  # each is now on its CPU
        for pid in workers.pids:
            counters.add(pid)
        daemon.occupy(Occupy(f"learn-{os.getpid()}", workers.pids, Wish(policy="min_energy")))
        self._steering.connect(workers.pids)
        if not (choices := self._steering.choices()):
            raise EarpyError(f"cannot change this node's settings: {self._steering.problem or 'they are fixed'}")
        self.choices = choices

    def sweep(self, kernel: str, settings: list[Setting], seconds: float) -> Iterator[Signature]:
        """The default first, and the rest in mixed order, so that a node's warming is not taken for a knob's effect."""
        self._apply(settings[0])
        self._workers.marks(self._read, kernel)
        self._wait(seconds / 2)
        for setting in [settings[0], *random.Random(kernel).sample(settings[1:], len(settings) - 1)]:
            self._apply(setting)
            signature = self._measure(setting, seconds)
            yield self._with_simulated_counters(signature, kernel) if self._is_simulated else signature

    def _measure(self, setting: Setting, seconds: float) -> Signature:
        for _ in range(ATTEMPTS):
            lag_s = self._read().lag_s
            self._wait(max(LEAST_SETTLING_S, SETTLING_SHARE * seconds, lag_s))
            start = self._look()
            self._wait(max(seconds, LAGS_PER_SAMPLE * lag_s))
            if signature := self._between(start, self._look(), setting):
                return signature
        raise EarpyError(f"the energy sensor ({self.source}) missed {ATTEMPTS} measurements. Try a larger --seconds.")

    def _apply(self, setting: Setting) -> None:
        if not self._steering.apply(setting, self._workers.pids) or self._steering.current != setting:
            cause = self._steering.problem or " ".join(self._steering.notes)
            raise EarpyError(f"the daemon did not set {setting.describe(self.choices.default)}: {cause}")

    def _read(self) -> NodeReading:
        """This also renews the lease."""
        reply = self._daemon.read()
        if reply.reading.quality == "estimated":
            raise EarpyError("this node has no energy sensor, and an estimate teaches nothing. See `earpy doctor`.")
        if reply.is_apportioned:
            raise EarpyError("another job is running on this node. Learning needs the node to itself.")
        if not self._steering.holds():
            raise EarpyError("the daemon took the setting back in the middle of a measurement")
        return reply.reading

    def _wait(self, seconds: float) -> None:
        until_s = time.monotonic() + seconds
        while (left_s := until_s - time.monotonic()) > 0:
            time.sleep(min(left_s, POLL_S))
            if left_s > POLL_S:
                self._read()

    def _look(self) -> Look:
        return Look(self._workers.marks(self._read), self._read(), self._counters.read())

    def _between(self, start: Look, end: Look, setting: Setting) -> Signature | None:
        """None if the sensor missed it."""
        duration_s = end.reading.time_s - start.reading.time_s
        covered_s = end.reading.covered_s - start.reading.covered_s
        power_w = rate(end.reading.total_j, start.reading.total_j, covered_s)
        if not power_w or covered_s < LEAST_COVERAGE * duration_s or start.reading.meter != end.reading.meter:
            return None
        rates_per_s = [
            (new.iterations - old.iterations) / (new.time_s - old.time_s)
            for old, new in zip(start.marks, end.marks, strict=True)
        ]
        cpi = None
        if start.counters and end.counters:
            instructions = end.counters.instructions - start.counters.instructions
            cpi = rate(end.counters.cycles, start.counters.cycles, instructions)
        memory_bytes_per_s = rate(end.reading.memory_bytes, start.reading.memory_bytes, covered_s)
        bytes_per_instruction = None
        if cpi and memory_bytes_per_s is not None:
            bytes_per_instruction = memory_bytes_per_s * duration_s / instructions
        return Signature(
            time_s=time.monotonic() - self._started_s,
            duration_s=duration_s,
            setting=setting,
            iteration_s=len(rates_per_s) / sum(rates_per_s),
            power_w=power_w,
            gpu_power_w=rate(end.reading.gpu_j, start.reading.gpu_j, covered_s),
            cpu_khz=current_khz(self._root, self._cpus),
            cpi=cpi,
            memory_bytes_per_s=memory_bytes_per_s,
            bytes_per_instruction=bytes_per_instruction,
        )

    def _with_simulated_counters(self, signature: Signature, name: str) -> Signature:
        kernel = SIMULATED_KERNELS[name]
        assert signature.iteration_s and signature.cpu_khz
        return msgspec.structs.replace(
            signature,
            cpi=signature.iteration_s * signature.cpu_khz * 1000 / kernel.instructions,
            memory_bytes_per_s=len(self._cpus) * kernel.memory_bytes / signature.iteration_s,
            bytes_per_instruction=kernel.memory_bytes / kernel.instructions,
        )


@contextmanager
def open_bench(config: Config) -> Iterator[Bench]:
    """Leaving it closes the connection, which puts every setting back."""
    with ExitStack() as stack:
        workers, counters = stack.enter_context(closing(Workers())), stack.enter_context(closing(ProcessCounters()))
        daemon = stack.enter_context(closing(DaemonClient(config.socket_path, DAEMON_TIMEOUT_S)))
        yield Bench(config, daemon, workers, counters)
