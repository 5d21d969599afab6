"""Saving images in the format that a file's extension names."""

from __future__ import annotations

import io
import os
from pathlib import Path

import h5py
import numpy as np

from deepinv_dgec.io import cfl, nifti, png
from deepinv_dgec.io.atomic import write_files
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.geometry import Geometry

#: The extensions that :func:`write_images` takes.
OUTPUT_EXTENSIONS = (".npy", ".cfl", ".nii", ".nii.gz", ".h5", ".png")
#: The only data set of an HDF5 output. It is the one that fastMRI's tools score.
HDF5_KEY = "reconstruction"


def check_output(path: Path) -> None:
    """Refuse a path whose extension names no format."""
    if extension(path) not in OUTPUT_EXTENSIONS:
        raise ValueError(
            f"cannot tell the format of {path}; end it in {', '.join(OUTPUT_EXTENSIONS)}"
        )


def write_images(
    path: str | os.PathLike[str],
    images: np.ndarray,
    geometry: Geometry | None = None,
    bart_dims: tuple[int, ...] = (13, cfl.TIME, 0, 1),
) -> None:
    r"""
    Save images atomically. npy and cfl keep the phase; the others take the magnitude.

    Like :func:`numpy.save`, it replaces any file of that name. That file's mode is kept.

    :param str, os.PathLike path: ends in npy, cfl, nii, nii.gz, h5 or png.
    :param numpy.ndarray images: ``[slices, frames, H, W]``.
    :param Geometry geometry: for NIfTI, where the voxels lie.
    :param tuple bart_dims: for cfl, the dimension that takes each axis of ``images``.
    """
    write_files(encode_images(Path(path), images, geometry, bart_dims))


def encode_images(
    path: Path,
    images: np.ndarray,
    geometry: Geometry | None,
    bart_dims: tuple[int, ...],
) -> dict[Path, bytes]:
    """The files of :func:`write_images`, and their contents.

    The libraries write to memory only: on a full disk HDF5 crashes, and NumPy hides the cause.
    """
    check_output(path)
    kind = extension(path)
    if kind == ".cfl":
        return cfl.encode(path, images, bart_dims)
    stack = images[:, 0] if images.shape[1] == 1 else images
    buffer = io.BytesIO()
    if kind == ".npy":
        np.save(buffer, stack[0] if images.shape[:2] == (1, 1) else stack)
    elif kind == ".h5":
        with h5py.File(buffer, "w") as file:
            file[HDF5_KEY] = np.abs(stack)
    elif kind == ".png":
        png.write(buffer, images)
    else:
        nifti.write(buffer, stack, geometry, compress=kind == ".nii.gz")
    return {path: buffer.getvalue()}
