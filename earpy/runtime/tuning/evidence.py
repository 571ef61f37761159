"""What has been measured of one phase of a program: each setting's time and energy for an iteration."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from earpy.core.policy import Trial
from earpy.core.signature import Setting, Signature

DEFAULT = Setting()  # settings are kept as their differences from the default, since knobs come and go
ASSUMED_NOISE, ASSUMED_WINDOWS = 0.025, 2.0
NOISE_WINDOWS = 60
LEAST_SURPRISE, SURPRISE_ERRORS = 0.06, 4.0
STALL_ERRORS = 1.5
DRIFT_ERRORS, DRIFT_MEMORY = 3.5, 0.85
MOST_EVIDENCE_S = 200.0  # older windows fade
MOST_SETTINGS = 48
ESTABLISHED_WINDOWS = 2


class Sample(NamedTuple):
    """Logarithms, for one iteration."""

    time: float
    energy: float
    seconds: float
    wait_s: float  # in MPI


def sample_of(signature: Signature | None) -> Sample | None:
    if not (signature and signature.iteration_s and signature.power_w and signature.power_w > 0):
        return None
    time = math.log(signature.iteration_s)
    wait_s = (signature.mpi_share or 0.0) * signature.iteration_s
    return Sample(time, time + math.log(signature.power_w), signature.duration_s, wait_s)


class Noise:
    """The variances of a window of one second. Until there are enough windows, an assumed one counts too."""

    def __init__(self) -> None:
        self.time, self.energy, self.windows = ASSUMED_NOISE**2, 2 * ASSUMED_NOISE**2, ASSUMED_WINDOWS

    def add(self, time: float, energy: float, per_second: float) -> None:
        """Residuals, and their variance in units of a one-second window's. A stall counts little."""
        most = (STALL_ERRORS if time > 0 and self.is_surprise(time, 0.0, per_second) else SURPRISE_ERRORS) ** 2
        self.windows = min(self.windows + 1, NOISE_WINDOWS)
        self.time += (min(time**2 / per_second, most * self.time) - self.time) / self.windows
        self.energy += (min(energy**2 / per_second, most * self.energy) - self.energy) / self.windows
        self.time, self.energy = max(self.time, 1e-8), max(self.energy, 1e-8)

    def is_surprise(self, time: float, energy: float, per_second: float) -> bool:
        least, scale = LEAST_SURPRISE**2, SURPRISE_ERRORS**2 * per_second
        return time**2 > max(least, scale * self.time) or energy**2 > max(2 * least, scale * self.energy)


@dataclass(slots=True)
class Mean:
    time: float = 0.0
    energy: float = 0.0
    wait_s: float = 0.0
    seconds: float = 0.0
    windows: int = 0


class Phase:
    """The program's drift is followed apart from the settings' effects, so that old trials still compare."""

    def __init__(self, number: int, sample: Sample, signature: Signature) -> None:
        self.number, self.signature = number, signature
        self.means: dict[Setting, Mean] = {}
        self.tuned_s = 0.0
        self._drift_time = self._drift_energy = 0.0
        self._recent = Mean()  # sums of residuals
        self._trials: dict[Setting, Trial] = {}
        self._trials_default = DEFAULT
        self.add(DEFAULT, sample)

    def level(self, change: Setting = DEFAULT) -> Sample:
        """What a window at this known setting should show now."""
        mean = self.means[change]
        return Sample(mean.time + self._drift_time, mean.energy + self._drift_energy, mean.seconds, mean.wait_s)

    def residual(self, change: Setting, sample: Sample) -> tuple[float, float, float]:
        level = self.level(change)
        return sample.time - level.time, sample.energy - level.energy, 1 / sample.seconds + 1 / level.seconds

    def is_established(self, change: Setting) -> bool:
        return change in self.means and self.means[change].windows >= ESTABLISHED_WINDOWS

    def loss(self, change: Setting) -> float:
        """The share of its time that this setting has lost so far."""
        return 1 - math.exp(self.means[DEFAULT].time - self.means[change].time) if change in self.means else 0.0

    def follow_drift(self, change: Setting, sample: Sample, noise: Noise) -> None:
        time, energy, _ = self.residual(change, sample)
        recent, known_s = self._recent, self.means[change].seconds
        weight_s = 1 / (1 / sample.seconds + 1 / known_s)
        recent.time = DRIFT_MEMORY * recent.time + weight_s * time
        recent.energy = DRIFT_MEMORY * recent.energy + weight_s * energy
        recent.seconds = DRIFT_MEMORY * recent.seconds + weight_s
        time, energy = recent.time / recent.seconds, recent.energy / recent.seconds
        scale = DRIFT_ERRORS**2 * (0.5 / recent.seconds + 1 / known_s)
        if time**2 > scale * noise.time or energy**2 > scale * noise.energy:
            self._drift_time, self._drift_energy = self._drift_time + time, self._drift_energy + energy
            self._recent = Mean()

    def add(self, change: Setting, sample: Sample) -> None:
        if change not in self.means and len(self.means) > MOST_SETTINGS:
            self.forget(min(self.means.keys() - {DEFAULT}, key=lambda known: (self.means[known].seconds, repr(known))))
        mean = self.means.setdefault(change, Mean())
        mean.seconds, mean.windows = mean.seconds + sample.seconds, mean.windows + 1
        share = sample.seconds / mean.seconds
        mean.time += share * (sample.time - self._drift_time - mean.time)
        mean.energy += share * (sample.energy - self._drift_energy - mean.energy)
        mean.wait_s += share * (sample.wait_s - mean.wait_s)
        mean.seconds = min(mean.seconds, MOST_EVIDENCE_S)
        if change == DEFAULT:
            self._trials.clear()
        else:
            self._trials.pop(change, None)
            self.tuned_s += sample.seconds

    def forget(self, change: Setting) -> None:
        self.means.pop(change, None)
        self._trials.pop(change, None)

    def trials(self, default: Setting, *, is_whole_job: bool) -> list[Trial]:
        if default != self._trials_default or not is_whole_job:
            self._trials, self._trials_default = {}, default
        least_wait_s = math.inf if is_whole_job else min(mean.wait_s for mean in self.means.values())
        for change, mean in self.means.items():
            if change not in self._trials and change != DEFAULT and change.values().keys() <= default.values().keys():
                self._trials[change] = self._trial(default.replace(**change.values()), mean, least_wait_s)
        return sorted(self._trials.values(), key=lambda trial: trial.setting, reverse=True)

    def _trial(self, setting: Setting, mean: Mean, least_wait_s: float) -> Trial:
        reference = self.means[DEFAULT]
        slowdown = math.exp(mean.time - reference.time) - 1
        if slowdown > 0 and mean.wait_s > least_wait_s:  # this node had time to spare, so others held the job up
            slowdown = max(slowdown - (mean.wait_s - least_wait_s) / math.exp(self.level().time), 0.0)
        power_ratio = math.exp(mean.energy - mean.time - reference.energy + reference.time)
        return Trial(setting, mean.windows, slowdown, power_ratio, mean.seconds)
