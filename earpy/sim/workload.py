"""A small program whose speed follows the simulated node's clocks: `python -m earpy.sim.workload --help`."""

import argparse
import math
import signal
import time
from array import array
from enum import IntEnum
from pathlib import Path

from earpy import app
from earpy.core.errors import EarpyError
from earpy.hardware.sysfs import Sysfs
from earpy.sim.model import IO_WORKLOAD, Workload
from earpy.sim.pace import Pace

HALO_BYTES = 1024
SHARES = {
    "compute_share": "of the CPU's work, what follows the core clock: 0 is memory-bound, 1 is compute-bound",
    "uncore_share": "of the CPU's work, what follows the uncore clock; default: 0.3 of the rest",
    "gpu_share": "of a step, what runs on a GPU while the CPU sleeps",
    "gpu_compute_share": "of the GPU's work, what follows its clock",
    "imbalance": "how much less work every rank has than the first",
}


class Next(IntEnum):
    """The highest vote wins."""

    STEP = 0
    WRITE = 1
    STOP = 2


class Course:
    """Counts the steps, and says what follows each."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._started_s = self._written_s = time.monotonic()
        self._steps = 0
        signal.signal(signal.SIGINT, lambda *_: setattr(options, "seconds", 0))

    def after_step(self) -> Next:
        options, now_s = self._options, time.monotonic()
        self._steps += 1
        if self._steps >= options.iterations or now_s - self._started_s >= options.seconds:
            return Next.STOP
        return Next.WRITE if options.io_seconds and now_s - self._written_s >= options.io_every else Next.STEP

    def write(self, pace: Pace) -> None:
        for _ in range(math.ceil(self._options.io_seconds / IO_WORKLOAD.iteration_s)):
            if time.monotonic() - self._started_s >= self._options.seconds:
                break
            pace.write_block()
            if self._options.training:
                app.progress()
        self._written_s = time.monotonic()

    def summary(self) -> str:
        return f"{self._steps} steps in {time.monotonic() - self._started_s:.3f} s"


def run_with_mpi(options: argparse.Namespace, workload: Workload) -> None:
    from mpi4py import MPI  # importing starts MPI, which --help and a wrong option should not

    world = MPI.COMM_WORLD
    rank, size = world.Get_rank(), world.Get_size()
    left, right = (rank - 1) % size, (rank + 1) % size
    edge, halo = bytearray(HALO_BYTES), bytearray(HALO_BYTES)
    vote = array("i", [Next.STEP])
    pace, course = Pace(Sysfs(options.sysfs), workload, rank), Course(options)
    while vote[0] != Next.STOP:
        pace.compute()
        world.Sendrecv(edge, right, recvbuf=halo, source=left)
        world.Sendrecv(edge, left, recvbuf=halo, source=right)
        # The step's own reduction carries the vote, so all ranks write and stop together.
        vote[0] = course.after_step()
        world.Allreduce(MPI.IN_PLACE, vote, op=MPI.MAX)
        if vote[0] == Next.WRITE:
            course.write(pace)
    if rank == 0:
        print(course.summary(), flush=True)


def run_training(options: argparse.Namespace, workload: Workload) -> None:
    pace, course = Pace(Sysfs(options.sysfs), workload, 0), Course(options)
    following = Next.STEP
    with app.phase("training", needs="gpu" if workload.gpu_share else ()):
        while following != Next.STOP:
            pace.compute()
            app.progress()
            if (following := course.after_step()) == Next.WRITE:
                with app.phase("checkpoint", needs="io"):
                    course.write(pace)
    print(course.summary(), flush=True)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m earpy.sim.workload", description="A loop whose speed follows a simulated node's clocks."
    )
    parser.add_argument("--sysfs", type=Path, required=True, metavar="ROOT", help="the simulated node's tree")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--iterations", type=int, default=math.inf, help="stop after this many steps, if sooner")
    parser.add_argument("--iteration-ms", type=float, default=10.0, help="a step's work at the top clocks")
    for name, meaning in SHARES.items():
        parser.add_argument(_flag(name), type=float, default=getattr(Workload(), name), metavar="SHARE", help=meaning)
    parser.add_argument("--io-seconds", type=float, default=0.0, metavar="S", help="the length of each I/O phase")
    parser.add_argument("--io-every", type=float, default=5.0, metavar="S", help="seconds of steps before each")
    parser.add_argument("--training", action="store_true", help="no MPI: report progress through earpy.app")
    return parser


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    if not 0 < min(options.seconds, options.iterations) < math.inf:
        parser.error("give --seconds or --iterations, above 0")
    shares = {name: getattr(options, name) for name in SHARES}
    for name, share in shares.items():
        if share is not None and not 0 <= share <= 1:
            parser.error(f"{_flag(name)} must be from 0 to 1")
    for name in ("iteration_ms", "io_seconds", "io_every"):
        if not 0 <= getattr(options, name) < math.inf:
            parser.error(f"{_flag(name)} must be 0 or more")
    if options.training and options.imbalance:
        parser.error("--imbalance needs MPI ranks, and --training has none")
    if not Sysfs(options.sysfs).is_simulated:
        parser.error(f"{options.sysfs} is not a simulated node. Start one with `python -m earpy.sim.node ROOT`.")
    try:
        (run_training if options.training else run_with_mpi)(options, Workload(options.iteration_ms / 1000, **shares))
    except EarpyError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
