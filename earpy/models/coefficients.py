"""EAR's coefficient files: its binary records, and the CSV that its tools print them as."""

import csv
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from earpy.core.errors import EarpyError

RECORD = struct.Struct("<QQI4x6d")  # as x86-64 and aarch64 lay out EAR's structure
COLUMNS = ("from", "to", "available", "a", "b", "c", "d", "e", "f")
LOWEST_KHZ, HIGHEST_KHZ = 10_000, 20_000_000


class Coefficients(NamedTuple):
    """From one clock to another. EAR calls them A to F."""

    power_by_power: float
    power_by_traffic: float
    power_offset_w: float
    cpi_by_cpi: float
    cpi_by_traffic: float
    cpi_offset: float


UNCHANGED = Coefficients(1.0, 0.0, 0.0, 1.0, 0.0, 0.0)

Table = dict[tuple[int, int], Coefficients]  # by source and target kHz; only the pairs that are available


def clocks_khz(table: Table) -> list[int]:
    return sorted({khz for pair in table for khz in pair}, reverse=True)


def gives_time_ratios(table: Table) -> bool:
    """Whether D, E and F give the ratio of two times, not a CPI, as in EAR's `perc` files.

    The files have no header, but from a clock to itself these yield a constant 1 and the others the CPI.
    """
    diagonal = [row for (source, target), row in table.items() if source == target]
    return bool(diagonal) and all((row.cpi_by_cpi, row.cpi_offset) == (0, 1) for row in diagonal)


def encode_table(table: Table) -> bytes:
    """A record for every pair of clocks, fastest first, as EAR expects."""
    clocks = clocks_khz(table)
    return b"".join(
        RECORD.pack(source, target, (source, target) in table, *table.get((source, target), [0.0] * 6))
        for source in clocks
        for target in clocks
    )


def decode_table(content: bytes) -> Table:
    is_binary = b"\0" in content  # every record's clock has zero bytes, and text has none
    table: Table = {}
    for place, (source_khz, target_khz, is_available, *numbers) in (_records if is_binary else _lines)(content):
        if is_available not in (0, 1):
            raise EarpyError(f"{place}: `available` is {is_available:g}, not 0 or 1")
        if not is_available:
            continue
        for khz in (source_khz, target_khz):
            if not LOWEST_KHZ <= khz <= HIGHEST_KHZ:
                raise EarpyError(f"{place}: {khz:g} is not a CPU clock in kHz")
        if not all(map(math.isfinite, numbers)):
            raise EarpyError(f"{place}: a coefficient is not a finite number")
        pair, row = (round(source_khz), round(target_khz)), Coefficients(*numbers)
        if table.setdefault(pair, row) != row:
            raise EarpyError(f"{place}: {pair[0]} to {pair[1]} kHz is given twice, with different coefficients")
    return table


def _records(content: bytes) -> Iterator[tuple[str, Sequence[float]]]:
    if len(content) % RECORD.size:
        raise EarpyError(f"its {len(content)} bytes are neither records of {RECORD.size} bytes nor UTF-8 text")
    for number, record in enumerate(RECORD.iter_unpack(content), start=1):
        yield f"record {number}", record


def _lines(content: bytes) -> Iterator[tuple[str, Sequence[float]]]:
    lines = content.decode("utf-8-sig", errors="replace").splitlines()
    if not any(map(str.strip, lines)):
        return  # a placeholder
    header_number, separator, header = _find_header(lines)
    if not any(map(str.strip, lines[header_number:])):
        raise EarpyError("it has a header and no coefficients")
    for number, line in enumerate(lines[header_number:], start=header_number + 1):
        cells = _cells(line, separator)
        if not any(cells) or cells == header or cells[0].startswith("#"):
            continue
        if len(cells) <= max(map(header.index, COLUMNS)) or any(cells[len(header) :]):
            raise EarpyError(f"line {number} has {len(cells)} fields, and the header {len(header)}")
        yield f"line {number}", [_number(cells[header.index(name)], name, number) for name in COLUMNS]


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:100], start=1):
        for separator in ";,\t|":
            cells = _cells(line, separator)
            if all(cells.count(name) == 1 for name in COLUMNS):
                return number, separator, cells
    raise EarpyError("it has neither EAR's records nor a header with the columns FROM;TO;Available;A;B;C;D;E;F")


def _cells(line: str, separator: str) -> list[str]:
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise EarpyError(f"it is not CSV: {error}") from error
    return [cell.strip().lower() for cell in row]


def _number(text: str, column: str, line: int) -> float:
    try:
        return float(text.replace(",", "."))  # no coefficient is in the thousands, so a comma is a decimal one
    except ValueError:
        raise EarpyError(f"line {line}: {column.upper()} is {text[:40]!r}, not a number") from None
