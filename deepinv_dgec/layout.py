"""How arrays are laid out. Files and function arguments share these rules, which need no torch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

#: Most samples in one 2-D slice, over all of its coils.
MAX_SLICE = 2**28
#: The axes of masks that differ per frame, as Python and MATLAB order them.
_FRAME_ORDERS = ("txy", "xyt", "stxy", "tcxy", "xyst", "xyct", "stcxy", "xycst")


def spread(profile: np.ndarray) -> float:
    """The number of positions that a profile of energies effectively covers."""
    return (
        float(1 / np.square(profile / profile.sum()).sum()) if profile.any() else np.inf
    )


def energy_profile(x: np.ndarray, axis: int) -> np.ndarray:
    """The energy of a non-zero ``[N, H, W]`` along axis -2 or -1."""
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
    if magnitude.std() < 0.02 * magnitude.mean():
        return "flat"
    other = np.fft.fft2(np.fft.ifftshift(x, (-2, -1)))
    lead = _likeness(x) - _likeness(other)
    found: Literal["kspace", "image"] = "kspace" if lead.sum() > 0 else "image"
    image, lead = (other, lead) if found == "kspace" else (x, -lead)
    # Radial and spiral data, and data transformed along one axis, lead along one axis only.
    if lead.min() > lead.max() / 5 and lead.mean() > 0.2:
        return found
    return found if lead.min() > -0.1 and _is_dimmed_image(image) else None


def _is_dimmed_image(x: np.ndarray) -> bool:
    """Whether ``[N, H, W]`` is clearly an image once its brightest tenth, such as a marker, is dimmed."""
    magnitude = np.hypot.reduce(np.abs(x), axis=0)
    cap = np.quantile(magnitude[magnitude > 0], 0.9)
    x = x * (cap / np.maximum(magnitude, cap))
    return bool((_likeness(np.fft.fft2(x)) - _likeness(x)).min() > 0.4)


def _likeness(x: np.ndarray) -> np.ndarray:
    """How much ``[N, H, W]`` is like k-space, per axis.

    K-space falls with every doubling of the distance from its peak. An image falls in a
    step or two, and the cap on each step keeps a bright marker from counting for more.
    """
    falls, placed = [], []
    for axis in (-2, -1):
        level = np.sqrt(energy_profile(x, axis))
        n, peak = len(level), level.argmax()
        distance = abs((np.arange(n) - peak + n // 2) % n - n // 2)
        sampled = level > 1e-5 * level.mean()
        level, octave = level[sampled], np.frexp(distance[sampled])[1]
        medians = [np.median(level[octave == o]) for o in np.unique(octave)]
        steps = np.clip(-np.diff(np.log2(medians)), 0, 0.8)
        falls.append(steps.sum() / max(len(steps), 1))
        placed.append(not 0.07 <= abs(peak / n - 0.5) <= 0.43)
    # Its peak also lies in the centre or at an end, and an image's anywhere. But across a
    # thin slab the image peaks in the centre too, so there the other axis must agree.
    thin = np.less(x.shape[-2:], 24)
    return np.array(falls) + 0.17 * np.where(thin, all(placed), placed)


def shifted_axes(kspace: np.ndarray) -> tuple[int, ...]:
    """The axes of ``[N, H, W]``, of -2 and -1, that have their peak at an end."""
    return tuple(
        axis
        for axis in (-2, -1)
        if abs(energy_profile(kspace, axis).argmax() / kspace.shape[axis] - 0.5) > 0.4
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


def fit_frame_masks(mask: np.ndarray, shape: Sequence[int], name: str) -> np.ndarray:
    """``[slices or 1, frames or 1, H or 1, W or 1]`` of a mask for ``(slices, frames, coils, H, W)``."""
    slices, frames, coils, height, width = shape
    lengths = dict(zip("stcxy", shape, strict=True))
    readings = []
    with suppress(ValueError):
        readings.append(fit_mask(mask, (slices, coils, height, width), name)[:, None])
    for axes in _FRAME_ORDERS:
        if len(axes) == mask.ndim and all(
            n in (1, lengths[a]) for a, n in zip(axes, mask.shape, strict=True)
        ):
            absent = "".join(a for a in lengths if a not in axes)
            full = mask[(..., *[None] * len(absent))]
            full = full.transpose([(axes + absent).index(a) for a in lengths])
            if (full == full[:, :, :1]).all():
                readings.append(full[:, :, 0])
    sizes = (slices, frames, height, width)
    if not readings:
        raise ValueError(
            f"{name} of shape {mask.shape} does not fit; give it as ({width},), "
            f"({height}, {width}), {(slices, height, width)} or, per frame, {sizes}, the "
            "same for every coil"
        )
    first, *others = readings
    if mask.ndim == 3 and any(
        o.shape[2:] == first.shape[2:] and (o != first).any() for o in others
    ):
        raise ValueError(
            f"{name} of shape {mask.shape} may be per slice or per frame; give it as "
            f"{(slices, 1, height, width)} or {(1, frames, height, width)}"
        )
    return first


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
