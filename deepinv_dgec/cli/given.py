"""The slices, mask and coil maps that options name."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from deepinv_dgec.io import RawScan, read_array
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.read import locate
from deepinv_dgec.layout import fit_maps, fit_mask


def select_slices(text: str | None, count: int) -> list[int]:
    """The indices that a list such as ``1,4:8`` names, in ascending order."""
    indices, chosen = range(count), set[int]()
    try:
        for part in (":" if text is None else text).split(","):
            bounds = [int(n) if n.strip() else None for n in part.split(":")]
            chosen.update(
                indices[slice(*bounds)] if ":" in part else [indices[int(part)]]
            )
    except (ValueError, TypeError, IndexError):
        chosen = set()
    if not chosen:
        raise ValueError(
            f"--slices {text} does not fit slices 0 to {count - 1}; write it as 0, 0:10:2 or 1,4,9"
        )
    return sorted(chosen)


def read_mask(path: Path, scan: RawScan) -> np.ndarray:
    """A mask ``[slices or 1, H or 1, W or 1]``."""
    mask = _read(path, "--mask", ("mask", "pattern"), scan)
    return fit_mask(mask, (scan.shape[0], *scan.shape[2:]), "--mask")


def read_maps(path: Path, scan: RawScan) -> np.ndarray:
    """Coil maps ``[slices, sets, coils, H, W]``."""
    maps = _read(
        path, "--maps", ("maps", "coilmaps", "sens", "smaps", "mps", "csm"), scan
    )
    maps = fit_maps(maps, (scan.shape[0], *scan.shape[2:]), "--maps")
    if len(maps) < scan.shape[0]:
        raise ValueError(f"--maps hold one slice; give all {scan.shape[0]} of them")
    return maps


def _read(path: Path, option: str, names: tuple[str, ...], scan: RawScan) -> np.ndarray:
    try:
        array = read_array(path, names)
    except ValueError as error:
        raise ValueError(f"{option} {path}: {error}") from error
    if extension(locate(path)) != ".cfl":
        return array
    array = array[(..., *[None] * (16 - array.ndim))]
    across, rows, columns = scan.bart_dims
    if array.shape[2] > 1 and 2 not in scan.bart_dims:
        rows, columns = 1, 2
    dims = [across, 4, 3, rows, columns]  # BART has coils on 3 and sets of maps on 4.
    if array.size != np.prod(np.take(array.shape, dims)):
        raise ValueError(f"{option} {path} does not have the dimensions of the k-space")
    array = np.moveaxis(array, dims, range(5))
    return array.reshape(array.shape[:5])
