"""Vector approximate message passing on whitened wavelet coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor, nn

from deepinv_dgec.baselines.base import Baseline
from deepinv_dgec.baselines.shrinkage import network_stage, overall
from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.gec import Estimate, Message, damp, gec_round
from deepinv_dgec.optim.linear import solve_linear
from deepinv_dgec.optim.settings import check_positive
from deepinv_dgec.physics import Problem
from deepinv_dgec.tensors import power

CG_STEPS = 5


class WhitenedVAMP(Baseline):
    r"""
    Denoising VAMP :footcite:p:`rangan2019vamp` on the whitened coefficients :math:`T^{-1/2} \Psi x`.

    :math:`T` is fixed, and holds a power of each subband's *signal* variance, as the measurements show it. The
    stages are D-GEC's, but each has a single divergence for all subbands. So the error's variances stay
    proportional to :math:`T`, and the denoiser is told their mean, as if the error were white.

    How the poster's authors chose :math:`T` is unconfirmed.

    :param deepinv.models.Denoiser denoiser: by default :class:`~deepinv_dgec.CorrCorr` with the weights in this
        package.
    :param float whitening: the power of the signal variance in :math:`T`, from 0, which is plain VAMP, to 1.
        Near 1 the coarsest subband sets the noise level that the denoiser is told, and the image is oversmoothed.
    :param float strength: factor on the noise that the denoiser is told of.
    :param float step: the share of each update that is taken.
    :param int max_iter: number of iterations.
    :param kwargs: ``sigma``, ``wavelet`` and ``levels`` of :class:`~deepinv_dgec.baselines.Baseline`.
    """

    def __init__(
        self,
        denoiser: nn.Module | None = None,
        *,
        whitening: float = 0.5,
        strength: float = 1.0,
        step: float = 0.3,
        max_iter: int = 20,
        **kwargs: Any,
    ) -> None:
        super().__init__(max_iter, **kwargs)
        if not 0 <= whitening <= 1:
            raise ValueError(f"whitening must lie between 0 and 1, got {whitening}.")
        check_positive(strength=strength)
        check_positive(1, step=step)
        self.denoiser = CorrCorr() if denoiser is None else denoiser
        self.whitening, self.strength, self.step = whitening, strength, step

    def _iterate(
        self, problem: Problem, y: Tensor, physics: LinearPhysics
    ) -> Iterator[Tensor]:
        start = problem.subbands.analyse(problem.equations.adjoint)
        coverage = problem.subbands.coverage(problem.equations.normal.spectrum).clamp(
            1e-3, 0.99
        )
        signal = problem.subbands.mean(power(start)) / coverage
        signal = signal + problem.noise.variance[:, None, None]
        shape = signal**self.whitening
        corrections = None
        network = network_stage(self.denoiser, problem, self.strength)

        def pooled(values: Tensor) -> Tensor:
            return overall(values, problem).expand_as(values)

        def solve(message: Message) -> Estimate:
            nonlocal corrections
            steps = 2 * CG_STEPS if corrections is None else CG_STEPS
            estimate = solve_linear(
                message, problem, problem.equations, corrections, steps
            )
            corrections = estimate.corrections
            return Estimate(estimate.mean, pooled(estimate.alpha))

        def denoise(message: Message) -> Estimate:
            estimate = network(Message(message.mean, pooled(message.variance)))
            return Estimate(estimate.mean, pooled(estimate.alpha))

        # Zero filling lacks what was not measured.
        message = Message(start, shape * pooled(signal * (1 - coverage) / shape))
        step = torch.full_like(shape, self.step)
        while True:
            result = gec_round(message, solve, denoise, problem.subbands)
            yield problem.subbands.synthesise(result.second.mean)
            message = damp(message, result.proposal, step, problem.subbands)
