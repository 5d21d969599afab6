"""What the measurements show before the first iteration: the first message, and how hard they are to fit."""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.optim.gec import Message
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import power, root

#: Above this ratio of image to noise power, the solver limits the image more than the noise does.
CLEAN_SNR = 1e5
#: Below this coverage of the coarsest subband, the coils must unfold most of the image's energy.
DENSE_CENTRE = 0.75
MAX_EFFORT = 6


def _coverage(problem: Problem) -> Tensor:
    return problem.subbands.coverage(problem.equations.normal.spectrum).clamp_min(1e-3)


def shown_variance(problem: Problem, x: Tensor) -> Tensor:
    """The variance of the error of ``x`` in each subband, noise included, if it is as large everywhere as where measured."""
    equations, subbands = problem.equations, problem.subbands
    misfit = power(subbands.analyse(equations.adjoint - equations.normal(x)))
    return subbands.mean(misfit) / _coverage(problem)


def initial_message(problem: Problem, init: Tensor | None) -> Message:
    """Start from the image ``init`` or from zero, with the variances that the measurements show this start to have."""
    subbands, coverage = problem.subbands, _coverage(problem)
    zero_filled = subbands.analyse(problem.equations.adjoint)
    energy = power(zero_filled)
    mean, variance = torch.zeros_like(zero_filled), subbands.mean(energy) / coverage
    if init is not None:
        x = subbands.project(init)
        # A start that fits the data can still be wrong where nothing was measured.
        own = shown_variance(problem, x).maximum(variance * (1 - coverage))
        # Taken whole, a guess made from the data would pass its aliases off as known. So go half way.
        mean = subbands.analyse(x) / 2
        variance = ((root(variance) + root(own)) / 2).square()
    noise = problem.noise.variance[:, None, None]
    return Message(mean, variance + noise, profile=energy)


@torch.no_grad()
def solver_effort(problem: Problem) -> Tensor:
    """``[B]``: each image's factor on the conjugate-gradient steps."""
    normal = problem.equations.normal
    if normal.diagonal:
        return normal.effort()
    snr = power(problem.equations.adjoint).mean((1, 2, 3)) / problem.noise.variance
    clean = 1 + (snr / CLEAN_SNR).clamp_min(1).log10()
    folded = (DENSE_CENTRE / _coverage(problem)[:, 0, 0]).clamp_min(1)
    return (normal.effort() * clean * folded).clamp(max=MAX_EFFORT)
