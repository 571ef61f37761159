"""Private PostgreSQL and MariaDB servers on loopback, each started once and shared by all tests."""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from earpy.config.model import Accounting
from earpy.config.secret import Secret
from earpy.store.connections import Database, StoreUnavailable
from earpy.store.connections import database_url as parse_url
from tests.support import missing

ENGINES = ("sqlite", "postgresql", "mariadb")
USER, PASSWORD = "earpy", "s3cret-word"


def accounting_at(url):
    return Accounting(database_url=Secret(url))


def run_sql(url, *statements):
    database = Database(parse_url(accounting_at(url)))
    try:
        database.run_alone(list(statements))
    finally:
        database.close()


def find_program(name):
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: -float(folder.parent.name))
    path = os.pathsep.join([*map(str, versions), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


class Server:
    """Has the ordinary account USER, and an administrator without a password. Without `is_durable`, it never syncs."""

    def __init__(self, engine, is_durable=False):
        self.engine, self.is_durable = engine, is_durable
        self.process = None
        self.names = (f"accounts{number}" for number in itertools.count())
        self.folder = Path(tempfile.mkdtemp(prefix=f"earpy-{engine}-"))
        atexit.register(self.remove)
        self.identity = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.admin = "postgres" if engine == "postgresql" else "root"
        self.admin_url = self.url("postgres" if engine == "postgresql" else "mysql", self.admin)
        setup, self.command = self.postgresql_commands() if engine == "postgresql" else self.mariadb_commands()
        assert self.spawn(setup).wait() == 0, self.log()
        if engine == "postgresql":
            rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
            (self.folder / "data" / "pg_hba.conf").write_text(rules)
        self.start()
        identified = "PASSWORD" if engine == "postgresql" else "IDENTIFIED BY"
        run_sql(self.admin_url, f"CREATE USER {USER} {identified} '{PASSWORD}'")

    def postgresql_commands(self):
        data = self.folder / "data"
        setup = [find_program("initdb"), "-N", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "-D", data]
        options = ["-h", "127.0.0.1", "-p", self.port, "-k", "", *([] if self.is_durable else ["-F"])]
        return setup, [find_program("postgres"), "-D", data, *options, "-c", "dynamic_shared_memory_type=mmap"]

    def mariadb_commands(self):
        common = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}", "--skip-name-resolve"]
        if not self.is_durable:
            common += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]
        setup = [
            find_program("mariadb-install-db"),
            *common,
            "--skip-test-db",
            "--auth-root-authentication-method=normal",
        ]
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return setup, [find_program("mariadbd"), *common, *address]

    def spawn(self, command):
        with (self.folder / "log").open("a") as log:
            words = list(map(str, command))
            return subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder, **self.identity
            )

    def log(self):
        return (self.folder / "log").read_text(errors="replace")[-3000:]

    def url(self, name, login=f"{USER}:{PASSWORD}"):
        return f"{self.engine}://{login}@127.0.0.1:{self.port}/{name}"

    def start(self):
        """Returns when it answers. After `kill` it has the same port and data."""
        if self.process:
            return None
        self.process = self.spawn(self.command)
        deadline_s = time.monotonic() + 120
        while True:
            with suppress(StoreUnavailable):
                return run_sql(self.admin_url, "SELECT 1")
            assert self.process.poll() is None and time.monotonic() < deadline_s, self.log()
            time.sleep(0.03)

    def kill(self):
        """As a crash would."""
        if not self.process:
            return
        # PostgreSQL ends its own children at once, and frees its shared memory, but writes nothing out.
        self.process.send_signal(signal.SIGQUIT if self.engine == "postgresql" else signal.SIGKILL)
        self.process.wait()
        self.process = None

    def remove(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def new_database(self):
        """The URL of an empty one."""
        self.start()
        name = next(self.names)
        if self.engine == "postgresql":
            run_sql(self.admin_url, f"CREATE DATABASE {name} OWNER {USER}")
        else:
            run_sql(self.admin_url, f"CREATE DATABASE {name}", f"GRANT ALL ON {name}.* TO {USER}")
        return self.url(name)


@functools.cache
def server(engine):
    return Server(engine)


def new_database(engine, folder):
    return f"sqlite:///{folder}/accounts.db" if engine == "sqlite" else server(engine).new_database()


@pytest.fixture(params=ENGINES)
def database_url(request, tmp_path):
    return new_database(request.param, tmp_path)


@pytest.fixture
def accounting(database_url):
    return accounting_at(database_url)
