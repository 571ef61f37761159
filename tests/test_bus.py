"""Entries on their way over a real NATS server with TLS, while its parts are killed and frozen."""

import asyncio
import itertools
import random
import signal
import ssl
import subprocess
from contextlib import ExitStack, closing
from types import SimpleNamespace

import msgspec
import nats
import psutil
import pytest
from click.testing import CliRunner

from earpy.cli.setup_nats import nats as setup_nats
from earpy.collector import bus_reader
from earpy.config.loader import load_config
from earpy.core.errors import EarpyError
from earpy.core.queries import ReportQuery
from earpy.dataplane import bus
from earpy.dataplane.client import ask
from earpy.dataplane.link import Link
from earpy.dataplane.outbox import Outbox
from earpy.dataplane.trouble import Trouble
from tests import database_support
from tests.bus_support import CollectorProcess, job_ids, nats_server, open_folder, usage, write_config
from tests.node_support import wait_for
from tests.support import require

NUMBERS = itertools.count(1)
PATIENCE_S = 90


def certificate(folder, name):
    files = folder / f"{name}.pem", folder / f"{name}.key"
    command = [require("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", "/CN=bus", "-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


def talk(site, role, host, work):
    """Runs `work(client, errors)` with that host's password."""

    async def run():
        errors = asyncio.Queue()
        client = await nats.connect(
            site.server.url,
            user=bus.user_name(role, host),
            password=site.server.password(host),
            tls=ssl.create_default_context(cafile=site.tls[0]),
            inbox_prefix=bus.to_host(role, host, "inbox"),
            error_cb=errors.put,
        )
        try:
            return await asyncio.wait_for(work(client, errors), PATIENCE_S)
        finally:
            await client.close()

    return asyncio.run(run())


def provide_stream(site):
    """With redelivery after a second, so that the tests need not wait for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bus_reader, "ACK_WAIT_S", 1)
        talk(site, "collector", "head", lambda client, _: bus_reader.provide_stream(client, 1))


@pytest.fixture(scope="module")
def site():
    with ExitStack() as stack:
        site = SimpleNamespace(folder=stack.enter_context(open_folder()), sent=[])
        site.tls = certificate(site.folder, "bus")
        site.server = stack.enter_context(nats_server(site.folder, "n[1-3]", tls=site.tls))
        provide_stream(site)
        site.database = database_support.server("postgresql")
        path = write_config(site.folder, "head", f"{site.server.settings('head')}DBUrl={site.database.new_database()}")
        site.collectors = [CollectorProcess(path, f"collector{number}.log") for number in (1, 2)]
        site.config = site.collectors[0].config
        site.outboxes = {}
        for node in ("n1", "n2"):
            config = load_config(write_config(site.folder, node, f"{site.server.settings(node)}DBPassw=not-for-nodes"))
            site.outboxes[node] = stack.enter_context(closing(Outbox(config)))
        for collector in site.collectors:
            collector.launch()
            stack.callback(collector.kill)
        for collector in site.collectors:
            collector.wait_until_ready()
        yield site


def send(site, batches=3):
    for node, outbox in list(site.outboxes.items()) * batches:
        entries = [usage(next(NUMBERS), node) for _ in range(random.randint(1, 30))]
        outbox.put(entries)
        site.sent += [entry.id for entry in entries]


def settle(site):
    """Every spool empties, and then each entry is stored, and counted, once."""

    def has_all():
        try:
            return all(each._spool.delivered == each._spool.end for each in site.outboxes.values()) and (
                set(job_ids(site.config)) >= set(site.sent)
            )
        except EarpyError:
            return False

    wait_for(has_all, PATIENCE_S)
    assert job_ids(site.config) == sorted(site.sent)
    assert [row.total_j for row in ask(site.config, ReportQuery(by="user"))] == [pytest.approx(sum(site.sent))]


def shippers():
    return [child for child in psutil.Process().children() if "earpy.dataplane.shipper" in child.cmdline()]


def queued(site):
    return talk(site, "collector", "head", lambda client, _: client.jsm().stream_info(bus.STREAM)).state.messages


def test_entries_arrive_through_unprivileged_shippers(site):
    send(site)
    settle(site)
    wait_for(lambda: queued(site) == 0)
    assert [shipper.uids().saved != 0 for shipper in shippers()] == [True, True]
    assert site.outboxes["n1"]._courier.config.accounting.database_password is None
    assert all(finding.works for finding in site.outboxes["n1"].findings())


def test_a_bus_that_loses_what_it_acknowledged_loses_no_entry(site):
    for collector in site.collectors:
        collector.freeze()
    send(site)
    wait_for(lambda: queued(site) >= 2)
    site.server.kill()
    for collector in site.collectors:
        collector.kill()
    (site.server.folder / "store").rename(site.server.folder / "lost")
    send(site)
    wait_for(lambda: not site.outboxes["n1"].findings()[1].works)
    site.server.start()
    provide_stream(site)
    for collector in site.collectors:
        collector.launch()
    settle(site)
    for collector in site.collectors:
        collector.wait_until_ready()


def test_a_killed_database_and_killed_shippers_lose_nothing(site):
    send(site)
    site.database.kill()
    try:
        send(site)
        wait_for(lambda: any("not being stored" in collector.log() for collector in site.collectors))
        with pytest.raises(EarpyError, match="cannot be used"):
            job_ids(site.config)
        for shipper in shippers():
            shipper.kill()
        send(site)
    finally:
        site.database.start()
    settle(site)


def test_a_frozen_then_killed_bus_loses_nothing(site):
    send(site)
    site.server.freeze()
    send(site)
    site.server.thaw()
    send(site)
    site.server.kill()
    site.server.start()
    settle(site)


def test_one_collector_takes_over_from_another(site):
    first, second = sorted(site.collectors, key=lambda collector: "answering on" not in collector.log())
    first.freeze()
    send(site)
    wait_for(lambda: all(each._spool.delivered == each._spool.end for each in site.outboxes.values()), PATIENCE_S)
    send(site)
    first.kill()
    settle(site)
    assert "answering on" in second.log()


def test_a_node_may_neither_write_as_another_nor_read_nor_purge(site):
    async def overstep(client, errors):
        for subject in (bus.accounts_subject("n1"), bus.receipts_subject("n1"), f"$JS.API.STREAM.PURGE.{bus.STREAM}"):
            await client.publish(subject)
            assert "permissions violation for publish" in str(await errors.get())
        for subject in (">", bus.accounts_subject("*"), bus.receipts_subject("n1"), "earpy.collector.>"):
            await client.subscribe(subject)
            assert "permissions violation for subscription" in str(await errors.get())

    talk(site, "node", "n3", overstep)


def test_bad_entries_are_set_aside_and_block_nothing(site):
    good = usage(next(NUMBERS), "n3")
    site.sent.append(good.id)
    lines = [b"\xff{", msgspec.json.encode(usage(10**6, "n1")), b"[" * 10**5, msgspec.json.encode(good)]

    async def publish(client, _):
        subject = bus.accounts_subject("n3")
        receipts = await client.subscribe(bus.receipts_subject("n3"))
        await client.jetstream().publish(subject, b"no parcel", headers={"Status": "404"})
        await client.jetstream().publish(subject, b"earpy entries 2 " + b"a" * 16 + b"\n" + lines[1])
        await client.jetstream().publish(subject, bus.pack(b"b" * 16, b"\n".join(lines)))
        while b"b" * 16 not in (await receipts.next_msg(PATIENCE_S)).data:
            pass

    talk(site, "node", "n3", publish)
    settle(site)
    wait_for(lambda: queued(site) == 0)
    kept = next(site.folder.rglob("set-aside/n3.*")).read_text()
    assert all(text in kept for text in ("no parcel", "version 2: ", "\xff{", "1000000", "[[[["))


def trouble_of(site, settings):
    async def connect():
        link = Link(load_config(write_config(site.folder, "n4", f"BusUrl={site.server.url}\n{settings}")), "node")
        changed = asyncio.Event()
        trouble = Trouble("", changed.set)

        async def work(_):
            raise EarpyError("connected")

        task = asyncio.create_task(link.keep(work, trouble))
        await changed.wait()
        task.cancel()
        return trouble.cause

    return asyncio.run(connect())


def test_an_added_node_gets_in_by_its_password_and_only_to_a_trusted_server(site):
    trust = f"BusCaFile={site.tls[0]}\n"
    assert "Check BusPassword" in trouble_of(site, f"{trust}BusPassword={site.server.password('n1')}")
    before = site.server.password("n1")
    words = [site.server.folder, "--nodes", "n[1-4]", "--config", site.folder / "admin" / "ear.conf"]
    result = CliRunner().invoke(setup_nats, list(map(str, words)))
    assert "Nodes: 4. Collectors: 1." in result.output and site.server.password("n1") == before
    site.server.process.send_signal(signal.SIGHUP)
    password = f"BusPassword={site.server.password('n4')}"
    wait_for(lambda: trouble_of(site, trust + password).endswith("connected"))
    other = certificate(site.folder, "other")[0]
    assert "certificate verify failed" in trouble_of(site, f"BusCaFile={other}\n{password}")
    send(site)
    settle(site)


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ("", [], "no BusUrl"),
        ("BusUrl=tls://bus", ["--nodes=n1"], "--certificate and --key"),
        ("BusUrl=nats://bus", [], "--nodes"),
        ("BusUrl=nats://bus", ["--nodes=n[3-1]"], "count upwards"),
        ("BusUrl=nats://bus", ["--nodes=n1,.x"], "cannot be a name"),
    ],
)
def test_setup_names_what_is_wrong(tmp_path, settings, options, cause):
    words = [str(tmp_path / "nats"), "--config", str(write_config(tmp_path, "admin", settings)), *options]
    result = CliRunner().invoke(setup_nats, words)
    assert result.exit_code and cause in result.output and not (tmp_path / "nats").exists()


def test_setup_takes_the_islands_and_keeps_its_files_private(tmp_path):
    config = write_config(tmp_path, "n1", "BusUrl=nats://bus\nIsland=0 Nodes=n[1-2]")
    result = CliRunner().invoke(setup_nats, [str(tmp_path / "nats"), "--config", str(config)])
    assert result.stdout == f"{tmp_path}/nats/nats-server.conf\n" and "unencrypted" in result.stderr
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "nats").rglob("*")} == {0}
    texts = [(tmp_path / "nats" / f"{name}.secrets").read_text() for name in ("collectors/n1", "nodes/n1", "nodes/n2")]
    assert texts[0] == texts[1] != texts[2]
