"""A private PostgreSQL or MariaDB on loopback, for the benchmarks and the tests."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from earpy.config.model import Accounting
from earpy.config.secret import Secret
from earpy.core.errors import EarpyError
from earpy.store.connections import Database, StoreUnavailable, database_url

USER, PASSWORD = "earpy", "s3cret-word"


class NotInstalled(EarpyError):
    pass


def accounting_at(url: str) -> Accounting:
    return Accounting(database_url=Secret(url))


def run_sql(url: str, *statements: str) -> None:
    with closing(Database(database_url(accounting_at(url)), is_patient=True)) as database:
        database.run_alone(list(statements))


def find_program(name: str) -> str:
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: -float(folder.parent.name))
    if found := shutil.which(name, path=os.pathsep.join([*map(str, versions), os.environ["PATH"], "/usr/sbin"])):
        return found
    raise NotInstalled(f"{name} is not installed")


class Server:
    """Has the ordinary account USER, and an administrator without a password.

    A durable one has the server's own default settings. Any other never waits for the disk.
    """

    def __init__(self, engine: str, is_durable: bool = False) -> None:
        self.engine, self.is_durable = engine, is_durable
        is_postgresql = engine == "postgresql"
        names = ("initdb", "postgres") if is_postgresql else ("mariadb-install-db", "mariadbd")
        installer, program = map(find_program, names)
        self.process: subprocess.Popen[bytes] | None = None
        self.names = (f"accounts{number}" for number in itertools.count())
        self.folder = Path(tempfile.mkdtemp(prefix=f"earpy-{engine}-"))
        self.identity: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses root
            nobody = pwd.getpwnam("nobody")
            self.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.admin_url = self.url("postgres", "postgres") if is_postgresql else self.url("mysql", "root")
        setup, options = self._postgresql_options() if is_postgresql else self._mariadb_options()
        self.command = [program, *options]
        try:
            if self._spawn([installer, *setup]).wait():
                raise self._failure()
            if is_postgresql:
                rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
                (self.folder / "data" / "pg_hba.conf").write_text(rules)
            self.start()
            identified = "PASSWORD" if is_postgresql else "IDENTIFIED BY"
            run_sql(self.admin_url, f"CREATE USER {USER} {identified} '{PASSWORD}'")
        except BaseException:
            self.close()
            raise

    def _postgresql_options(self) -> tuple[list[str], list[str]]:
        data = f"--pgdata={self.folder}/data"
        setup = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", data]
        options = ["-D", f"{self.folder}/data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return setup, options if self.is_durable else [*options, "-F"]

    def _mariadb_options(self) -> tuple[list[str], list[str]]:
        common = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}", "--skip-name-resolve"]
        if not self.is_durable:
            common += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return [*common, "--skip-test-db", "--auth-root-authentication-method=normal"], [*common, *address]

    def _spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder, **self.identity
            )

    def _failure(self) -> EarpyError:
        return EarpyError(f"{self.engine} did not start:\n{(self.folder / 'log').read_text(errors='replace')[-3000:]}")

    def url(self, name: str, login: str = f"{USER}:{PASSWORD}") -> str:
        return f"{self.engine}://{login}@127.0.0.1:{self.port}/{name}"

    def start(self) -> None:
        """Returns when it answers. After `kill` it has the same port and data."""
        if self.process:
            return
        self.process = self._spawn(self.command)
        deadline_s = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline_s:
            with suppress(StoreUnavailable):
                run_sql(self.admin_url, "SELECT 1")
                return
            time.sleep(0.03)
        raise self._failure()

    def kill(self) -> None:
        """As a crash would. On SIGQUIT PostgreSQL writes nothing out, but takes its children with it."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if self.engine == "postgresql" else signal.SIGKILL)
            self.process.wait()
            self.process = None

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def new_database(self) -> str:
        """The URL of an empty one."""
        self.start()
        name = next(self.names)
        if self.engine == "postgresql":
            run_sql(self.admin_url, f"CREATE DATABASE {name} OWNER {USER}")
        else:
            run_sql(self.admin_url, f"CREATE DATABASE {name}", f"GRANT ALL ON {name}.* TO {USER}")
        return self.url(name)
