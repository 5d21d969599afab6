"""D-GEC's first stage: the linear estimate that the measurements allow."""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.optim.cg import conjugate_gradient, inner
from deepinv_dgec.optim.gec import Estimate, Message
from deepinv_dgec.optim.probes import divergence, random_phases
from deepinv_dgec.physics.encoding import Encoding, per_image
from deepinv_dgec.tensors import box_mean

MAX_ALPHA = 0.97
#: The share of the twin's input variance that follows the message's profile. The rest is spread evenly.
PROFILE_SHARE = 0.7


class LinearStage:
    r"""
    The stage :math:`\hat c_1 = (\gamma_w B^H B + \operatorname{Diag} \gamma_1)^{-1} (\gamma_w B^H y + \gamma_1 r_1)`.

    Beside the real problem it solves a *twin* whose truth is zero: its :math:`r_1` is a probe with the
    message's variances, and its :math:`y` is pure noise. The twin's solution is a draw of the stage's error,
    including what an unfinished solve leaves, and gives :math:`\alpha_1`.

    :param deepinv_dgec.physics.Encoding encoding: the measurements.
    :param torch.Generator generator: source of the probe and the twin's noise, which stay fixed.
    :param int, torch.Tensor steps: conjugate-gradient steps per call, for all images or for each.
        The first call, a cold start, takes twice as many.
    """

    def __init__(
        self, encoding: Encoding, generator: torch.Generator, steps: int | Tensor
    ) -> None:
        self.encoding = encoding
        self.steps = steps
        self.probe = random_phases(encoding.occupancy, generator, encoding.real)
        self.noise = encoding.adjoint_noise(generator)
        #: The last :math:`\hat c_1 - r_1` of both problems, as images.
        self.correction: Tensor | None = None

    def __call__(self, message: Message) -> Estimate:
        encoding = self.encoding
        noise_variance = encoding.noise_variance
        twin_noise = self.noise * per_image(noise_variance.sqrt())
        data = torch.stack([encoding.adjoint, twin_noise])
        variance = message.variance.maximum(1e-3 * noise_variance[:, None, None])
        probe = self.probe * self._local_variance(variance, message.profile).sqrt()
        prior = encoding.synthesise(torch.stack([message.mean, probe]))

        # Divided by gamma_w, and solved for the correction to r1. Where nothing is measured that
        # correction is zero, so the solver need not move in the directions in which it is slowest.
        weights = noise_variance[:, None, None] / variance
        # Coils spread the operator's eigenvalues around its diagonal; the root overshoots less.
        inverse = 1 / (encoding.spectrum.sqrt() + encoding.weight_spectrum(weights))
        inverse = inverse.to(prior.dtype)

        def operator(x: Tensor) -> Tensor:
            return encoding.weight(x, weights).add_(encoding.normal(x))

        def preconditioner(x: Tensor) -> Tensor:
            return encoding.project(torch.fft.ifft2(torch.fft.fft2(x).mul_(inverse)))

        if self.correction is None:
            start, steps = torch.zeros_like(prior), 2 * self.steps
            residual = data - encoding.normal(prior)
        else:
            start, steps = self.correction, self.steps
            residual = data - encoding.normal(prior + start)
            residual -= encoding.weight(start, weights)
        self.correction = conjugate_gradient(
            operator, residual, start, preconditioner, steps
        )

        self._solutions = prior + self.correction
        mean, response = encoding.analyse(self._solutions)
        if encoding.support is not None or probe.shape != prior.shape[1:]:
            probe = encoding.analyse(prior[1])
        alpha = divergence(probe, response, encoding).clamp(0, MAX_ALPHA)
        return Estimate(mean, alpha, twin=(probe, response))

    def refit_noise(self) -> Tensor:
        """Correct the noise model from the last call's residuals, and return for which images it has moved."""
        before = self.noise
        if (noise := self.encoding.refit_noise(self._solutions)) is not None:
            self.noise = noise
        moved = self.noise - before
        return inner(moved, moved) > 1e-3 * inner(before, before)

    def forget(self, which: Tensor) -> None:
        """Drop the warm start of the images in ``which``."""
        if self.correction is not None:
            self.correction = torch.where(per_image(which), 0, self.correction)

    def _local_variance(self, variance: Tensor, profile: Tensor | None) -> Tensor:
        """Spread each subband's variance over its coefficients, as the real error is spread."""
        encoding = self.encoding
        if profile is None:
            return encoding.expand(variance)
        transform = encoding.transform
        smooth = transform.pack([box_mean(b, 3) for b in transform.subbands(profile)])
        mean = encoding.subband_mean(smooth).clamp_min(1e-30)
        even = encoding.expand((1 - PROFILE_SHARE) * variance)
        return even + smooth / encoding.expand(mean) * encoding.expand(
            PROFILE_SHARE * variance
        )
