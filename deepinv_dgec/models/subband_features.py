"""What :class:`~deepinv_dgec.models.SubbandUNet` computes before its first layer.

A level's *bands* are ``[B,4,2,h,w]``: the approximation and three details, each real and imaginary.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from deepinv_dgec.tensors import box_mean

N_FEATURES = 22


def _compress(x: Tensor) -> Tensor:
    # Several times faster than asinh or log1p.
    return (x.abs() + 1).log().copysign(x)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn the phase of ``[...,2,H,W]``."""
    real, imag = x.chunk(2, -3)
    return torch.cat([real * cos - imag * sin, real * sin + imag * cos], -3)


def smooth_phase(x: Tensor) -> Tensor:
    """Cosine and sine of the phase of ``[B,2,H,W]`` after a blur of about four pixels."""
    blurred = box_mean(box_mean(box_mean(F.avg_pool2d(x, 2), 3), 3), 5)
    blurred = F.interpolate(blurred.contiguous(), x.shape[-2:], mode="bilinear")
    # The offset gives an all-zero region the phase 0.
    real, imag = blurred[:, :1] + 1e-12, blurred[:, 1:]
    return torch.cat([real, imag], 1) * (real.square() + imag.square() + 1e-36).rsqrt()


@dataclass
class NoiseStatistics:
    """What the network learns from the noise draw."""

    #: Per level, the log of the local deviation of each band, on the grid of the coarsest level.
    log_deviations: list[Tensor]
    #: The mean of the details' log deviations: the unit that all levels share.
    log_unit: Tensor
    #: Image-wide log ratios of the deviations, and the correlations of neighbours within a band.
    summary: Tensor

    @staticmethod
    def size(levels: int) -> int:
        """Length of the summary."""
        return 4 * levels + 6 * min(levels, 2)

    @classmethod
    def measure(cls, pyramid: Sequence[Tensor]) -> NoiseStatistics:
        """Measure the bands of a noise draw, from fine to coarse."""
        local, overall, correlations = [], [], []
        for i, bands in enumerate(pyramid):
            energy = F.avg_pool2d(bands.square().sum(2), 2 ** (len(pyramid) - 1 - i))
            # Coarse levels have few coefficients, so they average over a wider window.
            local.append(box_mean(energy, max(3, 2 * i + 1)))
            overall.append(energy.mean((2, 3)) + 1e-16)
            if i < 2:
                details = bands[:, 1:]
                correlations += [
                    2
                    * (details * details.roll(1, dim)).mean((2, 3, 4))
                    / overall[i][:, 1:]
                    for dim in (-2, -1)
                ]
        energies = torch.cat(overall, 1)
        energies = energies + 1e-6 * energies.mean(1, keepdim=True)
        floor = 1e-4 * energies[..., None, None]
        log_deviations = list(((torch.cat(local, 1) + floor).log() / 2).split(4, 1))
        log_unit = torch.cat([d[:, 1:] for d in log_deviations], 1).mean(1, True)
        ratios = energies.log() / 2
        summary = [
            ratios - ratios.mean(1, keepdim=True),
            3 * torch.cat(correlations, 1),
        ]
        return cls(log_deviations, log_unit, torch.cat(summary, 1))


def features(
    bands: Tensor, noise: NoiseStatistics, index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """
    Describe one level of the noisy image in units of its noise.

    :return: the network's input, the bands divided by their deviations and softly clipped, and the deviations.
    """
    logs = torch.cat([noise.log_deviations[index], noise.log_unit], 1).contiguous()
    logs = F.interpolate(logs, bands.shape[-2:], mode="bilinear")
    deviation, unit = logs.exp().split(4, 1)
    approximation = bands[:, 0]
    contrast = approximation - box_mean(approximation, 3)
    bands = torch.cat([contrast[:, None], bands[:, 1:]], 1)
    whitened = (bands / deviation[:, :, None]).flatten(1, 2)
    values = [
        whitened,
        bands.flatten(1, 2) / unit,
        approximation / (unit * 2 ** (index + 3)),
    ]
    inputs = torch.cat([_compress(torch.cat(values, 1)), logs[:, :4] - logs[:, 4:]], 1)
    return inputs, whitened * (1 + whitened.square() / 9).rsqrt(), deviation
