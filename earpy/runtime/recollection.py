"""What a user's programs needed last time. Only the launcher writes it, once a job, however many nodes there are."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from earpy.core.policy import Trial
from earpy.core.records import Memory, Program

RECOLLECTION_VERSION = 1
MOST_MEMORIES, MOST_TRIALS, MOST_BYTES = 100, 32, 2**21


class Recollection(msgspec.Struct, frozen=True):
    version: int
    memories: list[Memory]  # the latest first


def default_path() -> Path | None:
    for folder in (os.environ.get("XDG_CACHE_HOME", ""), os.environ.get("HOME", ".") + "/.cache"):
        if folder.startswith("/"):
            return Path(folder, "earpy/recollection.json")
    return None


def read_memories(path: Path) -> list[Memory]:
    """None at all if the file is missing, damaged or of another version."""
    with suppress(OSError, ValueError, RecursionError, msgspec.DecodeError):
        if path.is_file() and path.stat().st_size <= MOST_BYTES:
            recollection = msgspec.json.decode(path.read_bytes(), type=Recollection)
            return recollection.memories if recollection.version == RECOLLECTION_VERSION else []
    return []


def is_plausible(trial: Trial) -> bool:
    has_weight = trial.windows > 0 and 0 < trial.seconds < math.inf
    is_setting = all(0 < value < 2**31 for value in trial.setting.values().values())
    return has_weight and is_setting and -0.9 < trial.slowdown < 100 and 0.01 < trial.power_ratio < 10


def recall(memories: list[Memory], program: Program) -> list[Trial]:
    """Of the latest run with the same arguments, else of the latest with any."""
    alike = [memory for memory in memories if memory.program.is_like(program)]
    best = min(alike, key=lambda memory: memory.program != program, default=None)
    return list(filter(is_plausible, best.trials))[:MOST_TRIALS] if best else []


def remember(path: Path, learned: Iterable[Memory], job_id: str) -> None:
    """Keeps, for each program, the node that measured longest. Raises OSError.

    The file is replaced whole, so it is never torn. Of two jobs that end at the same moment one may be forgotten.
    """
    latest: dict[Program, Memory] = {}
    for memory in sorted(learned, key=lambda memory: sum(trial.seconds for trial in memory.trials)):
        trials = sorted(filter(is_plausible, memory.trials), key=lambda trial: -trial.seconds)[:MOST_TRIALS]
        if trials:
            latest[memory.program] = Memory(memory.program, trials)
    if not latest:
        return
    earlier = [memory for memory in read_memories(path) if memory.program not in latest]
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{job_id}.draft")
    try:
        draft.touch(0o600)
        write_memories(draft, [*latest.values(), *earlier])
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_memories(path: Path, memories: list[Memory]) -> None:
    path.write_bytes(msgspec.json.encode(Recollection(RECOLLECTION_VERSION, memories[:MOST_MEMORIES])))
