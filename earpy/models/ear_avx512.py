"""EAR's linear projection, for processors that run AVX-512 instructions at a lower clock than was asked for."""

from earpy.core.model import Projection
from earpy.core.signature import Signature
from earpy.models.ear_linear import TURBO_MARK_KHZ, EarLinear


class EarAvx512(EarLinear):
    """Above the tag's `max_avx512`, the vector instructions' share is projected to a limited clock."""

    def between(self, signature: Signature, source_khz: int, target_khz: int) -> Projection | None:
        plain, share = super().between(signature, source_khz, target_khz), min(signature.vector_share or 0.0, 1.0)
        ceiling_khz = self.choice.max_avx512_khz
        if not (plain and share and ceiling_khz) or source_khz == target_khz:
            return plain
        limit_khz = min(self.clocks_khz, key=lambda khz: abs(khz - ceiling_khz))
        if target_khz <= limit_khz:
            return plain
        # On the way down, EAR takes the vector part to keep the speed that it has at the nominal clock.
        for_time = super().between(signature, source_khz, limit_khz if target_khz > source_khz else self._nominal_khz())
        for_power = super().between(signature, source_khz, limit_khz)
        if not (for_time and for_power):
            return None
        return Projection(
            (1 - share) * plain.time + share * for_time.time, (1 - share) * plain.power + share * for_power.power
        )

    def _nominal_khz(self) -> int:
        fastest_khz = self.clocks_khz[0]
        return fastest_khz - TURBO_MARK_KHZ if fastest_khz - TURBO_MARK_KHZ in self.clocks_khz else fastest_khz
