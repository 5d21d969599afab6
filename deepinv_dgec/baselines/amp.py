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
from deepinv_dgec.optim.cg import inner
from deepinv_dgec.optim.gec import Estimate, Message, Stage
from deepinv_dgec.optim.probes import random_phases
from deepinv_dgec.optim.settings import check_positive
from deepinv_dgec.physics import Encoding
from deepinv_dgec.physics.cartesian import CARTESIAN
from deepinv_dgec.physics.encoding import per_image
from deepinv_dgec.tensors import power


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
    divergence is divided by the number of pixels.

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

    def _stage(self, encoding: Encoding) -> Stage:
        if self.denoiser is not None:
            return network_stage(self.denoiser, encoding, self.strength)

        def denoise(message: Message) -> Estimate:
            assert self.threshold is not None
            thresholds = self.threshold * self.strength * message.variance.sqrt()
            return soft_threshold(message.mean, thresholds, encoding)

        return denoise

    def _iterate(
        self, encoding: Encoding, y: Tensor, physics: LinearPhysics
    ) -> Iterator[Tensor]:
        def measure(x: Tensor) -> Tensor:
            return physics.A(encoding.to_channels(x).to(y.real.dtype)).flatten(1)

        probe = random_phases(
            encoding.adjoint.real, new_generator(encoding), encoding.real
        )
        probe = encoding.project(probe)
        response, n_pixels = measure(probe), inner(probe, probe)
        energy = inner(probe, encoding.normal(probe))
        # The physics is this many times the encoding's operator.
        gain = (
            (response.abs().double().square().sum(1) / energy).sqrt().float()[:, None]
        )
        column = energy / n_pixels
        step, n_samples = torch.ones_like(column), n_pixels
        if not isinstance(physics, CARTESIAN):
            step = 1 / column
            n_samples = (response != 0).sum(1) * (2 if y.is_complex() else 1)
            n_samples = n_samples / (1 if encoding.real else 2)

        denoise = self._stage(encoding)
        z = data = (y.flatten(1) * (response != 0)) / (gain * encoding.scale[:, None])
        x, back_projection = torch.zeros_like(encoding.adjoint), encoding.adjoint
        while True:
            variance = power(z).sum(1).float() / (n_samples * column)
            variance = variance.clamp_min(1e-14)[:, None, None].expand(
                -1, x.shape[1], encoding.transform.n_subbands
            )
            r = encoding.analyse(x + per_image(step) * back_projection)
            estimate = denoise(Message(r, variance))
            x = encoding.synthesise(estimate.mean)
            yield x
            memory = (
                overall(estimate.alpha, encoding).mean((1, 2)) * n_pixels / n_samples
            )
            z = data - measure(x) / gain + memory[:, None] * z
            back_projection = (
                encoding.adjoint
                - encoding.normal(x)
                + per_image(memory) * back_projection
            )
