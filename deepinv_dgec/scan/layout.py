"""Refuse arrays that are not centred k-space with the coils first."""

from __future__ import annotations

import numpy as np

from deepinv_dgec.layout import find_domain, peaks_in_middle, shifted_axes


def _starts_with_kspace(x: np.ndarray) -> bool:
    """Whether the first axis is one of k-space, and not merely of a few strong coils."""
    first, last = (np.square(np.abs(x)).sum(axis=axes) for axes in ((1, 2), (0, 1)))
    core = first[abs(np.arange(len(x)) - len(x) // 2) < len(x) / 40]
    coils_last = peaks_in_middle(first) and not peaks_in_middle(last)
    return coils_last or core.sum() > first.sum() / 2


def require_centred_kspace(kspace: np.ndarray) -> None:
    """Refuse a non-zero ``[N, H, W]`` slice that is clearly laid out in another way."""
    coils, height, width = kspace.shape
    kspace = kspace / np.abs(kspace).max()
    domain = find_domain(kspace)
    if coils >= 32 and (coils > 4 * width or _starts_with_kspace(kspace)):
        problem = (
            f"A slice of shape {coils}x{height}x{width} does not look like [coils, H, W]. "
            "If the coils are last, pass numpy.moveaxis(kspace, -1, -3); if this is 3-D "
            'k-space, name its axes, as in axes="cxyz".'
        )
    elif domain == "image":
        problem = (
            "The array looks like coil images, not k-space. Pass its centred Fourier "
            "transform, deepinv_dgec.tensors.fft2c(images)."
        )
    elif domain == "kspace" and (axes := shifted_axes(kspace)):
        problem = (
            "The k-space has its peak in the corner or on an edge, not in the centre. "
            f"Pass numpy.fft.fftshift(kspace, axes={axes})."
        )
    else:
        return
    raise ValueError(f"{problem} If it is right as it is, pass check_layout=False.")
