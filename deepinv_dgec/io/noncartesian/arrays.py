"""Making a scan of a bare array and its trajectory."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import numpy as np

from deepinv_dgec.io.arrays import Layout, by_slice
from deepinv_dgec.io.axes import are_alike, spellings, unclear
from deepinv_dgec.io.errors import doubt
from deepinv_dgec.io.limits import MAX_SCAN, check_total
from deepinv_dgec.io.noncartesian.pairing import pair
from deepinv_dgec.io.noncartesian.points import (
    are_readouts,
    check_image,
    heights,
    radii,
    shot_order,
    three_dimensional,
)
from deepinv_dgec.io.noncartesian.stacks import number_heights, split_partitions
from deepinv_dgec.io.noncartesian.units import Tracing, find_scaling
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.stored import StoredArray
from deepinv_dgec.layout import peaks_in_middle
from deepinv_dgec.wording import option

#: The share of a frame's samples, nearest the centre, by which a guess of the axes is checked.
_CENTRE = 0.005


def to_traced_scan(
    format: str,
    array: StoredArray,
    layout: Layout,
    tracing: Tracing,
    stack: ExitStack,
    stated: bool,
) -> RawScan:
    r"""
    Arrange an array as a non-Cartesian scan.

    :param str format: the file's format, for people.
    :param StoredArray array: the k-space.
    :param Layout layout: what is known about the array.
    :param Tracing tracing: its trajectory.
    :param contextlib.ExitStack stack: closes what the scan keeps open.
    :param bool stated: the axes of ``layout`` are the user's, and not just the format's habit.
    """
    assert tracing.trajectory is not None
    check_total(math.prod(array.shape), MAX_SCAN, "samples")
    if layout.domain not in (None, "kspace"):
        raise ValueError(f"with a trajectory it holds k-space; omit {option('domain')}")
    laid, axes = pair(array, tracing.trajectory, layout.axes)
    shape, echoes, read = by_slice(array, axes, layout)
    points = _by_slice(laid, axes, array.shape)
    flat = shape[3] == 1
    shots = (..., 0, shot_order(points[0, 0, 0])) if flat else (...,)
    points = points[(*shots, slice(None))]
    shape = (*shape[:3], *points.shape[2:4])
    scaling = find_scaling(points[..., :2], tracing)
    planar = points[..., :2] * scaling.factors
    scan = RawScan(
        format,
        shape,
        lambda index: read(index)[shots],
        image_size=scaling.size,
        read_trajectory=lambda index: planar[index % len(planar)],
    )
    scan.split_frames(echoes)
    if not layout.axes:
        scan.notes.append(f"took {array} as {option('axes', _spelt(axes))}")
    scan.notes += scaling.notes
    places = _places(points, "z" in axes, shape[0], layout.force)
    middle = shape[0] // 2
    if places is not None and "z" in axes:
        middle = int(np.abs(places[:, 0]).argmin())
    kspace, frames = scan.read(middle), planar[middle % len(planar)]
    # Of a stack whose shots hold all partitions, only the central one need be bright near its centre.
    central: np.ndarray | slice = slice(None)
    if places is not None and "z" not in axes:
        central = np.abs(places[0]) == np.abs(places[0]).min()
    check_image(kspace[0][:, central], frames[0][central], layout.force)
    if tracing.shape is None and not tracing.units and not are_readouts(planar):
        raise ValueError(
            "the samples of its trajectory lie too far apart for cycles per field of view; for other "
            f"units, such as cycles per metre, pass {option('shape')} and {option('trajectory_units', 'edge')}, "
            f"and otherwise {option('trajectory_units', 'fov')}"
        )
    if not stated:
        _check_guess(scan, kspace, frames, array, axes, guessed=not layout.axes)
    if places is None:
        return scan
    if "z" in axes:
        return split_partitions(scan, places[:, 0], stack)
    return split_partitions(_by_partition(scan, places[0]), np.unique(places), stack)


def _spelt(axes: str) -> str:
    return axes.replace("_", "")


def _by_slice(points: np.ndarray, axes: str, shape: tuple[int, ...]) -> np.ndarray:
    """Points along the array's axes, as ``[slices or 1, frames or 1, shots, samples, 2 or 3]``."""
    order, lengths, full = [], [], list(points.shape)
    for letters in ("zs", "et", "x", "y"):
        group = [a for letter in letters for a in range(len(axes)) if axes[a] == letter]
        if letters in "xy" or any(points.shape[a] > 1 for a in group):
            for axis in group:
                full[axis] = shape[axis]
        order += group
        lengths.append(math.prod(full[a] for a in group))
    points = np.moveaxis(np.broadcast_to(points, full), order, range(len(order)))
    return points.reshape(*lengths, full[-1])


