"""Makes the database and its account on a server, as its administrator."""

from contextlib import closing
from typing import NamedTuple

from sqlalchemy import URL, text

from earpy.core.errors import EarpyError
from earpy.store.connections import Database

PLACEHOLDER = "REPLACE-ME"
ADMINISTRATORS = {"postgresql": "postgres", "mysql": "root"}


class Statement(NamedTuple):
    sql: str
    unless: str | None = None  # a query that finds what it would make
    is_inside: bool = False  # run in the accounts' database


def quoted(name: str, quote: str) -> str:
    return quote + name.replace(quote, quote * 2) + quote


def literal(value: str) -> str:
    """For MariaDB, and after an E for PostgreSQL."""
    return quoted(value.replace("\\", "\\\\"), "'")


def statements(url: URL, password: str | None) -> list[Statement]:
    """What exists is kept: an account keeps its password, and a database its tables."""
    if not (url.database and url.username):
        raise EarpyError("DBUrl must name a user and a database, as in postgresql://USER:PASSWORD@HOST/NAME")
    if url.get_backend_name() == "postgresql":
        user, name = quoted(url.username, '"'), quoted(url.database, '"')
        login = f"LOGIN PASSWORD E{literal(password)}" if password else "LOGIN"
        return [
            Statement(f"CREATE ROLE {user} {login}", "SELECT 1 FROM pg_roles WHERE rolname = :user"),
            Statement(
                f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0",
                "SELECT 1 FROM pg_database WHERE datname = :name",
            ),
            Statement(f"GRANT CONNECT ON DATABASE {name} TO {user}"),
            Statement(f"GRANT USAGE, CREATE ON SCHEMA public TO {user}", is_inside=True),
        ]
    # An account without a password must not be open to the network.
    user = literal(url.username) + ("@'%'" if password else "@'localhost'")
    login = f"BY {literal(password)}" if password else "VIA unix_socket"
    pattern = quoted(url.database.replace("_", r"\_").replace("%", r"\%"), "`")
    return [
        Statement(f"CREATE USER IF NOT EXISTS {user} IDENTIFIED {login}"),
        Statement(f"CREATE DATABASE IF NOT EXISTS {quoted(url.database, '`')}"),
        Statement(f"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX ON {pattern}.* TO {user}"),
    ]


def script(url: URL) -> str:
    """For psql or mariadb."""
    lines = [f"-- Put the account's password in place of {PLACEHOLDER}."] if url.password else []
    for statement in statements(url, url.password and PLACEHOLDER):
        if statement.is_inside:
            lines.append("\\connect " + quoted(str(url.database), '"'))
        lines.append(f"{statement.sql};")
    return "\n".join(lines)


def provision(url: URL, administrator: str | None, password: str | None) -> None:
    backend = url.get_backend_name()
    login = administrator or ADMINISTRATORS[backend]
    for statement in statements(url, url.password):
        name = url.database if statement.is_inside else "postgres" if backend == "postgresql" else None
        with closing(Database(URL.create(url.drivername, login, password, url.host, url.port, name, url.query))) as own:
            if not (statement.unless and exists(own, statement.unless, url)):
                own.run_alone([statement.sql])


def exists(database: Database, query: str, url: URL) -> bool:
    names = {"user": url.username, "name": url.database}
    return bool(database.read(lambda connection: connection.scalar(text(query), names)))
