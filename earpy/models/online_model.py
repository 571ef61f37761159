"""The model that needs no learning phase: it is fitted to what the running job has shown."""

from earpy.core.model import Model, Projection
from earpy.core.policy import History
from earpy.core.signature import Setting, Signature
from earpy.models.online import Response


class Online(Model):
    uses_trials = True

    def project(self, signature: Signature, settings: list[Setting], history: History) -> list[Projection | None]:
        prediction = Response(history, signature).predict([signature.setting or history.default, *settings])
        times, powers = prediction.time[1:] / prediction.time[0], prediction.power[1:] / prediction.power[0]
        return [Projection(float(time), float(power)) for time, power in zip(times, powers, strict=True)]
