"""A finished job, made by hand, and plugins in files and packages."""

import textwrap

from earpy.core.recording import NodeRecording, Recording
from earpy.core.records import Change
from earpy.core.report import EnergyReport, MpiReport, PolicyReport, Report
from earpy.core.signature import Setting, Signature
from tests.node_support import CHECKOUT, write_tree

EXAMPLES = CHECKOUT / "examples/plugins"
FAST, SLOW = Setting(2_400_000), Setting(1_800_000, gpu_mhz=900)


def a_report(command=("solver", "in put")):
    energy = EnergyReport(
        total_j=900.0,
        cpu_j=None,
        dram_j=None,
        gpu_j=None,
        power_w=300.0,
        quality="simulated",
        source="RAPL",
        coverage=1.0,
        apportioned=False,
    )
    return Report(
        command=list(command),
        exit_code=0,
        elapsed_s=3.0,
        energy=energy,
        mpi=MpiReport(ranks=2, calls={}, time_share=None),
        loops=[],
        policy=PolicyReport(name="min_energy", saving=0.1, saving_interval=(0.08, 0.12)),
        nodes=[],
        notes=[],
    )


def a_recording():
    """Two nodes, of which the second has had two launches."""
    signatures = [
        Signature(time_s=1.0, duration_s=1.0, setting=FAST, power_w=310.5, iteration_s=0.1, phase="set\nup"),
        Signature(time_s=2.0, duration_s=1.0, setting=SLOW, power_w=250.0),
        Signature(time_s=3.0, duration_s=0.5),
    ]
    decisions = [Change(1.0, SLOW, "it waits for: memory\nSTATES", "a")]
    nodes = [
        NodeRecording(name="a", started_s=0.0, signatures=signatures, decisions=decisions),
        NodeRecording(name="b", started_s=0.0, signatures=signatures[:1]),
        NodeRecording(name="b", started_s=1.0, signatures=signatures[1:2]),
    ]
    return Recording(job_id="job-1", command=["solver"], policy="min_energy", limit=0.05, nodes=nodes)


def write_plugin(path, code):
    path.write_text(textwrap.dedent(code).lstrip("\n"), encoding="utf-8")
    return str(path)


def install(folder, monkeypatch, module, code, entry_points):
    write_tree(folder / f"{module}-1.dist-info", {"METADATA": f"Name: {module}\nVersion: 1"})
    write_tree(folder / f"{module}-1.dist-info", {"entry_points.txt": entry_points})
    write_plugin(folder / f"{module}.py", code)
    monkeypatch.syspath_prepend(folder)
