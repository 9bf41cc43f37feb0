"""How far two results are apart."""

import math

import torch

#: Those of `opsrunner run --check`.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_MASKED = -9000


def _both_masked(found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    close = (found - wanted).abs() <= -0.01 * wanted
    return (wanted < _MASKED) & (close | (found < _MASKED) & (wanted < -1e30))


def relative_error(found: torch.Tensor, wanted: torch.Tensor) -> float:
    """The relative L2 error, or for integers the share that differs.

    NaN, infinities and the values of additive masks are left out where both sides have them.
    """
    found, wanted = found.cpu(), wanted.cpu()
    if found.shape != wanted.shape:
        return math.inf
    if not wanted.is_floating_point():
        return int((found != wanted).sum()) / max(wanted.numel(), 1)
    found, wanted = found.double(), wanted.double()
    alike = (found.isnan() & wanted.isnan()) | (found.isinf() & (found == wanted))
    alike |= _both_masked(found, wanted)
    distance, norm = float((found - wanted)[~alike].norm()), float(wanted[~alike].norm())
    if distance == 0:
        return 0.0
    return distance / norm if norm > 0 and math.isfinite(distance) else math.inf


class Gap:
    """How far an export's output is from the module's, and how much of that rounding explains."""

    def __init__(self, found: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> None:
        self._found, self._wanted, self._tolerance = found, wanted, tolerance
        #: The greatest distance at which a perturbed run of the module has ended.
        self.noise = 0.0
        #: The elements that count.
        self._steady = torch.ones_like(wanted, dtype=torch.bool)
        if wanted.is_floating_point():
            self._steady &= ~(~found.isfinite() & ~wanted.isfinite() & (found != -wanted))
            self._steady &= ~_both_masked(found.double(), wanted.double())
            # Attention gives zeros for a row that is all masked, and a written softmax gives NaN.
            self._steady &= ~wanted.isnan()
            if tolerance > TOLERANCES[torch.float32]:  # The export may overflow less.
                self._steady &= wanted.isfinite()

    def _distance(self, other: torch.Tensor) -> float:
        """The L2 distance from the module's output. Each integer that differs counts as 1."""
        if not other.is_floating_point():
            return math.sqrt(int((other != self._wanted).sum()))
        steps = (other.double() - self._wanted.double()).masked_fill_(~self._steady, 0)
        return float(steps.norm().nan_to_num(math.inf, math.inf))

    def _norm(self) -> float:
        counted = self._steady & self._wanted.isfinite()
        return float(self._wanted.double().masked_fill(~counted, 0).norm())

    def allow_for(self, perturbed: torch.Tensor) -> None:
        """Takes in the output of a run whose ops were perturbed by about their rounding error."""
        if perturbed.is_floating_point():
            self._steady &= perturbed.isfinite() == self._wanted.isfinite()
            counted = self._steady & self._wanted.isfinite()
            steps = (perturbed.double() - self._wanted.double())[counted]
            self.noise = max(self.noise, float(steps.norm()))
        else:
            self.noise = max(self.noise, self._distance(perturbed))

    def excess(self) -> float:
        """The distance in multiples of what is allowed, so up to 1 is agreement."""
        distance = self._distance(self._found)
        allowed = 2 * self.noise
        if self._wanted.is_floating_point():
            allowed = max(allowed, self._tolerance * self._norm())
        return 0 if distance == 0 else distance / allowed if allowed else math.inf

    def __str__(self) -> str:
        distance = self._distance(self._found)
        if not self._wanted.is_floating_point():
            return f"differs in {round(distance**2)} of {self._wanted.numel()} elements"
        if math.isinf(distance):
            return "differs in which elements are finite"
        norm = self._norm()
        return f"has a relative error of {distance / norm:.2g}" if norm else "is not zero"
