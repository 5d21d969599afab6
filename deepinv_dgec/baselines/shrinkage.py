"""The denoisers of the message-passing systems, as stages that also report their divergence."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor, nn

from deepinv_dgec.baselines.base import new_generator
from deepinv_dgec.optim.denoising import DenoisingStage
from deepinv_dgec.optim.gec import Estimate, Message, Stage
from deepinv_dgec.physics import Encoding


def network_stage(denoiser: nn.Module, encoding: Encoding, strength: float) -> Stage:
    """D-GEC's denoising stage, for a system that knows its error's variances but has no draw of it."""
    generator = new_generator(encoding)
    stage = DenoisingStage(denoiser, encoding, generator, strength)
    white = torch.randn(
        encoding.occupancy.shape[1:],
        dtype=torch.float32 if encoding.real else torch.complex64,
        device=generator.device,
        generator=generator,
    ).to(torch.complex64)
    # The draw gets exactly the stated variances, however few coefficients a subband has.
    energy = encoding.transform.subband_mean(white.abs().square())

    def denoise(message: Message) -> Estimate:
        draw = white * encoding.expand((message.variance / energy).sqrt())
        return stage(replace(message, draw=draw))

    return denoise


def soft_threshold(r: Tensor, thresholds: Tensor, encoding: Encoding) -> Estimate:
    """Shrink each coefficient's magnitude by its subband's threshold. The divergence is exact."""
    ratio = encoding.expand(thresholds) / r.abs().clamp_min(1e-30)
    # Across its direction a complex number is scaled down; along it, only shifted.
    slope = (ratio < 1) * (1 if encoding.real else 1 - ratio.clamp(max=1) / 2)
    return Estimate(r * (1 - ratio).clamp_min(0), encoding.subband_mean(slope.float()))


def sure_threshold(subband: Tensor, variance: Tensor) -> Tensor:
    r"""
    Return the soft threshold, among the magnitudes of a complex subband, of least estimated risk.

    Up to a constant, Stein's unbiased estimate of that risk is
    :math:`\sum_j \min(|r_j|, \lambda)^2 + \tau \sum_{|r_j| > \lambda} (2 - \lambda / |r_j|)`.

    :param torch.Tensor subband: the noisy coefficients :math:`r`, ``[...,h,w]``.
    :param torch.Tensor variance: their error's variance :math:`\tau`, ``[...]``.
    """
    candidates = subband.abs().flatten(-2).sort(descending=True).values.clamp_min(1e-12)
    above = torch.arange(candidates.shape[-1], device=subband.device)
    # Summing from the smallest keeps the small terms from drowning in the large ones.
    below = candidates.square().flip(-1).cumsum(-1).flip(-1)
    kept = 2 * above + 1 - candidates * candidates.reciprocal().cumsum(-1)
    risk = below + above * candidates.square() + variance[..., None] * kept
    return candidates.gather(-1, risk.argmin(-1, keepdim=True))[..., 0]


def overall(values: Tensor, encoding: Encoding) -> Tensor:
    """Average ``[B,S,n_subbands]`` over all coefficients, keeping the last axis."""
    shares = values.new_tensor([4.0**-n for n in encoding.transform.subband_levels()])
    return (values * shares).sum(-1, keepdim=True)
