"""How arrays are laid out. Files and function arguments share these rules, which need no torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

#: Most samples in one 2-D slice, over all of its coils.
MAX_SLICE = 2**28


def spread(profile: np.ndarray) -> float:
    """The number of positions that a profile of energies effectively covers."""
    return (
        float(1 / np.square(profile / profile.sum()).sum()) if profile.any() else np.inf
    )


def _profile(x: np.ndarray, axis: int) -> np.ndarray:
    """The energy of ``[N, H, W]`` along axis -2 or -1."""
    return np.square(np.abs(x) / np.abs(x).max()).sum(axis=(0, -3 - axis), dtype=float)


def peaks_in_middle(profile: np.ndarray) -> bool:
    """Whether a profile of energies gathers in its middle, as along an axis of k-space."""
    n = len(profile)
    central = abs(profile.argmax() - n // 2) <= max(n // 16, 1)
    return bool(n >= 6 and central and spread(profile) < max(n / 6, 2))


def find_domain(x: np.ndarray) -> Literal["kspace", "image", "flat"] | None:
    """What a non-zero ``[N, H, W]`` clearly holds. ``"flat"`` is the k-space of a point."""
    x = x / np.abs(x).max()
    magnitude = np.hypot.reduce(np.abs(x), axis=0)
    magnitude = magnitude[magnitude.any(axis=1)][:, magnitude.any(axis=0)]
    if magnitude.std() < 0.05 * magnitude.mean():
        return "flat"
    # Energy is packed into a few samples of k-space, and spread over an image.
    ratios = np.array(
        [
            spread(_profile(np.fft.ifft(x, axis=axis), axis))
            / spread(_profile(x, axis))
            for axis in (-2, -1)
        ]
    )
    if (ratios < 0.5).all():
        return "image"
    return None if (ratios < 0.5).any() or ratios.prod() < 1.5 else "kspace"


def shifted_axes(kspace: np.ndarray) -> tuple[int, ...]:
    """The axes of ``[N, H, W]``, of -2 and -1, that have their peak at an end."""
    return tuple(
        axis
        for axis in (-2, -1)
        if abs(_profile(kspace, axis).argmax() / kspace.shape[axis] - 0.5) > 0.4
    )


def fit_mask(mask: Any, shape: Sequence[int], name: str) -> Any:
    """A view ``[slices or 1, H or 1, W or 1]`` of a mask, array or tensor, for ``(slices, coils, H, W)``."""
    slices, coils, height, width = shape
    given = tuple(mask.shape)
    mask = mask[(None,) * max(3 - mask.ndim, 0)]
    if slices == 1 and mask.shape[:-2] == (coils,):
        mask = mask[None]
    # deepinv and BART repeat a mask over channels and coils.
    while mask.ndim > 3 and (mask == mask[:, :1]).all():
        mask = mask[:, 0]
    if mask.shape == (1, width, 1) and width != height:  # A column, as in MATLAB.
        mask = mask.swapaxes(1, 2)
    sizes = (slices, height, width)
    if mask.ndim > 3 or any(
        n not in (1, m) for n, m in zip(mask.shape, sizes, strict=True)
    ):
        raise ValueError(
            f"{name} of shape {given} does not fit; give it as ({width},), ({height}, 1), "
            f"({height}, {width}) or {sizes}, the same for every coil"
        )
    return mask


def fit_maps(maps: Any, shape: Sequence[int], name: str) -> Any:
    """A view ``[slices or 1, sets, coils, H, W]`` of coil maps for ``(slices, coils, H, W)``."""
    given, wanted = tuple(maps.shape), tuple(shape[1:])
    if given[-3:] != wanted and maps.squeeze().shape == (*wanted[1:], wanted[0]):
        maps = maps.squeeze().swapaxes(0, 2).swapaxes(1, 2)
    maps = maps[(None,) * max(4 - maps.ndim, 0)]
    maps = maps[:, None] if maps.ndim == 4 else maps
    if maps.shape[2:] != wanted or len(maps) not in (1, shape[0]):
        raise ValueError(
            f"{name} of shape {given} do not fit; give them as {tuple(shape)}, for slices, "
            "coils, rows and columns, with any sets after the slices"
        )
    return maps
