"""Whether a scan's samples can have been measured along its trajectory."""

from __future__ import annotations

import torch

from deepinv_dgec.physics.centre import RADIUS, Centre
from deepinv_dgec.physics.coils import relative_energy
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.noncartesian.inputs import traced
from deepinv_dgec.tensors import power

#: The disagreement above which the error map is withheld, and that above which the scan is refused.
_DOUBTFUL, _WRONG = 0.1, 0.4
#: Nearer to the centre, shots agree whatever their direction.
_NEAR = 1.0
#: Fewest redundant samples that a disagreement is measured on.
_EVIDENCE = 12
#: No ring of k-space has this many times the power of the centre.
_BRIGHTER = 5.0

_REMEDY = "Check that it belongs to this scan, and that its shots and samples are in the order of the data's."


def require_central_peak(scan: Slice) -> None:
    """Refuse a scan whose signal is strongest far from where the trajectory has its centre."""
    rings = (traced(scan).points.norm(dim=-1)[scan.mask] / RADIUS).long()
    # A few samples in the outermost ring are no level.
    levels = torch.bincount(
        rings, relative_energy(scan.kspace)[scan.mask]
    ) / torch.bincount(rings).clamp_min(8)
    if levels.max() > _BRIGHTER * levels[0]:
        raise ValueError(
            f"The trajectory does not fit the data, whose signal peaks {RADIUS * (int(levels.argmax()) + 0.5):.0f} "
            f"cycles per field of view from its centre. {_REMEDY}"
        )


def disagreement(centre: Centre, sigma: float) -> float:
    """The share of the signal's power by which shots differ where they meet, beyond noise of level ``sigma``."""
    far = centre.points.norm(dim=-1) > _NEAR
    redundancy = centre.redundancy * far
    if redundancy.sum() < _EVIDENCE:
        return 0.0
    left = float((power(centre.residual).mean(0) * far).sum() / redundancy.sum())
    whole = float((power(centre.samples).mean(0) * redundancy).sum() / redundancy.sum())
    # The margin keeps a slice of pure noise, whose level may be known only roughly, from counting.
    return max(left - 3 * 2 * sigma**2, 0) / max(whole, 1e-300)


def doubt_about(share: float) -> str | None:
    """Why a scan with this :func:`disagreement` has no error map, if so. A still worse one is refused."""
    finding = f"where the shots cross they differ by {min(share, 1):.0%} of the signal's power"
    if share > _WRONG:
        raise ValueError(
            f"The trajectory does not fit the data: {finding}. {_REMEDY} If the contrast changes from shot to "
            "shot, group the shots into frames."
        )
    return (
        f"{finding}, as from motion or a wrong trajectory"
        if share > _DOUBTFUL
        else None
    )
