"""Messages on a stream socket, each after its length."""

import socket
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

LENGTH_BYTES = 4


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(LENGTH_BYTES) + message


def receive(channel: socket.socket, most_bytes: int) -> bytes:
    """Raises EOFError if the other end has closed, and ValueError if the message is too long."""
    return _receive_all(channel, _length(_receive_all(channel, LENGTH_BYTES), most_bytes))


async def read(reader: "asyncio.StreamReader", most_bytes: int) -> bytes:
    """Raises as `receive` does."""
    return await reader.readexactly(_length(await reader.readexactly(LENGTH_BYTES), most_bytes))


def _length(header: bytes, most_bytes: int) -> int:
    length = int.from_bytes(header)
    if length > most_bytes:
        raise ValueError(f"a message is longer than the limit of {most_bytes // 1024} KiB")
    return length


def _receive_all(channel: socket.socket, count: int) -> bytes:
    message = bytearray()
    while len(message) < count:
        if not (part := channel.recv(min(count - len(message), 2**20))):
            raise EOFError("the connection was closed")
        message += part
    return bytes(message)
