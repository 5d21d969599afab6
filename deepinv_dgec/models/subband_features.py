"""What :class:`~deepinv_dgec.models.SubbandUNet` computes before its first layer.

A level's *bands* are ``[B,4,2,h,w]``: the approximation and three details, each real and imaginary. What is done
to each coefficient alike is done to all levels at once, *joined* along one last axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from deepinv_dgec.tensors import box_mean, constant

N_FEATURES = 22


def _compress(x: Tensor) -> Tensor:
    # Several times faster than asinh or log1p.
    return x.abs().add_(1).log().copysign(x)


@constant
def _signs(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor([-1, 1], dtype=dtype, device=device).view(2, 1, 1)


def rotate(x: Tensor, phase: Tensor, sense: int) -> Tensor:
    """Turn ``[...,2,H,W]`` by a :func:`smooth_phase`: forwards if ``sense`` is 1, and back if it is -1."""
    cos, sin = phase.chunk(2, -3)
    return (x * cos).addcmul_(x.flip(-3), sin * _signs(x.dtype, x.device), value=sense)


def smooth_phase(x: Tensor) -> Tensor:
    """Cosine and sine of the phase of ``[B,2,H,W]`` after a blur of about four pixels."""
    blurred = box_mean(box_mean(box_mean(F.avg_pool2d(x, 2), 3), 3), 5).contiguous()
    # The offset gives an all-zero region the phase 0.
    blurred[:, 0].add_(1e-12)
    blurred = F.interpolate(blurred, x.shape[-2:], mode="bilinear")
    return blurred * (blurred.square().sum(1, keepdim=True) + 1e-36).rsqrt()


@dataclass
class NoiseStatistics:
    """What the network learns from the noise draw."""

    #: ``[B,levels,5,h,w]``, on the grid of the coarsest level: the log of the local deviation of each band, and
    #: then of the unit that all levels share, which is the mean over all details.
    log_deviations: Tensor
    #: Image-wide log ratios of the deviations, and the correlations of neighbours within a band.
    summary: Tensor

    @staticmethod
    def size(levels: int) -> int:
        """Length of the summary."""
        return 4 * levels + 6 * min(levels, 2)

    @classmethod
    def measure(cls, pyramid: Sequence[Tensor]) -> NoiseStatistics:
        """Measure the bands of a noise draw, from fine to coarse."""
        pooled, local, products = [], [], []
        for i, bands in enumerate(pyramid):
            energy = bands.square().sum(2)
            pooled.append(F.avg_pool2d(energy, 2 ** (len(pyramid) - 1 - i)))
            # Coarse levels have few coefficients, so they average over a wider window.
            local.append(box_mean(pooled[-1], max(3, 2 * i + 1)))
            if i < 2:
                details = bands[:, 1:]
                products += [
                    (details * details.roll(1, dim)).mean((2, 3, 4)) for dim in (-2, -1)
                ]
        overall = torch.stack(pooled, 1).mean((3, 4)) + 1e-16
        correlations = torch.stack(products, 1).unflatten(1, (-1, 2))
        correlations = 6 * correlations / overall[:, :2, None, 1:]
        energies = overall.add(overall.mean((1, 2), keepdim=True), alpha=1e-6)
        logs = (
            torch.stack(local, 1).add(energies[..., None, None], alpha=1e-4).log() / 2
        )
        unit = logs[:, :, 1:].mean((1, 2), keepdim=True).expand_as(logs[:, :, :1])
        ratios = energies.flatten(1).log() / 2
        summary = [ratios - ratios.mean(1, keepdim=True), correlations.flatten(1)]
        return cls(torch.cat([logs, unit], 2), torch.cat(summary, 1))


def join(levels: Sequence[Tensor]) -> Tensor:
    """Flatten the last two axes of each level, and put them end to end."""
    return torch.cat([level.flatten(-2) for level in levels], -1)


def separate(joined: Tensor, sizes: Sequence[torch.Size]) -> list[Tensor]:
    """Invert :func:`join`, as views."""
    parts = joined.split([size.numel() for size in sizes], -1)
    return [part.unflatten(-1, size) for part, size in zip(parts, sizes, strict=True)]


@constant
def _approximation_gains(
    sizes: tuple[torch.Size, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Approximations double with each level, and are far larger than details."""
    gains = [torch.full(size, 0.5 ** (i + 3)) for i, size in enumerate(sizes)]
    return join(gains).to(device, dtype)


def features(
    pyramid: Sequence[Tensor], noise: NoiseStatistics
) -> tuple[Tensor, Tensor, Tensor]:
    """
    Describe the bands of the noisy image in units of its noise.

    :return: joined: the network's input, the bands divided by their deviations and softly clipped, and the deviations.
    """
    sizes = tuple(bands.shape[-2:] for bands in pyramid)
    coarse = zip(noise.log_deviations.unbind(1), sizes, strict=True)
    logs = join([F.interpolate(x, size, mode="bilinear") for x, size in coarse])
    deviation, unit = logs.exp().split(4, 1)
    bands = join(pyramid)
    approximation = bands[:, 0]
    contrast = approximation - join([box_mean(level[:, 0], 3) for level in pyramid])
    bands = torch.cat([contrast[:, None], bands[:, 1:]], 1)
    whitened = (bands / deviation[:, :, None]).flatten(1, 2)
    gains = _approximation_gains(sizes, unit.dtype, unit.device)
    values = [whitened, bands.flatten(1, 2) / unit, approximation * gains / unit]
    inputs = torch.cat([_compress(torch.cat(values, 1)), logs[:, :4] - logs[:, 4:]], 1)
    return inputs, whitened * (whitened.square().div_(9).add_(1)).rsqrt_(), deviation
