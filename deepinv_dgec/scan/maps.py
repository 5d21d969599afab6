"""The coil maps of a slice: how many sets, and which pixels they cover."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from deepinv_dgec.physics.espirit import (
    best_set,
    misfit_matrices,
    orthonormalize,
    without,
)
from deepinv_dgec.physics.smooth_fields import refine
from deepinv_dgec.physics.whitening import mix_coils
from deepinv_dgec.scan.trial import Fit, Trial
from deepinv_dgec.tensors import power

# The noise sets ESPIRiT's threshold, down to this share of the largest singular value.
_THRESHOLD = 0.0005
# Least eigenvalue of a pixel that the first and the second set of maps cover.
_CROP, _SECOND_CROP = 0.9, 0.8
# A second set is kept if it explains this share of the centre's energy, beyond the noise.
_WRAP = 1e-3
# The most that a second set gains by fitting noise, in units of one coil's.
_CHANCE = 1.2
# Anatomy touches the edge if the outermost pixels hold this share of the image's energy.
_TOUCHING = 1e-3


@dataclass(frozen=True)
class CoarseMaps:
    """Maps ``[S, N, GRID, GRID]`` in the scanner's coils, and their coverage ``[S, GRID, GRID]``, positive on the object."""

    fields: Tensor
    coverage: Tensor

    def at(self, size: tuple[int, int]) -> Tensor:
        """``[S, N, H, W]``. Unit norm gives the image the coils' root-sum-of-squares shading."""
        maps = orthonormalize(refine(self.fields, size))
        maps *= refine(self.coverage, size)[:, None] > 0
        return maps


def _coverage(eigenvalues: Tensor) -> Tensor:
    """Positive on the object. Dim anatomy inside it is no hole."""
    coverage = eigenvalues / eigenvalues.max() - _CROP
    covered = coverage > 0
    filled = torch.from_numpy(binary_fill_holes(covered.cpu().numpy())).to(covered)
    return torch.where(filled & ~covered, 1 - _CROP, coverage)


def _touches_the_edge(fit: Fit) -> bool:
    energy = power(fit.images)
    return bool(energy[..., 2:-2, 2:-2].sum() < (1 - _TOUCHING) * energy.sum())


def find_maps(
    blocks: Tensor,
    sigma: float,
    trial: Trial,
    back: Tensor,
    size: tuple[int, int],
    sets: int | None,
    pooled: bool,
) -> tuple[CoarseMaps, float]:
    """Maps, and the share of the trial's energy that they miss, beyond the noise.

    ``blocks`` ``[frames, M, h, w]`` and ``trial`` are in whitened coils with noise of level
    ``sigma``, and peak near 1. ``back`` ``[N, M]`` leads to the scanner's coils.
    ``pooled`` data comes from interleaved frames.
    """
    misfit = misfit_matrices(blocks, size, _THRESHOLD, sigma)
    first, eigenvalues = best_set(misfit)
    fields, coverage = first[None], _coverage(eigenvalues)[None]
    fit = trial.fit(fields, coverage)
    left, touching = fit.unexplained, _touches_the_edge(fit)
    if sets is None and pooled and not touching:
        # Change between the frames leaves ghosts, which two sets explain as they do a wrap.
        sets = 1
    if sets != 2 and touching:
        corrected, left = trial.correct(first, fit)
        fields = corrected[None]
    # Two sets must do far better than ESPIRiT's one. The correction takes up part of a true
    # wrap, so it need only be beaten.
    to_beat = min(fit.unexplained - _WRAP * trial.energy, left) - _CHANCE * trial.noise
    if sets == 2 or (sets is None and to_beat > 0):
        # Every edge that anatomy touches has a second eigenvalue, but only a wrap needs it.
        second, eigenvalues = best_set(without(misfit, first), trial.locate(fit))
        both = torch.stack([first, second])
        covered = torch.stack([coverage[0], eigenvalues - _SECOND_CROP])
        left_by_both = trial.fit(both, covered).unexplained
        if sets == 2 or left_by_both < to_beat:
            fields, coverage, left = both, covered, left_by_both
    maps = CoarseMaps(mix_coils(back, fields), coverage)
    return maps, max(left - (blocks.shape[1] - 1) * trial.noise, 0) / trial.energy
