"""The signature in a line of one of EAR's CSV files."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from earpy.core.entries import GpuMetrics, Metrics
from earpy.core.errors import EarpyError
from earpy.formats import ear_csv_layout as layout
from earpy.formats.ear_csv_cells import ZEROS, Cells
from earpy.formats.sums import product, scaled

LONGEST_S, MOST_W = 50_000_000, 1e9


def _fields(cells: Cells, meanings: Mapping[str, layout.Meaning], prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for column, meaning in meanings.items():
        if meaning.field.endswith("_khz"):
            fields[meaning.field] = cells.whole(prefix + column)
        else:
            most = LONGEST_S if meaning.field == "time_s" else MOST_W if meaning.field.endswith("_w") else 1e20
            value = (cells.number if meaning.may_be_zero else cells.figure)(prefix + column, most=most)
            fields[meaning.field] = product(value, meaning.scale)
    return fields


def metrics_in(cells: Cells) -> Metrics:
    raw, gpus = cells.raw, list[GpuMetrics]()
    for number, (prefix, columns) in enumerate(cells.header.gpus.items()):
        if not ZEROS.issuperset(map(raw.get, columns)):
            fields = _fields(cells, layout.GPU_SIGNATURE, prefix)
            if any(fields.values()):
                gpus += [GpuMetrics()] * (number - len(gpus)) + [GpuMetrics(**fields)]
    others = {}
    for column in cells.header.counters:
        try:
            if raw.get(column) not in ZEROS and (value := cells.number(column)):
                others[column] = value
        except EarpyError:
            if column in layout.FIGURES:
                raise
            cells.remark(f"the column {column[:40]} is not EAR's and holds no number, so it is passed over")
    return Metrics(**_fields(cells, layout.SIGNATURE), gpus=tuple(gpus), others=others)


def summary_metrics_in(cells: Cells, node_count: int) -> Metrics:
    """A summary has means over the nodes, clocks in GHz, and pairs such as 300/250 for the GPUs."""
    for column in ("AVG_CPUFREQ_KHZ", "AVG_IMCFREQ_KHZ", "DEF_FREQ_KHZ", "G_FREQ"):
        if (cells.text(column) or "").upper() == "TURBO":
            cells.remark("the default clock is TURBO, which is no figure and is shown as unknown")
            cells.raw[column] = ""
        cells.raw[column] = f"{(cells.number(column) or 0) * 1e6:.0f}"
    for pair, columns in (("G_POW_T_U", ["G_POWER_W"]), ("G_UTIL_G_MEM", ["G_UTIL_PERC", "G_MEM_UTIL_PERC"])):
        cells.raw.update(zip(columns, cells.raw.get(pair, "").replace("%", "").split("/"), strict=False))
    cells.raw["G_FREQ_KHZ"] = cells.raw["G_FREQ"]
    gpu, metrics = GpuMetrics(**_fields(cells, layout.GPU_SIGNATURE, "G_")), metrics_in(cells)
    flops_per_s = product(product(cells.figure("GFLOPS_W"), metrics.power_w), 1e9)
    return scaled(replace(metrics, flops_per_s=flops_per_s, gpus=(gpu,) if gpu.power_w else ()), node_count)
