"""What the daemon and the child that carries its entries onwards say to each other. The child never opens the spool."""

import msgspec

HEARTBEAT_S = 15.0
LARGEST_MESSAGE_BYTES = 2**24


class Want(msgspec.Struct, frozen=True, tag=True):
    """Answered by a Parcel once there is one. It takes the place of an earlier Want."""

    after: int


class Progress(msgspec.Struct, frozen=True, tag=True):
    """Also the child's heartbeat."""

    delivered: int  # everything before this position is in the database
    problem: str | None  # why entries are not leaving
    caution: str | None


class Parcel(msgspec.Struct, frozen=True):
    after: int  # as wanted
    end: int
    lines: bytes
