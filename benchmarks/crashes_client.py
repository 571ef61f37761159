"""`python crashes_client.py SOCKET SEED`: takes every control, and changes them without rest until the daemon goes."""

import os
import random
import signal
import sys
from contextlib import suppress
from pathlib import Path

from earpy.core.controls import Controls, Range
from earpy.core.protocol import Occupy
from earpy.runtime.daemon_client import DaemonClient, DaemonUnavailable

GPUS = 2
PATIENCE_S = 30.0  # a client that gave up would end its own lease


def main() -> None:
    client, chance, pids = DaemonClient(Path(sys.argv[1]), PATIENCE_S), random.Random(sys.argv[2]), [os.getpid()]
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(GPUS)))}
    with suppress(DaemonUnavailable):
        client.occupy(Occupy(job=f"crash-{sys.argv[2]}", pids=pids, gpu_variables=gpus))
        offer = client.describe(pids)
        ranges = offer.ranges | {"cpu_khz": Range(offer.steps["cpu_khz"][-1], offer.found["cpu_khz"])}
        while True:
            # Some controls are left out, so that a kill also meets leases as they begin and end.
            names = [name for name in ranges if chance.random() < 0.8]
            values = {name: chance.randint(ranges[name].lowest, ranges[name].highest) for name in names}
            client.set_controls(pids, Controls(**values))
    signal.pause()


if __name__ == "__main__":
    main()
