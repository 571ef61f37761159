"""Entries to fill the accounts with, small files in EAR's layouts, and ways to read what the commands print."""

import itertools
import json
import re

from click.testing import CliRunner

from earpy.cli.main import main
from earpy.core.entries import Application, Energy, LoopSample, Metrics, NodeUsage, Run

START_S = 1_750_000_000  # in the middle of June 2025
KWH = 3.6e6
HOSTILE_NAMES = [
    'say "hi',
    "a;b,c",
    "two\nlines\r",
    "\x1b[2J\x9b31m\x7f",
    "\u202egnp.exe",
    "=1+1",
    "+1",
    "-1",
    "@SUM(A1)",
    "x,=cmd|y",
    "'; DROP TABLE runs;--",
    " back\\x3bslash ",
    "模拟 é",
]
IDS = itertools.count(1)


def make_run(job, user="ann", uid=1001, started_s=START_S, scheduler="slurm", **more):
    return Run(scheduler=scheduler, id=str(job), uid=uid, user=user, started_s=started_s, **more)


def usage(run, node, step=None, power_w=360.0, time_s=1000.0, after_s=0.0, energy=None, **more):
    figures = {"total_j": power_w and power_w * time_s, "covered_s": time_s, "quality": "measured", "source": "BMC"}
    started_s = run.started_s + after_s
    times = {"started_s": started_s, "ended_s": started_s + time_s}
    return NodeUsage(
        node=node, id=next(IDS), run=run, step=step, energy=Energy(**figures | (energy or {})), **times, **more
    )


def application(run, node, step="0", metrics=None, **more):
    metrics = Metrics(**{"time_s": 500.0, "power_w": 400.0, "cpi": 0.5, "memory_bytes_per_s": 2e10} | (metrics or {}))
    times = {"started_s": run.started_s + 10, "ended_s": run.started_s + 510}
    return Application(node=node, id=next(IDS), run=run, step=step, metrics=metrics, **times, **more)


def loop(run, node, after_s, **more):
    metrics = Metrics(time_s=0.25, power_w=390.0, cpi=0.5, mpi_share=0.0)
    return LoopSample(
        node=node, id=next(IDS), run=run, step="0", time_s=run.started_s + after_s, metrics=metrics, **more
    )


def earpy(*words, expect=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result


def as_json(*words):
    return json.loads(earpy(*words, "--json").stdout)


def table(text):
    headings, *rows = [re.split(" {2,}", line) for line in text.splitlines()]
    return [dict(itertools.zip_longest(headings, row, fillvalue="")) for row in rows]


def csv_rows(text):
    headings, *rows = [line.split(";") for line in text.splitlines()]
    return [dict(zip(headings, row, strict=True)) for row in rows]


def write_csv(path, header, rows, separator=";"):
    """A column that a row does not give is 0, as in EAR."""
    names = header.split(separator)
    lines = [header, *(separator.join(str(row.get(name, 0)) for name in names) for row in rows)]
    path.write_text("\n".join(lines) + "\n")
    return path


def undated_file(path, *steps):
    """Each step is (job, step, node, time_s, power_w)."""
    header = (
        "NODE_ID;JOB_ID;STEP_ID;USER_ID;GROUP_ID;APP_ID;USER_ACC;ENERGY_TAG;POLICY;POLICY_TH;AVG.CPUFREQ;DEF.FREQ;"
        "TIME;CPI;GBS;IO_MBS;P.MPI;DC-NODE-POWER;DRAM-POWER;PCK-POWER;CYCLES;CPU-GFLOPS;DP_256"
    )
    same = {"USER_ID": "ann", "GROUP_ID": " ", "APP_ID": "solver", "USER_ACC": "physics", "ENERGY_TAG": " "}
    same |= {"POLICY": "monitoring", "CPI": 0.5, "GBS": 20, "AVG.CPUFREQ": 2400000, "DP_256": 7}
    columns = ("JOB_ID", "STEP_ID", "NODE_ID", "TIME", "DC-NODE-POWER")
    return write_csv(path, header, [same | dict(zip(columns, step, strict=True)) for step in steps])


def dated_file(path, *steps, user="ann", name="solver"):
    """Each step is (job, step, node, time_s, power_w, after_s). The batch step has no runtime."""
    header = (
        "NODENAME;JOBID;STEPID;APPID;USERID;GROUPID;JOBNAME;USER_ACC;ENERGY_TAG;POLICY;POLICY_TH;START_TIME;END_TIME;"
        "AVG_CPUFREQ_KHZ;DEF_FREQ_KHZ;TIME_SEC;CPI;MEM_GBS;IO_MBS;PERC_MPI;DC_NODE_POWER_W;PCK_POWER_W;CPU-GFLOPS"
    )
    rows = []
    for job, step, node, time_s, power_w, after_s in steps:
        row = {"NODENAME": node, "JOBID": job, "USERID": user, "GROUPID": "staff", "JOBNAME": name}
        row |= {"USER_ACC": "physics", "ENERGY_TAG": " ", "TIME_SEC": time_s, "DC_NODE_POWER_W": power_w}
        row |= {"START_TIME": START_S + after_s, "END_TIME": START_S + after_s + int(time_s)}
        runtime = {"STEPID": step, "APPID": 77, "POLICY": "min_energy", "POLICY_TH": 0.05, "CPI": 0.5, "MEM_GBS": 20}
        rows.append(row | ({"STEPID": 4294967291, "POLICY": " ", "POLICY_TH": -1} if step == "sb" else runtime))
    return write_csv(path, header, rows)


def loops_file(path, job, *stamps):
    header = (
        "JOBID;STEPID;APPID;NODENAME;ITER_TIME_SEC;CPI;DC_NODE_POWER_W;GFLOPS;LOOPID;LOOP_SIZE;TIMESTAMP;ELAPSED;DATE"
    )
    same = {"JOBID": job, "APPID": 77, "NODENAME": "n1", "ITER_TIME_SEC": 1.5, "DC_NODE_POWER_W": 300, "LOOPID": 1}
    return write_csv(path, header, [same | {"TIMESTAMP": START_S + stamp} for stamp in stamps])


def summary_file(path, *lines):
    header = (
        "JOB-STEP,USER,APPLICATION,POLICY,NODES#,FREQ(GHz),TIME(s),POWER(Watts),GBS,CPI,ENERGY(J),GFLOPS/WATT,"
        "G-POW (T/U),G-FREQ,G-UTIL(G/MEM),AVG IMC,DEF FREQ"
    )
    path.write_text("\n".join([header, *lines]) + "\n")
    return path
