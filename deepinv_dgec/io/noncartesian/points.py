"""What the points of a trajectory say about themselves, whatever their units."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from deepinv_dgec.io.encoding import unsupported
from deepinv_dgec.io.errors import doubt
from deepinv_dgec.wording import option

#: The share of the trajectory's reach by which a measured 2-D trajectory may stray from its plane.
_STRAY = 0.005
#: The fewest samples that a flat list is cut into.
_SHORTEST_SHOT = 16
#: Along this share of a readout at least, its samples lie within this many cycles per field of view of each other.
_SLOW, _STEP = 0.05, 1.25


def readings(array: np.ndarray) -> Iterator[tuple[np.ndarray, int | None]]:
    """Each way to read an array as points ``[..., 2 or 3]``, the usual first, with the axis that held the coordinates."""
    check_finite(array)
    if np.iscomplexobj(array) and array.imag.any():
        yield np.stack([array.real, array.imag], -1).astype(np.float32), None
        return
    long = [axis for axis, n in enumerate(array.shape) if n > 1]
    for axis in long[-1:] + long[:-1]:
        if array.shape[axis] in (2, 3):
            points = np.moveaxis(array.real, axis, -1).astype(np.float32)
            yield (points[..., [1, 2, 0]] if _height_first(points) else points), axis


def _height_first(points: np.ndarray) -> bool:
    """Whether the first of three coordinates counts a few partitions, as in sigpy. Weights are never negative."""
    if points.shape[-1] < 3 or points[..., 2].min() >= 0:
        return False
    return 4 * len(np.unique(points[..., 0])) < len(np.unique(points[..., 2]))


def check_finite(points: np.ndarray) -> None:
    """Refuse coordinates that are no numbers."""
    if not np.isfinite(points).all():
        raise ValueError(
            "its trajectory holds NaN or infinite coordinates; remove those, and their samples"
        )


def radii(points: np.ndarray) -> np.ndarray:
    """The distance of points ``[..., 2 or 3]`` from the centre, within their plane."""
    return np.hypot(points[..., 0], points[..., 1])


def readout_axis(points: np.ndarray) -> int:
    """The axis of ``[..., 2 or 3]`` that counts the samples of a shot, which travels from the centre to the edge."""
    radius = radii(points)
    return max(range(radius.ndim), key=lambda axis: np.ptp(radius, axis).mean())


def are_readouts(points: np.ndarray) -> bool:
    """Whether ``[..., samples, 2]``, in cycles per field of view, follow each other as closely as a scanner's do."""
    steps = radii(np.diff(points, axis=-2))
    return bool(steps.size and np.quantile(steps, _SLOW) <= _STEP)


def shot_length(points: np.ndarray) -> int:
    """The samples per shot in a flat list ``[n, 2 or 3]``, which jumps between shots. All of them if that is unclear."""
    steps = radii(np.diff(points, axis=0))
    jumps = np.flatnonzero(steps > radii(points).max() / 4) + 1
    length = math.gcd(len(points), *jumps.tolist())
    return length if length >= _SHORTEST_SHOT else len(points)


def shot_order(points: np.ndarray) -> np.ndarray:
    """The indices ``[shots, samples]`` into a flat list, which may also take one sample from each shot in turn."""
    indices, length = np.arange(len(points)), shot_length(points)
    if length < len(points):
        return indices.reshape(-1, length)
    counts = [n for n in range(1, length // _SHORTEST_SHOT + 1) if length % n == 0]
    shots = min(counts, key=lambda n: radii(points[n:] - points[:-n]).mean(), default=1)
    return indices.reshape(-1, shots).T


def is_grid(points: np.ndarray) -> bool:
    """Whether each coordinate of ``[..., 2 or 3]`` changes along one axis only, as in Cartesian k-space."""
    spans = [np.ptp(points, axis) for axis in range(points.ndim - 1)]
    changes = np.array([s.reshape(-1, s.shape[-1]).max(0) for s in spans])
    changes = changes > 1e-4 * np.abs(points).max()
    return bool(changes.sum(0).max() == changes.sum(1).max() == 1)


def heights(lowest: np.ndarray, highest: np.ndarray, reach: float) -> np.ndarray | None:
    """The third coordinate of each shot, given its extremes. ``None`` if shots leave their planes."""
    if max(-lowest.min(), highest.max()) <= _STRAY * reach and (lowest < highest).any():
        return np.zeros_like(lowest)
    return lowest if (highest - lowest).max() <= 1e-5 * reach else None


def three_dimensional(why: str) -> ValueError:
    """The refusal of what cannot be cut into slices."""
    return ValueError(
        f"{why}, and 3-D trajectories are not supported, except for stacks that repeat one "
        "2-D trajectory; reconstruct it with another tool, such as BART"
    )


def is_scrambled(samples: np.ndarray, points: np.ndarray) -> bool:
    """Whether non-zero ``[coils, n]`` has bright samples, but not where ``[n, 2]`` lies nearest the centre."""
    energy = np.square(np.abs(samples) / np.abs(samples).max()).sum(axis=0)
    bright = np.sum(energy >= max(np.quantile(energy, 0.99), 10 * np.median(energy)))
    central = energy[np.argsort(radii(points))[:bright]]
    return bool(bright >= 8 and np.median(central) < np.quantile(energy, 0.75))


def check_image(kspace: np.ndarray, points: np.ndarray, force: bool) -> None:
    """Refuse EPI, and k-space ``[coils, shots, samples]`` that was not measured at ``[shots, samples, 2]``."""
    if not np.isfinite(kspace).all():
        raise ValueError("holds NaN or infinite samples; convert or copy it again")
    held = np.asarray(kspace.any(axis=0))
    steps = np.diff(points[..., 0] + 1j * points[..., 1])[held[:, 1:] & held[:, :-1]]
    if not (steps := steps[steps != 0]).size:
        return
    steps /= np.abs(steps)
    if abs(np.mean(steps**2)) > 0.8 and abs(np.mean(steps)) < 0.5:
        raise unsupported("EPI (its trajectory runs to and fro along parallel lines)")
    if is_scrambled(kspace[:, held], points[held]):
        doubt(
            "its brightest samples are not those that the trajectory puts near the centre of "
            f"k-space, so {option('trajectory')} is another scan's or in another order",
            "the two belong together",
            force,
        )
