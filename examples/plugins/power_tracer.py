"""Writes each node's power over time as a table."""

import csv

from earpy.core.plugins import Tracer


class PowerTable(Tracer):
    suffix = ".csv"

    def write(self, recording, path):
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["node", "time_s", "power_w", "quality"])
            for node in recording.nodes:
                writer.writerows([node.name, at.time_s, at.power_w, recording.quality] for at in node.signatures)
