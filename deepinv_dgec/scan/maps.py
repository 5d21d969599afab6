"""The coil maps of a slice: how many sets, and which pixels they cover."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from deepinv_dgec.physics.espirit import coarse_sets, orthonormalize
from deepinv_dgec.physics.smooth_fields import grid_waves, refine
from deepinv_dgec.physics.whitening import mix_coils
from deepinv_dgec.tensors import power

#: Side of the centre of k-space that maps are tried on. It resolves a wrap 1% deep.
TRIAL_SIZE = 64

# The noise sets ESPIRiT's threshold, down to this share of the largest singular value.
_THRESHOLD = 0.002
# Least eigenvalue of a pixel that a set of maps covers.
_CROP = 0.9
# A second set is kept if it explains this share of the centre's energy, beyond the noise.
_WRAP = 1e-3
# Maps widen an image's spectrum, so the image of a trial has this many more points.
_MARGIN = 16
_TRIAL_STEPS = 8


@dataclass(frozen=True)
class Centre:
    """The centre of a slice's k-space in whitened coils, and the ``size`` of the whole.

    ``blocks`` ``[frames, M, h, w]`` are fully sampled. ``samples`` ``[M, h', w']`` reach
    further out, and are zero off their ``mask``.
    """

    blocks: Tensor
    samples: Tensor
    mask: Tensor
    sigma: float
    size: tuple[int, int]


def _unexplained(centre: Centre, maps: Tensor, samples: Tensor) -> float:
    """The energy of the samples that least squares cannot fit through some maps.

    Projecting the block's own coil images would not do. They blur each edge of the field of
    view into the opposite one, so that all anatomy that touches an edge seems to wrap.
    """
    rows, columns = (
        grid_waves(size, torch.arange(count) - count // 2, points).to(samples)
        for size, count, points in zip(
            centre.size, centre.mask.shape, maps.shape[-2:], strict=True
        )
    )
    conjugate, mask = maps.conj().resolve_conj(), centre.mask.to(samples)
    # Conjugate gradients on the normal equations. Only the residual is wanted, not the image.
    residual, direction = samples, samples.new_zeros(())
    last = torch.ones_like(direction.real)
    for _ in range(_TRIAL_STEPS):
        gradient = (conjugate * (rows @ (residual @ columns.T))).sum(1, keepdim=True)
        slope = power(gradient).sum() + 1e-30
        direction, last = gradient + slope / last * direction, slope
        change = mask * (rows.mH @ ((maps * direction).sum(0) @ columns.conj()))
        residual = residual - slope / (power(change).sum() + 1e-30) * change
    return float(power(residual).sum())


def _without_holes(eigenvalues: Tensor) -> Tensor:
    """Dim anatomy inside the object is no background."""
    covered = eigenvalues > _CROP * eigenvalues.max()
    filled = torch.from_numpy(binary_fill_holes(covered.cpu().numpy())).to(covered)
    return torch.where(filled & ~covered, 1, eigenvalues / eigenvalues.max())


def find_maps(centre: Centre, back: Tensor, sets: int | None) -> tuple[Tensor, float]:
    """Maps ``[S, N, H, W]`` in the coils that ``back`` ``[N, M]`` leads to, and their misfit.

    The misfit is the share of the centre's energy that the maps cannot explain, beyond the noise.
    """
    scale = 1 / float(centre.blocks.abs().max())
    samples, sigma = centre.samples * scale, centre.sigma * scale
    energy = max(float(power(samples).sum()), 1e-30)
    # One coil's worth of noise, which is about what each set of maps absorbs.
    noise = 2 * sigma**2 * int(centre.mask.sum())
    rows, columns = (
        min(count + _MARGIN, size)
        for count, size in zip(centre.mask.shape, centre.size, strict=True)
    )

    def unexplained(fields: Tensor, values: Tensor) -> float:
        covered = refine(values, (rows, columns))[:, None] > _CROP
        return _unexplained(centre, refine(fields, (rows, columns)) * covered, samples)

    found = coarse_sets(centre.blocks * scale, centre.size, _THRESHOLD, sigma)
    field, value = next(found)
    fields, values = field[None], _without_holes(value)[None]
    left, worthwhile = unexplained(fields, values), _WRAP * energy + 1.2 * noise
    if sets == 2 or (sets is None and left > worthwhile):
        field, value = next(found)
        both = torch.cat([fields, field[None]]), torch.cat([values, value[None]])
        left_by_both = unexplained(*both)
        if sets == 2 or left - left_by_both > worthwhile:
            (fields, values), left = both, left_by_both
    # Unit norm in the scanner's coils gives the image their root-sum-of-squares shading.
    maps = orthonormalize(refine(mix_coils(back, fields), centre.size))
    maps = maps * (refine(values, centre.size)[:, None] > _CROP)
    return maps, max(left - (len(samples) - 1) * noise, 0) / energy
