import os
import stat
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner
from sqlalchemy import Engine, event, inspect, select

from benchmarks.accounts_server import PASSWORD, USER, find_program, run_sql
from earpy.cli.main import main
from earpy.config.model import Accounting
from earpy.config.secret import Secret
from earpy.core.errors import EarpyError
from earpy.store.connections import database_url, describe
from earpy.store.database import StoreUnavailable, open_store
from earpy.store.migrations import MIGRATIONS
from earpy.store.schema import SCHEMA_VERSION, metadata, nodes
from tests.database_support import ENGINES, accounting_at, new_database, server
from tests.store.samples import joules, run, usage

each_engine = pytest.mark.parametrize("engine", ENGINES)
each_server = pytest.mark.parametrize("engine", ENGINES[1:])


def differences(connection):
    context = MigrationContext.configure(connection, opts={"include_name": lambda name, *_: name != "Jobs"})
    found = compare_metadata(context, metadata)
    for table in metadata.tables.values():  # Alembic does not compare keys
        if inspect(connection).get_pk_constraint(table.name)["constrained_columns"] != table.primary_key.columns.keys():
            found.append(table.name)
    return found


@each_engine
def test_collectors_start_at_once_beside_ears_tables_and_refuse_a_newer_schema(engine, tmp_path):
    url = new_database(engine, tmp_path)
    table = '"Jobs"' if engine == "postgresql" else "Jobs"
    run_sql(url, f"CREATE TABLE {table} (job_id INTEGER)", f"INSERT INTO {table} VALUES (7)")
    together = threading.Barrier(4)

    def start(_):
        together.wait()
        with open_store(accounting_at(url)) as store:
            return store.add([usage(run())])

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(start, range(4))) == 4
    with open_store(accounting_at(url)) as store:
        assert store.database.read(differences) == []
        assert store.database.read(lambda connection: connection.exec_driver_sql(f"SELECT * FROM {table}").all()) == [
            (7,)
        ]
        assert len(MIGRATIONS) == SCHEMA_VERSION
        run_sql(url, f"INSERT INTO earpy_versions VALUES ({SCHEMA_VERSION + 1})")
        with pytest.raises(StoreUnavailable, match="Upgrade this earpy"):
            store.add([usage(run())])
    with pytest.raises(EarpyError, match="from a newer earpy"):
        open_store(accounting_at(url))


@each_engine
def test_an_interrupted_migration_is_taken_up_again(engine, tmp_path):
    accounting = accounting_at(new_database(engine, tmp_path))
    for fatal in ("earpy_runs_owner", "INSERT INTO earpy_versions"):

        def interrupt(connection, cursor, statement, *_, fatal=fatal):
            if fatal in statement:
                raise KeyboardInterrupt

        event.listen(Engine, "before_cursor_execute", interrupt)
        try:
            with pytest.raises(KeyboardInterrupt):
                open_store(accounting)
        finally:
            event.remove(Engine, "before_cursor_execute", interrupt)
    with open_store(accounting) as store:
        assert (store.database.read(differences), store.add([usage(run())])) == ([], 1)


@each_server
def test_a_server_that_crashes_is_unavailable_and_then_used_again(engine):
    batch = [usage(run())]
    with open_store(accounting_at(server(engine).new_database())) as store:
        store.add(batch)
        server(engine).kill()
        try:
            for attempt in (lambda: store.add(batch), lambda: joules(store)):
                with pytest.raises(StoreUnavailable, match=f"{engine}://{USER}@127.0.0.1"):
                    attempt()
        finally:
            server(engine).start()
        assert (store.add([*batch, usage(run(), node="n2")]), joules(store)) == (1, {"ann": 200})


@each_server
def test_the_loser_of_a_deadlock_tries_again(engine):
    url = server(engine).new_database()
    if engine == "postgresql":
        run_sql(server(engine).admin_url, f"ALTER DATABASE {url.rpartition('/')[2]} SET deadlock_timeout = 20")
    both_hold_one, attempts = threading.Barrier(2), []
    with open_store(accounting_at(url)) as store:
        store.add([usage(run(), node=node) for node in "ab"])

        def lock_both(connection, order):
            attempts.append(order)
            for name in order:
                connection.execute(select(nodes).where(nodes.c.name == name).with_for_update())
                if name == order[0] and len(attempts) <= 2:
                    both_hold_one.wait()

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda order: store.database.write(lambda it: lock_both(it, order)), ["ab", "ba"]))
    assert len(attempts) >= 3


