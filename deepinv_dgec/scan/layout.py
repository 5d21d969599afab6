"""Recognise arrays that are not centred k-space with the coils first."""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.tensors import fft2c, power

# Half the energy of k-space lies within a few percent of DC; that of an image does not.
_COMPACT = 0.1


def _spread(profile: Tensor) -> float:
    """Distance from the middle that holds half of the energy: 0 to 1, and 0.5 if flat."""
    size = len(profile)
    distance, order = (
        (torch.arange(size, device=profile.device) - size // 2).abs().sort()
    )
    inside = profile[order].cumsum(0) < profile.sum() / 2
    return float(distance[inside.sum()]) / (size / 2)


def _spreads(energy: Tensor) -> list[tuple[float, float]]:
    """For each of the last two axes, the spread around its middle and around its ends."""
    profiles = energy.sum((0, 2)), energy.sum((0, 1))
    return [(_spread(p), _spread(torch.fft.fftshift(p))) for p in profiles]


def check_layout(kspace: Tensor) -> None:
    """Refuse a non-zero ``[N, H, W]`` slice that is clearly laid out in another way."""
    coils, height, width = kspace.shape
    kspace = kspace / kspace.abs().max()
    energy = power(kspace)
    if min(height, width) < 8 or (
        coils >= 32
        and (coils > 4 * width or _spread(energy.sum((1, 2))) < _COMPACT / 2)
    ):
        raise ValueError(
            f"A slice of shape {coils}x{height}x{width} does not look like [coils, H, W]. "
            "If the coils are last, pass numpy.moveaxis(kspace, -1, -3); if this is 3-D "
            "k-space, transform it along the readout first."
        )
    spreads = _spreads(energy)
    if all(middle < _COMPACT for middle, _ in spreads):
        return
    transformed = [min(pair) for pair in _spreads(power(fft2c(kspace)))]
    # The k-space of a single point is flat, and its transform is as compact as can be.
    flat = energy.sum(0)[energy.sum(0) > 0].std() < 0.2 * energy.sum(0).mean()
    if not flat and all(
        other < _COMPACT and min(pair) > max(2 * other, _COMPACT)
        for other, pair in zip(transformed, spreads, strict=True)
    ):
        raise ValueError(
            "The array looks like coil images, not k-space. Pass its centred Fourier "
            "transform, deepinv_dgec.tensors.fft2c(images)."
        )
    axes = tuple(
        axis
        for axis, (middle, ends) in zip((-2, -1), spreads, strict=True)
        if ends < middle / 3
    )
    if axes:
        raise ValueError(
            "The k-space has its peak in the corner or on an edge, not in the centre. "
            f"Pass numpy.fft.fftshift(kspace, axes={axes})."
        )
