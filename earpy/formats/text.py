"""Users' text, made safe for terminals, spreadsheets and readers that split on a semicolon."""

import json
import re

import msgspec

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A spreadsheet that splits on commas would take what follows one for a cell of its own.
CELL_HAZARDS = re.compile(r"""[\\;"]|,(?= *[-=+@])|^[ ']| \Z""")
ESCAPES = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4}|[nrt])")
BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")


def printable(text: str) -> str:
    """Line breaks, terminal escapes and bidi controls are spelled out, as in `\\n`, `\\x1b` and `\\u202e`."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def to_cell(text: str) -> str:
    """Needs no quoting, and is no formula."""
    return no_formula(printable(CELL_HAZARDS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)))


def no_formula(text: str) -> str:
    """A spreadsheet would run a cell that looks like a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def from_cell(cell: str) -> str:
    return ESCAPES.sub(lambda match: match[0].encode().decode("unicode_escape"), cell.removeprefix("'"))


def to_json(value: object) -> str:
    """In ASCII, because JSON itself lets bidi and 8-bit terminal controls through."""
    text = msgspec.json.encode(value).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)
