"""Reads a sweep: programs' measured time and power at several settings."""

import unicodedata
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from earpy.core.errors import EarpyError
from earpy.core.signature import Setting
from earpy.formats.saved_table import UNKNOWN, Numbers, Row, column_name, read_rows
from earpy.kit.apps import App, Point

MOST_SETTINGS = 4096  # of one app; the best mix compares every pair
SMALLEST, LARGEST = 1e-12, 1e12
SLOWEST_CLOCK_MHZ = 10
REPEAT_SPREAD = 1.25

MEASURES = ("time_s", "power_w")
KNOB_COLUMNS = {
    "cpu_mhz": ("cpu_khz", 1000),
    "uncore_mhz": ("uncore_khz", 1000),
    "gpu_mhz": ("gpu_mhz", 1),
    "mem_mhz": ("gpu_memory_mhz", 1),
    "cap_w": ("gpu_limit_w", 1),
}
COUNTER_COLUMNS = {
    "cpi": ("cpi", 1.0),
    "gbs": ("memory_bytes_per_s", 1e9),
    "mem_gbs": ("memory_bytes_per_s", 1e9),
    "mem_gbs_per_node": ("memory_bytes_per_s", 1e9),
    "tpi": ("bytes_per_instruction", 1.0),
    "vpi": ("vector_share", 1.0),
    "gpu_utilization": ("gpu_use", 0.01),
}
CASE_COLUMNS = ("suite", "nodes", "ranks", "threads", "batch_size", "policy")  # runs that differ are not repeats
NUMBER_COLUMNS = frozenset({*MEASURES, *KNOB_COLUMNS, *COUNTER_COLUMNS})


class Sweep(NamedTuple):
    apps: list[App]
    notes: list[str]  # on what was left out, or looks wrong


class Measurement(NamedTuple):
    row: Row
    knobs: dict[str, float]  # by column
    point: Point
    counters: dict[str, float]


def read_sweep(path: Path | str) -> list[App]:
    return load_sweep(path).apps


def load_sweep(path: Path | str) -> Sweep:
    try:
        rows = read_rows(Path(path), ("app", *MEASURES), ("machine", *NUMBER_COLUMNS, *CASE_COLUMNS))
        apps, notes = assemble(rows)
    except EarpyError as error:
        raise EarpyError(f"cannot read the sweep {path}: {error}") from error
    return Sweep(apps, [f"{path}: {note}" for note in notes])


def assemble(rows: list[Row]) -> Sweep:
    numbers = Numbers(rows, NUMBER_COLUMNS)
    measurements = [each for row in rows if (each := measure(row, numbers))]
    if not measurements:
        raise EarpyError("it has no row with both a time and a power")
    apps, unsteady = [], []
    for (machine, name), runs in group_by_app(measurements).items():
        repeats = group_by_setting(name, runs)
        points = {setting: median_point(each) for setting, each in repeats.items()}
        counters = {setting: found for setting, each in repeats.items() if (found := median_counters(each))}
        apps.append(App(machine, name, points, counters))
        if not all(map(agree, repeats.values())):
            unsteady.append(name)
    kept = {each.row.line for each in measurements}
    findings = {
        "lines left out for want of a time or a power": [str(row.line) for row in rows if row.line not in kept],
        "apps with one setting, and so nothing to choose": [app.name for app in apps if len(app.points) == 1],
        f"apps whose repeats differ by more than {REPEAT_SPREAD - 1:.0%}": unsteady,
        "apps kept apart, though their names are spelled almost alike": spelled_alike(apps),
    }
    return Sweep(apps, [f"{what}: {some_of(names)}" for what, names in findings.items() if names])


def spelled_alike(apps: list[App]) -> list[str]:
    spellings = defaultdict(list)
    for app in apps:
        spellings[column_name(unicodedata.normalize("NFKC", f"{app.machine} {app.name}"))].append(app.name)
    return [" and ".join(names) for names in spellings.values() if len(names) > 1]


