"""Adds each job's whole report to a file, as one line of JSON."""

from pathlib import Path

import msgspec

from earpy.core.plugins import Reporter
from earpy.core.report import Report
from earpy.reporters.appending import appending


class JsonLines(Reporter):
    def report(self, report: Report, target: str | None) -> None:
        line = msgspec.json.encode(report).decode() + "\n"
        with appending(Path(target or "earpy-jobs.jsonl")) as file:
            file.write(line)
