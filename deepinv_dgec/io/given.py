"""Masks and coil maps from files, arranged for a scan."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from deepinv_dgec.io import cfl
from deepinv_dgec.io.datasets import DATASETS
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.read import open_array
from deepinv_dgec.io.stored import StoredArray
from deepinv_dgec.layout import fit_frame_masks, fit_maps
from deepinv_dgec.wording import option

_MASKS = ("mask", "masks", "pattern")
_MAPS = ("maps", "coilmaps", "sens", "smaps", "mps", "csm")


def read_mask(path: str | os.PathLike[str], scan: RawScan) -> np.ndarray:
    r"""
    Read a sampling mask for a scan.

    :param str, os.PathLike path: the file, or ``file:array`` where it holds several masks.
    :param RawScan scan: the scan that it is for.
    :return: ``[slices or 1, frames or 1, H or 1, W or 1]``.
    """
    with ExitStack() as stack:
        mask = _open(path, "mask", _MASKS, scan, cfl.FRAMES, stack).load()
    small = any(d.small_masks for d in DATASETS if d.name == scan.format)
    if small and mask.ndim == 2:
        margins = np.maximum(np.subtract(scan.shape[-2:], mask.shape), 0)
        margins *= np.greater(mask.shape, 1)
        mask = np.pad(mask, [(n // 2, n - n // 2) for n in margins])
    return fit_frame_masks(mask, scan.shape, option("mask"))


@contextmanager
def open_maps(
    path: str | os.PathLike[str], scan: RawScan, indices: Sequence[int] | None = None
) -> Iterator[Callable[[int], np.ndarray]]:
    r"""
    Open coil maps for a scan, to be read one slice at a time.

    :param str, os.PathLike path: the file, or ``file:array`` where it holds several.
    :param RawScan scan: the scan that they are for.
    :param indices: the slices that will be read. The file may then hold just these.
    :return: a function from a slice's index to its maps ``[1, sets, coils, H, W]``.
    """
    (slices, _, coils), size = scan.shape[:3], scan.grid
    name = option("coil_maps")
    with ExitStack() as stack:
        maps = _open(path, "coil_maps", _MAPS, scan, [cfl.SETS], stack)
        if len(maps.shape) == 5 and maps.shape[:4] == (slices, *size, coils):
            maps = maps.arranged((0, 4, 3, 1, 2))  # SKM-TEA's order.
        held = list(range(slices))
        if len(maps.shape) == 5:  # As they are saved.
            if indices is not None and maps.shape[0] == len(indices):
                held = list(indices)
            if scan.image_size and maps.shape[3] == scan.image_size[0] < size[0]:
                size = (maps.shape[3], size[1])
        outline = np.broadcast_to(False, maps.shape)
        if len(fit_maps(outline, (len(held), coils, *size), name)) < len(held):
            raise ValueError(f"{name} hold one slice; give all {slices} of them")
        yield lambda index: fit_maps(
            maps.at(held.index(index))[None] if len(held) > 1 else maps.load(),
            (1, coils, *size),
            name,
        )


def _open(
    path: str | os.PathLike[str],
    keyword: str,
    names: Sequence[str],
    scan: RawScan,
    second: Sequence[int],
    stack: ExitStack,
) -> StoredArray:
    """The array. BART's is ``[slices, n, coils, H, W]``, with n from a dimension of ``second``."""
    try:
        format, array = open_array(path, names, stack)
    except ValueError as error:
        raise ValueError(f"{option(keyword)} {path}: {error}") from error
    if format != "BART":
        return array
    long = {d for d, n in enumerate(array.shape) if n > 1}
    across, rows, columns = scan.bart_dims
    if scan.read_trajectory and keyword == "mask":  # Like k-space: samples, then shots.
        across, rows, columns = 13, 2, 1
    elif 2 in long and 2 not in scan.bart_dims:
        rows, columns = 1, 2
    dims = (
        across,
        min(long & set(second), default=second[0]),
        cfl.COILS,
        rows,
        columns,
    )
    if not long <= set(dims):
        raise ValueError(
            f"{option(keyword)} {path} does not have the dimensions of the k-space"
        )
    return array.arranged(dims)
