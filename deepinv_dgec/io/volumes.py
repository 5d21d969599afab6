"""Cutting 3-D k-space into 2-D problems."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import IO

import numpy as np

from deepinv_dgec.io.fourier import crop, to_image
from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.scratch import spill
from deepinv_dgec.wording import option


def split_readout(scan: RawScan, stack: ExitStack, depth: int | None = None) -> RawScan:
    r"""
    Transform a 3-D scan along its readout, so that each position on it is a slice.

    The result lives in a temporary file, written on the first read, so memory does not
    grow with the volume.

    :param RawScan scan: a scan whose "slices" are the partitions of 3-D k-space.
    :param contextlib.ExitStack stack: removes the temporary file.
    :param int depth: the number of voxels to keep along the partitions.
    :return: a scan whose rows are the lines and whose columns are the partitions.
    """
    partitions, frames, coils, samples, lines = scan.shape
    slices, height = scan.image_size or (samples, lines)

    def plane(kspace: np.ndarray) -> bytes:
        _check_readout(kspace)
        hybrid = crop(to_image(kspace, [-2]), [slices, lines])
        return np.moveaxis(hybrid, -2, 0).astype(np.complex64, copy=False).tobytes()

    def transposed(
        read: Callable[[int], np.ndarray], *channels: int
    ) -> Callable[[int], np.ndarray]:
        @cache
        def store() -> IO[bytes]:
            return spill((plane(read(index)) for index in range(partitions)), stack)

        def read_slice(index: int) -> np.ndarray:
            shape = (partitions, slices, *channels, lines)
            mapped = np.memmap(store(), np.complex64, "r", shape=shape)
            return np.array(np.moveaxis(mapped[:, index], 0, -1), order="C")

        return read_slice

    geometry = scan.geometry
    if geometry is not None:
        geometry = _turned(geometry, slices)
    return replace(
        scan,
        shape=(slices, frames, coils, lines, partitions),
        read=transposed(scan.read, frames, coils),
        read_calibration=scan.read_calibration
        and transposed(scan.read_calibration, coils),
        notes=[*scan.notes, "3-D, cut into slices along the readout"],
        image_size=(height, depth or partitions),
        geometry=geometry,
        bart_dims=(0, 1, 2),
        volume=True,
    )


def _turned(geometry: Geometry, slices: int) -> Geometry:
    turned = Geometry(np.roll(geometry.voxel, -1))
    if geometry.directions is not None:
        turned.directions = np.roll(geometry.directions, -1, axis=0)
        turned.centres = geometry.across(0, slices)
    return turned


def has_gaps(sampled: np.ndarray) -> bool:
    """Whether lines ``[..., n]`` skip samples between their first and last, as no readout does."""
    spanned = np.maximum.accumulate(sampled, -1) & np.flip(
        np.maximum.accumulate(np.flip(sampled, -1), -1), -1
    )
    return bool(sampled.sum() < 0.8 * spanned.sum())


def _check_readout(kspace: np.ndarray) -> None:
    """Refuse gaps inside the readouts, which would alias one slice into another."""
    if has_gaps(np.swapaxes(kspace.any(axis=-3), -2, -1)):
        raise ValueError(
            "this 3-D k-space is undersampled along its readout, x; with "
            f"{option('axes')}, put x on the fully sampled axis"
        )
