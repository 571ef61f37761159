"""earpy's names and messages on NATS.

A node may publish below `earpy.from.NODE` and subscribe below `earpy.to.NODE`, so a subject proves who wrote a message.
"""

import re

from earpy.core.entries import ENTRY_VERSION
from earpy.core.errors import EarpyError

STREAM = "EARPY_ACCOUNTS"
CONSUMER = "collectors"
HOST_NAME = re.compile(r"[a-z0-9_][a-z0-9_-]{0,249}")
HEADING = re.compile(rb"earpy entries ([0-9]{1,9}) ([0-9a-f]{16})\n")


def checked_host(name: str) -> str:
    if not HOST_NAME.fullmatch(name):
        raise EarpyError(f"{name!r} cannot be a name on the bus. Use letters, digits, - and _, by NodeHostname.")
    return name


def user_name(role: str, host: str) -> str:
    return f"{role}.{host}"


def from_node(node: str, topic: str) -> str:
    return f"earpy.from.{node}.{topic}"


def to_host(role: str, host: str, topic: str) -> str:
    return f"earpy.to.{host}.{topic}" if role == "node" else f"earpy.{role}.{host}.{topic}"


def accounts_subject(node: str) -> str:
    return from_node(node, "accounts")


def receipts_subject(node: str) -> str:
    """Each message is the tokens, with spaces, of parcels that are now in the database."""
    return to_host("node", node, "receipts")


def sender(subject: str) -> str:
    return subject.split(".")[2]


def pack(token: bytes, lines: bytes) -> bytes:
    return b"earpy entries %d %b\n%b" % (ENTRY_VERSION, token, lines)


def unpack(message: bytes) -> tuple[bytes | None, bytes]:
    """The token, if it is a parcel, and the entries."""
    if not (heading := HEADING.match(message)):
        return None, message
    lines = message[heading.end() :]
    if int(heading[1]) != ENTRY_VERSION:  # so marked, they are set aside and not misread
        lines = b"\n".join(b"version %b: %b" % (heading[1], line) for line in lines.splitlines())
    return heading[2], lines
