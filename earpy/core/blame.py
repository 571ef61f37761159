"""Names the line of a plugin's own code at which it failed, and spares its author earpy's stack."""

import re
import traceback
from collections.abc import Sequence
from pathlib import Path

from earpy.core.errors import EarpyError, PluginFailed

LONGEST_MESSAGE = 500
EARPY_FOLDER = f"{Path(__file__).parents[1]}/"
DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)


def blame_error(error: BaseException, sources: Sequence[str]) -> PluginFailed:
    """`sources` are the plugins' files and folders, as earpy.core.registry.source_of gives them."""
    if isinstance(error, PluginFailed):
        return error
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        frames.append((error.filename, error.lineno))
    place = _innermost(frames[::-1], sources)
    text = str(error)[:LONGEST_MESSAGE]
    if isinstance(error, EarpyError):  # which is for the user, and from shipped code needs no line
        return PluginFailed(f"{place}: {text}" if place and not place.startswith(EARPY_FOLDER) else text)
    return PluginFailed(f"{place or sources[0]}: {type(error).__name__}: {text}".removesuffix(": "))


def place_in_dump(dump: str, sources: Sequence[str]) -> str | None:
    """From what faulthandler wrote of a process that hung or crashed."""
    frames = [(file.encode().decode("unicode_escape"), int(line)) for file, line in DUMPED_FRAME.findall(dump)]
    return _innermost(frames, sources)


def _innermost(frames: list[tuple[str, int]], sources: Sequence[str]) -> str | None:
    """Somebody else's code before ours: a shipped policy may have been given their model."""
    own = [f"{file}, line {line}" for file, line in frames if any(map(Path(file).is_relative_to, sources))]
    return min(own, key=lambda place: place.startswith(EARPY_FOLDER), default=None)
