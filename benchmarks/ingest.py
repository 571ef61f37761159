"""Records a second from the bus to the database.

Nodes fill a real NATS server, each with its own password. One collector then empties it, and the clock runs from the
collector's first request to the last receipt. Server, collector, database and nodes share this machine.
"""

import asyncio
import random
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil
from nats.aio.client import Client
from nats.aio.msg import Msg

from benchmarks.accounts_server import NotInstalled, Server
from benchmarks.estimates import Estimate
from benchmarks.ingest_site import CollectorProcess, NatsServer, write_config
from benchmarks.machine import require
from benchmarks.results import Figure, figure
from benchmarks.workbench import Workbench
from earpy.collector.bus_reader import provide_stream
from earpy.core.entries import AnyEntry, Application, Choice, Energy, LoopSample, Metrics, NodePower, NodeUsage, Run
from earpy.core.errors import EarpyError
from earpy.core.signature import Setting
from earpy.dataplane import bus
from earpy.hardware.processes import allow_many_descriptors
from earpy.store.database import open_store

TARGET_US = 100.0  # 10,000 records a second
JOB_WIDTH = 8
ENTRIES_A_JOB = 12  # on each node
PATIENCE_S = 300


class Cost(NamedTuple):
    elapsed_s: float
    cpu_s: float  # the collector's


def job_entries(node_number: int, turn: int, noise: random.Random) -> list[AnyEntry]:
    """What one node sends in a job of two minutes. Ids are hashes, as the daemon's are."""
    job, begin_s = turn * 100_000 + node_number // JOB_WIDTH, 1_790_000_000 + 120 * turn
    uid = 2000 + job % 211
    run = Run(scheduler="slurm", id=str(job), uid=uid, started_s=begin_s, user=f"user{uid}", account=f"a{uid % 17}")

    def identity() -> dict[str, object]:
        return {"node": f"n{node_number}", "id": noise.getrandbits(63)}

    def energy(time_s: float) -> Energy:
        total_j = time_s * noise.uniform(200, 700)
        return Energy(total_j=total_j, cpu_j=0.6 * total_j, dram_j=0.1 * total_j, covered_s=time_s, quality="simulated")

    def metrics() -> Metrics:
        fields = ("time_s", "power_w", "cpu_power_w", "dram_power_w", "cpi", "memory_bytes_per_s", "mpi_share")
        return msgspec.convert({name: noise.random() for name in fields} | {"cpu_khz": 2_400_000}, Metrics)

    whole = {"run": run, "started_s": begin_s, "ended_s": begin_s + 120}
    kinds: list[tuple[type[AnyEntry], dict[str, object]]] = [
        *((LoopSample, {"run": run, "step": "0", "time_s": begin_s + s, "metrics": metrics()}) for s in range(6)),
        (Choice, {"run": run, "step": "0", "time_s": begin_s + 9, "setting": Setting(), "reason": "memory-bound"}),
        *((NodePower, {"started_s": s, "ended_s": s + 60, "energy": energy(60)}) for s in (begin_s, begin_s + 60)),
        (Application, {**whole, "step": "0", "name": "solver", "policy": "min_energy", "metrics": metrics()}),
        *((NodeUsage, {**whole, "step": step, "energy": energy(120), "cores": 128}) for step in ("0", None)),
    ]
    return [kind(**identity(), **fields) for kind, fields in kinds]  # type: ignore[arg-type]


async def connect(server: NatsServer, role: str, host: str) -> Client:
    client = Client()
    user, inbox = bus.user_name(role, host), bus.to_host(role, host, "inbox")
    await client.connect(server.url, user=user, password=server.password(host), inbox_prefix=inbox)
    return client


async def drain(server: NatsServer, collector: CollectorProcess, nodes: list[list[AnyEntry]], size: int) -> Cost:
    """Sends each node's entries, `size` to a message. Then starts the collector."""
    clients = [await connect(server, "collector", "head")]
    await provide_stream(clients[0], 1)
    waiting: set[bytes] = set()
    finished = asyncio.Event()

    async def take_receipt(message: Msg) -> None:
        waiting.difference_update(message.data.split())
        if not waiting:
            finished.set()

    async def send(client: Client, entries: list[AnyEntry]) -> None:
        await client.subscribe(bus.receipts_subject(entries[0].node), cb=take_receipt)
        for first in range(0, len(entries), size):
            waiting.add(token := secrets.token_hex(8).encode())
            parcel = bus.pack(token, msgspec.json.Encoder().encode_lines(entries[first : first + size]))
            await client.jetstream().publish(bus.accounts_subject(entries[0].node), parcel, PATIENCE_S)

    clients += [await connect(server, "node", entries[0].node) for entries in nodes]
    await asyncio.gather(*map(send, clients[1:], nodes))
    with collector:
        process = psutil.Process(collector.process.pid)
        started_s, cpu_s = time.monotonic(), sum(process.cpu_times()[:2])
        await asyncio.wait_for(finished.wait(), PATIENCE_S)
        cost = Cost(time.monotonic() - started_s, sum(process.cpu_times()[:2]) - cpu_s)
    for client in clients:
        await client.close()
    return cost


def trial(folder: Path, settings: str, node_count: int, jobs: int, size: int) -> Cost:
    folder.mkdir()
    noise = random.Random(0)
    nodes = [[each for turn in range(jobs) for each in job_entries(n, turn, noise)] for n in range(node_count)]
    with NatsServer(folder, f"n[0-{node_count - 1}]", "head") as server:
        collector = CollectorProcess(write_config(folder, "head", server.settings("head") + settings))
        with open_store(collector.config.accounting) as store:
            cost = asyncio.run(drain(server, collector, nodes, size))
            if missing := sum(store.add(entries) for entries in nodes[:: max(node_count // 50, 1)]):
                raise EarpyError(f"{missing} records had a receipt but were not in the database")
    return cost


def measure(workbench: Workbench) -> Iterator[Figure]:
    require("nats-server")
    allow_many_descriptors()
    many, few, jobs = (200, 4, 4) if workbench.quick else (1000, 20, 10)
    shapes = [(many, jobs, 1), (many, jobs, ENTRIES_A_JOB), (few, jobs * many // few, 500)]
    count = many * jobs * ENTRIES_A_JOB
    workbench.notes.append(f"Each case is one run of {count} made-up records, from empty tables.")
    with ExitStack() as stack:
        engines: dict[str, Callable[[], str]] = {"SQLite": lambda: ""}
        try:
            postgresql = stack.enter_context(closing(Server("postgresql", is_durable=True)))
            engines["PostgreSQL"] = lambda: f"DBUrl={postgresql.new_database()}"
        except NotInstalled as error:
            workbench.notes.append(f"PostgreSQL is left out: {error}.")
        for engine, settings in engines.items():
            for node_count, job_count, size in shapes:
                cost = trial(workbench.folder / f"{engine}-{size}", settings(), node_count, job_count, size)
                case = f"{engine}, {node_count} nodes, {size} to a message"
                yield figure(case, "records a second", "/s", Estimate(count / cost.elapsed_s))
                yield figure(case, "time for a record", "us", Estimate(1e6 * cost.elapsed_s / count), TARGET_US)
                yield figure(case, "collector's CPU time for a record", "us", Estimate(1e6 * cost.cpu_s / count))
