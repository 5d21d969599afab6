"""Small tools for batches of complex images: conversions, the centred FFT, sums and selections."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import torch
from deepinv.utils import MRIMixin
from torch import Tensor
from torch.nn.functional import pad

T = TypeVar("T")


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
    if not x.is_complex():
        return x.square()
    return torch.add(*torch.view_as_real(x.resolve_conj()).square().unbind(-1))


def root(variance: Tensor) -> Tensor:
    """A square root whose gradient stays finite at zero, as in a blank image or an empty set of maps."""
    return variance.clamp_min(1e-30).sqrt()


def inner(a: Tensor, b: Tensor) -> Tensor:
    """Real inner product of complex ``[...,S,H,W]`` over the last three axes."""
    return (torch.view_as_real(a) * torch.view_as_real(b)).sum((-4, -3, -2, -1))


def peak(x: Tensor) -> Tensor:
    """Each image's largest real or imaginary part, or 1 where all are zero."""
    parts = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    largest = parts.flatten(1).abs().amax(1)
    return torch.where(largest == 0, 1, largest)


def per_image(values: Tensor) -> Tensor:
    """Shape ``[...,B]`` to broadcast over images ``[...,B,S,H,W]``."""
    return values[..., None, None, None]


def box_mean(x: Tensor, size: int) -> Tensor:
    """Mean of ``[B,C,H,W]`` or ``[C,H,W]`` over an odd square window. This beats ``avg_pool2d`` on few channels."""
    x = pad(x, (size // 2,) * 4, mode="replicate")
    return x.unfold(-2, size, 1).mean(-1).unfold(-1, size, 1).mean(-1)


def random_phases(
    like: Tensor, generator: torch.Generator, real: bool = False
) -> Tensor:
    """
    Draw a probe of unit modulus, which has the least variance of all probes.

    :param torch.Tensor like: a real batch. Its images share the probe, so that none depends on its place.
    :param bool real: draw signs.
    """
    turns = torch.rand(like.shape[1:], generator=generator, device=like.device).to(like)
    angles = 2 * torch.pi * (turns.round() / 2 if real else turns)
    return torch.complex(angles.cos(), angles.sin()).expand_as(like)


def choose(which: Tensor, new: Tensor, old: Tensor | float) -> Tensor:
    """Take ``new`` for the images in ``which``, and ``old`` for the others."""
    return torch.where(which.view(-1, *[1] * (new.ndim - 1)), new, old)


def take(batch: T, rows: Tensor) -> T:
    """Select images from a tensor, or from nested dataclasses and tuples. A first axis of length one is shared."""
    part: Any = batch
    if isinstance(part, Tensor):
        part = part if len(part) == 1 else part.index_select(0, rows)
    elif isinstance(part, tuple):
        part = tuple(take(item, rows) for item in part)
    elif is_dataclass(part) and not isinstance(part, type):
        items = {f.name: take(getattr(part, f.name), rows) for f in fields(part)}
        part = replace(part, **items)
    return part


@functools.cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether a device computes in bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def full_precision(device: torch.device) -> torch.autocast:
    """Suspend a caller's autocast. Reduced precision suits a network's layers, but not operators or images."""
    return torch.autocast(device.type, enabled=False)


def constant(build: Callable[..., T]) -> Callable[..., T]:
    """Cache the tensors that a function builds. They stay usable by autograd, whoever asks first."""
    return functools.lru_cache(32)(torch.inference_mode(False)(build))
