"""Samples from a sweep's file, and to one."""

import csv
from pathlib import Path

from earpy.core.errors import EarpyError
from earpy.core.model import Samples
from earpy.core.signature import Signature
from earpy.kit.apps import App
from earpy.kit.sweep import some_of

# Each column of a sweep, with the field that it holds and that field's units in one of its own.
Columns = dict[str, tuple[str, float]]
KNOB_COLUMNS: Columns = {
    "cpu_mhz": ("cpu_khz", 1000),
    "uncore_mhz": ("uncore_khz", 1000),
    "cap_w": ("package_limit_w", 1),
}
MEASURE_COLUMNS: Columns = {
    "time_s": ("iteration_s", 1),
    "power_w": ("power_w", 1),
    "cpi": ("cpi", 1),
    "gbs": ("memory_bytes_per_s", 1e9),
    "tpi": ("bytes_per_instruction", 1),
}


def samples_of(apps: list[App]) -> Samples:
    """Of the apps that ran at more than one setting."""
    samples = {}
    for app in apps:
        if len(app.points) > 1:
            samples[app.name] = [
                Signature(
                    time_s=0.0,
                    duration_s=app.points[setting].time_s,
                    setting=setting,
                    iteration_s=app.points[setting].time_s,
                    power_w=app.points[setting].power_w,
                    **app.counters.get(setting, {}),  # type: ignore[arg-type]
                )
                for setting in dict.fromkeys([app.default, *app.points])
            ]
    return samples


def of_one_machine(apps: list[App], machine: str | None) -> list[App]:
    machines = list(dict.fromkeys(app.machine for app in apps))
    if machine is None and len(machines) > 1:
        raise EarpyError(f"a model is of one type of node. Choose with --machine among {some_of(machines)}")
    if machine is not None and machine not in machines:
        raise EarpyError(f"the sweep has no machine {machine!r}, only {some_of(machines)}")
    return [app for app in apps if machine in (None, app.machine)]


def write_sweep(path: Path, machine: str, samples: Samples) -> None:
    def cells(owner: object, columns: Columns) -> list[float | None]:
        return [
            None if getattr(owner, field) is None else getattr(owner, field) / unit for field, unit in columns.values()
        ]

    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["machine", "app", *KNOB_COLUMNS, *MEASURE_COLUMNS])
            for name, runs in samples.items():
                for run in runs:
                    writer.writerow([machine, name, *cells(run.setting, KNOB_COLUMNS), *cells(run, MEASURE_COLUMNS)])
    except OSError as error:
        raise EarpyError(f"cannot write {path}: {error.strerror}") from error
