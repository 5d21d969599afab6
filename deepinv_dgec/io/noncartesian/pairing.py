"""Telling which axes of a bare array its trajectory describes, and what the others are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from deepinv_dgec.io.axes import MOST_COILS, check_axes, spellings, unclear
from deepinv_dgec.io.noncartesian.points import (
    radii,
    readings,
    readout_axis,
    shot_length,
)
from deepinv_dgec.io.stored import StoredArray
from deepinv_dgec.wording import option

#: Shots, samples, partitions, echoes, frames and averages.
_MOST_AXES = 6


def pair(
    array: StoredArray, trajectory: np.ndarray, axes: str | None
) -> tuple[np.ndarray, str]:
    r"""
    Lay a trajectory along the axes of its k-space.

    :param StoredArray array: the k-space.
    :param numpy.ndarray trajectory: as it was stored.
    :param str axes: the letters of ``array``, if known. ``x`` and ``y`` may stand for each other.
    :return: points that broadcast to ``[*array.shape, 2 or 3]``, and one letter per axis of ``array``, with ``x``
        for shots and ``y`` for samples.
    """
    letters = axes and check_axes(axes, array, traced=True)
    free = [
        axis
        for axis, n in enumerate(array.shape)
        if n > 1 and not (letters and letters[axis] in "cr")
    ]
    # With three arms, two axes could hold the coordinates, and only one of them gives a plane.
    for points, axis in sorted(readings(trajectory), key=lambda r: _is_solid(r[0])):
        laid = _laid(points, axis, array.shape, free)
        if letters:
            plane = [a for a, letter in enumerate(letters) if letter in "xy"]
            laid = [p for p in laid if all(p.shape[a] > 1 for a in plane)]
        if len(laid) > 1:
            remedy = (
                "give the trajectory an axis for each of the array's, of length 1 where it does not change"
                if letters
                else f"name the axes with {option('axes')}, with x and y for shots and samples"
            )
            raise ValueError(
                f"a trajectory of {_size(trajectory)} fits its array of {array} in several ways; {remedy}"
            )
        if laid:
            points = _without_repeats(laid[0])
            return points, _ordered(letters or _guess(array, points), points)
    raise ValueError(
        f"a trajectory of {_size(trajectory)} does not fit its array of {array}; it needs 2 or "
        "3 coordinates, or a complex number, for each sample of each shot"
    )


def _size(array: np.ndarray) -> str:
    return "x".join(map(str, array.shape))


def _is_solid(points: np.ndarray) -> bool:
    """Whether the third coordinate travels along with the samples."""
    if points.shape[-1] < 3 or points.ndim < 2:
        return False
    return bool(np.ptp(points[..., 2], readout_axis(points)).any())


def _laid(
    points: np.ndarray, axis: int | None, shape: Sequence[int], free: list[int]
) -> list[np.ndarray]:
    """The ways in which ``points``, whose coordinates came from ``axis``, can lie along the ``free`` axes."""
    *own, width = points.shape
    # BART keeps the coordinates on an axis that its k-space lacks, and drops trailing axes.
    aligned = [own, *([[1, *own, *[1] * (len(shape) - len(own) - 1)]] * (axis == 0))]
    for lengths in aligned:
        if len(lengths) == len(shape) and all(
            n == 1 or (n == shape[a] and a in free) for a, n in enumerate(lengths)
        ):
            return [points.reshape(*lengths, width)]
    for form in _forms(points.reshape(*(n for n in own if n > 1), width)):
        places = ([a for a in free if shape[a] == n] for n in form.shape[:-1])
        matches = [m for m in product(*places) if len(set(m)) == len(m)]
        if matches := [m for m in matches if list(m) == sorted(m)] or matches:
            return [
                form.transpose(*np.argsort(match), -1).reshape(
                    *(n if a in match else 1 for a, n in enumerate(shape)), width
                )
                for match in matches
            ]
    return []


def _forms(points: np.ndarray) -> Iterator[np.ndarray]:
    """The points as they are, and then as a flat list or as shots, whichever they are not."""
    width = points.shape[-1]
    if 1 < points.ndim <= _MOST_AXES + 1:
        yield points
    if points.ndim == 2 and (length := shot_length(points)) < len(points):
        yield points.reshape(-1, length, width)
    if points.ndim == 3:
        yield np.moveaxis(points, readout_axis(points), 1).reshape(-1, width)


def _without_repeats(points: np.ndarray) -> np.ndarray:
    """Keep one entry of each axis along which nothing changes, such as that of the coils."""
    for axis in range(points.ndim - 1):
        if not np.ptp(points, axis).any():
            points = points.take([0], axis)
    return points


def _guess(array: StoredArray, points: np.ndarray) -> str:
    """One letter per axis, or a refusal that names the candidates."""
    long = [axis for axis, n in enumerate(array.shape) if n > 1]
    reach = radii(points).max()
    moving = [a for a in long if np.ptp(points[..., :2], a).max() > 1e-4 * reach]
    known = {a: "z" for a in long if points.shape[a] > 1 and a not in moving}
    samples = readout_axis(points)
    # Python puts the shots just before the samples, MATLAB and BART just after.
    shots = sorted(set(moving) - {samples}, key=lambda a: (abs(a - samples), -a))
    line = np.moveaxis(points, samples, -2)[(0,) * (points.ndim - 2)]
    # In [frames, coils, n], each frame is a flat list of its shots.
    flat = shots and abs(shots[0] - samples) > 1 and shot_length(line) < len(line)
    known |= {samples: "y"} | dict.fromkeys(shots, "t")
    known |= dict.fromkeys([] if flat else shots[:1], "x")
    others = [axis for axis in long if axis not in known]
    if not array.is_complex:
        if len(parts := [a for a in others if array.shape[a] == 2]) != 1:
            raise ValueError(
                f"its array of {array} is real, and k-space is complex; mark its real and "
                f"imaginary parts as r in {option('axes')}"
            )
        known[parts[0]] = "r"
        others.remove(parts[0])
    slices_first = len(others) == 2 and others[1] < min(moving, default=0)
    crowded = math.prod(array.shape[a] for a in others[-1:]) > MOST_COILS
    if (len(others) > 1 and not slices_first) or crowded:
        raise unclear(
            array, "may have its coils on several axes", spellings(long, known)
        )
    known |= dict(zip(reversed(others), "cs", strict=False))
    return "".join(known.get(axis, "_") for axis in range(len(array.shape)))


def _ordered(letters: str, points: np.ndarray) -> str:
    """The letters with ``y`` on the samples. Averages with trajectories of their own are further shots."""
    samples = readout_axis(points)
    if letters[samples] not in "xy":
        raise ValueError(
            f"its trajectory does not run along x or y; correct {option('axes')}"
        )
    return "".join(
        "y"
        if axis == samples
        else "x"
        if letter == "y" or (letter == "a" and points.shape[axis] > 1)
        else letter
        for axis, letter in enumerate(letters)
    )