def _places(
    points: np.ndarray, by_axis: bool, count: int, force: bool
) -> np.ndarray | None:
    """For a stack, where each shot lies across the slab: ``[partitions or 1, shots or 1]``."""
    levels = np.zeros((1, 1, 1))
    if points.shape[-1] > 2:
        third, reach = points[..., 2], float(radii(points).max())
        if (found := heights(third.min(-1), third.max(-1), reach)) is None:
            raise three_dimensional(
                "the third coordinate of its trajectory changes along the shots (leave it out if it holds weights)"
            )
        levels = found
    if not np.ptp(levels):
        return np.arange(count)[:, None] - count // 2 if by_axis else None
    places = number_heights(levels)
    if np.ptp(places, 1).any() or (np.ptp(places, 2).any() if by_axis else count > 1):
        raise three_dimensional(
            f"its planes change along an axis that is not z in {option('axes')}"
        )
    step = np.ptp(levels) / np.ptp(places)
    if step > 1.5 and abs(step - round(step)) < 1e-3:
        doubt(
            f"its planes lie {step:.0f} cycles apart, as in a stack that skips partitions",
            "the slab is that much thinner than the field of view",
            force,
        )
    return places[:, 0]


def _by_partition(scan: RawScan, places: np.ndarray) -> RawScan:
    """Sort the shots of a scan's only slice into partitions."""
    counts = np.unique(places, return_counts=True)[1]
    if np.ptp(counts):
        raise three_dimensional("its partitions differ in their numbers of shots")
    shots = np.argsort(places, kind="stable").reshape(len(counts), -1)
    read, trajectory = cache(scan.read), scan.read_trajectory
    assert trajectory is not None
    return replace(
        scan,
        shape=(len(shots), *scan.shape[1:3], shots.shape[1], scan.shape[4]),
        read=lambda index: read(0)[:, :, shots[index]],
        read_trajectory=lambda index: trajectory(0)[:, shots[index]],
    )


def _centre(kspace: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The samples ``[coils, n]`` of a frame that lie nearest the centre."""
    order = np.argsort(radii(points), axis=None)
    nearest = order[: max(int(_CENTRE * len(order)), 8)]
    return kspace.reshape(len(kspace), -1)[:, nearest].astype(complex)


def _check_guess(
    scan: RawScan,
    kspace: np.ndarray,
    points: np.ndarray,
    array: StoredArray,
    axes: str,
    guessed: bool,
) -> None:
    """Refuse axes that do not behave as their letters say, given one slice ``[frames, coils, shots, samples]``."""

    def refusal(why: str, letter: str, others: str) -> ValueError:
        return unclear(array, why, (_spelt(axes).replace(letter, o) for o in others))

    if "s" in axes and scan.read_trajectory:
        centres = (
            _centre(scan.read(i)[0], scan.read_trajectory(i)[0])
            for i in range(scan.shape[0])
        )
        if peaks_in_middle(np.array([np.vdot(c, c).real for c in centres])):
            raise refusal(
                "peaks along its slices, as a stack's partitions do", "s", "zs"
            )
    if not guessed or not kspace[0].any():
        return
    first, last = (_centre(kspace[f], points[f]) for f in (0, -1))
    partitions = peaks_in_middle(np.square(np.abs(first)).sum(axis=1))
    # Unweighted, the crowded centre would decide, and there coils may well be alike.
    evened = kspace[0] * np.sqrt(radii(points[0]) + 0.5)
    if partitions or are_alike(evened[evened.any(axis=(1, 2))]):
        long = _spelt(axes)
        known = {axis: letter for axis, letter in enumerate(long) if letter not in "cs"}
        choices = (
            spellings(range(len(long)), known) + [long.replace("c", "z")] * partitions
        )
        raise unclear(
            array, "may hold slices or frames where coils usually are", choices
        )
    # The frames of a slice share their coil maps, and so the coils' shares of the brightest samples.
    if "t" in axes and last.any():
        shares = [np.linalg.eigh(c @ c.conj().T)[1][:, -1] for c in (first, last)]
        if abs(np.vdot(*shares)) < 0.9:
            raise refusal("may hold slices where frames usually are", "t", "st")
