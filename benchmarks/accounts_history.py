"""A made-up cluster's jobs: as entries, and as a year of history written straight into the tables."""

import math
import operator
import random
import re
from collections.abc import Iterator
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import msgspec
from sqlalchemy import BigInteger, Column, Connection, MetaData, String, Table, cast, insert, literal, select, update

from earpy.core.entries import AnyEntry, Application, Energy, LoopSample, Metrics, NodePower, NodeUsage, Run
from earpy.store import bulk
from earpy.store.connections import Database
from earpy.store.entry_rows import to_row
from earpy.store.meters import NodeRow
from earpy.store.runs import Draft
from earpy.store.schema import DAY_S, Kind, entries, nodes, state
from earpy.store.totals import save_runs

USERS, NODES, LARGEST_JOB = 3000, 10_000, 4096
END_S = 1_782_864_000  # 1 July 2026, UTC
MONTH_S, YEAR_S = 30 * DAY_S, 365 * DAY_S
BUSY_SHARE = 0.8  # of the records are in the last month
LONGEST_S = 3 * DAY_S
USER_WEIGHTS = list(accumulate(1 / rank for rank in range(1, USERS + 1)))  # the first runs an eighth of all jobs
SAVED_W = 20
METRICS = Metrics(
    time_s=1.03125, power_w=412.53, cpu_power_w=280.17, dram_power_w=41.9, cpu_khz=2_350_000, cpi=0.613, mpi_share=0.18
)


class Plan(msgspec.Struct):
    number: int  # of its first entry
    job: int
    user_number: int
    started_s: int
    duration_s: int
    nodes: int
    first_node: int
    power_w: int
    tuned_nodes: int

    @property
    def run(self) -> Run:
        user = self.user_number
        return Run(
            scheduler="slurm",
            id=str(self.job),
            uid=10_000 + user,
            started_s=self.started_s,
            user=f"user{user}",
            group=f"group{user % 100}",
            account=f"project{(user + self.job % 2) % 400}",
            name=f"case-{self.job % 997}",
            partition="compute",
        )


def plan_job(chance: random.Random, number: int, job: int, started_s: float, largest: int = LARGEST_JOB) -> Plan:
    """Two jobs in three have one node, and the mean is about five."""
    size = min(int(chance.paretovariate(1.0) * 0.67 + 0.01) or 1, largest)
    duration_s = min(math.ceil(chance.lognormvariate(math.log(600), 1.7)), LONGEST_S)
    user = chance.choices(range(USERS), cum_weights=USER_WEIGHTS)[0]
    first_node, power_w = chance.randrange(NODES), chance.randrange(200, 700)
    return Plan(number, job, user, int(started_s), duration_s, size, first_node, power_w, size * (job % 3 == 0))


def node_name(index: int) -> str:
    return f"node{index % NODES}"


def energy(total_j: float, duration_s: float) -> Energy:
    return Energy(
        total_j=total_j, cpu_j=total_j * 0.7, covered_s=duration_s, quality="simulated", source="the node's meter"
    )


def job_entries(plan: Plan, chance: random.Random) -> Iterator[AnyEntry]:
    """On each node the job, a step and, for a third of the jobs, a program. On the first also the batch script."""
    run, used = plan.run, energy(plan.power_w * plan.duration_s, plan.duration_s)
    times: dict[str, Any] = {"started_s": float(plan.started_s), "ended_s": float(plan.started_s + plan.duration_s)}
    for index in range(plan.nodes):
        common = {"node": node_name(plan.first_node + index), "run": run, **times}
        for step in (None, "0", "batch")[: 2 if index else 3]:
            yield NodeUsage(id=chance.getrandbits(63), step=step, energy=used, cores=128, cpu_khz=2_350_000, **common)
        if plan.tuned_nodes:
            saved_j = SAVED_W * plan.duration_s
            yield Application(
                id=chance.getrandbits(63), step="0", policy="min_energy", metrics=METRICS, saved_j=saved_j, **common
            )


def arriving_jobs(chance: random.Random, first_job: int, largest: int) -> Iterator[AnyEntry]:
    for job in range(first_job, 2 * first_job):
        yield from job_entries(plan_job(chance, 0, job, END_S + job - first_job, largest), chance)


def arriving_power(chance: random.Random) -> Iterator[AnyEntry]:
    """No node comes twice in a batch, which is the most work for the sums."""
    for count in range(2**62):
        started_s = END_S + count // NODES * 60 + count % NODES * 60 / NODES
        used = energy(chance.uniform(12_000, 42_000), 60)
        yield NodePower(
            node=node_name(count), id=chance.getrandbits(63), started_s=started_s, ended_s=started_s + 60, energy=used
        )


def arriving_loops(chance: random.Random, first_job: int) -> Iterator[AnyEntry]:
    """Of jobs that fill the cluster, node after node."""
    places: list[Run] = []
    while len(places) < NODES:
        plan = plan_job(chance, 0, first_job + len(places), END_S)
        places += [plan.run] * plan.nodes
    for count in range(2**62):
        time_s = END_S + count * 10 / NODES
        run, id_ = places[count % NODES], chance.getrandbits(63)
        yield LoopSample(node=node_name(count), id=id_, run=run, step="0", time_s=time_s, metrics=METRICS)


