"""Plug-and-play primal-dual splitting."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from deepinv.optim import L2, PnP
from deepinv.optim.optim_iterators import CPIteration
from deepinv.physics import Denoising, LinearPhysics
from torch import Tensor, nn

from deepinv_dgec.baselines.base import Baseline, new_generator
from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.settings import check_positive
from deepinv_dgec.physics import Problem
from deepinv_dgec.physics.generic import squared_norm
from deepinv_dgec.tensors import per_image, random_phases


class PnPPDS(Baseline):
    r"""
    Plug-and-play primal-dual splitting of :footcite:t:`ono2017primal`, with a denoiser of white noise.

    With :math:`A` scaled to unit norm, it starts from :math:`x = A^H y` and :math:`z = 0`, and iterates

    .. math::

        z \leftarrow \frac{\gamma z + A \bar x - y}{\gamma + 1}, \qquad
        x^+ = f(x - \gamma A^H z), \qquad \bar x = 2 x^+ - x

    by :class:`deepinv.optim.optim_iterators.CPIteration`. Unlike D-GEC it does not adapt to the data: for the best
    image, tune ``stepsize``, ``level`` and ``max_iter`` for each kind of scan.

    :param deepinv.models.Denoiser denoiser: by default :class:`~deepinv_dgec.CorrCorr` with the weights in this
        package.
    :param float stepsize: :math:`\gamma`, the weight of the data against the denoiser.
    :param float level: the sigma that the denoiser is told, as a share of the peak of :math:`|A^H y|`.
    :param int max_iter: number of iterations.
    """

    def __init__(
        self,
        denoiser: nn.Module | None = None,
        *,
        stepsize: float = 32.0,
        level: float = 0.07,
        max_iter: int = 40,
    ) -> None:
        # The method has no use for the noise level, so none is estimated.
        super().__init__(max_iter, sigma=0)
        check_positive(stepsize=stepsize, level=level)
        self.denoiser = CorrCorr() if denoiser is None else denoiser
        self.stepsize, self.level = stepsize, level

    def _iterate(
        self, problem: Problem, y: Tensor, physics: LinearPhysics
    ) -> Iterator[Tensor]:
        probe = random_phases(problem.equations.adjoint.real, new_generator(problem))
        probe = problem.subbands.project(probe)
        norm = per_image(squared_norm(problem.equations.normal, probe, 10))
        start = problem.equations.adjoint / norm

        def normal(x: Tensor) -> Tensor:
            return problem.units.to_channels(
                problem.equations.normal(problem.units.from_channels(x)) / norm
            )

        def denoise(x: Tensor, level: Tensor) -> Tensor:
            # Each set is an image of its own, in the user's units.
            sets = (x * per_image(problem.units.scale)).reshape(
                len(level), -1, *x.shape[2:]
            )
            clean = self.denoiser(sets, level).reshape(x.shape)
            return problem.units.to_channels(
                problem.subbands.project(problem.units.from_user(clean))
            )

        level = self.level * start.abs().amax((1, 2, 3)) * problem.units.scale
        # The dual variable is held as A^H z. Then K is A^H A, its adjoint is left out, and the data is A^H y.
        params: dict[str, Any] = {
            "K": normal,
            "stepsize": self.stepsize,
            "stepsize_dual": 1 / self.stepsize,
            "g_param": level.repeat_interleave(start.shape[1]),
            "lambda": 1.0,
            "beta": 1.0,
        }
        iteration, parts = CPIteration(has_cost=False), (L2(), PnP(denoise), params)
        data, identity = problem.units.to_channels(start), Denoising(device=y.device)
        X = {"est": (data, data, torch.zeros_like(data))}
        while True:
            X = iteration(X, *parts, data, identity)
            yield problem.units.from_channels(X["est"][0])
