"""The daemon's sockets. Nothing here waits for a client."""

import os
import select
import socket
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from earpy.config.identity import peer_of
from earpy.core.protocol import Refused, Reply
from earpy.daemon.service import MAX_REQUEST_BYTES, Client, Service
from earpy.daemon.throttle import Throttle

MAX_CONNECTIONS_PER_USER = 1024
RESERVED_DESCRIPTORS = 256  # for counters, the journal and restoring
TIDY_EVERY_S, CLIENTS_A_TIDYING = 2.0, 64
CLOSED = select.POLLHUP | select.POLLRDHUP | select.POLLERR


class Connections:
    def __init__(self, listener: socket.socket, service: Service) -> None:
        self._listener = listener
        self._service = service
        self._per_process = Throttle(share=0.05, burst_s=0.25)
        self._per_uid = Throttle(share=0.25, burst_s=1.0)
        self._open: dict[int, tuple[socket.socket, Client]] = {}
        self._tidy_s = 0.0
        self._turns: deque[int] = deque()
        self._per_user: Counter[int] = Counter()
        descriptors = os.sysconf("SC_OPEN_MAX")
        self._max_open = max(descriptors - RESERVED_DESCRIPTORS, descriptors // 2)
        self._poll = select.poll()
        self._poll.register(listener, select.POLLIN)

    def clients(self) -> Iterator[Client]:
        return (client for _, client in self._open.values())

    def wait(self, timeout_s: float) -> list[tuple[int, int]]:
        """Closed connections come first, so that a job's successor finds its CPUs free."""
        return sorted(self._poll.poll(max(0.0, timeout_s) * 1000), key=lambda ready: not ready[1] & CLOSED)

    def serve(self, descriptor: int, events: int) -> None:
        """Takes one request, so that a flood gets no more than its turn."""
        if descriptor == self._listener.fileno():
            self._accept()
        elif events & CLOSED:
            self._drop(descriptor, "its connection closed")  # what it left queued is no longer wanted
        else:
            connection, client = self._open[descriptor]
            try:
                reply = self._answer(client, connection.recv(MAX_REQUEST_BYTES + 1))
                connection.send(msgspec.json.encode(reply))
            except OSError:
                self._drop(descriptor, "it does not take its answers")
            self._service.office.catch_up()

    def _answer(self, client: Client, packet: bytes) -> Reply:
        peer = client.peer
        is_exempt = peer.uid in self._service.office.scheduler_uids
        if not is_exempt and (self._per_process.is_spent(peer) or self._per_uid.is_spent(peer.uid)):
            return Refused(reason="too many requests; wait a second")
        started_s = time.monotonic()
        reply = self._service.answer(client, packet)
        spent_s = time.monotonic() - started_s
        self._per_process.spend(peer, spent_s)
        self._per_uid.spend(peer.uid, spent_s)
        return reply

    def tidy(self) -> None:
        if time.monotonic() < self._tidy_s:
            return
        self._tidy_s = time.monotonic() + TIDY_EVERY_S
        self._turns = self._turns or deque(self._open)
        for _ in range(min(len(self._turns), CLIENTS_A_TIDYING)):
            if entry := self._open.get(self._turns.popleft()):
                self._service.evict_if_gone(entry[1])
        self._per_process.forget_the_repaid()
        self._per_uid.forget_the_repaid()

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            connection, _ = self._listener.accept()
            peer = peer_of(connection)
            user_limit = min(MAX_CONNECTIONS_PER_USER, self._max_open // 2)
            if len(self._open) >= self._max_open or self._per_user[peer.uid] >= user_limit:
                connection.close()
                return
            connection.setblocking(False)
            self._open[connection.fileno()] = connection, Client(peer)
            self._per_user[peer.uid] += 1
            self._poll.register(connection, select.POLLIN | select.POLLRDHUP)

    def _drop(self, descriptor: int, cause: str) -> None:
        connection, client = self._open.pop(descriptor)
        self._per_user[client.peer.uid] -= 1
        self._poll.unregister(descriptor)
        connection.close()
        self._service.forget(client, cause)
