"""Keeps a table of jobs in SQLite."""

import shlex
import sqlite3
from contextlib import closing

from earpy.core.plugins import Reporter


class Jobs(Reporter):
    def report(self, report, target):
        row = shlex.join(report.command), report.elapsed_s, report.energy.total_j, report.energy.quality
        with closing(sqlite3.connect(target or "jobs.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS jobs (command, elapsed_s, total_j, quality)")
            database.execute("INSERT INTO jobs VALUES (?, ?, ?, ?)", row)
