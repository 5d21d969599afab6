"""Making a scan of a bare array, whose file says little about it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from deepinv_dgec.io.averages import merge_averages
from deepinv_dgec.io.axes import check_axes, check_coils, guess_axes
from deepinv_dgec.io.domain import to_centred_kspace
from deepinv_dgec.io.limits import MAX_SCAN, check_size
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.stored import StoredArray, choose, find_name, listing
from deepinv_dgec.io.volumes import split_readout
from deepinv_dgec.wording import option


@dataclass(frozen=True)
class Layout:
    r"""
    What is known about an array. Whatever is left out is inferred, where it is clear.

    :param str variable: the array's name in its file.
    :param str axes: one letter per axis: ``x`` and ``y`` for rows and columns, ``z`` for the
        partitions of 3-D k-space (``x`` is then the readout), ``c`` coils, ``s`` slices,
        ``t`` time frames, ``e`` echoes, ``a`` averages, ``r`` real and imaginary parts. Axes of
        length 1 may be left out.
    :param str domain: one of :data:`deepinv_dgec.io.domain.DOMAINS`.
    :param bool force: overrule a refusal where an honest file could look the same.
    :param bool published: the array is that of a known data set, and so is k-space unless
        it clearly is not.
    :param Callable read_calibration: see :class:`~deepinv_dgec.io.RawScan`.
    """

    variable: str | None = None
    axes: str | None = None
    domain: str | None = None
    force: bool = False
    published: bool = False
    read_calibration: Callable[[int], np.ndarray] | None = None


def find_kspace(
    arrays: Mapping[str, StoredArray], variable: str | None, traced: bool = False
) -> str:
    """The name of the array that holds k-space, which may be a flat list if it is ``traced``."""
    if variable is not None and set(arrays) != {""}:
        if name := find_name(arrays, variable):
            return name
        raise ValueError(
            f"has no '{variable}', but {listing(arrays)}; correct {option('variable')}"
        )
    least = {name: 3 if name == "kspace" else 8 for name in arrays}
    large = {
        n: a
        for n, a in arrays.items()
        if sum(d >= least[n] for d in a.shape) >= 2 - traced
    }
    if not large:
        raise ValueError(
            f"{listing(arrays)}; k-space needs two axes of 8 samples or more"
        )
    found = {n: a for n, a in large.items() if a.is_complex or 2 in a.shape} or large
    choices = " or ".join(option("variable", name) for name in found)
    usual = ("kspace", "ksp", "kdata", "kspacedata")
    return choose(found, usual, f"name the k-space with {choices}")


def to_scan(
    format: str, array: StoredArray, layout: Layout, stack: ExitStack
) -> RawScan:
    r"""
    Arrange an array as a scan.

    :param str format: the file's format, for people.
    :param StoredArray array: k-space or coil images.
    :param Layout layout: what is known about the array.
    :param contextlib.ExitStack stack: closes what the scan keeps open.
    """
    check_size(array.shape, MAX_SCAN, "an array")
    given = layout.axes or guess_axes(array)
    axes = check_axes(given, array)
    shape, echoes, read = by_slice(array, axes, layout)
    scan = RawScan(format, shape, read, read_calibration=layout.read_calibration)
    scan.split_frames(echoes)
    if layout.axes is None:
        scan.notes.append(f"took {array} as {option('axes', given)}")
    to_centred_kspace(scan, layout.domain, "z" in axes, layout.published)
    if layout.axes is None:
        check_coils(scan.read(shape[0] // 2)[0], given, array)
    return split_readout(scan, stack) if "z" in axes else scan


def by_slice(
    array: StoredArray, axes: str, layout: Layout
) -> tuple[tuple[int, ...], int, Callable[[int], np.ndarray]]:
    """A scan's shape, its number of echoes and its reader, given one letter per axis."""
    # A volume is read by partition, and cut into slices later.
    outer = "z" if "z" in axes else "s"
    apart = option("axes", axes.replace("_", "").replace("a", "t"))

    def lengths(letters: str) -> list[int]:
        return [n for n, a in zip(array.shape, axes, strict=True) if a in letters]

    shape = tuple(math.prod(lengths(letters)) for letters in (outer, "et", *"cxy"))

    def read(index: int) -> np.ndarray:
        position = iter(np.unravel_index(index, lengths(outer) or 1))
        part = array[
            tuple(int(next(position)) if a == outer else slice(None) for a in axes)
        ]
        averages = _arrange(part, axes.replace(outer, ""), shape[1:])
        if len(averages) == 1:
            return averages[0]
        calibration = layout.read_calibration and layout.read_calibration(index)
        remedy = "" if layout.published else f"; keep them apart with {apart}"
        return np.stack(
            [
                merge_averages(frame, layout.force, calibration, remedy=remedy)
                for frame in averages.swapaxes(0, 1)
            ]
        )

    return shape, math.prod(lengths("e")), read


def _arrange(part: np.ndarray, axes: str, shape: tuple[int, ...]) -> np.ndarray:
    """Bring one slice into the order ``[averages, frames, coils, H, W]``."""
    order = sorted(range(len(axes)), key=lambda axis: "_sraetcxy".index(axes[axis]))
    part = part.transpose(order).reshape(2 if "r" in axes else 1, -1, *shape)
    with np.errstate(over="ignore", invalid="ignore"):
        kspace = part[0] + np.complex64(1j) * part[1] if "r" in axes else part[0]
        kspace = np.ascontiguousarray(kspace, np.complex64)
    if not np.isfinite(kspace).all():
        raise ValueError(
            "holds NaN or infinite samples, or some above 3e38; set unmeasured samples "
            "to zero, and scale large ones down"
        )
    return kspace
