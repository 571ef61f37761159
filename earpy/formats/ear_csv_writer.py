"""Writes EAR's CSV layouts. What is unknown is left empty."""

import contextlib
import fcntl
import itertools
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from earpy.core.entries import LoopSample, Metrics, Run
from earpy.core.errors import EarpyError
from earpy.core.queries import JobRecord
from earpy.formats import ear_csv_layout as layout
from earpy.formats.lines import APPORTIONED, ESTIMATED, SIMULATED, Line, dated, lines_of, marked_loops
from earpy.formats.sums import EnergySum, Program, Use, grouped
from earpy.formats.text import to_cell

Cells = dict[str, str | float | None]

APPLICATION_HEADER = layout.SEPARATOR.join(layout.APPLICATION_COLUMNS)
LOOP_HEADER = layout.SEPARATOR.join(layout.LOOP_NAMES.get(name, name) for name in layout.LOOP_COLUMNS)
JOB_LIST_HEADER = layout.SEPARATOR.join(layout.JOB_LIST_COLUMNS)
JOB_LIST_PLACES = {layout.OLD_NAMES.get(name, name): place for place, name in enumerate(layout.JOB_LIST_COLUMNS)}
APPLICATION_PLACES = {name: place for place, name in enumerate(layout.APPLICATION_COLUMNS)}
LOOP_PLACES = {name: place for place, name in enumerate(layout.LOOP_COLUMNS)}


def append_user_db(prefix: str | Path, record: JobRecord) -> None:
    """What `--ear-user-db` asks for: two files for each node."""
    for node, lines in grouped(lines_of(record, by_node=True), lambda line: line.node).items():
        append(Path(f"{prefix}_{node}_apps.csv"), APPLICATION_HEADER, map(application_row, lines))
    for node, loops in grouped(marked_loops(record), lambda pair: pair[0].node).items():
        append(Path(f"{prefix}_{node}_loops.csv"), LOOP_HEADER, (loop_row(record.run, *pair) for pair in loops))


