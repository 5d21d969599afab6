"""Centred Fourier transforms and crops in NumPy, with deepinv's conventions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft


def to_kspace(x: np.ndarray, axes: Sequence[int] = (-2, -1)) -> np.ndarray:
    """Orthonormal FFT, with the origin at ``n // 2`` on both sides."""
    return fft.fftshift(fft.fftn(fft.ifftshift(x, axes), axes=axes, norm="ortho"), axes)


def to_image(k: np.ndarray, axes: Sequence[int] = (-2, -1)) -> np.ndarray:
    """Inverse of :func:`to_kspace`."""
    x = fft.ifftn(fft.ifftshift(k, axes), axes=axes, norm="ortho")
    return fft.fftshift(x, axes)


def crop(x: Any, size: Sequence[int]) -> Any:
    """Crop the last axes of an array or a tensor to at most ``size``, keeping the origin at ``n // 2``."""
    window = [
        slice(max(n // 2 - m // 2, 0), n // 2 - m // 2 + m)
        for n, m in zip(x.shape[-len(size) :], size, strict=True)
    ]
    return x[(slice(None),) * (x.ndim - len(size)) + tuple(window)]


def pad(x: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Zero-pad or crop the last axes to ``size``, keeping the origin at ``n // 2``."""
    x, shape = crop(x, size), (*x.shape[: -len(size)], *size)
    if x.shape == shape:
        return x
    padded = np.zeros(shape, x.dtype)
    crop(padded, x.shape[-len(size) :])[...] = x
    return padded