@each_server
@pytest.mark.parametrize("is_piped", [False, True])
def test_create_makes_the_database_and_account_of_ear_conf(engine, is_piped, tmp_path):
    password, path = "pä'ss\\%s\"word", tmp_path / "ear.conf"
    url = server(engine).url(f"Site_db{is_piped:d}", f"site-user{is_piped:d}")
    path.write_text(f"DBUrl={url}\nDBPassw={password}\n")
    path.chmod(0o600)

    def db(*words):
        result = CliRunner().invoke(main, ["db", *words, "--config", str(path)], catch_exceptions=False)
        assert password[:3] not in result.output
        return result.output

    assert "`earpy db create` shows" in db("status")
    if is_piped:
        assert "run this on the server: earpy db create | " in db("create", "-r", "-u", "nobody")
        port = str(server(engine).port)
        client = {
            "postgresql": ["psql", "-X", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", port, "-U", "postgres"],
            "mariadb": ["mariadb", "--no-defaults", "-h", "127.0.0.1", "-P", port, "-u", "root"],
        }[engine]
        subprocess.run([find_program(client[0]), *client[1:]], input=db("create"), text=True, check=True)
    else:
        assert db("create", "-r") == db("create", "-r")
    assert db("upgrade") == f"The accounts in {url} have schema {SCHEMA_VERSION}.\n"
    assert "Deleted 0" in db("prune", "-d", "1", "-r", "-z")


@pytest.mark.parametrize(
    "url",
    [
        "postgres:/me:{0}",
        "oracle://me:{0}@127.0.0.1/x",
        "mariadb://me:a@{0}@127.0.0.1/x",
        "mariadb://me:{0}/x",
        "mariadb://me:{0}@127.0.0.1/x?sslmode=require",
        "mariadb://127.0.0.1:99999",
        "sqlite://",
        "sqlite:///:memory:",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(EarpyError, match="DBUrl must") as caught:
        database_url(accounting_at(url.format(PASSWORD)))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_ears_keys_name_a_server_and_a_missing_extra_is_named(monkeypatch):
    ears = Accounting(database_host="127.0.0.1", database_password=Secret(PASSWORD))
    assert (describe(database_url(ears)), database_url(ears).password) == (
        "mariadb://ear_daemon@127.0.0.1/EAR",
        PASSWORD,
    )
    postgresql = Accounting(database_port=5432, database_user="me", database_name="x")
    assert describe(database_url(postgresql)) == "postgresql://me@127.0.0.1:5432/x"
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(EarpyError, match=r"earpy\[postgresql\]"):
        open_store(postgresql)


def test_sqlites_files_are_private(tmp_path):
    with open_store(Accounting(state_dir=tmp_path)) as store:
        store.add([usage(run())])
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {"collector": 0o700, "accounts.db": 0o600, "accounts.db-wal": 0o600, "accounts.db-shm": 0o600}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_sqlites_files_to_the_collector(tmp_path):
    folder = tmp_path / "collector"
    folder.mkdir()
    os.chown(folder, 65531, 65531)
    (folder / "accounts.db").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(EarpyError, match="root does not follow"):
        open_store(Accounting(state_dir=tmp_path))
    (folder / "accounts.db").unlink()
    with open_store(Accounting(state_dir=tmp_path)) as store:
        store.add([usage(run())])
        assert [path.stat().st_uid for path in folder.iterdir()] == [65531] * 3


def test_looking_creates_nothing_and_a_broken_file_is_named(tmp_path):
    (tmp_path / "ear.conf").write_text(f"StateDir={tmp_path}/state\n")
    command = [sys.executable, "-m", "earpy", "db", "status", "--config", tmp_path / "ear.conf"]
    assert "no accounts yet" in subprocess.run(command, capture_output=True, text=True).stderr
    assert not (tmp_path / "state").exists()
    with pytest.raises(StoreUnavailable, match=r"ear\.conf cannot be used: file is not a database"):
        open_store(accounting_at(f"sqlite:///{tmp_path}/ear.conf"))
