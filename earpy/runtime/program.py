"""Tells one program from another, so that a run can start from what the last one learned."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from earpy.core.records import Program
from earpy.hardware.processes import read_process_file

INTERPRETER = re.compile(r"(python|pypy|julia|perl|ruby|java|bash|dash|sh|zsh|R)[\d.]*t?")
OPTIONS_WITH_A_VALUE = ("-W", "-X", "-cp", "-classpath", "-t", "--threads")
PROCESSOR_LINE = re.compile(rb"^(?:model name|CPU part|cpu)\s*:\s*(.*)", re.MULTILINE)
LONGEST_NAME = 400


def identify(pid: int, ranks: int, surroundings: str) -> Program | None:
    """`surroundings` is whatever else changes the meaning of a trial. None if the process has gone."""
    with suppress(OSError):
        executable, folder = (Path(f"/proc/{pid}/{link}").readlink() for link in ("exe", "cwd"))
        command_line = read_process_file(pid, "cmdline").partition(b"\0")[2]
        arguments = command_line.decode(errors="replace").split("\0")[:-1]
        name = os.fsencode(program_name(executable, arguments, folder)).decode(errors="replace")
        # Arguments may hold secrets, so only their checksum is stored.
        return Program(name[-LONGEST_NAME:], zlib.crc32(command_line), ranks, f"{processor()}; {surroundings}")
    return None


def short_name(pid: int) -> str | None:
    """For the accounts, which others may read: no folder, and no argument but an interpreter's script."""
    program = identify(pid, 1, "")
    return Path(program.name).name if program else None


def program_name(executable: Path, arguments: list[str], folder: Path) -> str:
    """For an interpreter, its script or module."""
    words = iter(arguments if INTERPRETER.fullmatch(executable.name) else [])
    for word in words:
        if word in OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif word == "-m":
            if (module := next(words, "")) != "mpi4py":  # which only runs the script that follows
                return f"{executable.name} -m {module}"
        elif re.fullmatch(r"-[A-Za-z]*[ce]", word):
            return f"{executable.name} {word} {zlib.crc32(next(words, '').encode()):08x}"
        elif not word.startswith("-"):
            return os.path.normpath(folder / word)
    return str(executable)


def processor() -> str:
    with Path("/proc/cpuinfo").open("rb", buffering=0) as file:
        found = PROCESSOR_LINE.search(file.read(1024))  # the first CPU's entry; a large node's whole list is slow
    return f"{os.cpu_count()} x {found[1].decode(errors='replace') if found else os.uname().machine}"
