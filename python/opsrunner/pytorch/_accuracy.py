"""How far two results are apart."""

import math

import torch

#: Those of `opsrunner run --check`.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_MASKED = -9000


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
    close = (found - wanted).abs() <= -0.01 * wanted
    alike |= (wanted < _MASKED) & (close | (found < _MASKED) & (wanted < -1e30))
    distance, norm = float((found - wanted)[~alike].norm()), float(wanted[~alike].norm())
    if distance == 0:
        return 0.0
    return distance / norm if norm > 0 and math.isfinite(distance) else math.inf
