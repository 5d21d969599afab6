"""Thermal noise estimated from the readouts of a non-Cartesian scan.

A short stretch of a readout is the spectrum of a projection of the object. Far from the centre of k-space, that
projection is noise wherever it misses the object's edges.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from deepinv_dgec.physics.centre import Centre
from deepinv_dgec.physics.noise_estimation import without_signal
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.whitening import noise_level, sample_covariance

#: Samples in a stretch, and the most stretches that are used.
_STRETCH, _STRETCHES = 24, 1024
#: A receiver's filter weakens the noise beyond this many cycles per sample.
_PASSBAND = 0.36
#: The share of the samples that counts as far from the centre, and the share of their frequencies that is quiet.
_OUTER, _QUIET = 0.35, 0.25
#: The share of the samples that counts as outermost.
_RIM = 0.05
#: Fewest redundant samples that a level is read from.
_FREEDOM = 10


def readout_covariance(kspace: Tensor, trajectory: Trajectory) -> Tensor:
    """The coils' noise covariance, or a bound on it from above, for k-space ``[N,shots,samples]``."""
    length = min(_STRETCH, kspace.shape[-1])
    radii = (trajectory.points.norm(dim=-1) + 1) * trajectory.mask
    radii = radii.unfold(-1, length, max(length // 3, 1)).amin(-1)
    if not radii.any():
        return without_signal(sample_covariance(kspace[:, trajectory.mask]))
    count = min(max(int(_OUTER * radii.count_nonzero()), 1), _STRETCHES)
    shots, starts = torch.unravel_index(
        radii.flatten().topk(count).indices, radii.shape
    )
    stretches = kspace.unfold(-1, length, max(length // 3, 1))[:, shots, starts].to(
        torch.complex128
    )
    window = torch.hann_window(length + 2, periodic=False)[1:-1].to(stretches.real)
    spectra = torch.fft.fft(stretches * (window / window.norm()))
    spectra = spectra[..., torch.fft.fftfreq(length).abs() <= _PASSBAND]
    levels = spectra.abs().square().mean((0, 1))
    quiet = levels.topk(max(round(_QUIET * len(levels)), 1), largest=False).indices
    covariance = without_signal(sample_covariance(spectra[..., quiet]))
    # Points in no order make no readout, and then the outermost ones are quieter than any stretch.
    radii = trajectory.points.norm(dim=-1).where(trajectory.mask, -1).flatten()
    count = min(max(int(_RIM * trajectory.mask.sum()), 1), _STRETCHES)
    rim = sample_covariance(kspace.flatten(1)[:, radii.topk(count).indices])
    if count >= _STRETCH and 2 * noise_level(rim) < noise_level(covariance):
        return without_signal(rim)
    return covariance


def residual_level(centre: Centre) -> float:
    """A bound on the noise level from the centre, where shots agree up to their noise unless the scan has flaws."""
    freedom = float(centre.redundancy.sum()) * len(centre.samples)
    if freedom < _FREEDOM:
        return math.inf
    return math.sqrt(centre.unexplained / freedom / 2) * (1 + freedom**-0.5)


def lowered(covariance: Tensor, level: float) -> Tensor:
    """A covariance, scaled down to a noise level if that is the lower."""
    own = noise_level(covariance)
    return covariance * (level / own) ** 2 if level < own else covariance
