"""Cutting stacks of stars and of spirals into slices."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import IO

import numpy as np

from deepinv_dgec.io.noncartesian.points import three_dimensional
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.scratch import spill

#: Samples that are transformed at once.
_CHUNK = 2**21


def number_heights(heights: np.ndarray) -> np.ndarray:
    """Third coordinates in units of their spacing, to the nearest half."""
    gaps = np.diff(np.unique(heights))
    step = gaps[gaps > 1e-4 * np.ptp(heights)].min()
    places = np.round(2 * heights / step) / 2
    if np.abs(places - heights / step).max() > 0.05:
        raise three_dimensional("its planes are not evenly spaced about the centre")
    return places


def split_partitions(
    scan: RawScan,
    places: np.ndarray,
    stack: ExitStack,
    grid: int | None = None,
    depth: int | None = None,
) -> RawScan:
    r"""
    Transform a stack along its partitions. As in :func:`.split_readout`, the result lives in a temporary file.

    :param RawScan scan: a non-Cartesian scan whose "slices" are partitions.
    :param numpy.ndarray places: each partition's place, in cycles across the slab.
    :param contextlib.ExitStack stack: removes the temporary file.
    :param int grid: the slices across that slab. By default, what the partitions resolve.
    :param int depth: how many of them to keep.
    """
    count, *shape = scan.shape
    if (np.diff(np.sort(places)) != 1).any() or not min(places) <= 0 <= max(places):
        raise ValueError(
            "this stack skips partitions, which would alias one slice into another; only "
            "stacks that are undersampled within their planes are supported"
        )
    grid = max(grid or 0, count, round(2 * np.abs(places).max()))
    depth = depth or grid
    turns = np.outer(np.arange(depth) - depth // 2, places) / grid
    # Dividing by the number acquired keeps the level of the noise.
    transform = (np.exp(2j * np.pi * turns) / math.sqrt(count)).astype(np.complex64)
    trajectory = scan.read_trajectory
    assert trajectory is not None
    points, size = trajectory(0), math.prod(shape)
    width = max(_CHUNK // max(count, depth), 1)

    def partitions() -> Iterator[bytes]:
        for index in range(count):
            yield scan.read(index).tobytes()
        yield from (bytes(8 * size) for _ in range(count, depth))

    for index in range(1, count):
        if np.abs(trajectory(index) - points).max() > 0.02:
            raise three_dimensional("its partitions differ in their trajectories")

    def mapped(file: IO[bytes]) -> np.ndarray:
        return np.memmap(file, np.complex64, "r+", shape=(max(count, depth), size))

    @cache
    def store() -> IO[bytes]:
        file = spill(partitions(), stack)
        for start in range(0, size, width):
            # Mapped anew each time, so that the pages done so far do not stay resident.
            part = mapped(file)[:, start : start + width]
            part[:depth] = transform @ part[:count]
        return file

    return replace(
        scan,
        shape=(depth, *shape),
        read=lambda index: np.array(mapped(store())[index]).reshape(shape),
        read_trajectory=lambda _: points,
        notes=[*scan.notes, f"a stack of {count} partitions, cut into slices"],
        bart_dims=(2, 0, 1),
        volume=True,
    )
