"""fastMRI's HDF5 files."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from deepinv_dgec.io import hdf5
from deepinv_dgec.io.arrays import Layout, to_scan
from deepinv_dgec.io.encoding import parse_header
from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.io.raw import RawScan


def matches(file: h5py.File) -> bool:
    """Whether a file has fastMRI's complex ``kspace``, with the image axes last."""
    kspace = file.get("kspace")
    if not isinstance(kspace, h5py.Dataset) or kspace.dtype.kind != "c":
        return False
    marks = {"ismrmrd_header", "reconstruction_rss", "reconstruction_esc"}
    marked = bool(marks & set(file)) or "acquisition" in file.attrs
    return kspace.ndim in (3, 4) and (marked or kspace.shape[-1] > kspace.shape[-3])


def read(file: h5py.File, layout: Layout, stack: ExitStack) -> RawScan:
    """Open a file's k-space, without what its mask and its header mark as unmeasured."""
    kspace = hdf5.stored(file["kspace"])
    header = file.get("ismrmrd_header")
    axes = "scxy" if len(kspace.shape) == 4 else "sxy"
    domain = layout.domain or (None if header is None else "kspace")
    scan = to_scan("fastMRI", kspace, Layout(axes=axes, domain=domain), stack)
    height, width = scan.shape[-2:]
    measured = np.ones((1, width), bool)
    if "mask" in file:
        mask = hdf5.stored(file["mask"]).load().squeeze()
        if mask.shape not in ((width,), (height, width)):
            raise ValueError(
                f"its mask of shape {mask.shape} does not fit k-space of {height}x{width}; "
                "pass --variable kspace to ignore it"
            )
        measured = measured & (mask != 0)
    if header is None:
        scan.notes.insert(0, f"took {kspace} as --axes {axes}")
    else:
        encoding = parse_header(np.asarray(header[()]).item())
        scan.image_size = tuple(
            np.minimum(encoding.recon_matrix[:2], (height, width)).tolist()
        )
        if encoding.has_fov:
            scan.geometry = Geometry(
                encoding.voxel(np.array([*encoding.matrix[:2], 1]))
            )
        centre, last = encoding.centre[0], encoding.last_line
        # A header that describes another width says nothing about these columns.
        if centre and last and abs(encoding.matrix[1] - width) <= width // 16:
            lines = np.arange(width) - (encoding.matrix[1] // 2 - centre)
            measured &= (lines >= 0) & (lines <= last)
    stored = scan.read
    scan.read = lambda index: np.where(measured, stored(index), np.complex64(0))
    return scan


def write(path: Path, images: np.ndarray) -> None:
    """Write magnitudes as the data set ``reconstruction``, which fastMRI's tools score."""
    with h5py.File(path, "w") as file:
        file["reconstruction"] = np.abs(images)
