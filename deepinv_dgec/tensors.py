"""Conversions between deepinv's real channels and complex tensors, and the centred FFT."""

from __future__ import annotations

import torch
from deepinv.utils import MRIMixin
from torch import Tensor
from torch.nn.functional import pad


def to_complex(x: Tensor) -> Tensor:
    """Turn real ``[B,2S,...]``, ordered ``re, im, re, im, ...``, into complex ``[B,S,...]``."""
    return torch.complex(x[:, 0::2], x[:, 1::2])


def to_channels(x: Tensor) -> Tensor:
    """Invert :func:`to_complex`."""
    return torch.stack([x.real, x.imag], dim=2).flatten(1, 2)


def fft2c(x: Tensor) -> Tensor:
    """Orthonormal FFT of the last two axes, with both origins at ``n // 2``."""
    return MRIMixin.fft(x)


def ifft2c(x: Tensor) -> Tensor:
    """Invert :func:`fft2c`."""
    return MRIMixin.ifft(x)


def power(x: Tensor) -> Tensor:
    """Squared magnitude, without the square root that ``abs`` would take."""
    if x.is_complex():
        return torch.addcmul(x.real.square(), x.imag, x.imag)
    return x.square()


def box_mean(x: Tensor, size: int) -> Tensor:
    """Mean of ``[B,C,H,W]`` or ``[C,H,W]`` over an odd square window. Shifted sums beat ``avg_pool2d`` on few channels."""
    x = pad(x, (size // 2,) * 4, mode="replicate")
    for dim in (-2, -1):
        first, *others = x.unfold(dim, size, 1).unbind(-1)
        x = sum(others, first)
    return x / size**2
