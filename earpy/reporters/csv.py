"""Adds each job's main figures to a table, as one row. What is unknown is empty."""

import csv
import os
import shlex
from datetime import UTC, datetime
from pathlib import Path

from earpy.core.plugins import Reporter
from earpy.core.report import Report
from earpy.formats.text import no_formula
from earpy.reporters.appending import appending


class Table(Reporter):
    def report(self, report: Report, target: str | None) -> None:
        energy, policy = report.energy, report.policy
        least_saving, most_saving = policy.saving_interval or (None, None)
        row = {
            "report_version": report.version,
            "ended": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": no_formula(shlex.join(report.command)),
            "exit_code": report.exit_code,
            "elapsed_s": report.elapsed_s,
            "nodes": len(report.nodes),
            "ranks": report.mpi.ranks,
            "total_j": energy.total_j,
            "power_w": energy.power_w,
            "quality": energy.quality,
            "coverage": energy.coverage,
            "policy": no_formula(policy.name),
            "saving": policy.saving,
            "saving_low": least_saving,
            "saving_high": most_saving,
            "slowdown": policy.slowdown,
        }
        with appending(Path(target or "earpy-jobs.csv")) as file:
            writer = csv.DictWriter(file, row)
            if os.fstat(file.fileno()).st_size == 0:
                writer.writeheader()
            writer.writerow(row)
