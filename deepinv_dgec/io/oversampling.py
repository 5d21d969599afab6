"""Removing readout oversampling from k-space."""

from __future__ import annotations

import numpy as np

from deepinv_dgec.io.fourier import crop, to_image, to_kspace


def remove_oversampling(kspace: np.ndarray, rows: int) -> np.ndarray:
    r"""
    Narrow the field of view along the readout, which keeps the level of the noise.

    That is exact only for whole readouts, so anything else, such as partial echoes, is
    returned as it is. Its image can still be cropped.

    :param numpy.ndarray kspace: ``[frames, coils, H, W]``.
    :param int rows: the rows of the image to keep.
    """
    if rows >= kspace.shape[-2] or not all(map(_whole_readouts, kspace)):
        return kspace
    return to_kspace(crop(to_image(kspace, [-2]), [rows, kspace.shape[-1]]), [-2])


def _whole_readouts(kspace: np.ndarray) -> bool:
    sampled = np.count_nonzero(kspace, axis=0) > 0
    readouts = sampled[:, sampled.any(axis=0)]
    # The margin is for integer data, where some samples are truly zero.
    return not readouts.size or bool(
        readouts.any(axis=1).all() and readouts.mean() > 0.95
    )