def append(path: Path, header: str, rows: Iterable[str]) -> None:
    """After a header, unless the file has this one. A new file is private, as in EAR."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            with contextlib.suppress(OSError):  # some parallel file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            opening = _opening(path, header) if os.fstat(descriptor).st_size else [header]
            file.writelines(f"{row}\n" for row in itertools.chain(opening, rows))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise EarpyError(f"Cannot write {path}: {error.strerror}") from error


def _opening(path: Path, header: str) -> list[str]:
    with path.open("rb") as file:
        has_header = file.readline(len(header) + 2).rstrip() == header.encode()
        file.seek(-1, os.SEEK_END)
        is_ended = file.read() == b"\n"
    return [""] * (not is_ended) + [header] * (not has_header)


def cell(value: str | float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return to_cell(value)
    return f"{value:.12g}" if isinstance(value, float) and not value.is_integer() else str(int(value))


def plain_row(values: Sequence[str | float | None]) -> str:
    return layout.SEPARATOR.join(map(cell, values))


def _row(cells: Cells, places: dict[str, int]) -> str:
    row = [""] * len(places)
    for name, value in cells.items():
        if value is not None and name in places:
            row[places[name]] = cell(value)
    return layout.SEPARATOR.join(row)


def application_row(line: Line) -> str:
    return _row(_application_cells(line), APPLICATION_PLACES)


def job_list_row(line: Line) -> str:
    return _row(_application_cells(line), JOB_LIST_PLACES)


def _application_cells(line: Line) -> Cells:
    run, program = line.run, line.program
    span = program if program and (line.is_part or not line.use.node_count) else line.use
    started_s, ended_s, energy = dated(span.started_s), dated(span.ended_s), line.use.energy
    cells: Cells = {
        **_identity(run, line.step, program.application if program else 0, line.node),
        "USERID": run.user or (None if run.uid is None else str(run.uid)),
        "GROUPID": run.group,
        "ACCOUNTID": run.account,
        "JOBNAME": line.name,
        "ENERGY_TAG": line.use.energy_tag,
        "JOB_START_TIME": _whole(started_s),
        "JOB_END_TIME": _whole(ended_s),
        "JOB_START_DATE": _date(started_s, "%Y-%m-%d %H:%M:%S"),
        "JOB_END_DATE": _date(ended_s, "%Y-%m-%d %H:%M:%S"),
        "EARL_ENABLED": program is not None,
        "EAR_LEARNING_PHASE": program is not None and program.learning,
        "EARPY_QUALITY": energy.quality,
        "EARPY_APPORTIONED": energy.apportioned,
        "EARPY_SOURCE": energy.source,
        "EARPY_NODES": line.node_count,
        "EARPY_START_S": started_s and f"{started_s:.6f}",
        "EARPY_JOB_NAME": run.name,
    }
    if line.saving:
        cells["EARPY_SAVED_J"], cells["EARPY_SAVED_MARGIN_J"] = line.saving.saved_j, line.saving.margin_j
        cells["EARPY_LOST_S"] = line.saving.lost_s
    if span is line.use:
        cells |= _daemon_cells(line.use)
    if program:
        cells |= _program_cells(program)
    return cells


def loop_row(run: Run, loop: LoopSample, kind: EnergySum) -> str:
    time_s = dated(loop.time_s)
    cells: Cells = {
        **_signature(loop.metrics),
        **_identity(run, loop.step, loop.application, loop.node),
        "LOOPID": loop.loop,
        "LOOP_NEST_LEVEL": loop.level,
        "LOOP_SIZE": loop.calls_per_iteration,
        "TIMESTAMP": int(loop.time_s) or None,
        "ELAPSED": time_s and dated(run.started_s) and max(0, int(time_s - run.started_s)),
        "DATE": _date(time_s, "%d-%m-%Y %H:%M:%S"),
        "EARPY_TIME_S": time_s and f"{time_s:.6f}",
        "EARPY_DURATION_S": loop.duration_s,
        "EARPY_ITERATIONS": loop.iterations,
        SIMULATED: kind.quality and kind.quality == "simulated",
        ESTIMATED: kind.quality and kind.quality == "estimated",
        APPORTIONED: kind.apportioned,
    }
    return _row(cells, LOOP_PLACES)


def _identity(run: Run, step: str | None, application: int, node: str | None) -> Cells:
    return {
        "JOBID": run.id,
        "STEPID": layout.STEP_NUMBERS.get(step, step),
        "APPID": application,
        "NODENAME": node,
        "EARPY_VERSION": layout.CSV_VERSION,
        "EARPY_ALIAS": run.alias,
        "EARPY_ATTEMPT": run.attempt,
        "EARPY_RUN_START_S": dated(run.started_s),
    }


def _daemon_cells(use: Use) -> Cells:
    energy = use.energy
    return {
        "NODEMGR_DC_NODE_POWER_W": use.power_w,
        "NODEMGR_DRAM_POWER_W": use.power_of(energy.dram_j),
        "NODEMGR_PCK_POWER_W": use.power_of(energy.cpu_j),
        "NODEMGR_MAX_DC_POWER_W": use.most_power_w,
        "NODEMGR_MIN_DC_POWER_W": use.least_power_w,
        "NODEMGR_TIME_SEC": use.time_s and round(use.time_s, 6),
        "NODEMGR_AVG_CPUFREQ_KHZ": use.cpu_khz,
        "EARPY_COVERAGE": energy.coverage,
        "EARPY_CUT_SHORT": use.cut_short,
        "EARPY_ENERGY_J": energy.total_j,
        "EARPY_CPU_J": energy.cpu_j,
        "EARPY_DRAM_J": energy.dram_j,
        "EARPY_GPU_J": energy.gpu_j,
    }


def _program_cells(program: Program) -> Cells:
    return _signature(program.metrics) | {
        "JOB_EARL_START_TIME": _whole(dated(program.started_s)),
        "JOB_EARL_END_TIME": _whole(dated(program.ended_s)),
        "POLICY": program.policy,
        "POLICY_TH": program.threshold,
        "JOB_NPROCS": program.ranks,
        "JOB_DEF_FREQ": program.metrics.default_khz,
    }


def _signature(metrics: Metrics) -> Cells:
    cells: Cells = dict(metrics.others)
    cards = [(f"GPU{number}_", gpu, layout.GPU_SIGNATURE) for number, gpu in enumerate(metrics.gpus)]
    for prefix, figures, meanings in [("", metrics, layout.SIGNATURE), *cards]:
        for column, meaning in meanings.items():
            if (value := getattr(figures, meaning.field)) is not None:
                cells[prefix + column] = value / meaning.scale
    return cells


def _whole(time_s: float | None) -> int | None:
    return None if time_s is None else int(time_s)


def _date(time_s: float | None, form: str) -> str | None:
    return None if time_s is None else time.strftime(form, time.localtime(time_s))
