"""Whether a scan's samples can have been measured along its trajectory."""

from __future__ import annotations

import math

import torch

from deepinv_dgec.physics.centre import RADIUS, Centre
from deepinv_dgec.physics.coils import relative_energy
from deepinv_dgec.physics.disagreement import DOUBTFUL, REMEDY, beyond_noise
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.readout_noise import residual_level
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.noncartesian.inputs import traced
from deepinv_dgec.scan.noncartesian.spokes import are_half_spokes

#: No ring of k-space has this many times the power of the centre.
_BRIGHTER = 5.0
#: Half spokes may differ by this many times the noise level.
_HALF_SPOKES = 4.0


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
            f"cycles per field of view from its centre. {REMEDY}"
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
    share = beyond_noise(2 * misfit**2, signal, sigma)
    if share > DOUBTFUL:
        return (
            f"no image with smooth coil maps explains {min(share, 1):.0%} of the signal's power, as from motion, "
            "a wrong trajectory or anatomy outside the field of view"
        )
    return None