def plan_history(records: int) -> list[Plan]:
    chance = random.Random(0)
    plans: list[Plan] = []
    done, number = 0, 1
    while done < records:
        rest = 1 - done / records
        age_s = MONTH_S * min(rest / BUSY_SHARE, 1) + (YEAR_S - MONTH_S) * max(rest - BUSY_SHARE, 0) / (1 - BUSY_SHARE)
        plan = plan_job(chance, number, len(plans) + 1, END_S - age_s, min(LARGEST_JOB, records - done))
        plans.append(plan)
        done += plan.nodes
        number += 2 * plan.nodes + plan.tuned_nodes + 1
    return plans


scratch = MetaData()
PLANS = Table(
    "plans", scratch, *(Column(name, BigInteger, primary_key=name == "job") for name in Plan.__struct_fields__)
)
PLACES = Table("places", scratch, Column("place", BigInteger, primary_key=True, autoincrement=False))


def fill(database: Database, plans: list[Plan]) -> None:
    """Gives what adding the jobs' entries would, in a fraction of the time."""
    database.write(prepare)
    for chunk in bulk.chunks(plans, 20_000):
        database.write(partial(write_jobs, plans=chunk))
    database.write(partial(finish, last=plans[-1]))


def prepare(connection: Connection) -> None:
    scratch.create_all(connection)
    connection.execute(insert(PLACES), [{"place": place} for place in range(LARGEST_JOB)])
    if connection.dialect.name != "sqlite":  # which would forget their statistics
        for index in entries.indexes:
            index.drop(connection)


def finish(connection: Connection, last: Plan) -> None:
    scratch.drop_all(connection)
    for index in entries.indexes:
        index.create(connection, checkfirst=True)
    known = [NodeRow(node_name(index), None, None, None, 0, END_S + LONGEST_S + DAY_S) for index in range(NODES)]
    bulk.insert(connection, nodes, known)
    connection.execute(update(state).values(last_number=last.number + 4 * LARGEST_JOB, longest_run_s=LONGEST_S))


def to_draft(plan: Plan) -> Draft:
    draft = Draft.begin(plan.run)
    row = draft.row
    row.number, row.entries = plan.number, 2 * plan.nodes + plan.tuned_nodes + 1
    row.last_s = plan.started_s + plan.duration_s
    row.node_s = row.covered_s = plan.nodes * plan.duration_s
    row.simulated_j = row.node_s * plan.power_w
    row.saved_j = row.node_s * SAVED_W if plan.tuned_nodes else None
    return draft


def write_jobs(connection: Connection, plans: list[Plan]) -> None:
    save_runs(connection, list(map(to_draft, plans)))
    bulk.insert(connection, PLANS, plans)
    plan, place = PLANS.c, PLACES.c.place
    ended_s, total_j, saved_j = (
        plan.started_s + plan.duration_s,
        plan.power_w * plan.duration_s,
        plan.duration_s * SAVED_W,
    )
    # The bodies are those of a real job, with SQL in place of its numbers.
    model = Plan(0, 0, 0, 1_111_111_111, 7777, 1, 0, 500, 1)
    numbers = {"1111111111": plan.started_s, "1111118888": ended_s, "3888500": total_j, "155540": saved_j}
    numbers |= {"2721950": total_j * 7 // 10, "7777": plan.duration_s}
    offsets = (0, plan.nodes, 2 * plan.nodes, 2 * plan.nodes + 1)
    counts = (plan.nodes, plan.nodes, 1, plan.tuned_nodes)
    for row, offset, count in zip(map(to_row, job_entries(model, random.Random(0))), offsets, counts, strict=True):
        number = plan.number + offset + place
        values = {
            "number": number,
            "node": literal("node") + cast((plan.first_node + place) % NODES, String),
            "id": number * 48_271 % 2_147_483_647 * 2**32,  # scattered over the whole range
            "kind": literal(row.kind),
            "run": plan.number,
            "step": literal(row.step, String),
            "started_s": plan.started_s,
            "ended_s": ended_s,
            "joules": saved_j if row.kind == Kind.APPLICATION else total_j,
            "body": with_numbers(row.body, numbers),
        }
        if row.quality is not None:
            values |= {"covered_s": plan.duration_s, "quality": literal(row.quality)}
        rows = select(*values.values()).select_from(PLANS.join(PLACES, place < count))
        connection.execute(insert(entries).from_select(list(values), rows.where(plan.job >= plans[0].job)))


def with_numbers(body: str, numbers: dict[str, Any]) -> Any:
    pieces = [
        cast(numbers[piece], String) if piece in numbers else literal(piece)
        for piece in re.split(f"({'|'.join(numbers)})", body)
    ]
    return reduce(operator.add, pieces)
