"""The NATS server's configuration, and a password for each host."""

import json
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from earpy.config.files import is_open_to_others
from earpy.core.errors import EarpyError
from earpy.dataplane import bus

SERVER_NAME, USERS_NAME = "nats-server.conf", "users.conf"
ROLE_FOLDERS = {"node": "nodes", "collector": "collectors"}
PASSWORD_LINE = re.compile(r"^BusPassword=([0-9A-Za-z]{16,128})$", re.MULTILINE)
DEFAULT_PORT = 4222
LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|::1")

SERVER = """\
# From `earpy setup nats`, which leaves this file alone from now on.
listen: {listen}
{tls}jetstream {{ store_dir: {store_dir} }}
max_connections: 131072
include {users}
"""


def is_loopback(url: str) -> bool:
    return bool(LOOPBACK.fullmatch(urlsplit(url).hostname or ""))


def write_server(folder: Path, url: str, store_dir: Path, tls_files: tuple[Path, Path] | None) -> None:
    parts = urlsplit(url)
    host = parts.hostname if is_loopback(url) else "0.0.0.0"
    listen = f"{f'[{host}]' if ':' in str(host) else host}:{parts.port or DEFAULT_PORT}"
    # Thousands of nodes shake hands at once after a restart.
    tls = "tls {{ cert_file: {}, key_file: {}, timeout: 10 }}\n".format(*map(_quoted, tls_files)) if tls_files else ""
    text = SERVER.format(listen=_quoted(listen), tls=tls, store_dir=_quoted(store_dir), users=_quoted(USERS_NAME))
    _write(folder / SERVER_NAME, text)


def make_private(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name in ROLE_FOLDERS.values():
        (folder / name).mkdir(0o700, exist_ok=True)
        status = (folder / name).lstat()
        if status.st_uid != os.geteuid() or is_open_to_others(status.st_mode):
            raise EarpyError(f"{folder / name} holds passwords, so it must be yours and have mode 700")


def known_hosts(folder: Path, role: str) -> dict[str, str]:
    """With their passwords."""
    passwords = {}
    for path in sorted((folder / ROLE_FOLDERS[role]).glob("*.secrets")):
        if not (line := PASSWORD_LINE.search(path.read_text(encoding="utf-8-sig", errors="replace"))):
            raise EarpyError(f"{path} has no BusPassword of 16 or more letters and digits. Remove it to get a new one.")
        passwords[bus.checked_host(path.stem)] = line[1]
    return passwords


def write_users(folder: Path, added: dict[str, Iterable[str]]) -> dict[str, int]:
    """`added` has hosts by role. Returns how many each role has in all. A host with both roles has one password."""
    hosts = {role: known_hosts(folder, role) for role in ROLE_FOLDERS}
    passwords = hosts["node"] | hosts["collector"]
    for role, names in added.items():
        for host in set(names).difference(hosts[role]):
            hosts[role][host] = passwords.setdefault(host, secrets.token_hex(24))
            _write(folder / ROLE_FOLDERS[role] / f"{host}.secrets", f"BusPassword={passwords[host]}\n")
    users = [_user(role, host, password) for role in hosts for host, password in sorted(hosts[role].items())]
    heading = "# From `earpy setup nats`, which writes it anew each time.\n"
    _write(folder / USERS_NAME, heading + "authorization {\ntimeout: 10\nusers: [\n" + ",\n".join(users) + "\n]\n}\n")
    return {role: len(hosts[role]) for role in hosts}


def _user(role: str, host: str, password: str) -> str:
    may_publish = [bus.from_node(host, ">")]
    if role == "collector":
        consumer = f"{bus.STREAM}.{bus.CONSUMER}"
        may_publish = [bus.receipts_subject("*"), f"$JS.ACK.{consumer}.>"]
        may_publish += [f"$JS.API.STREAM.{verb}.{bus.STREAM}" for verb in ("INFO", "CREATE")]
        may_publish += [
            f"$JS.API.CONSUMER.{verb}.{consumer}" for verb in ("INFO", "CREATE", "DURABLE.CREATE", "MSG.NEXT")
        ]
    permissions = {"publish": may_publish, "subscribe": [bus.to_host(role, host, ">")]}
    return json.dumps({"user": bus.user_name(role, host), "password": password, "permissions": permissions})


def _quoted(text: object) -> str:
    if not str(text).isprintable():
        raise EarpyError(f"NATS's configuration cannot name {str(text)!r}. Choose a path of printable characters.")
    return json.dumps(str(text), ensure_ascii=False)


def _write(path: Path, text: str) -> None:
    """A file that exists keeps its owner and mode, so that the server can still read it."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with open(draft, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if path.exists():
            status = path.stat()
            os.fchown(file.fileno(), status.st_uid, status.st_gid)
            os.fchmod(file.fileno(), status.st_mode & 0o660)
        file.write(text)
    draft.replace(path)
