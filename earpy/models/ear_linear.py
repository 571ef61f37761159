"""EAR's linear projection of power and CPI from one CPU clock to another."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from earpy.core.errors import EarpyError
from earpy.core.model import Model, Projection, Samples
from earpy.core.policy import History
from earpy.core.signature import Setting, Signature
from earpy.models.coefficients import (
    UNCHANGED,
    Coefficients,
    Table,
    clocks_khz,
    decode_table,
    encode_table,
    gives_time_ratios,
)

SAME_CLOCK_KHZ = 10_000  # drivers round a step differently; the next step is ten times as far
TURBO_MARK_KHZ = 1000  # EAR lists turbo as this much above the nominal clock

Column = Sequence[float | None]


class EarLinear(Model):
    def __init__(self) -> None:
        self._use({})

    def project(self, signature: Signature, settings: list[Setting], history: History) -> list[Projection | None]:
        source = signature.setting or history.default
        source_khz = self.listed_khz(source.cpu_khz)
        projections: list[Projection | None] = []
        for setting in settings:
            target_khz = self.listed_khz(setting.cpu_khz)
            if setting == source:
                projections.append(Projection(1.0, 1.0))
            elif source_khz and target_khz and setting.replace(cpu_khz=source.cpu_khz) == source:
                projections.append(self.between(signature, source_khz, target_khz))
            else:
                projections.append(None)
        return projections

    def between(self, signature: Signature, source_khz: int, target_khz: int) -> Projection | None:
        if source_khz == target_khz:
            return Projection(1.0, 1.0)
        row, cpi, traffic = self.table.get((source_khz, target_khz)), signature.cpi, signature.bytes_per_instruction
        if not (row and cpi and signature.power_w) or (traffic is None and self._needs_traffic):
            return None
        power_w = row.power_by_power * host_power_w(signature) + row.power_by_traffic * (traffic or 0)
        power_w += row.power_offset_w
        time = row.cpi_by_cpi * cpi + row.cpi_by_traffic * (traffic or 0) + row.cpi_offset
        if not self._gives_time_ratios:
            time *= source_khz / target_khz / cpi
        if time <= 0 or power_w <= 0:  # a program far from those that the lines were fitted to
            return None
        return Projection(time, (power_w + (signature.gpu_power_w or 0)) / signature.power_w)

    def listed_khz(self, khz: int | None) -> int | None:
        """The clock by which the table knows this one."""
        if not (khz and self.clocks_khz):
            return None
        nearest = min(self.clocks_khz, key=lambda listed: abs(listed - khz))
        if abs(nearest - khz) <= SAME_CLOCK_KHZ:
            return nearest
        return nearest if khz > nearest and nearest - TURBO_MARK_KHZ in self.clocks_khz else None

    def check_sample(self, run: Signature) -> None:
        if not (run.setting and run.setting.cpu_khz):
            raise EarpyError("EAR's model projects the CPU clock, which these samples lack. Try --model neural.")
        if not run.cpi:
            raise EarpyError("EAR's model needs the CPI of every sample, from hardware counters. Try --model neural.")

    def fit(self, samples: Samples) -> None:
        runs = [run for program in samples.values() for run in program]
        for run in runs:
            self.check_sample(run)
        has_traffic = all(run.bytes_per_instruction is not None for run in runs)
        pairs: defaultdict[tuple[int, int], list[tuple[Signature, Signature]]] = defaultdict(list)
        for program in samples.values():
            for (source_khz, source), (target_khz, target) in itertools.product(by_clock(program).items(), repeat=2):
                pairs[source_khz, target_khz].append((source, target))
        if all(source_khz == target_khz for source_khz, target_khz in pairs):
            raise EarpyError("EAR's model projects the CPU clock, which no program's samples vary. Try --model neural.")
        self._use({pair: UNCHANGED if pair[0] == pair[1] else fit_pair(pairs[pair], has_traffic) for pair in pairs})

    def file_suffix(self) -> str:
        return ""

    def dump(self) -> bytes:
        return encode_table(self.table)

    def restore(self, content: bytes) -> None:
        self._use(decode_table(content))

    def _use(self, table: Table) -> None:
        self.table = table
        self.clocks_khz = clocks_khz(table)
        self._gives_time_ratios = gives_time_ratios(table)
        self._needs_traffic = any(row.power_by_traffic or row.cpi_by_traffic for row in table.values())


def host_power_w(signature: Signature) -> float:
    return (signature.power_w or 0) - (signature.gpu_power_w or 0)


def by_clock(program: list[Signature]) -> dict[int, Signature]:
    """The runs with every other knob at its default."""
    default = program[0].setting or Setting()
    return {
        run.setting.cpu_khz: run
        for run in program
        if run.setting and run.setting.cpu_khz and run.setting.replace(cpu_khz=default.cpu_khz) == default
    }


def fit_pair(pairs: list[tuple[Signature, Signature]], has_traffic: bool) -> Coefficients:
    sources, targets = zip(*pairs, strict=True)
    traffic = [run.bytes_per_instruction if has_traffic else 0.0 for run in sources]
    power = fit_line([host_power_w(run) for run in sources], traffic, [host_power_w(run) for run in targets])
    return Coefficients(*power, *fit_line([run.cpi for run in sources], traffic, [run.cpi for run in targets]))


def fit_line(before: Column, traffic: Column, after: Column) -> tuple[float, float, float]:
    """Least squares. What too few programs leave open stays nearest to no change."""
    old, new = np.array(before, dtype=float), np.array(after, dtype=float)
    inputs = np.column_stack([old, np.array(traffic, dtype=float), np.ones(len(old))])
    scales = np.abs(inputs).max(axis=0)
    is_used = scales > 0
    solution = np.zeros(3)
    solution[is_used] = (
        np.linalg.lstsq(inputs[:, is_used] / scales[is_used], new - old, rcond=1e-6)[0] / scales[is_used]
    )
    return 1 + float(solution[0]), float(solution[1]), float(solution[2])
