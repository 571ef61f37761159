"""Text and numbers that all three databases take, and treat alike."""

import functools
import hashlib
import math
from typing import Any

LONGEST_LABEL = 200
LONGEST_TEXT = 4096
MOST_ITEMS = 256
LAST_S = float(2**33)  # the year 2242
MOST_J = 1e14  # a megawatt for three years


def digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


def label(text: str) -> str:
    """For a column that is searched. Texts that differ keep different labels."""
    if len(text) <= LONGEST_LABEL and text.isprintable():
        return text
    storable = encodable(text[:LONGEST_LABEL]).replace("\0", "\N{REPLACEMENT CHARACTER}")
    return text if storable == text else f"{storable}~{digest(text).hex()}"


def optional_label(text: str | None) -> str | None:
    return None if text is None else label(text)


@functools.lru_cache(maxsize=1024)
def mark(kind: str, text: str) -> str:
    """A short word by which a run is found for a name or a tag, however long that is."""
    return digest(f"{kind} {text}").hex()


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def moment(time_s: float, fallback_s: float = 0.0) -> float:
    """The fallback stands in for what no clock shows. Times near zero would underflow in PostgreSQL."""
    return float(time_s) if 1e-6 <= time_s <= LAST_S else 0.0 if 0 <= time_s < 1e-6 else fallback_s


def amount(value: float | None, least: float = 0.0, most: float = MOST_J) -> float | None:
    """An impossible value is unknown, so that it cannot swamp a sum."""
    if value is None or not least <= value <= most:
        return None
    return float(value) if abs(value) > 1e-9 else 0.0


def plus(first: float | None, second: float | None) -> float | None:
    return first if second is None else second if first is None else first + second


def repaired(value: Any, longest: int = LONGEST_TEXT) -> Any:
    """Plain data, cut to size and without what JSON cannot hold. A field that is left out takes its default."""
    if isinstance(value, str):
        return encodable(value[:longest])
    if isinstance(value, dict):
        kept = [item for item in value.items() if not isinstance(item[1], float) or math.isfinite(item[1])]
        return {repaired(name, LONGEST_LABEL): repaired(item) for name, item in kept[:MOST_ITEMS]}
    if isinstance(value, list | tuple):
        return [repaired(item) for item in value[:MOST_ITEMS]]
    return value
