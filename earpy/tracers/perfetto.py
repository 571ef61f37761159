"""Writes the Trace Event JSON that Perfetto opens: a process for each node, with slices and counters."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from earpy.core.plugins import Tracer
from earpy.core.recording import Recording
from earpy.tracers.timeline import MEASURES, SETTINGS, Row, label_of, microseconds, rows_of

TRACKS = ("Windows", "Phases", "Decisions")


class Perfetto(Tracer):
    suffix = ".json"

    def write(self, recording: Recording, path: Path) -> None:
        events = [event for index, row in enumerate(rows_of(recording)) for event in _events(recording, row, index)]
        about = {"job": recording.job_id, "command": shlex.join(recording.command), "policy": recording.policy}
        path.write_bytes(msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms", "metadata": about}))


def _events(recording: Recording, row: Row, index: int) -> Iterator[dict[str, Any]]:
    # Perfetto takes thread ids to be unique in the whole trace, and 0 to be the kernel's.
    process = 1 + index * len(TRACKS)
    windows, phases, decisions = threads = range(process, process + len(TRACKS))

    def event(kind: str, name: str, thread: int, **fields: object) -> dict[str, Any]:
        return {"ph": kind, "name": name, "pid": process, "tid": thread, **fields}

    yield event("M", "process_name", process, args={"name": row.node})
    for thread, track in zip(threads, TRACKS, strict=True):
        yield event("M", "thread_name", thread, args={"name": track})
    for span in row.spans:
        times = {"ts": span.start_us, "dur": span.end_us - span.start_us}
        yield event("X", span.label, windows, **times, args={"iterations": span.signature.iterations})
        if span.signature.phase:
            yield event("X", span.signature.phase, phases, **times)
    for change in row.decisions:
        name = ("Would choose " if recording.is_shadow else "") + change.setting.describe()
        yield event("i", name, decisions, ts=microseconds(change.time_s), s="t", args={"reason": change.reason})
    for series in (*MEASURES, *SETTINGS):
        name, _, unit = label_of(recording, series).partition(" (")  # Perfetto joins them again
        for time_us, value in row.samples(series):
            yield event("C", name, process, ts=time_us, args={f"({unit}": value})
