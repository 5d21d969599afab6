"""The denoisers of the message-passing systems, as stages that also report their divergence."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor, nn

from deepinv_dgec.baselines.base import new_generator
from deepinv_dgec.optim.denoising import denoise
from deepinv_dgec.optim.gec import Estimate, Message, Stage
from deepinv_dgec.physics import Problem


def network_stage(denoiser: nn.Module, problem: Problem, strength: float) -> Stage:
    """D-GEC's denoising stage, for a system that knows its error's variances but has no draw of it."""
    generator = new_generator(problem)
    white = torch.randn(
        problem.subbands.occupancy.shape[1:],
        dtype=torch.float32 if problem.units.real else torch.complex64,
        device=generator.device,
        generator=generator,
    ).to(torch.complex64)
    # The draw gets exactly the stated variances, however few coefficients a subband has.
    energy = problem.subbands.transform.subband_mean(white.abs().square())

    def stage(message: Message) -> Estimate:
        draw = white * problem.subbands.expand((message.variance / energy).sqrt())
        return denoise(replace(message, draw=draw), problem, denoiser, strength)

    return stage


def soft_threshold(r: Tensor, thresholds: Tensor, problem: Problem) -> Estimate:
    """Shrink each coefficient's magnitude by its subband's threshold. The divergence is exact."""
    ratio = problem.subbands.expand(thresholds) / r.abs().clamp_min(1e-30)
    # Across its direction a complex number is scaled down; along it, only shifted.
    slope = (ratio < 1) * (1 if problem.units.real else 1 - ratio.clamp(max=1) / 2)
    return Estimate(r * (1 - ratio).clamp_min(0), problem.subbands.mean(slope.float()))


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


def overall(values: Tensor, problem: Problem) -> Tensor:
    """Average ``[B,S,n_subbands]`` over all coefficients, keeping the last axis."""
    shares = values.new_tensor(
        [4.0**-n for n in problem.subbands.transform.subband_levels()]
    )
    return (values * shares).sum(-1, keepdim=True)
