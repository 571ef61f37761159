"""What a model is given, and what it answers. A model only projects: a policy chooses among its projections."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec

from earpy.core.errors import EarpyError
from earpy.core.model_choice import ModelChoice
from earpy.core.policy import History
from earpy.core.signature import Setting, Signature

MODEL_FILE_VERSION = 1

# Each program's signatures, one for each setting that it ran at, the default first.
# All have `setting`, `iteration_s` and `power_w`.
Samples = dict[str, list[Signature]]


class Projection(msgspec.Struct, frozen=True):
    """Ratios to the window that it was projected from."""

    time: float  # of an iteration
    power: float

    @property
    def energy(self) -> float:
        return self.time * self.power


class ModelFile(msgspec.Struct, frozen=True):
    version: int
    model: str
    parameters: Any = None


class Model(ABC):
    """Only `project` is needed. One that also has a `fit` is used only where `earpy learn` has stored its result."""

    uses_trials: ClassVar[bool] = False  # it learns from the running job, through `history.trials`
    parameters: Any = None  # all that `fit` has learnt, as lists, dicts, numbers and text
    choice: ModelChoice = ModelChoice()  # the site's, set before use

    @abstractmethod
    def project(self, signature: Signature, settings: list[Setting], history: History) -> list[Projection | None]:
        """What a window at `signature.setting` would have been at each of these; None where it cannot say."""

    def fit(self, samples: Samples) -> None:  # noqa: B027
        """Sets `parameters`. Raises EarpyError if the samples lack something that it needs."""

    def check_sample(self, run: Signature) -> None:  # noqa: B027
        """Raises EarpyError if `fit` could not use such a sample, which spares the rest of a campaign."""

    @property
    def needs_fitting(self) -> bool:
        return type(self).fit is not Model.fit

    def file_suffix(self) -> str:
        """Follows `coeffs.NODE` in the name of its file."""
        return f".{type(self).__name__.lower()}.json"

    def dump(self) -> bytes:
        """JSON, so that loading runs no code."""
        return msgspec.json.encode(ModelFile(MODEL_FILE_VERSION, type(self).__name__, self.parameters))

    def restore(self, content: bytes) -> None:
        """Raises EarpyError unless `content` is what `dump` writes."""
        try:
            stored = msgspec.json.decode(content, type=ModelFile)
        except (ValueError, RecursionError) as error:
            raise EarpyError(f"it is not a model file: {error}") from error
        if stored.version != MODEL_FILE_VERSION:
            raise EarpyError(f"it has version {stored.version}, and this earpy reads version {MODEL_FILE_VERSION}")
        if stored.model != type(self).__name__:
            raise EarpyError(f"it was written by {stored.model}, not {type(self).__name__}")
        self.parameters = stored.parameters
