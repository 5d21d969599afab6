"""Whether a scan's samples can have been measured along its trajectory."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from deepinv_dgec.physics.centre import RADIUS, Centre
from deepinv_dgec.physics.coils import relative_energy
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.readout_noise import residual_level
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.noncartesian.inputs import traced
from deepinv_dgec.scan.noncartesian.spokes import are_half_spokes
from deepinv_dgec.tensors import power

#: The disagreement above which the error map is withheld, and that above which the scan is refused.
_DOUBTFUL, _WRONG = 0.1, 0.4
#: Nearer to the centre, shots agree whatever their direction.
_NEAR = 1.0
#: Fewest redundant samples that a disagreement is measured on: far from the centre, and near it, where each shot has one.
_EVIDENCE = 12, 2.5
#: No ring of k-space has this many times the power of the centre.
_BRIGHTER = 5.0
#: Half spokes may differ by this many times the noise level.
_HALF_SPOKES = 4.0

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
    return _beyond_noise(left, whole, sigma)


def _beyond_noise(left: float, whole: float, sigma: float) -> float:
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


def doubt_about_half_spokes(
    centre: Centre, trajectory: Trajectory, sigma: float, skipped: int
) -> str | None:
    """Half spokes barely overlap, so a delay that ruins the image makes them differ only slightly."""
    # Their first samples may have been left out for that very reason.
    if are_half_spokes(trajectory) and (
        skipped or _HALF_SPOKES * sigma < residual_level(centre) < math.inf
    ):
        return "the half spokes differ near the centre, as from gradient delays or fast decay"
    return None


def doubt_about_misfit(misfit: float, signal: float, sigma: float) -> str | None:
    """Doubt a scan whose samples, of power ``signal``, no image and smooth maps fit better than to the level ``misfit``."""
    share = _beyond_noise(2 * misfit**2, signal, sigma)
    if share > _DOUBTFUL:
        return (
            f"no image with smooth coil maps explains {min(share, 1):.0%} of the signal's power, as from motion, "
            "a wrong trajectory or anatomy outside the field of view"
        )
    return None
