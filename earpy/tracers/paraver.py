"""Writes a Paraver trace: the records (.prv), their labels (.pcf) and the rows' names (.row). A node is a task."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from earpy.core.errors import EarpyError
from earpy.core.plugins import Tracer
from earpy.core.recording import Recording
from earpy.core.records import Change
from earpy.tracers.timeline import MEASURES, SETTINGS, Row, label_of, microseconds, rows_of

DECIMALS = 3  # an event's value is a whole number, which the .pcf scales
RUNNING = 1
DECISION_TYPE, PHASE_TYPE = 61000001, 61000002
SERIES_BY_TYPE = dict(enumerate(MEASURES, 61000101)) | dict(enumerate(SETTINGS, 61000201))

Labels = dict[int, dict[str, int]]  # for each event type, the value that stands for a text


class Paraver(Tracer):
    suffix = ".prv"

    def write(self, recording: Recording, path: Path) -> None:
        rows = rows_of(recording)
        labels: Labels = {DECISION_TYPE: {}, PHASE_TYPE: {}}
        if path.suffix != self.suffix:
            raise EarpyError(f"Paraver opens only files that end in {self.suffix}, and {path} does not")
        if not any(row.spans for row in rows):
            raise EarpyError("the job ended before its first window, and Paraver opens no empty trace")
        records = sorted(record for task, row in enumerate(rows, 1) for record in _records(row, task, labels))
        date = time.strftime("%d/%m/%Y at %H:%M", time.gmtime(recording.started_at_s))
        cpus, tasks = ",".join("1" for _ in rows), ",".join(f"1:{node}" for node in range(1, len(rows) + 1))
        header = f"#Paraver ({date}):{records[-1][0]}:{len(rows)}({cpus}):1:{len(rows)}({tasks})"
        _write_lines(path, [header, *(line for _, line in records)])
        _write_lines(path.with_suffix(".pcf"), list(_labels(recording, labels)))
        names = [_one_line(row.node) for row in rows]
        levels = [[f"LEVEL {level} SIZE {len(rows)}", *names, ""] for level in ("CPU", "NODE", "TASK", "THREAD")]
        _write_lines(path.with_suffix(".row"), [line for level in levels for line in level])


def _records(row: Row, task: int, labels: Labels) -> Iterator[tuple[int, str]]:
    """With their times. To Paraver a value of 0 means that nothing is going on, so it ends each window."""
    thread = f"{task}:1:{task}:1"  # CPU, application, task, thread
    events: dict[int, dict[int, int]] = defaultdict(dict)

    def number(event_type: int, text: str) -> int:
        return labels[event_type].setdefault(_one_line(text), len(labels[event_type]) + 1)

    for span in row.spans:
        yield span.start_us, f"1:{thread}:{span.start_us}:{span.end_us}:{RUNNING}"
        figures = {event_type: series.value(span.signature) for event_type, series in SERIES_BY_TYPE.items()}
        values = {event_type: round(value * 10**DECIMALS) for event_type, value in figures.items() if value is not None}
        if span.signature.phase:
            values[PHASE_TYPE] = number(PHASE_TYPE, span.signature.phase)
        events[span.start_us] |= values
        events[span.end_us] |= dict.fromkeys(values or [PHASE_TYPE], 0)
    for change in row.decisions:
        events[microseconds(change.time_s)][DECISION_TYPE] = number(DECISION_TYPE, _describe(change))
    for time_us, values in events.items():
        if values:
            yield time_us, f"2:{thread}:{time_us}:" + ":".join(f"{kind}:{value}" for kind, value in values.items())


def _labels(recording: Recording, labels: Labels) -> Iterator[str]:
    yield from ("DEFAULT_OPTIONS", "", "LEVEL THREAD", "UNITS MICROSEC", "")
    yield from ("DEFAULT_SEMANTIC", "", "THREAD_FUNC State As Is", "")
    yield from ("STATES", "0 Not measured", f"{RUNNING} Running", "")
    names = {DECISION_TYPE: "Decision, not applied" if recording.is_shadow else "Decision", PHASE_TYPE: "Phase"}
    for event_type, name in names.items():
        yield from ("EVENT_TYPE", f"0 {event_type} {name}", "VALUES", "0 None")
        yield from (f"{value} {text}" for text, value in labels[event_type].items())
        yield ""
    for event_type, series in SERIES_BY_TYPE.items():
        yield from ("EVENT_TYPE", f"0 {event_type} {label_of(recording, series)}", f"PRECISION {DECIMALS}", "")


def _describe(change: Change) -> str:
    return f"{change.setting.describe()}: {change.reason}"


def _one_line(text: str) -> str:
    return " ".join(text.split()) or "?"


def _write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")
