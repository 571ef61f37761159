"""Entries, and short ways to ask for them."""

import itertools

from earpy.core.entries import Application, Energy, Event, LoopSample, NodePower, NodeUsage, Run
from earpy.core.queries import JobName, JobQuery, ReportQuery
from earpy.store.database import Viewer

HOUR, DAY = 3600, 86_400
T = 19_000 * DAY  # a midnight in 2022
ADMIN = Viewer(0, "root", True)
ANN, BOB = Viewer(1001, "ann", False), Viewer(1002, "bob", False)
IDS = itertools.count(1)


def run(id_="42", at=0, who=ANN, **fields):
    return Run(**{"scheduler": "slurm", "id": id_, "uid": who.uid, "user": who.name, "started_s": T + at} | fields)


def imported(id_="7", at=0, **fields):
    return run(id_, at, scheduler="ear", uid=None, **fields)


def identity(node):
    return {"node": node, "id": next(IDS)}


def span(start, end):
    return {"started_s": float(T + start), "ended_s": float(T + end)}


def energy(joules, seconds, quality="measured"):
    return Energy() if joules is None else Energy(total_j=joules, covered_s=float(seconds), quality=quality)


def usage(of, joules=100.0, start=None, end=None, node="n1", quality="measured", **fields):
    start = of.started_s - T if start is None else start
    end = start + 100 if end is None else end
    return NodeUsage(
        **identity(node), run=of, **span(start, end), energy=energy(joules, end - start, quality), **fields
    )


def program(of, saved_j=None, start=0, end=100, node="n1", step="0", **fields):
    return Application(**identity(node), run=of, step=step, **span(start, end), saved_j=saved_j, **fields)


def loop(of, at=10, node="n1", step="0", **fields):
    return LoopSample(**identity(node), run=of, step=step, time_s=float(T + at), **fields)


def power(joules, start, end, node="n1", quality="measured", **fields):
    return NodePower(**identity(node), **span(start, end), energy=energy(joules, end - start, quality), **fields)


def event(at=10, node="n1", **fields):
    return Event(**identity(node), time_s=float(T + at), kind="daemon_started", **fields)


def times(since, until):
    return {name: float(T + at) for name, at in (("since_s", since), ("until_s", until)) if at is not None}


def jobs(store, *ids, viewer=ADMIN, since=None, until=None, limit=None, **filters):
    names = tuple(JobName(id_) if isinstance(id_, str) else id_ for id_ in ids)
    return list(store.answer(JobQuery(jobs=names, limit=limit, **times(since, until), **filters), viewer))


def ids(store, *names, **options):
    return [record.run.id for record in jobs(store, *names, **options)]


def report(store, by="user", viewer=ADMIN, since=None, until=None, **only):
    return {row.key: row for row in store.answer(ReportQuery(by=by, only=only, **times(since, until)), viewer)}


def joules(store, by="user", **options):
    return {key: row.total_j for key, row in report(store, by, **options).items()}
