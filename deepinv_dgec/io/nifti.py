"""NIfTI output."""

from __future__ import annotations

import gzip
from typing import BinaryIO

import numpy as np

from deepinv_dgec.io.geometry import Geometry


def write(
    file: BinaryIO, images: np.ndarray, geometry: Geometry | None, compress: bool
) -> None:
    """Write the magnitudes of ``[slices, (frames,) H, W]`` as ``[H, W, slices, (frames)]``."""
    import nibabel

    nifti = nibabel.Nifti1Image(np.moveaxis(np.abs(images), (-2, -1), (0, 1)), None)
    if geometry is not None:
        nifti.header.set_xyzt_units("mm")
        nifti.header.set_zooms((*geometry.voxel, 1)[: images.ndim])
        # Without an affine both codes stay 0, which tells viewers that none is known.
        if (affine := geometry.affine(images.shape[-2:])) is not None:
            nifti.set_qform(affine, "scanner")
            nifti.set_sform(affine, "scanner")
    contents = nifti.to_bytes()
    file.write(gzip.compress(contents, 1, mtime=0) if compress else contents)
