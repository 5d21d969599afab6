"""Making a scan of a bare array, whose file says little about it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from deepinv_dgec.io import domain
from deepinv_dgec.io.axes import check_axes, check_coils, guess_axes
from deepinv_dgec.io.limits import MAX_SCAN, check_size
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.stored import StoredArray, choose, listing
from deepinv_dgec.io.volumes import split_readout


@dataclass(frozen=True)
class Layout:
    r"""
    What the user says about an array. Whatever is left out is inferred, where it is clear.

    :param str variable: the array's name in its file.
    :param str axes: one letter per axis: ``x`` and ``y`` for rows and columns, ``z`` for the
        partitions of 3-D k-space (``x`` is then the readout), ``c`` coils, ``s`` slices,
        ``t`` echoes or repetitions, ``a`` averages, ``r`` real and imaginary parts. Axes of
        length 1 may be left out.
    :param str domain: ``"kspace"``, ``"corner"`` for k-space with DC in the corner, or
        ``"image"`` for complex coil images.
    """

    variable: str | None = None
    axes: str | None = None
    domain: str | None = None


def find_kspace(arrays: Mapping[str, StoredArray], variable: str | None) -> str:
    """The name of the array that holds k-space."""
    if variable is not None and set(arrays) != {""}:
        if (name := variable.replace(".", "/")) in arrays or (
            name := variable
        ) in arrays:
            return name
        raise ValueError(
            f"has no '{variable}', but {listing(arrays)}; correct --variable"
        )
    large = {n: a for n, a in arrays.items() if sum(d >= 8 for d in a.shape) >= 2}
    if not large:
        raise ValueError(
            f"{listing(arrays)}; k-space needs two axes of 8 samples or more"
        )
    paired = {n: a for n, a in large.items() if a.is_complex or 2 in a.shape}
    usual = ("kspace", "ksp", "kdata", "kspacedata")
    return choose(paired or large, usual, "name the k-space with --variable")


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
    # A volume is read by partition, and cut along its readout further down.
    outer = "z" if "z" in axes else "s"

    def lengths(letter: str) -> list[int]:
        return [n for n, a in zip(array.shape, axes, strict=True) if a == letter]

    shape = tuple(math.prod(lengths(letter)) for letter in f"{outer}tcxy")

    def read(index: int) -> np.ndarray:
        position = iter(np.unravel_index(index, lengths(outer) or 1))
        part = array[
            tuple(int(next(position)) if a == outer else slice(None) for a in axes)
        ]
        return _arrange(part, axes.replace(outer, ""), shape[1:])

    scan = RawScan(format, shape, read)
    if layout.axes is None:
        check_coils(read(shape[0] // 2)[0], given, array)
        scan.notes.append(f"took {array} as --axes {given}")
    domain.to_centred_kspace(scan, layout.domain, volume=outer == "z")
    return split_readout(scan, stack) if outer == "z" else scan


def _arrange(part: np.ndarray, axes: str, shape: tuple[int, ...]) -> np.ndarray:
    """Bring one slice into the order ``[frames, coils, H, W]``."""
    order = sorted(range(len(axes)), key=lambda axis: "_sratcxy".index(axes[axis]))
    part = part.transpose(order).reshape(2 if "r" in axes else 1, -1, *shape)
    if not np.isfinite(part).all():
        raise ValueError(
            "holds NaN or infinite samples; set unmeasured samples to zero"
        )
    repeats = part[0] + np.complex64(1j) * part[1] if "r" in axes else part[0]
    kspace = repeats[0] if len(repeats) == 1 else _average(repeats.astype(complex))
    return np.ascontiguousarray(kspace, np.complex64)


def _average(repeats: np.ndarray) -> np.ndarray:
    """Average ``[averages, frames, coils, H, W]``, which need not all hold the same samples."""
    for other in repeats[1:]:
        overlap = np.vdot(repeats[0], other)
        alike = abs(overlap) > 0.3 * np.linalg.norm(repeats[0]) * np.linalg.norm(other)
        if alike and abs(np.angle(overlap)) > np.pi / 4:
            raise ValueError(
                "its averages differ in phase, and would cancel; keep them apart with t "
                "in place of a in --axes"
            )
    counts = np.count_nonzero(repeats.any(axis=2, keepdims=True), axis=0)
    return repeats.sum(axis=0) / np.maximum(counts, 1)
