"""Compressed sensing that needs no other program."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.baselines.base import Baseline, new_generator
from deepinv_dgec.physics import Problem
from deepinv_dgec.physics.generic import squared_norm
from deepinv_dgec.tensors import per_image, random_phases


class WaveletFISTA(Baseline):
    r"""
    FISTA for :math:`\frac12 \|Ax - y\|^2 + \lambda \|\Psi x\|_1`, with :math:`A` scaled to unit norm.

    Like BART's ``pics``, it shifts the wavelets at random in each iteration, which sigpy's and deepinv's solvers do not.
    With such shifts, Haar wavelets scored higher on real scans than db2 and db4.

    :param float weight: :math:`\lambda`, as a share of the peak of :math:`|A^H y|`.
    :param int max_iter: number of iterations.
    """

    def __init__(self, weight: float, max_iter: int) -> None:
        # The method has no use for the noise level, so none is estimated.
        super().__init__(max_iter, sigma=0)
        self.weight = weight

    def _iterate(
        self, problem: Problem, y: Tensor, physics: LinearPhysics
    ) -> Iterator[Tensor]:
        equations, subbands = problem.equations, problem.subbands
        generator, period = new_generator(problem), 2**self.transform.levels
        probe = subbands.project(random_phases(equations.adjoint.real, generator))
        # The power iteration approaches the norm from below.
        step = 0.95 / per_image(squared_norm(equations.normal, probe, 20))
        x = ahead = step * equations.adjoint
        threshold, t = self.weight * per_image(x.abs().amax((1, 2, 3))), 1.0
        while True:
            moved = ahead - step * (equations.normal(ahead) - equations.adjoint)
            shift = torch.randint(period, (2,), generator=generator, device=x.device)
            bands = self.transform.analyse(moved.roll(shift.tolist(), (-2, -1)))
            bands = bands * (1 - threshold / bands.abs().clamp_min(1e-30)).clamp_min(0)
            shrunk = self.transform.synthesise(bands, subbands.img_size)
            before, x = x, subbands.project(shrunk.roll((-shift).tolist(), (-2, -1)))
            previous, t = t, (1 + math.sqrt(1 + 4 * t**2)) / 2
            ahead = x + (previous - 1) / t * (x - before)
            yield x
