"""Tells earpy how a program advances, so that it can be tuned with or without MPI.

    for batch in app.track(loader):
        train(batch)

Outside `earpy run` these calls do nothing. They never raise: a report that makes no sense is left out, and the job's
report says so. This file needs Python 3.7 and nothing else of earpy, so it may be copied into a program's sources.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, SupportsFloat, TypeVar

    Item = TypeVar("Item")

__all__ = ["needs", "phase", "progress", "track"]

RESOURCE_BITS = {"cpu": 1, "memory": 2, "gpu": 4, "io": 8, "network": 16}  # as in earpy.h
UNKNOWN_RESOURCE = 1 << 30


def _find_shim() -> Any:
    if "EARPY_JOB" not in os.environ:
        return None
    try:
        import ctypes

        shim = ctypes.PyDLL(None)  # keeps the GIL: to win it back from a busy thread takes 5 ms
        shim.earpy_v1_progress.argtypes, shim.earpy_v1_progress.restype = [ctypes.c_double], None
        shim.earpy_v1_phase.argtypes, shim.earpy_v1_phase.restype = [ctypes.c_char_p], ctypes.c_char_p
        shim.earpy_v1_needs.argtypes, shim.earpy_v1_needs.restype = [ctypes.c_uint], None
    except (ImportError, OSError, AttributeError):
        return None
    return shim


_shim = _find_shim()


def progress(amount: SupportsFloat = 1) -> None:
    """`amount` more work is done, in any unit that stays the same throughout a phase."""
    if _shim is not None:
        try:
            number = float(amount)
        except Exception:
            number = float("nan")  # which the shim notes
        _shim.earpy_v1_progress(number)


def needs(*resources: str) -> None:
    """What the speed of the current phase depends on: "cpu", "memory", "gpu", "io" or "network"."""
    if _shim is not None:
        _shim.earpy_v1_needs(_bits(resources))


def _bits(resources: Any) -> int:
    if isinstance(resources, str):
        return RESOURCE_BITS.get(resources.lower(), UNKNOWN_RESOURCE)
    bits = 0
    try:
        for resource in resources:
            bits |= _bits(resource)
    except Exception:
        return UNKNOWN_RESOURCE
    return bits


class phase:
    """The process now does this kind of work. A name that returns is the same phase; None is the unnamed one.

    As a context manager, it goes back to the phase before at the end of the block.
    """

    __slots__ = ("_previous",)

    def __init__(self, name: str | None, needs: str | Iterable[str] = ()) -> None:
        if _shim is not None:
            try:
                text = b"" if name is None else str(name).encode(errors="replace")
            except Exception:
                text = b""
            self._previous: bytes | None = _shim.earpy_v1_phase(text)
            bits = _bits(needs)
            if bits:
                _shim.earpy_v1_needs(bits)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        if _shim is not None:
            _shim.earpy_v1_phase(self._previous)


def track(items: Iterable[Item], amount: SupportsFloat = 1) -> Iterable[Item]:
    """The items, with progress reported as each has been dealt with. Keeps their length, for progress bars."""
    return _Tracked(items, amount)


class _Tracked:
    """The same type outside earpy, so that a program that works there works inside."""

    def __init__(self, items: Any, amount: SupportsFloat) -> None:
        self._items, self._amount = items, amount

    def __len__(self) -> int:
        return len(self._items)

    def __bool__(self) -> bool:
        return bool(self._items)

    def __iter__(self) -> Iterator[Any]:
        for item in self._items:
            yield item
            progress(self._amount)


if __name__ == "__main__":
    import argparse
    from pathlib import Path

    parser = argparse.ArgumentParser(
        prog="python -m earpy.app", description="For building C, C++ and Fortran programs."
    )
    parser.add_argument(
        "--include", action="store_true", required=True, help="print the folder of earpy.h and earpy.f90"
    )
    parser.parse_args()
    print(Path(__file__).resolve().with_name("include"))
