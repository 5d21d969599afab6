"""From a model's images, one per set of maps, to the user's image."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.scan.grids import resample, resize_kspace
from deepinv_dgec.scan.posing import Coiled
from deepinv_dgec.tensors import box_mean, fft2c, ifft2c, power
from deepinv_dgec.wording import option

#: Side of the window over which the residual's energy is averaged.
WINDOW = 9
#: The residual counts as signal where its energy is this many times that of the noise.
MARGIN = 1.5
#: Some flaws of estimated maps leave no residual, so no evidence shows them. The squared error gets this factor,
#: and the error is never below this share of the image.
MAP_CAUTION, MAP_ACCURACY = 1.3, 1e-3
#: The largest share of the signal's energy that given maps may leave unexplained.
MOST_MISSED = 0.3


def require_fit(scan: Coiled, images: Tensor) -> None:
    """Refuse the caller's maps if the best images ``[S,H,W]`` for them leave much of the data unexplained."""
    residual = scan.residual((scan.maps * images[:, None]).sum(0))
    # Blurring removes most of the noise, so that a slice of nothing else passes even if its level was understated.
    blurred = box_mean(torch.cat([residual.real, residual.imag]), 5)
    missed = blurred.square().sum() - scan.pixel_noise() * residual.numel()
    if (share := float(missed / power(scan.zero_filled()).sum())) > MOST_MISSED:
        raise ValueError(
            f"With the given coil maps, at least {min(share, 1):.0%} of the signal stays unexplained. Check that they "
            f"belong to this scan, cover the anatomy and are not transposed, or leave out {option('coil_maps')}."
        )


def combine_sets(images: Tensor) -> Tensor:
    """The magnitude of all sets ``[S,H,W]``, with the phase of the first."""
    if len(images) == 1:
        return images[0]
    return torch.polar(root_sum_of_squares(images), images[0].angle())


def finish(
    scan: Coiled, images: Tensor, error: Tensor, size: Sequence[int], refill: bool
) -> tuple[Tensor, Tensor]:
    """
    Add what the maps cannot model to a model's images, and return the image and its error on a grid of ``size``.

    :param Coiled scan: the slice in the scanner's coils, with orthonormal maps, and in units near one.
    :param torch.Tensor images: ``[S,H,W]``.
    :param torch.Tensor error: their rms error, ``[H,W]``.
    :param bool refill: add all of the residual, noise included.
    """
    coils = (scan.maps * images[:, None]).sum(0)
    residual, noise = scan.residual(coils), scan.pixel_noise()
    share = torch.ones_like(error) if refill else _signal_share(residual, noise)
    # In a root-sum-of-squares, the other coils' noise brightens dark pixels.
    energy, kept = power(images).sum(0), share.square() * noise
    bias = (energy + (len(coils) - len(images)) * kept).sqrt() - energy.sqrt()
    variance = error.square()
    # Maps from a trajectory are fitted to the samples themselves, and need no such margin.
    if len(coils) > 1 and scan.trajectory is None:
        variance = MAP_CAUTION * variance + MAP_ACCURACY**2 * energy
    error = (variance + kept + bias.square()).sqrt()
    coils = coils + share * residual
    maps = scan.maps[0]
    if error.shape != tuple(size):
        gain = math.sqrt(error.numel() / math.prod(size))
        error = (error.square() + _unresolved(images, size)).sqrt()
        coils = ifft2c(resize_kspace(fft2c(coils), size))
        maps, error = resample(maps, size), resample(error, size) * gain
    phase = (maps.conj() * coils).sum(0).angle()
    return torch.polar(power(coils).sum(0).sqrt(), phase), error


def _unresolved(images: Tensor, size: Sequence[int]) -> Tensor:
    """The squared detail per pixel that lies in the zero padding, if the spectrum goes on falling as that of edges does."""
    kspace, gains = torch.fft.fft2(images), []
    for count, full in zip(images.shape[1:], size, strict=True):
        outer = torch.fft.fftfreq(count, device=images.device).abs() > 0.375
        # With a power of 1 / k^2, the band from K to infinity holds three times that from 3K/4 to K.
        gains.append(outer * 3 * (1 - count / full))
    detail = torch.fft.ifft2(kspace * (gains[0][:, None] + gains[1]).sqrt())
    return box_mean(power(detail).sum(0, keepdim=True), 3)[0]


def _signal_share(residual: Tensor, noise: Tensor) -> Tensor:
    """A Wiener gain for each pixel of the coils' residual images: near 1 where they stand above the noise."""
    energy = box_mean(power(residual).mean(0, keepdim=True), WINDOW)[0]
    return (1 - MARGIN * noise / energy.clamp_min(1e-30)).clamp_min(0)
