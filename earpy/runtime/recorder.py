"""A job's recording: each engine appends its part to the job's folder, and the launcher puts the parts together."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from earpy.core.recording import LARGEST_RECORDING_BYTES, NodeRecording

SUFFIX = ".course"
LARGEST_PART_BYTES = 64 * 2**20
MOST_GATHERED_BYTES = LARGEST_RECORDING_BYTES - 2**22  # leaves room for the command


class Recorder:
    """Add to the lists of `pending`. Each flush is one line of the file, so a killed engine tears only its last."""

    def __init__(self, folder: Path, engine_id: str, first: NodeRecording) -> None:
        self._path = folder / (engine_id + SUFFIX)
        self._written_bytes = 0
        self.pending = first
        self.problem: str | None = None

    def flush(self) -> None:
        part, self.pending = self.pending, NodeRecording(name=self.pending.name, started_s=self.pending.started_s)
        if self.problem:  # a recording with a gap could not be replayed
            return
        line = msgspec.json.encode(part) + b"\n"
        self._written_bytes += len(line)
        if self._written_bytes > LARGEST_PART_BYTES:
            self.problem = f"a node records {LARGEST_PART_BYTES >> 20} MiB of a launch at most"
            return
        try:
            with self._path.open("ab") as file:
                file.write(line)
        except OSError as error:
            self.problem = f"cannot write to {self._path.parent}: {error.strerror}"


def gather_recordings(folder: Path) -> tuple[list[NodeRecording], list[str]]:
    """With notes. A job too large for one recording keeps the beginning of every node's part."""
    sizes = {}
    for path in sorted(folder.glob(f"*{SUFFIX}")):
        with suppress(OSError):
            sizes[path] = path.stat().st_size
    kept_share = min(MOST_GATHERED_BYTES / max(sum(sizes.values()), 1), 1.0)
    nodes = []
    for path, size_bytes in sizes.items():
        if parts := list(read_parts(path, kept_share * size_bytes)):
            for part in parts[1:]:
                parts[0].turns.extend(part.turns)
                parts[0].signatures.extend(part.signatures)
                parts[0].decisions.extend(part.decisions)
            nodes.append(parts[0])
    note = f"The recording holds the first {kept_share:.0%} of the job: {LARGEST_RECORDING_BYTES >> 20} MiB at most."
    return nodes, [note] * (kept_share < 1)


def read_parts(path: Path, most_bytes: float) -> Iterator[NodeRecording]:
    with suppress(OSError, msgspec.DecodeError), path.open("rb") as file:
        while (line := file.readline()) and file.tell() <= most_bytes:
            yield msgspec.json.decode(line, type=NodeRecording)
