"""What reporters, tracers and sensors implement. Policies and models have modules of their own."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from earpy.core.recording import Recording
from earpy.core.report import Report


class Reporter(ABC):
    @abstractmethod
    def report(self, report: Report, target: str | None) -> None:
        """Passes on the report of a job that has ended. `target` is what follows the = in --reporter NAME=TARGET."""


class Tracer(ABC):
    suffix: ClassVar[str] = ".trace"  # of the file, where the user names only a folder

    @abstractmethod
    def write(self, recording: Recording, path: Path) -> None:
        """Writes the course of a job that has ended."""


class SensorPlugin(ABC):
    """Any class with `sample` is one. It is called with (sysfs, node, time_s): see earpy.hardware.sensor.Sensor."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return hasattr(other, "sample") if cls is SensorPlugin else NotImplemented

    @abstractmethod
    def sample(self, time_s: float) -> tuple[float | None, ...]:
        """An earpy.hardware.sensor.Energy: totals since the sensor was opened."""
