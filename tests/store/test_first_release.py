"""Every later earpy must carry on with a database that the first release wrote. Never edit first_release.sql."""

import hashlib
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from benchmarks.accounts_server import run_sql
from earpy.core.entries import (
    Application,
    Choice,
    Energy,
    Event,
    GpuMetrics,
    LoopSample,
    Metrics,
    NodePower,
    NodeUsage,
    Run,
)
from earpy.core.queries import EventQuery, JobName, PowerQuery
from earpy.core.signature import Setting
from earpy.store import migrating, retention
from earpy.store.connections import Database, database_url
from earpy.store.database import open_store
from earpy.store.migrations import first_tables
from earpy.store.paging import fetch
from earpy.store.schema import totals
from tests.database_support import ENGINES, accounting_at, new_database
from tests.store.samples import ADMIN, ANN, BOB, HOUR, T, ids, jobs, joules, report, span

# Defaults are not stored, so each is spelled out once: one that changed would change what old rows mean.
# fmt: off
JOB = Run(
    scheduler="slurm", id="42", uid=1001, started_s=T, is_start_guessed=True, attempt=1,
    alias="40_2", user="ann", group="staff", account="physics", name="campaign", partition="big",
)
IMPORTED = Run(scheduler="ear", id="7", uid=None, started_s=T - 500, is_start_guessed=False, attempt=0, user="bob")
ENERGY = Energy(
    total_j=900.0, cpu_j=500.0, dram_j=50.0, gpu_j=200.0, covered_s=90.0, quality="measured", is_apportioned=True
)
METRICS = Metrics(
    time_s=1.5, power_w=9.0, cpu_power_w=5.0, dram_power_w=0.5, cpi=0.75, flops_per_s=4e9,
    cpu_khz=2_000_000, uncore_khz=1_800_000, default_khz=2_400_000, vector_share=0.25, mpi_share=0.5,
    memory_bytes_per_s=3e9, bytes_per_instruction=2.0, io_bytes_per_s=1e6, others={"CYCLES": 7.0},
    gpus=(GpuMetrics(power_w=2.0, clock_khz=9, memory_clock_khz=8, use=0.5, memory_use=0.25, flops_per_s=6e9),),
)
SETTING = Setting(
    cpu_khz=1, uncore_khz=2, package_limit_w=3, gpu_mhz=4, gpu_memory_mhz=5, gpu_limit_w=6, waiting_khz=7
)
IN_STEP = {"node": "n1", "run": JOB, "step": "0"}
OF_JOB = [
    NodeUsage(
        node="n1", id=1, run=JOB, step=None, **span(0, 100), energy=ENERGY, is_cut_short=True,
        cores=4, gpus=1, cpu_khz=2_000_000, least_power_w=8.0, most_power_w=12.0,
        energy_tag="cool", node_tag="thin", island=1,
    ),
    NodeUsage(id=2, **IN_STEP, step_name="solve", **span(10, 90), energy=Energy(covered_s=0.0), is_cut_short=False),
    Application(
        id=3, **IN_STEP, application=1, name="lmp", **span(10, 90), ranks=4, metrics=METRICS,
        policy="min_energy", threshold=0.05, saved_j=30.0, saved_margin_j=3.0, lost_s=2.0,
        is_learning=True,
    ),
    Application(id=4, **IN_STEP, application=0, **span(10, 20), is_learning=False),
    LoopSample(
        id=5, **IN_STEP, application=0, time_s=T + 20.0, duration_s=10.0, iterations=6.5,
        loop=3, level=1, calls_per_iteration=12.0, metrics=Metrics(cpi=0.5),
    ),
    Choice(id=6, **IN_STEP, application=0, time_s=T + 30.0, setting=SETTING, reason="memory bound"),
    Event(id=7, **IN_STEP, time_s=T + 40.0, kind="sensor_fault", text="no answer", value=1.0),
]
EARS_ENERGY = Energy(total_j=70.0, covered_s=100.0, source="EAR", is_apportioned=False)
OF_IMPORTED = NodeUsage(node="n2", id=1, run=IMPORTED, **span(-500, -400), energy=EARS_ENERGY)
POWER = NodePower(
    node="n1", id=8, **span(0, 120), jobs_j=900.0, cpu_khz=2_000_000, temperature_c=61.0,
    energy=Energy(total_j=1200.0, covered_s=120.0, quality="simulated"), node_tag="thin", island=1,
)
PRUNED_POWER = NodePower(node="n1", id=9, **span(-HOUR, 60 - HOUR), energy=Energy(total_j=5.0, quality="estimated"))
# fmt: on


def test_the_first_migration_is_as_it_was_released():
    digest = hashlib.sha256(repr((first_tables.TABLES, first_tables.INDEXES)).encode()).hexdigest()
    assert digest[:16] == "6e0a1c25c15267bc", "change the schema in a new migration"


@pytest.mark.parametrize("engine", ENGINES)
def test_the_first_releases_accounts_are_read_extended_and_cleaned(engine, tmp_path, monkeypatch):
    url = new_database(engine, tmp_path)
    with monkeypatch.context() as patch, closing(Database(database_url(accounting_at(url)))) as database:
        patch.setattr(migrating, "SCHEMA_VERSION", 1)
        database.write(migrating.migrate)
    run_sql(url, *Path(__file__).with_name("first_release.sql").read_text().splitlines())
    with open_store(accounting_at(url)) as store:
        [job] = jobs(store, "40", viewer=ANN, details=("loops", "choices", "events"))
        assert job.usages + job.applications + job.loops + job.choices + job.events == OF_JOB
        assert [record.usages for record in jobs(store, viewer=BOB)] == [[OF_IMPORTED]]
        assert [*store.answer(PowerQuery(), ADMIN), *store.answer(EventQuery(), ADMIN)] == [POWER, OF_JOB[-1]]
        assert ids(store, name="lmp", energy_tag="cool", accounts=("physics",)) == ["42"]
        assert (joules(store), report(store, "tag")["cool"].saved_j) == ({"ann": 900, "bob": 70}, 30)
        nodes = report(store, "node")
        assert (nodes["n1"].joules_by_quality, nodes["n2"].total_j) == ({"estimated": 5, "simulated": 1200}, 70)

        late = NodeUsage(node="n3", id=1, run=JOB, **span(0, 100), energy=ENERGY)
        assert store.add([*OF_JOB, OF_IMPORTED, POWER, PRUNED_POWER, late]) == 1
        assert (ids(store), joules(store)) == (["42", "7"], {"ann": 1800, "bob": 70})
        retention.delete_jobs(store.database, [JobName("42"), JobName("7")], None)
        assert fetch(store.database, select(totals)) == []
