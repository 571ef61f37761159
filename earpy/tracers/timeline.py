"""A recording as what trace viewers draw: for each node, windows that never overlap, their figures, and decisions."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from earpy.core.recording import Recording
from earpy.core.records import Change
from earpy.core.signature import KNOBS, Setting, Signature


class Series(NamedTuple):
    label: str
    field: str  # of Signature or, for a knob, of Setting
    scale: float = 1.0
    is_knob: bool = False

    def value(self, signature: Signature) -> float | None:
        value = getattr(signature.setting if self.is_knob else signature, self.field, None)
        return value * self.scale if value is not None and math.isfinite(value * self.scale) else None


# Paraver's event types follow from the order, so new series go at the end.
MEASURES = (
    Series("Power (W)", "power_w"),
    Series("GPU power (W)", "gpu_power_w"),
    Series("Iteration (ms)", "iteration_s", 1e3),
    Series("Time in MPI (%)", "mpi_share", 100),
    Series("CPU clock as read (MHz)", "cpu_khz", 1e-3),
    Series("GPU use (%)", "gpu_use", 100),
    Series("CPI (cycles per instruction)", "cpi"),
    Series("Memory traffic (GB/s)", "memory_bytes_per_s", 1e-9),
    Series("I/O (MB/s)", "io_bytes_per_s", 1e-6),
)
SETTINGS = tuple(
    Series(f"Setting: {knob.label or 'CPU '}({knob.unit})", name, 1 / knob.per_unit, is_knob=True)
    for name, knob in KNOBS.items()
)


class Span(NamedTuple):
    start_us: int
    end_us: int
    signature: Signature

    @property
    def label(self) -> str:
        return (self.signature.setting or Setting()).describe()


class Row(NamedTuple):
    node: str
    spans: list[Span]
    decisions: list[Change]

    def samples(self, series: Series) -> Iterator[tuple[int, float]]:
        """Only where it is known: a viewer holds a value until the next."""
        for span in self.spans:
            if (value := series.value(span.signature)) is not None:
                yield span.start_us, value


def microseconds(time_s: float) -> int:
    """A node whose clock is behind the launcher's begins before the job does."""
    return max(round(time_s * 1e6), 0)


def rows_of(recording: Recording) -> list[Row]:
    """One for each node, however many launches ran there."""
    rows: dict[str, Row] = {}
    for node in sorted(recording.nodes, key=lambda node: (node.name, node.started_s)):
        row = rows.setdefault(node.name, Row(node.name, [], []))
        row.decisions.extend(node.decisions)
        for signature in node.signatures:
            free_us = row.spans[-1].end_us if row.spans else 0
            start_us = max(microseconds(signature.time_s - signature.duration_s), free_us)
            if (end_us := microseconds(signature.time_s)) > start_us:
                row.spans.append(Span(start_us, end_us, signature))
    return list(rows.values())


def label_of(recording: Recording, series: Series) -> str:
    """So that no viewer shows a simulated or estimated power as if it were measured."""
    is_qualified = series.field.endswith("power_w") and recording.quality != "measured"
    return f"{series.label}, {recording.quality or 'of unknown quality'}" if is_qualified else series.label
