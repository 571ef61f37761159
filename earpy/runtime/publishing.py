"""Hands a finished job to its reporters and tracers, each in a process of its own."""

from pathlib import Path

from msgspec.structs import replace

from earpy.core.errors import EarpyError
from earpy.core.plugins import Reporter, Tracer
from earpy.core.recording import Recording
from earpy.core.registry import Kind, is_shipped, load_plugin, locate_plugin, source_of
from earpy.core.report import Report

PATIENCE_S = 30.0  # the job's nodes are held meanwhile
PATIENCE_PER_WINDOW_S = 1e-3


def locate_output(kind: Kind, request: str) -> str:
    """Checks NAME_OR_FILE[=TARGET] before the job starts, and runs none of the plugin's code."""
    name, target = _split(request)
    return locate_plugin(kind, name) + (f"={target}" if target else "")


def publish(
    report: Report, recording: Recording | None, reporters: list[str], tracers: list[str], *, bars_plugins: bool = False
) -> list[str]:
    """Notes for the user: where each trace is, and what failed. No failure stops the others."""
    recording = recording and replace(recording, quality=recording.quality or report.energy.quality)
    requests: list[tuple[Kind, str, Report | Recording | None]] = [("reporter", name, report) for name in reporters]
    requests += [("tracer", name, recording) for name in tracers]
    notes = []
    for kind, request, subject in requests:
        name = _split(request)[0]
        try:
            if bars_plugins and not is_shipped(kind, locate_plugin(kind, name)):
                raise EarpyError("this site does not let you run your own plugins")
            if subject is None:
                raise EarpyError("the job was not recorded")
            if path := run_output(kind, request, subject):
                notes.append(f"The trace is in {path}.")
        except (EarpyError, OSError) as error:
            notes.append(f"The {kind} {Path(name).name} was dropped: {error}")
    return notes


def run_output(kind: Kind, request: str, subject: Report | Recording, source: Path | None = None) -> Path | None:
    """Runs one reporter or tracer, and returns a trace's path. Raises EarpyError. `source` is the subject's file."""
    from earpy.runtime.plugin_process import PluginProcess

    name, target = _split(request)
    name = locate_plugin(kind, name)
    process = PluginProcess([source_of(kind, name)])
    try:
        if isinstance(subject, Report):
            return process.call(PATIENCE_S, _report, name, subject, target)
        windows = sum(len(node.signatures) for node in subject.nodes)
        patience_s = round(PATIENCE_S + windows * PATIENCE_PER_WINDOW_S)
        return process.call(patience_s, _trace, name, subject, target, source)
    finally:
        process.close()


def _split(request: str) -> tuple[str, str | None]:
    """A file's path may hold an = of its own."""
    name, separator, target = request.partition(".py=")
    if separator:
        return f"{name}.py", target or None
    if request.endswith(".py") and Path(request).exists():
        return request, None
    name, _, target = request.partition("=")
    return name, target or None


def _report(name: str, report: Report, target: str | None) -> None:
    reporter: Reporter = load_plugin("reporter", name)()
    reporter.report(report, target)


def _trace(name: str, recording: Recording, target: str | None, source: Path | None) -> Path:
    tracer: Tracer = load_plugin("tracer", name)()
    path = Path(target or ".").expanduser()
    if path.is_dir() or (target or "").endswith("/"):
        path.mkdir(parents=True, exist_ok=True)
        path /= Path(recording.job_id).name
    if not path.suffix:
        path = path.with_name(path.name + tracer.suffix)
    if source and path.resolve() == source.resolve():
        raise EarpyError(f"the trace would replace the recording {source}: give it another name")
    if not path.parent.is_dir():
        raise EarpyError(f"cannot write {path}: there is no folder {path.parent}")
    tracer.write(recording, path)
    return path
