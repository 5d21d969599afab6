"""The slices, mask and coil maps that options name."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from deepinv_dgec.io import RawScan, read_array
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.read import locate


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
    mask = mask[(None,) * max(3 - mask.ndim, 0)]
    # deepinv and BART repeat a mask over channels and coils.
    while mask.ndim > 3 and (mask == mask[:, :1]).all():
        mask = mask[:, 0]
    slices, _, _, height, width = scan.shape
    if (
        mask.shape == (1, width, 1) and width != height
    ):  # A column vector, as in MATLAB.
        mask = mask.swapaxes(1, 2)
    sizes = (slices, height, width)
    if mask.ndim > 3 or any(
        n not in (1, m) for n, m in zip(mask.shape, sizes, strict=True)
    ):
        raise ValueError(
            f"--mask of shape {mask.shape} does not fit; save it as ({width},), "
            f"({height}, {width}) or {sizes}"
        )
    return mask


def read_maps(path: Path, scan: RawScan) -> np.ndarray:
    """Coil maps ``[slices, sets, coils, H, W]``."""
    maps = _read(
        path, "--maps", ("maps", "coilmaps", "sens", "smaps", "mps", "csm"), scan
    )
    slices, _, coils, height, width = scan.shape
    given, wanted = maps.shape, (coils, height, width)
    if given[-3:] != wanted and maps.squeeze().shape == (height, width, coils):
        maps = np.moveaxis(maps.squeeze(), -1, 0)
    maps = maps[(None,) * max(4 - maps.ndim, 0)]
    maps = maps[:, None] if maps.ndim == 4 else maps
    if maps.shape[2:] != wanted or len(maps) != slices:
        raise ValueError(
            f"--maps of shape {given} do not fit; save them as {(slices, *wanted)}, for "
            "slices, coils, rows and columns"
        )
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
