"""Takes parcels from JetStream, which shares them among the collectors, and sends receipts once they are stored."""

import asyncio
import logging
from collections import defaultdict

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError

from earpy.collector.intake import Delivery, Intake
from earpy.core.errors import EarpyError
from earpy.dataplane import bus
from earpy.dataplane.trouble import Trouble

ACK_WAIT_S = 20  # then a dead or frozen collector's parcels go to another
MOST_PARCELS_A_NODE = 2000  # so that one node cannot fill the bus; the rest wait in its spool
OLDEST_PARCEL_S = 7 * 86400  # a killed server can keep acknowledged parcels, which would use up that share for good
BATCH_PARCELS = 5000
BATCH_BYTES = 2**21  # above any parcel
LINGER_S = 10
REPLY_WAIT_S = 5
END_OF_BATCH = ("404", "408", "409")  # nothing left, time up, bytes up

log = logging.getLogger(__name__)


async def provide_stream(client: Client, server_count: int) -> None:
    """What exists stays as the site has tuned it."""
    manager = client.jsm()
    try:
        await manager.stream_info(bus.STREAM)
    except NotFoundError:
        await manager.add_stream(
            name=bus.STREAM,
            subjects=[bus.accounts_subject("*")],
            retention=api.RetentionPolicy.WORK_QUEUE,
            storage=api.StorageType.FILE,
            num_replicas=3 if server_count >= 3 else 1,
            max_msg_size=2**20,
            max_msgs_per_subject=MOST_PARCELS_A_NODE,
            max_age=OLDEST_PARCEL_S,
            discard=api.DiscardPolicy.NEW,
            discard_new_per_subject=True,
            # Permissions do not cover a message's reply subject, at which the server writes in its own name.
            deny_purge=True,
            deny_delete=True,
        )
    try:
        await manager.consumer_info(bus.STREAM, bus.CONSUMER)
    except NotFoundError:
        await manager.add_consumer(
            bus.STREAM,
            durable_name=bus.CONSUMER,
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=ACK_WAIT_S,
            max_ack_pending=32 * BATCH_PARCELS,
        )


class BusReader:
    """Lives for one connection. It pulls by itself: nats-py's `fetch` has no limit in bytes, and waits to fill up."""

    def __init__(self, client: Client, intake: Intake) -> None:
        self._client = client
        self._intake = intake
        self._inbox = client.new_inbox()
        self._arrived: list[Msg] = []
        self._wanted = 0
        self._is_over = asyncio.Event()

    async def read(self, server_count: int, trouble: Trouble) -> None:
        await provide_stream(self._client, server_count)
        await self._client.subscribe(self._inbox, cb=self._receive)
        trouble.end()
        log.info("taking entries from the bus")
        fetching = asyncio.create_task(self._fetch())
        try:
            while True:
                parcels = await fetching
                fetching = asyncio.create_task(self._fetch())  # the server works while the database does
                await self._store(parcels)
        finally:
            fetching.cancel()

    async def _fetch(self) -> list[Msg]:
        while not self._arrived:
            await self._pull(1, LINGER_S)
        await self._pull(BATCH_PARCELS, None)
        parcels, self._arrived = self._arrived, []
        return parcels

    async def _pull(self, count: int, linger_s: int | None) -> None:
        wish = {"expires": linger_s * 10**9} if linger_s else {"no_wait": True, "max_bytes": BATCH_BYTES}
        self._wanted = count
        self._is_over.clear()
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{bus.STREAM}.{bus.CONSUMER}"
        await self._client.publish(subject, msgspec.json.encode({"batch": count, **wish}), self._inbox)
        try:
            await asyncio.wait_for(self._is_over.wait(), (linger_s or 0) + REPLY_WAIT_S)
        except TimeoutError:
            if not self._arrived:
                raise EarpyError("JetStream does not answer") from None

    async def _receive(self, message: Msg) -> None:
        if message.reply.startswith("$JS.ACK."):  # which no client may use; a node could forge any header
            self._arrived.append(message)
            self._wanted -= 1
        elif (message.headers or {}).get(api.Header.STATUS) in END_OF_BATCH:
            self._wanted = 0
        if self._wanted <= 0:
            self._is_over.set()

    async def _store(self, parcels: list[Msg]) -> None:
        deliveries = []
        tokens: dict[str, list[bytes]] = defaultdict(list)
        for parcel in parcels:
            node = bus.sender(parcel.subject)
            token, lines = bus.unpack(parcel.data)
            if bus.HOST_NAME.fullmatch(node):  # only a bus without permissions lets another through
                deliveries.append(Delivery(node, lines))
                tokens[node] += [token] if token else []
        for node in await self._intake.take(deliveries):
            del tokens[node]
        # Receipts go first: if we die in between, the parcel comes again.
        for node, stored in tokens.items():
            await self._client.publish(bus.receipts_subject(node), b" ".join(stored))
        for parcel in parcels:
            await parcel.ack()
