"""Saving images and coil maps in the format that a file's extension names."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Literal

import h5py
import numpy as np
from numpy.typing import ArrayLike

from deepinv_dgec.io import cfl, dicom, nifti, png
from deepinv_dgec.io.atomic import write_files
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.geometry import Geometry

#: The extensions that :func:`write_images` takes.
OUTPUT_EXTENSIONS = (".npy", ".cfl", ".nii", ".nii.gz", ".dcm", ".h5", ".png", ".gif")
#: The extensions of coil maps, which are complex.
MAP_EXTENSIONS = (".npy", ".cfl", ".h5")
#: The only data set of an HDF5 image. It is the one that fastMRI's tools score.
HDF5_KEY = "reconstruction"

#: What images show. Errors are real and may be NaN, and phases are in radians.
Quantity = Literal["image", "error", "phase"]


def check_output(path: Path, extensions: tuple[str, ...] = OUTPUT_EXTENSIONS) -> None:
    """Refuse a path whose extension names no fitting format."""
    if extension(path) not in extensions:
        raise ValueError(
            f"cannot tell the format of {path}; end it in {', '.join(extensions)}"
        )
    if extension(path) == ".dcm":
        dicom.library()


def write_images(
    path: str | os.PathLike[str],
    images: ArrayLike,
    geometry: Geometry | None = None,
    bart_dims: tuple[int, ...] = (13, cfl.TIME, 0, 1),
    *,
    like: str | os.PathLike[str] | None = None,
) -> None:
    r"""
    Save images atomically. npy and cfl keep the phase; the others take the magnitude.

    Like :func:`numpy.save`, it replaces any file of that name. That file's mode is kept.

    :param str, os.PathLike path: ends in npy, cfl, nii, nii.gz, dcm, h5, png or gif. Several images in DICOM go to
        numbered files, which replace all of an earlier series of that name.
    :param images: an array or a CPU tensor: ``[H, W]``, ``[slices, H, W]``, ``[slices, frames, H, W]`` or
        ``[slices, echoes, frames, H, W]``.
    :param Geometry geometry: for NIfTI and DICOM, where the voxels lie.
    :param tuple bart_dims: for cfl, the dimensions that take the slices, frames, rows and columns.
    :param str, os.PathLike like: for DICOM, a file whose patient and study the images join.
    """
    images = np.asarray(images)
    if not 2 <= images.ndim <= 5:
        raise ValueError(
            f"images must have the axes H and W, after at most slices, echoes and frames; got shape {images.shape}"
        )
    if images.ndim < 4:
        images = images.reshape(-1, 1, *images.shape[-2:])
    study = dicom.Study(dicom.read_identity(Path(like)) if like else {})
    files = encode_images(Path(path), images, geometry, bart_dims, study)
    with dicom.replacing([Path(path)], len(files), [Path(like)] if like else []):
        write_files(files)


def encode_images(
    path: Path,
    images: np.ndarray,
    geometry: Geometry | None,
    bart_dims: tuple[int, ...],
    study: dicom.Study,
    quantity: Quantity = "image",
) -> dict[Path, bytes]:
    """The files of :func:`write_images`, and their contents.

    The libraries write to memory only: on a full disk HDF5 crashes, and NumPy hides the cause.
    """
    check_output(path)
    kind, is_phase = extension(path), quantity == "phase"
    if kind == ".cfl":
        echo = (cfl.ECHO,) * (images.ndim - 4)
        return cfl.encode(path, images, (bart_dims[0], *echo, *bart_dims[1:]))
    stack = images[:, 0] if images.shape[1:-2] == (1,) else images
    if kind == ".npy":
        return _npy(path, stack[0] if stack.shape[:-2] == (1,) else stack)
    real = stack if is_phase else np.abs(stack)
    if kind == ".h5":
        return _hdf5(path, HDF5_KEY, real)
    if kind == ".dcm":
        if images.ndim == 4:
            # The one axis of frames holds echoes if BART's layout says so.
            real = real.reshape(images.shape)
            real = real[:, :, None] if bart_dims[1] == cfl.ECHO else real[:, None]
        return dicom.encode(path, real, geometry, study, quantity)
    buffer = io.BytesIO()
    if kind in (".png", ".gif"):
        (png.write if kind == ".png" else png.write_film)(buffer, real, is_phase)
    else:
        nifti.write(buffer, real, geometry, compress=kind == ".nii.gz")
    return {path: buffer.getvalue()}


def encode_maps(
    path: Path, maps: np.ndarray, bart_dims: tuple[int, ...]
) -> dict[Path, bytes]:
    """The files that hold coil maps ``[slices, sets, coils, H, W]``, as :func:`.open_maps` reads them."""
    check_output(path, MAP_EXTENSIONS)
    if extension(path) == ".cfl":
        slices, *plane = bart_dims
        return cfl.encode(path, maps, (slices, cfl.SETS, cfl.COILS, *plane))
    return _npy(path, maps) if extension(path) == ".npy" else _hdf5(path, "maps", maps)


def _npy(path: Path, array: np.ndarray) -> dict[Path, bytes]:
    np.save(buffer := io.BytesIO(), array)
    return {path: buffer.getvalue()}


def _hdf5(path: Path, name: str, array: np.ndarray) -> dict[Path, bytes]:
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file[name] = array
    return {path: buffer.getvalue()}
