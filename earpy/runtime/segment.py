"""A process's shared memory, as the shim writes it. The layout is declared in csrc/layout.h."""

import fcntl
import mmap
import os
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from earpy._native.layout import CALL_KINDS, CALL_NAMES, ffi

__all__ = ["CALL_KINDS", "CALL_NAMES", "LAYOUT", "ReportMemory", "Segment"]

LAYOUT: Any = ffi.dlopen(None)  # the header's constants
FIELDS: dict[str, Any] = dict(ffi.typeof("struct earpy_segment").fields or ())


def numpy_type(c_type: Any) -> np.dtype[Any]:
    if c_type.kind != "struct":
        return np.dtype(str(c_type.cname).removesuffix("_t"))
    return np.dtype([(name, numpy_type(field.type)) for name, field in c_type.fields], align=True)


def map_sealed(descriptor: int, c_type: str) -> tuple[mmap.mmap, Any]:
    """The memory, and the structure at its start. Raises ValueError if a shim of this build did not make it."""
    size = os.fstat(descriptor).st_size
    if size < ffi.sizeof(c_type) or not fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK:
        raise ValueError("not a rank's sealed memory")
    memory = mmap.mmap(descriptor, size, prot=mmap.PROT_READ)
    header = cast(Any, ffi.cast(f"{c_type} *", ffi.from_buffer(memory)))
    if header.layout != LAYOUT.EARPY_LAYOUT:
        raise ValueError("the rank carries the shim of another earpy build")
    return memory, header


class ReportMemory:
    """What a process says through the application API."""

    def __init__(self, descriptor: int) -> None:
        self._memory, self.header = map_sealed(descriptor, "struct earpy_reports")


class Segment:
    """A rank's MPI calls: read-only views that change while it runs, and stay valid after it has gone."""

    def __init__(self, descriptor: int) -> None:
        self._memory, self.header = map_sealed(descriptor, "struct earpy_segment")
        self.transitions = self._view("transitions")
        self.stamps = self._view("stamps")
        self.milestones = self._view("milestones")
        self.ring = self._view("ring", self.header.ring_length)

    def _view(self, name: str, length: int | None = None) -> NDArray[Any]:
        field = FIELDS[name]
        return np.frombuffer(self._memory, numpy_type(field.type.item), length or field.type.length, field.offset)

    def call_counts(self) -> NDArray[np.uint64]:
        """Indexed like CALL_NAMES."""
        counts: NDArray[np.uint64] = self._view("calls") + self._view("thread_calls")
        return counts

    def mpi_seconds(self, now_s: float) -> float:
        """Time in MPI calls so far, with the call in progress."""
        started_s = self.header.call_started_ns / 1e9
        return float(self.header.mpi_ns / 1e9 + (max(now_s - started_s, 0.0) if started_s else 0.0))
