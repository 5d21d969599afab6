"""NIfTI output."""

from __future__ import annotations

import gzip
from typing import BinaryIO

import numpy as np

from deepinv_dgec.io.geometry import Geometry


def write(
    file: BinaryIO, images: np.ndarray, geometry: Geometry | None, compress: bool
) -> None:
    """Write real ``[slices, (echoes,) (frames,) H, W]`` as ``[H, W, slices, (frames,) (echoes)]``."""
    import nibabel

    # NIfTI's fourth axis is time.
    voxels = images.transpose(-2, -1, 0, *range(images.ndim - 3, 0, -1))
    nifti = nibabel.Nifti1Image(voxels, None)
    if geometry is not None:
        nifti.header.set_xyzt_units("mm")
        nifti.header.set_zooms((*geometry.voxel, 1, 1)[: images.ndim])
        # Without an affine both codes stay 0, which tells viewers that none is known.
        if (affine := geometry.affine(images.shape[-2:])) is not None:
            nifti.set_qform(affine, "scanner")
            nifti.set_sform(affine, "scanner")
    contents = nifti.to_bytes()
    file.write(gzip.compress(contents, 1, mtime=0) if compress else contents)
