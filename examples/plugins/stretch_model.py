"""Takes the time outside MPI to stretch with the CPU clock, and a fixed part of the power to follow its square."""

from earpy.core.model import Model, Projection

DYNAMIC_SHARE = 0.5  # of the node's power


class Stretch(Model):
    def project(self, signature, settings, history):
        if not (signature.setting and signature.setting.cpu_khz):
            return [None] * len(settings)
        waiting = signature.mpi_share or 0.0
        speeds = [setting.cpu_khz / signature.setting.cpu_khz for setting in settings]
        return [
            Projection(time=waiting + (1 - waiting) / speed, power=1 + DYNAMIC_SHARE * (speed**2 - 1))
            for speed in speeds
        ]
