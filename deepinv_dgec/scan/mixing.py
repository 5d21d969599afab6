"""The combination of a scanner's coils into few coils with white noise."""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.physics.whitening import (
    mix_coils,
    noise_level,
    principal_coils,
    whitening_matrix,
)

#: The most coils that are left after compression.
VIRTUAL_COILS = 12
# Map errors are not shaped like thermal noise, so whitening stops short of complete.
_RIDGE = 0.3
# Above this SNR (40 dB) map errors outweigh the noise, and whitening fades out.
_CLEAN = 1e4
# The coils that compression drops hold at most this share of the signal, and this share of
# one coil's noise.
_LOST_SIGNAL, _LOST_NOISE = 4e-3, 1.0


def mean_snr(kspace: Tensor, covariance: Tensor) -> float:
    """Mean power of a sample over that of its noise, at most 120 dB."""
    signal = float(torch.view_as_real(kspace).flatten().norm(dtype=torch.float64)) ** 2
    noise = 2 * noise_level(covariance) ** 2 * kspace.numel()
    return signal / max(noise, 1e-12 * signal)


def find_mixer(
    covariance: Tensor, signal: Tensor, snr: float, noisy: bool
) -> tuple[Tensor, Tensor]:
    """A matrix of norm 1 that whitens and compresses, and its way back to the coils.

    ``signal`` ``[N, ...]`` shows what the coils see. It is ``noisy`` unless it holds maps.
    """
    whitener = torch.eye(len(covariance)).to(covariance)
    if noise_level(covariance) > 0:
        whitener = whitening_matrix(covariance, _RIDGE + snr / _CLEAN)
    whitener = whitener / torch.linalg.matrix_norm(whitener, 2)
    powers, strongest = principal_coils(mix_coils(whitener, signal))
    if noisy:
        rotated = strongest.mH @ whitener
        powers = powers - (rotated @ covariance @ rotated.mH).diagonal().real
    beyond = powers.clamp(min=0).flip(0).cumsum(0).flip(0)
    allowed = min(_LOST_SIGNAL, _LOST_NOISE / (snr * len(covariance))) * beyond[0]
    count = min(max(int((beyond >= allowed).sum()), 2), VIRTUAL_COILS)
    strongest = strongest[:, :count]
    mixer, back = strongest.mH @ whitener, torch.linalg.pinv(whitener) @ strongest
    # Eigenvectors come with any phase, which must not leak into the image.
    phase = back.gather(0, back.abs().argmax(0, keepdim=True)).sgn()
    return mixer * phase.T, back * phase.conj()


def mixer_for_maps(covariance: Tensor, maps: Tensor, snr: float) -> Tensor:
    """The matrix of :func:`find_mixer`, where maps ``[S, N, H, W]`` are known."""
    return find_mixer(covariance, maps.transpose(0, 1).flatten(1, 2), snr, False)[0]
