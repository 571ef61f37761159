"""Where the results of `earpy run` go: the summary, the report, the recording, reporters and tracers."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import click
import msgspec

from earpy.cli.summary import summarise
from earpy.core.errors import EarpyError
from earpy.core.recording import Recording, write_recording
from earpy.core.report import Report
from earpy.runtime.publishing import publish

EAR_PREFIXES = ("", "SCHED_", "SLURM_", "OAR_", "PBS_")


@dataclass(frozen=True)
class Outputs:
    report_path: Path | None = None
    recording_path: Path | None = None
    reporters: list[str] = field(default_factory=list)
    tracers: list[str] = field(default_factory=list)
    is_verbose: bool = False

    @property
    def needs_recording(self) -> bool:
        return bool(self.recording_path or self.tracers)


def ear_variable(name: str) -> str:
    return next(filter(None, (os.environ.get(prefix + name) for prefix in EAR_PREFIXES)), "")


def reporters_from_environment() -> list[str]:
    return list(filter(None, ear_variable("EAR_REPORT_ADD").split(":")))


def tracers_from_environment() -> list[str]:
    name, folder = ear_variable("EAR_TRACE_PLUGIN"), ear_variable("EAR_TRACE_PATH")
    return [f"{name}={folder}/" if folder else name] if name else []


def deliver(report: Report, recording: Recording | None, outputs: Outputs, *, bars_plugins: bool) -> None:
    path, notes = outputs.report_path, []
    if path and not is_stream(path) and (recording or outputs.reporters):
        write_report(report, path)  # now too, as the scheduler may end us while a reporter hangs
    if recording and outputs.recording_path:
        try:
            write_recording(outputs.recording_path, recording)
        except EarpyError as error:
            notes.append(f"The recording was lost: {error}")
    notes += publish(report, recording, outputs.reporters, outputs.tracers, bars_plugins=bars_plugins)
    notes = [os.fsencode(note).decode(errors="replace") for note in notes]  # they quote paths
    report = msgspec.structs.replace(report, notes=report.notes + notes)
    if path and (problem := write_report(report, path)):
        click.echo(f"earpy: cannot write {path}: {problem}", err=True)
    click.echo(summarise(report, verbose=outputs.is_verbose), err=True)


def is_stream(path: Path) -> bool:
    """/dev/stdout may be a file that holds the job's output."""
    return str(path).startswith(("/dev/std", "/dev/fd/", "/proc/")) or path.is_fifo() or path.is_char_device()


def write_report(report: Report, path: Path) -> str | None:
    """Returns what went wrong."""
    try:
        with path.open("ab" if is_stream(path) else "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    except OSError as error:
        return str(error.strerror)
    return None
