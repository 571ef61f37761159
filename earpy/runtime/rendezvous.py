"""The sockets at which ranks, and processes that report, hand over their memory. csrc/node.c is the other side."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from earpy.config.identity import peer_of
from earpy.runtime.segment import ReportMemory, Segment

MESSAGE_TIMEOUT_S = 1.0  # between a rank's connect and its message
MEMORY_BY_WORD: dict[bytes, type[Segment | ReportMemory]] = {b"hello": Segment, b"reports": ReportMemory}


@dataclass(frozen=True)
class Hello:
    pid: int
    memory: Segment | ReportMemory
    engine_listener: int | None  # a descriptor, if the rank asks the launcher to run the node's engine


@dataclass(frozen=True)
class Farewell:
    connection: socket.socket  # the leading rank waits until this is closed


def receive(listener: socket.socket) -> Iterator[Hello | Farewell]:
    """Yields the messages that are waiting, and drops any that is not from one of our user's ranks."""
    while True:
        try:
            connection, _ = listener.accept()
        except BlockingIOError:
            return
        with connection, suppress(OSError, ValueError):
            peer = peer_of(connection)
            if peer.uid == os.geteuid():
                yield read_message(connection, peer.pid)


def read_message(connection: socket.socket, pid: int) -> Hello | Farewell:
    connection.settimeout(MESSAGE_TIMEOUT_S)
    text, descriptors, _, _ = socket.recv_fds(connection, 16, 2)
    try:
        if text == b"farewell":
            return Farewell(connection.dup())
        if text not in MEMORY_BY_WORD or not descriptors:
            raise ValueError("not a rank's message")
        return Hello(pid, MEMORY_BY_WORD[text](descriptors[0]), descriptors.pop() if len(descriptors) == 2 else None)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