def some_of(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def measure(row: Row, numbers: Numbers) -> Measurement | None:
    values = {
        name: value for name in row.cells.keys() & NUMBER_COLUMNS if (value := numbers.read(row, name)) is not None
    }
    if not all(name in values for name in MEASURES):
        return None
    for name, value in sorted(values.items()):
        least = 0 if name in COUNTER_COLUMNS else 1 if name in KNOB_COLUMNS else SMALLEST
        if not least <= value <= (1e6 - 1 if name in KNOB_COLUMNS and name != "cap_w" else LARGEST):
            problem = "too large for its unit" if value > least else f"below {least}" if value > 0 else "not above 0"
            raise EarpyError(f"line {row.line}: {name} is {value:g}, which is {problem}")
        if name.endswith("_mhz") and value < SLOWEST_CLOCK_MHZ:
            raise EarpyError(f"line {row.line}: {name} is {value:g}, which looks like GHz. Give it in MHz")
    knobs = {name: values[name] for name in KNOB_COLUMNS if name in values}
    if not knobs:
        raise EarpyError(f"line {row.line} has no setting. It needs one of the columns {', '.join(KNOB_COLUMNS)}")
    if not row.cells["app"]:
        raise EarpyError(f"line {row.line} names no app")
    counters = {field: values[name] * scale for name, (field, scale) in COUNTER_COLUMNS.items() if name in values}
    return Measurement(row, knobs, Point(values["time_s"], values["power_w"]), counters)


def group_by_app(measurements: list[Measurement]) -> dict[tuple[str, str], list[Measurement]]:
    programs, apps = defaultdict(list), defaultdict(list)
    for each in measurements:
        programs[each.row.cells.get("machine", ""), each.row.cells["app"]].append(each)
    for (machine, name), runs in programs.items():
        varied = [column for column in CASE_COLUMNS if len({case_of(each, column) for each in runs}) > 1]
        for each in runs:
            case = ", ".join(f"{column}={case_of(each, column)}" for column in varied)
            apps[machine, f"{name} ({case})" if case else name].append(each)
    return apps


def case_of(measurement: Measurement, column: str) -> str:
    text = measurement.row.cells.get(column, "")
    return "" if text.lower() in UNKNOWN else text.removesuffix(".0")


def group_by_setting(name: str, runs: list[Measurement]) -> dict[Setting, list[Measurement]]:
    first = runs[0]
    fields = {column: KNOB_COLUMNS[column] for column in first.knobs}
    if "cap_w" in fields and fields.keys() & {"cpu_mhz", "uncore_mhz"} and not fields.keys() & {"gpu_mhz", "mem_mhz"}:
        fields["cap_w"] = ("package_limit_w", 1)
    repeats: dict[Setting, list[Measurement]] = defaultdict(list)
    for each in runs:
        if odd := each.knobs.keys() ^ first.knobs.keys():
            raise EarpyError(f"{name} has {min(odd)} on only one of lines {first.row.line} and {each.row.line}")
        setting = Setting(**{field: round(each.knobs[column] * scale) for column, (field, scale) in fields.items()})
        repeats[setting].append(each)
        if (other := repeats[setting][0]).knobs != each.knobs:
            raise EarpyError(f"lines {other.row.line} and {each.row.line} both round to {setting.describe()}")
    if len(repeats) > MOST_SETTINGS:
        raise EarpyError(f"{name} has {len(repeats)} settings, and the most is {MOST_SETTINGS}")
    return repeats


def median_point(repeats: list[Measurement]) -> Point:
    return Point(median(each.point.time_s for each in repeats), median(each.point.power_w for each in repeats))


def median_counters(repeats: list[Measurement]) -> dict[str, float]:
    fields = sorted({field for each in repeats for field in each.counters})
    return {field: median(each.counters[field] for each in repeats if field in each.counters) for field in fields}


def agree(repeats: list[Measurement]) -> bool:
    columns = zip(*(each.point for each in repeats), strict=True)
    return all(max(column) <= REPEAT_SPREAD * min(column) for column in columns)
