"""The public sweeps that policies are judged on, and EAR's coefficients fitted to them."""

import dataclasses
import math
from pathlib import Path

from earpy.core.errors import EarpyError
from earpy.core.model_choice import ModelChoice
from earpy.kit.apps import App
from earpy.kit.learn_samples import samples_of
from earpy.kit.sweep import read_sweep
from earpy.models.files import make_model, places, store_model

PATTERN = "*/*/sweep-eval.csv"
FULL_NAME = "sweep.csv"  # beside it, with every run and its counters
SAME_TIME = 0.001


@dataclasses.dataclass(frozen=True, eq=False)
class SweepSet:
    name: str
    apps: list[App]

    @property
    def device(self) -> str:
        return "CPU" if all(app.default.cpu_khz for app in self.apps) else "GPU"

    @property
    def has_counters(self) -> bool:
        """Those that EAR's model needs."""
        return all("cpi" in app.counters.get(setting, ()) for app in self.apps for setting in app.points)


def find_sets(folder: Path) -> list[SweepSet]:
    if not (paths := sorted(folder.glob(PATTERN))):
        raise EarpyError(f"there is no {folder / PATTERN}. Name the folder of sweeps with --data")
    sets = []
    for path in paths:
        full_path = path.with_name(FULL_NAME)
        full = read_sweep(full_path) if full_path.exists() else []
        sets.append(SweepSet(path.parent.name, [with_counters(app, full) for app in read_sweep(path)]))
    return sets


def with_counters(app: App, full: list[App]) -> App:
    """The full sweep may hold several cases of a program. Ours is the one with the same times."""
    for other in full:
        is_namesake = other.machine == app.machine and other.name.startswith(app.name)
        if is_namesake and all(
            setting in other.points and math.isclose(other.points[setting].time_s, point.time_s, rel_tol=SAME_TIME)
            for setting, point in app.points.items()
        ):
            return dataclasses.replace(app, counters=other.counters or app.counters)
    return app


def spread(apps: list[App], count: int) -> list[App]:
    """At most `count`, evenly through the list."""
    count = min(count, len(apps))
    return [apps[number * len(apps) // count] for number in range(count)]


def fit_coefficients(apps: list[App], folder: Path) -> ModelChoice:
    """With no apps, the folder stays empty."""
    choice = ModelChoice(name="ear_linear", coefficients_dir=str(folder))
    if apps:
        model = make_model("ear_linear", choice)
        model.fit(samples_of(apps))
        store_model(model, places(model)[-1])
    return choice
