"""How far the shots of a non-Cartesian scan differ where they cross."""

from __future__ import annotations

from torch import Tensor

from deepinv_dgec.physics.centre import Centre
from deepinv_dgec.tensors import power

#: The disagreement above which the error map is withheld, and that above which the scan is refused.
DOUBTFUL, _WRONG = 0.1, 0.4
#: Nearer to the centre, shots agree whatever their direction.
_NEAR = 1.0
#: Fewest redundant samples that a disagreement is measured on: far from the centre, and near it, where each shot has one.
_EVIDENCE = 12, 2.5

REMEDY = "Check that it belongs to this scan, and that its shots and samples are in the order of the data's."


def disagreement(centre: Centre, sigma: float) -> float:
    """The share of the signal's power by which shots differ where they meet, beyond noise of level ``sigma``."""
    far = centre.points.norm(dim=-1) > _NEAR
    # The arms of a spiral may meet only in the very centre.
    return max(
        _difference(centre, part, least, sigma)
        for part, least in zip((far, ~far), _EVIDENCE, strict=True)
    )


def _difference(centre: Centre, part: Tensor, least: float, sigma: float) -> float:
    redundancy = centre.redundancy * part
    if redundancy.sum() < least:
        return 0.0
    left = float((power(centre.residual).mean(0) * part).sum() / redundancy.sum())
    whole = float((power(centre.samples).mean(0) * redundancy).sum() / redundancy.sum())
    return beyond_noise(left, whole, sigma)


def beyond_noise(left: float, whole: float, sigma: float) -> float:
    """The power ``left``, less that of the noise, as a share of the power ``whole``."""
    # The margin keeps a slice of pure noise, whose level may be known only roughly, from counting.
    return max(left - 3 * 2 * sigma**2, 0) / max(whole, 1e-300)


def _finding(share: float) -> str:
    return f"where the shots cross they differ by {min(share, 1):.0%} of the signal's power"


def require_agreement(share: float) -> None:
    """Refuse a scan whose :func:`disagreement` leaves no hope of an image."""
    if share > _WRONG:
        raise ValueError(
            f"The trajectory does not fit the data: {_finding(share)}. {REMEDY} If the contrast changes from shot to "
            "shot, group the shots into frames."
        )


def doubt_about(share: float) -> str | None:
    """Why a scan with this :func:`disagreement` has no error map, if so."""
    if share > DOUBTFUL:
        return f"{_finding(share)}, as from motion or a wrong trajectory"
    return None
