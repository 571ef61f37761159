"""An empty database on each engine. PostgreSQL and MariaDB are started once, and shared by all tests."""

import atexit
import functools

import pytest

from benchmarks.accounts_server import NotInstalled, Server, accounting_at
from tests.support import missing

ENGINES = ("sqlite", "postgresql", "mariadb")


@functools.cache
def server(engine):
    try:
        started = Server(engine)
    except NotInstalled as error:
        missing(str(error))
    atexit.register(started.close)
    return started


def new_database(engine, folder):
    return f"sqlite:///{folder}/accounts.db" if engine == "sqlite" else server(engine).new_database()


@pytest.fixture(params=ENGINES)
def database_url(request, tmp_path):
    return new_database(request.param, tmp_path)


@pytest.fixture
def accounting(database_url):
    return accounting_at(database_url)
