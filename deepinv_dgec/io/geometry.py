"""Where the voxels of a scan lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass
class Geometry:
    r"""
    Voxel size and, where the header gives it, orientation.

    Vectors are in DICOM's patient coordinates: left, posterior, superior.

    :param numpy.ndarray voxel: millimetres from row to row, from column to column, and
        through a slice.
    :param numpy.ndarray directions: ``[3, 3]``, a unit vector for each of those axes.
    :param numpy.ndarray centres: ``[slices, 3]``, where pixel ``(H // 2, W // 2)`` lies.
    """

    voxel: np.ndarray
    directions: np.ndarray | None = None
    centres: np.ndarray | None = None

    def select(self, slices: Sequence[int]) -> Geometry:
        """The geometry of some of the slices."""
        if self.centres is not None:
            return replace(self, centres=self.centres[list(slices)])
        gaps = np.unique(np.abs(np.diff(slices)))
        return Geometry(self.voxel * [1, 1, gaps[0] if len(gaps) == 1 else 1])

    def across(self, axis: int, count: int) -> np.ndarray | None:
        """The centres of the slices that a slab is cut into along an axis, if it is oriented."""
        if self.directions is None or self.centres is None:
            return None
        along = (np.arange(count) - count // 2) * self.voxel[axis]
        return self.centres + np.outer(along, self.directions[axis])

    def affine(self, size: Sequence[int]) -> np.ndarray | None:
        r"""
        The matrix from ``(row, column, slice, 1)`` to NIfTI's right, anterior, superior.

        :param size: the images' ``(H, W)``.
        :return: ``None`` unless the slices are an oriented, evenly spaced stack.
        """
        if self.directions is None or self.centres is None:
            return None
        steps = self.directions * self.voxel[:, None]
        if len(gaps := np.diff(self.centres, axis=0)):
            steps[2] = gaps.mean(0)
        if (
            np.abs(gaps - steps[2]).max(initial=0) > 0.05
            or abs(np.linalg.det(steps)) < 1e-9
        ):
            return None
        affine = np.eye(4)
        affine[:3, :3] = steps.T
        affine[:3, 3] = self.centres[0] - np.array(size) // 2 @ steps[:2]
        return np.diag([-1, -1, 1, 1]) @ affine
