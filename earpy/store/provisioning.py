"""Makes the database and its account on a server, as its administrator."""

import base64
import hashlib
import hmac
import os
import unicodedata
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import URL, text

from earpy.core.errors import EarpyError
from earpy.store.connections import DENIAL_ADVICE, Database, StoreUnavailable

SCRAM_ROUNDS = 4096  # PostgreSQL's own number
ADMINISTRATORS = {"postgresql": "postgres", "mysql": "root"}
CLIENTS = {"postgresql": "runuser -u postgres psql", "mysql": "mariadb"}


class Statement(NamedTuple):
    sql: str
    unless: str | None = None  # a query that finds what it would make
    is_inside: bool = False  # run in the accounts' database


def quoted(name: str, quote: str) -> str:
    return quote + name.replace(quote, quote * 2) + quote


def mariadb_text(value: str) -> str:
    return quoted(value.replace("\\", "\\\\"), "'")


def postgresql_hash(password: str) -> str:
    """A SCRAM verifier, as in RFC 5803."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", unicodedata.normalize("NFKC", password).encode(), salt, SCRAM_ROUNDS)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = [base64.b64encode(part).decode() for part in (salt, hashlib.sha256(client_key).digest(), server_key)]
    return "SCRAM-SHA-256${}:{}${}:{}".format(SCRAM_ROUNDS, *parts)


def mariadb_hash(password: str) -> str:
    return "*" + hashlib.sha1(hashlib.sha1(password.encode()).digest()).hexdigest().upper()


def statements(url: URL) -> list[Statement]:
    """What exists is kept: an account keeps its password, and a database its tables.

    They hold only the password's hash, because they reach terminals and the server's log.
    """
    password = url.password
    if not (url.database and url.username):
        raise EarpyError("DBUrl must name a user and a database, as in postgresql://USER:PASSWORD@HOST/NAME")
    if url.get_backend_name() == "postgresql":
        user, name = quoted(url.username, '"'), quoted(url.database, '"')
        login = f"LOGIN PASSWORD '{postgresql_hash(password)}'" if password else "LOGIN"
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
    user = mariadb_text(url.username) + ("@'%'" if password else "@'localhost'")
    login = f"BY PASSWORD '{mariadb_hash(password)}'" if password else "VIA unix_socket"
    pattern = quoted(url.database.replace("_", r"\_").replace("%", r"\%"), "`")
    return [
        Statement(f"CREATE USER IF NOT EXISTS {user} IDENTIFIED {login}"),
        Statement(f"CREATE DATABASE IF NOT EXISTS {quoted(url.database, '`')}"),
        Statement(f"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX ON {pattern}.* TO {user}"),
    ]


def script(url: URL) -> str:
    """For psql or mariadb."""
    lines = []
    for statement in statements(url):
        if statement.is_inside:
            lines.append("\\connect " + quoted(str(url.database), '"'))
        lines.append(f"{statement.sql};")
    return "\n".join(lines)


def provision(url: URL, administrator: str | None, password: str | None) -> None:
    backend = url.get_backend_name()
    login = administrator or ADMINISTRATORS[backend]
    for statement in statements(url):
        name = url.database if statement.is_inside else "postgres" if backend == "postgresql" else None
        with closing(Database(URL.create(url.drivername, login, password, url.host, url.port, name, url.query))) as own:
            try:
                if not (statement.unless and exists(own, statement.unless, url)):
                    own.run_alone([statement.sql])
            except StoreUnavailable as error:
                raise EarpyError(
                    f"{str(error).removesuffix(DENIAL_ADVICE)}. If {login} cannot log in with a password (-p), "
                    f"run this on the server: earpy db create | {CLIENTS[backend]}"
                ) from None


def exists(database: Database, query: str, url: URL) -> bool:
    names = {"user": url.username, "name": url.database}
    return bool(database.read(lambda connection: connection.scalar(text(query), names)))
