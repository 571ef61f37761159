"""Flux's job ids, and what its list of jobs says of one."""

import re
import subprocess

import msgspec

from earpy.core.protocol import ScheduledJob

BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
F58 = re.compile(f"[fƒ]([{BASE58}]{{1,11}})")  # Flux's RFC 19
PATIENCE_S = 10.0


class Listed(msgspec.Struct):
    userid: int
    t_inactive: float = 0.0


def decimal_id(text: str) -> str | None:
    """Of an id as `flux jobs` spells it, with either f. None for any other text."""
    if not (found := F58.fullmatch(text)):
        return None
    number = sum(BASE58.index(digit) * 58**place for place, digit in enumerate(reversed(found[1])))
    return str(number) if number < 2**64 else None


def describe(job: ScheduledJob) -> ScheduledJob | None:
    """The notices say all that Flux knows, so this only finds an end that no plugin was loaded to tell of.

    An unknown job gives None too: the `flux` on our PATH may speak to another instance than the job's.
    """
    try:
        done = subprocess.run(
            ["flux", "job", "list-ids", job.id], stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_S
        )
        listed = msgspec.json.decode(done.stdout, type=Listed)
    except (OSError, subprocess.TimeoutExpired, msgspec.DecodeError):
        return None
    return msgspec.structs.replace(job, has_ended=True) if listed.userid == job.uid and listed.t_inactive else None
