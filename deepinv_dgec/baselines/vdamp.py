"""Variable-density approximate message passing, with soft thresholds or with a network."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor, nn

from deepinv_dgec.baselines.base import Baseline
from deepinv_dgec.baselines.density import estimate_density
from deepinv_dgec.baselines.shrinkage import (
    network_stage,
    soft_threshold,
    sure_threshold,
)
from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.gec import Estimate, Message, Stage
from deepinv_dgec.optim.settings import check_positive
from deepinv_dgec.physics import Problem
from deepinv_dgec.physics.cartesian import CartesianOperator, unpack
from deepinv_dgec.tensors import peak, per_image, power


class _VariableDensityAMP(Baseline):
    """The iteration that :class:`VDAMP` states, for any denoising stage."""

    def __init__(
        self,
        variant: str,
        density: Tensor | None,
        step: float,
        max_iter: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(max_iter, **kwargs)
        if variant not in ("alpha", "S"):
            raise ValueError(f"variant must be 'alpha' or 'S', got {variant!r}.")
        check_positive(1, step=step)
        self.variant, self.density, self.step = variant, density, step

    @abstractmethod
    def _stage(self, problem: Problem) -> Stage:
        """Return the denoiser."""

    def _iterate(
        self, problem: Problem, y: Tensor, physics: LinearPhysics
    ) -> Iterator[Tensor]:
        weights = torch.fft.ifftshift(
            self._inverse_density(problem, y, physics), (-2, -1)
        )
        rows, columns = (
            (factor / factor.sum(-1, keepdim=True).clamp_min(1e-12)).to(y.device)
            for factor in problem.subbands.transform.spectra(problem.subbands.img_size)
        )
        denoise = self._stage(problem)
        output = problem.equations.adjoint
        corrected = torch.zeros_like(problem.subbands.analyse(output))
        least, step = torch.full_like(problem.noise.variance, torch.inf), 1.0
        while True:
            misfit = problem.equations.adjoint - problem.equations.normal(
                problem.subbands.synthesise(corrected)
            )
            z = torch.fft.fft2(misfit, norm="ortho")
            r = corrected + problem.subbands.analyse(
                torch.fft.ifft2(weights * z, norm="ortho")
            )
            noise = per_image(problem.noise.variance)
            spectrum = weights * ((weights - 1) * power(z) + noise)
            tau = ((rows @ spectrum) * columns).sum(-1)
            estimate = denoise(Message(r, tau))

            total = spectrum.sum((1, 2, 3))
            x = problem.subbands.synthesise(estimate.mean)
            x = x + problem.equations.adjoint - problem.equations.normal(x)
            output = torch.where(per_image(total < least), x, output)
            least = least.fmin(total)
            yield output

            # A run that has blown up stands still, so that it stays finite.
            moved = step * (self._onsager(r, estimate, problem) - corrected)
            corrected = corrected + per_image(total < 100 * least) * moved
            step = self.step

    def _onsager(self, r: Tensor, estimate: Estimate, problem: Problem) -> Tensor:
        alpha = estimate.alpha.clamp(max=0.99)
        u = estimate.mean - problem.subbands.expand(alpha) * r
        if self.variant == "alpha":
            return u / problem.subbands.expand(1 - alpha)
        overlap = problem.subbands.mean((r.conj() * u).real)
        energy = problem.subbands.mean(power(u)).clamp_min(1e-30)
        return u * problem.subbands.expand(overlap / energy)

    def _inverse_density(
        self, problem: Problem, y: Tensor, physics: LinearPhysics
    ) -> Tensor:
        """Check that the method applies, and return :math:`m / p` as ``[B,1,H,W]``."""
        name = type(self).__name__
        if not isinstance(problem.equations.normal, CartesianOperator):
            raise ValueError(
                f"{name} needs deepinv's own MRI physics, got {type(physics).__name__}. Use DGEC or PnPPDS."
            )
        _, mask, maps = unpack(y, physics)
        if maps is not None and (
            maps.shape[1:3] != (1, 1) or (maps != maps[..., :1, :1]).any()
        ):
            raise ValueError(
                f"{name} applies to a single coil with a uniform map only. Use DGEC or PnPPDS."
            )
        mask = mask[:, None]
        sampled = mask != 0
        if (sampled & (mask != per_image(peak(mask)))).any():
            raise ValueError(f"{name} needs a mask of zeros and ones, not weights.")
        if self.density is None:
            return torch.where(sampled, 1 / estimate_density(mask), 0)
        density = torch.as_tensor(self.density).to(mask)
        density = density[:, :1] if density.ndim == 4 else density[None, None]
        if density.shape[1:] != mask.shape[1:] or len(density) not in (1, len(mask)):
            raise ValueError(
                f"density must have shape [H,W] or [B,C,H,W] to match y, {list(y.shape)}, "
                f"got {list(self.density.shape)}."
            )
        if (sampled & ~((density > 0) & (density <= 1))).any():
            raise ValueError("density must lie in (0, 1] at every sampled point.")
        return torch.where(sampled, 1 / density, 0)


class VDAMP(_VariableDensityAMP):
    r"""
    Variable-density AMP of :footcite:t:`millard2020vdamp`, with soft thresholds chosen by SURE.

    For a single coil, a mask :math:`m` drawn point by point with probabilities :math:`p`, and noise of
    variance :math:`\sigma^2`, it iterates

    .. math::

        \begin{aligned}
        z &= m (y - F \Psi^\top \tilde w) &
        r &= \tilde w + \Psi F^H (z / p) \\
        \tau_b &= \textstyle\sum_k S_b(k) \frac{m}{p} \left[(\frac1p - 1) |z|^2 + \sigma^2\right] &
        \hat w &= g(r, \tau), \quad \tilde w = c_b (\hat w - \alpha_b r)
        \end{aligned}

    where :math:`S_b` is the power spectrum of subband :math:`b`, and :math:`\alpha_b` is the divergence of the
    denoiser :math:`g`. The output is :math:`\Psi^\top \hat w` with the measured samples put back, from the
    iteration of least total :math:`\tau`. On line masks it runs, but :math:`\tau` is wrong.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv.physics import MRI, GaussianNoise
    >>> from deepinv_dgec.baselines import VDAMP
    >>> from deepinv_dgec.physics import PointMaskGenerator
    >>> x = torch.zeros(1, 2, 64, 64)
    >>> x[:, 0, 20:50, 10:40] = 1
    >>> params = PointMaskGenerator((64, 64), acceleration=3).step(seed=0)
    >>> physics = MRI(params["mask"], noise_model=GaussianNoise(0.01))
    >>> x_hat = VDAMP(density=params["density"])(physics(x), physics)
    >>> bool((x_hat - x).norm() < 0.05 * x.norm())
    True

    :param str variant: ``"alpha"`` for :math:`c_b = 1 / (1 - \alpha_b)`, or ``"S"`` for the :math:`c_b` that
        brings :math:`\tilde w` closest to :math:`r`.
    :param torch.Tensor density: :math:`p`, as ``[H,W]`` or as the mask generators return it. By default it comes
        from :func:`~deepinv_dgec.baselines.estimate_density`.
    :param float step: the share of each update that is taken. The published method is undamped.
    :param int max_iter: number of iterations.
    :param kwargs: ``sigma``, ``wavelet`` and ``levels`` of :class:`~deepinv_dgec.baselines.Baseline`.
    """

    def __init__(
        self,
        variant: str = "alpha",
        *,
        density: Tensor | None = None,
        step: float = 1.0,
        max_iter: int = 30,
        **kwargs: Any,
    ) -> None:
        super().__init__(variant, density, step, max_iter, **kwargs)

    def _stage(self, problem: Problem) -> Stage:
        def denoise(message: Message) -> Estimate:
            subbands = problem.subbands.transform.subbands(message.mean)
            thresholds = map(sure_threshold, subbands, message.variance.unbind(-1))
            return soft_threshold(
                message.mean, torch.stack(list(thresholds), -1), problem
            )

        return denoise


class DVDAMP(_VariableDensityAMP):
    r"""
    Denoising VDAMP of :footcite:t:`metzler2021dvdamp`: :class:`VDAMP`'s S variant with a network for :math:`g`.

    The network is called, and its divergence found, exactly as in :class:`~deepinv_dgec.DGEC`.

    :param deepinv.models.Denoiser denoiser: by default :class:`~deepinv_dgec.CorrCorr` with the weights in this
        package, which is shown a draw with the variances :math:`\tau`. Others are told one overall sigma.
    :param float strength: factor on the noise that the denoiser is told of.
    :param torch.Tensor density: as for :class:`VDAMP`.
    :param float step: the share of each update that is taken. The published method is undamped.
    :param int max_iter: number of iterations.
    :param kwargs: ``sigma``, ``wavelet`` and ``levels`` of :class:`~deepinv_dgec.baselines.Baseline`.
    """

    def __init__(
        self,
        denoiser: nn.Module | None = None,
        *,
        strength: float = 1.0,
        density: Tensor | None = None,
        step: float = 0.7,
        max_iter: int = 15,
        **kwargs: Any,
    ) -> None:
        super().__init__("S", density, step, max_iter, **kwargs)
        check_positive(strength=strength)
        self.denoiser = CorrCorr() if denoiser is None else denoiser
        self.strength = strength

    def _stage(self, problem: Problem) -> Stage:
        return network_stage(self.denoiser, problem, self.strength)
