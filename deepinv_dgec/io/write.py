"""Saving images in the format that a file's extension names."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from deepinv_dgec.io import cfl, fastmri, nifti, png
from deepinv_dgec.io.atomic import atomic_path
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.geometry import Geometry

#: The extensions that :func:`write_images` takes.
OUTPUT_EXTENSIONS = (".npy", ".cfl", ".nii", ".nii.gz", ".h5", ".png")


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

    :param str, os.PathLike path: ends in npy, cfl, nii, nii.gz, h5 or png.
    :param numpy.ndarray images: ``[slices, frames, H, W]``.
    :param Geometry geometry: for NIfTI, where the voxels lie.
    :param tuple bart_dims: for cfl, the dimension that takes each axis of ``images``.
    """
    path = Path(path)
    check_output(path)
    kind = extension(path)
    if kind == ".cfl":
        return cfl.write(path, images, bart_dims)
    stack = images[:, 0] if images.shape[1] == 1 else images
    with atomic_path(path) as temporary:
        if kind == ".npy":
            with temporary.open("wb") as file:
                np.save(file, stack[0] if images.shape[:2] == (1, 1) else stack)
        elif kind == ".h5":
            fastmri.write(temporary, stack)
        elif kind == ".png":
            png.write(temporary, images)
        else:
            nifti.write(temporary, stack, geometry)
