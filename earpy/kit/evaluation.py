"""Plays a policy on many apps, in several scenarios and with several seeds, on all cores."""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from queue import SimpleQueue
from typing import NamedTuple

from msgspec.structs import asdict

from earpy.core.errors import PluginFailed
from earpy.kit.apps import App
from earpy.kit.player import Run
from earpy.kit.player_process import Contender, PlayerProcess, Playing
from earpy.kit.scenarios import Conditions
from earpy.kit.scores import AppScore, Evaluation, GroupScore, score

DEFAULT_SEEDS = 5
MOST_WORKERS = 64  # each is a Python with NumPy, and has three descriptors here


class Case(NamedTuple):
    sweep: str | None
    scenario: str
    app: App
    conditions: Conditions

    def playing(self, number: int) -> Playing:
        """Apps get unrelated noise, which is the same for every policy and whatever else is played."""
        name = f"{self.app.machine}/{self.app.name}/{number}"
        return Playing(self.app, self.conditions, zlib.crc32(name.encode()))


def list_cases(sweeps: Mapping[str | None, Sequence[App]], scenarios: Mapping[str, Conditions]) -> list[Case]:
    return [
        Case(sweep, scenario, app, conditions)
        for sweep, apps in sweeps.items()
        for scenario, conditions in scenarios.items()
        for app in apps
    ]


def play_cases(
    contender: Contender,
    cases: Sequence[Case],
    seeds: int = DEFAULT_SEEDS,
    workers: int | None = None,
    on_run: Callable[[], object] = lambda: None,
) -> list[list[Run]]:
    """Each case's runs. The policy's first failure raises PluginFailed."""
    count = min(workers or len(os.sched_getaffinity(0)), len(cases) * seeds, MOST_WORKERS)
    idle: SimpleQueue[PlayerProcess] = SimpleQueue()
    failures: list[PluginFailed] = []

    def play_one(case: Case, number: int) -> Run:
        process = idle.get()
        try:
            return process.play(case.playing(number))
        except PluginFailed as failure:
            failures.append(PluginFailed(f"{failure} (playing {case.app.name}, {case.scenario}, seed {number + 1})"))
            interrupt_all()
            raise failures[0] from None  # the others have only been interrupted
        finally:
            idle.put(process)

    def interrupt_all() -> None:
        for process in processes:
            process.interrupt()

    with ExitStack() as stack:
        processes = [stack.enter_context(closing(PlayerProcess(contender))) for _ in range(count)]
        for process in processes:
            idle.put(process)
        pool = ThreadPoolExecutor(count)
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(interrupt_all)
        futures = [[pool.submit(play_one, case, number) for number in range(seeds)] for case in cases]
        runs: list[list[Run]] = [[] for _ in cases]
        for played, row in zip(runs, futures, strict=True):
            for future in row:
                played.append(future.result())
                on_run()
    return runs


def summarise(
    policy: str, cases: Sequence[Case], runs: Sequence[Sequence[Run]], notes: Sequence[str] = ()
) -> Evaluation:
    apps, groups = [], defaultdict[tuple[str | None, str], list[Run]](list)
    for (sweep, scenario, app, _), played in zip(cases, runs, strict=True):
        groups[sweep, scenario] += played
        apps.append(
            AppScore(sweep=sweep, scenario=scenario, machine=app.machine, app=app.name, **asdict(score(played)))
        )
    return Evaluation(
        policy=policy,
        limit=runs[0][0].limit,
        seeds=len(runs[0]),
        conditions={case.scenario: case.conditions for case in cases},
        groups=[
            GroupScore(sweep=sweep, scenario=scenario, **asdict(score(played)))
            for (sweep, scenario), played in groups.items()
        ],
        apps=apps,
        notes=list(notes),
        **asdict(score([run for played in runs for run in played])),
    )
