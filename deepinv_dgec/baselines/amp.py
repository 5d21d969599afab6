"""Approximate message passing, with soft thresholds or with a network."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor, nn

from deepinv_dgec.baselines.base import Baseline, new_generator
from deepinv_dgec.baselines.shrinkage import network_stage, overall, soft_threshold
from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.gec import Estimate, Message, Stage
from deepinv_dgec.optim.settings import check_positive
from deepinv_dgec.physics import Problem
from deepinv_dgec.physics.problem import NON_CARTESIAN, is_cartesian
from deepinv_dgec.tensors import inner, per_image, power, random_phases


class DAMP(Baseline):
    r"""
    Denoising AMP of :footcite:t:`metzler2016denoising`, or with ``threshold`` the AMP of :footcite:t:`donoho2009amp`.

    With :math:`M` measurements and :math:`A` scaled to columns of unit norm, it starts from :math:`x = 0` and
    :math:`z = y`, and iterates

    .. math::

        x \leftarrow f(x + A^H z, \|z\| / \sqrt{M}), \qquad
        z \leftarrow y - A x + z \operatorname{div} f / M

    If :math:`A` has independent Gaussian entries, the error of the denoiser's input is white, with the deviation
    that the denoiser is told. In MRI it is not, and with unit columns the densely sampled centre of k-space would
    overshoot. So for deepinv's MRI physics the step :math:`A^H z` is that of an operator of unit norm, and the
    divergence is divided by the number of pixels. Non-Cartesian MRI is refused.

    :param deepinv.models.Denoiser denoiser: by default :class:`~deepinv_dgec.CorrCorr` with the weights in this
        package.
    :param float threshold: use no denoiser, but soft-threshold the wavelet coefficients at this many deviations.
    :param float strength: factor on the noise that the denoiser is told of.
    :param int max_iter: number of iterations.
    :param kwargs: ``wavelet`` and ``levels`` of :class:`~deepinv_dgec.baselines.Baseline`.
    """

    def __init__(
        self,
        denoiser: nn.Module | None = None,
        *,
        threshold: float | None = None,
        strength: float = 1.0,
        max_iter: int = 20,
        **kwargs: Any,
    ) -> None:
        # The method reads the noise level from z, so none is estimated.
        super().__init__(max_iter, sigma=0, **kwargs)
        check_positive(threshold=threshold, strength=strength)
        if denoiser is not None and threshold is not None:
            raise ValueError("Pass a denoiser or a threshold, not both.")
        if denoiser is None and threshold is None:
            denoiser = CorrCorr()
        self.denoiser, self.threshold, self.strength = denoiser, threshold, strength

    def _stage(self, problem: Problem) -> Stage:
        if self.denoiser is not None:
            return network_stage(self.denoiser, problem, self.strength)

        def denoise(message: Message) -> Estimate:
            assert self.threshold is not None
            thresholds = self.threshold * self.strength * message.variance.sqrt()
            return soft_threshold(message.mean, thresholds, problem)

        return denoise

    def _iterate(
        self, problem: Problem, y: Tensor, physics: LinearPhysics
    ) -> Iterator[Tensor]:
        if isinstance(physics, NON_CARTESIAN):
            raise ValueError(
                "DAMP diverges on non-Cartesian MRI, whose samples crowd at the centre. Use DGEC or PnPPDS."
            )

        def measure(x: Tensor) -> Tensor:
            return physics.A(problem.units.to_channels(x).to(y.real.dtype)).flatten(1)

        probe = random_phases(
            problem.equations.adjoint.real, new_generator(problem), problem.units.real
        )
        probe = problem.subbands.project(probe)
        response, n_pixels = measure(probe), inner(probe, probe)
        energy = inner(probe, problem.equations.normal(probe))
        # The physics is this many times the problem's operator.
        gain = (
            (response.abs().double().square().sum(1) / energy).sqrt().float()[:, None]
        )
        column = energy / n_pixels
        step, n_samples = torch.ones_like(column), n_pixels
        if not is_cartesian(physics):
            step = 1 / column
            n_samples = (response != 0).sum(1) * (2 if y.is_complex() else 1)
            n_samples = n_samples / (1 if problem.units.real else 2)

        denoise = self._stage(problem)
        z = data = (y.flatten(1) * (response != 0)) / (
            gain * problem.units.scale[:, None]
        )
        x, back_projection = (
            torch.zeros_like(problem.equations.adjoint),
            problem.equations.adjoint,
        )
        while True:
            variance = power(z).sum(1).float() / (n_samples * column)
            variance = variance.clamp_min(1e-14)[:, None, None].expand(
                -1, x.shape[1], problem.subbands.transform.n_subbands
            )
            r = problem.subbands.analyse(x + per_image(step) * back_projection)
            estimate = denoise(Message(r, variance))
            x = problem.subbands.synthesise(estimate.mean)
            yield x
            memory = (
                overall(estimate.alpha, problem).mean((1, 2)) * n_pixels / n_samples
            )
            z = data - measure(x) / gain + memory[:, None] * z
            back_projection = (
                problem.equations.adjoint
                - problem.equations.normal(x)
                + per_image(memory) * back_projection
            )
