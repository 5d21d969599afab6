"""D-GEC as a deepinv iterative algorithm."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from deepinv.optim import BaseOptim, OptimIterator, PnP
from deepinv.physics import LinearPhysics
from torch import Tensor, nn

from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.error import predict_error
from deepinv_dgec.optim.run import Run, Schedule
from deepinv_dgec.optim.settings import check_max_iter, check_positive
from deepinv_dgec.physics.wavelet_mri import on_coefficients
from deepinv_dgec.wavelets import WaveletTransform


class DivergenceWarning(RuntimeWarning):
    """An iteration began to diverge, and went back to its best iterate."""


@dataclass(frozen=True)
class DGECState:
    """What a callback sees after each iteration. Images are real ``[B,2,H,W]``, in the data's units."""

    #: Counts from 1.
    iteration: int
    #: The estimate, :math:`\Psi^\top \hat c_2`.
    estimate: Tensor
    #: The denoiser's input, :math:`\Psi^\top r_2`.
    denoiser_input: Tensor
    #: The draw of that input's error, :math:`e`.
    noise: Tensor
    #: :math:`v_2`, the predicted mean squared magnitude of that error in each subband: ``[B,n_subbands]``, or
    #: ``[B,S,n_subbands]`` for several sets of maps.
    variance: Tensor


@dataclass(frozen=True)
class DGECResult:
    """The result of :meth:`deepinv_dgec.DGEC.solve`."""

    #: The reconstruction, as from a plain call.
    image: Tensor
    #: Predicted rms error of each pixel, ``[B,S,H,W]``. NaN for an image where it cannot be trusted.
    error: Tensor
    #: Iterations that each image took.
    iterations: list[int]
    #: For each image, why its error was withheld, or ``None``.
    notes: list[str | None]


class DGECIteration(OptimIterator):
    """
    One iteration of :class:`~deepinv_dgec.DGEC`. The iterate holds the image under ``"est"``, and all else under ``"run"``.

    :param Schedule schedule: the iteration's constants.
    """

    def __init__(self, schedule: Schedule | None = None) -> None:
        super().__init__(has_cost=False)
        self.schedule = schedule or Schedule()

    def forward(self, X: dict[str, Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Advance the run in ``X``, which already holds the data and the denoiser."""
        run: Run = X["run"]
        encoding = run.encoding
        middle = run.advance(X["early_stop"]).middle
        image = encoding.to_user(encoding.synthesise(run.estimate))
        if X["callback"] is not None:
            assert middle.draw is not None
            noisy, noise = (
                encoding.to_user(encoding.synthesise(c))
                for c in (middle.mean, middle.draw)
            )
            variance = middle.variance * encoding.scale[:, None, None].square()
            X["callback"](
                DGECState(run.iteration, image, noisy, noise, variance.squeeze(1))
            )
        return X | {"est": (X["to_domain"](image),)}


def _estimate(X: dict[str, Any]) -> Tensor:
    return X["est"][0]


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Switch off dropout and batch statistics, which would tie a batch's images together."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


class DGEC(BaseOptim):
    r"""
    Denoising generalised expectation consistent (D-GEC) recovery, after :footcite:t:`shastri2021matching`.

    It recovers the wavelet coefficients :math:`c = \Psi x` from :math:`y = B c + w`, with
    :math:`B = A \Psi^\top` and noise of precision :math:`\gamma_w`:

    .. math::

        \begin{aligned}
        \hat c_1 &= (\gamma_w B^H B + \operatorname{Diag} \gamma_1)^{-1} (\gamma_w B^H y + \gamma_1 r_1) &
        r_2 &= (\hat c_1 - \alpha_1 r_1) / (1 - \alpha_1) \\
        \hat c_2 &= \Psi f(\Psi^\top r_2, v_2) &
        r_1 &= (\hat c_2 - \alpha_2 r_2) / (1 - \alpha_2)
        \end{aligned}

    Each :math:`\alpha`, and each variance :math:`v = 1 / \gamma`, holds one number per subband. The error of
    :math:`r_2` is nearly Gaussian with the known variances :math:`v_2`, and the denoiser :math:`f` is told about
    them. So there is no regularisation weight to tune.

    Each image of a batch is independent of the others, the same input gives the same output, and the global
    random state is untouched. If an image begins to diverge, it goes back to its best iterate and continues
    with smaller steps, with a :class:`~deepinv_dgec.optim.DivergenceWarning`.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv.physics import MRI, GaussianNoise
    >>> from deepinv_dgec import DGEC
    >>> from deepinv_dgec.physics import PointMaskGenerator
    >>> x = torch.zeros(1, 2, 64, 64)
    >>> x[:, 0, 20:50, 10:40] = 1
    >>> mask = PointMaskGenerator((64, 64), acceleration=3).step(seed=0)["mask"]
    >>> physics = MRI(mask, noise_model=GaussianNoise(0.01))
    >>> y = physics(x)
    >>> bool((DGEC()(y, physics) - x).norm() < 0.2 * (physics.A_adjoint(y) - x).norm())
    True

    :param deepinv.models.Denoiser denoiser: by default :class:`~deepinv_dgec.CorrCorr` with the weights in this
        package. Any other deepinv denoiser is told one overall sigma per image.
    :param float, torch.Tensor sigma: the measurements' noise level per real channel. By default it is taken from
        the physics' noise model or, failing that, estimated from the data.
    :param float strength: factor on the noise that the denoiser is told of. Below 1 the image keeps more detail
        and more noise.
    :param int max_iter: the most iterations to run.
    :param bool early_stop: stop each image once it changes by much less than its predicted error.
    :param str wavelet: an orthogonal wavelet. A :class:`~deepinv_dgec.WaveletMRI` physics brings its own.
    :param int levels: depth of the transform.
    :param Callable callback: called with a :class:`~deepinv_dgec.optim.DGECState` after each iteration.
    :param kwargs: ``custom_metrics``, ``custom_init``, ``verbose`` and ``show_progress_bar`` of
        :class:`deepinv.optim.BaseOptim`.
    """

    def __init__(
        self,
        denoiser: nn.Module | None = None,
        *,
        sigma: float | Tensor | None = None,
        strength: float = 1.0,
        max_iter: int = 20,
        early_stop: bool = True,
        wavelet: str = "haar",
        levels: int = 4,
        callback: Callable[[DGECState], None] | None = None,
        **kwargs: Any,
    ) -> None:
        check_positive(strength=strength)
        check_max_iter(max_iter)
        if unknown := set(kwargs) - {
            "custom_metrics",
            "custom_init",
            "verbose",
            "show_progress_bar",
        }:
            raise TypeError(f"DGEC does not take {', '.join(sorted(unknown))}.")
        super().__init__(
            DGECIteration(),
            prior=PnP(CorrCorr() if denoiser is None else denoiser),
            max_iter=max_iter,
            early_stop=early_stop,
            get_output=_estimate,
            **kwargs,
        )
        # In BaseOptim's plain list, .to() and state_dict() would miss the denoiser.
        self.prior: nn.ModuleList = nn.ModuleList(self.prior)
        self.sigma, self.strength, self.callback = sigma, strength, callback
        self.transform = WaveletTransform(wavelet, levels)

    @property
    def denoiser(self) -> nn.Module:
        """The denoiser."""
        return self.prior[0].denoiser  # type: ignore[return-value]

    def forward(
        self,
        y: Tensor,
        physics: LinearPhysics,
        init: Any = None,
        x_gt: Tensor | None = None,
        compute_metrics: bool = False,
        **kwargs: Any,
    ) -> Any:
        """
        Reconstruct a batch.

        :param torch.Tensor y: the measurements.
        :param deepinv.physics.LinearPhysics physics: any linear physics on 2-D images.
        :param init: a first guess, as :meth:`deepinv.optim.BaseOptim.forward` takes it.
        :param torch.Tensor x_gt: the truth, for the metrics.
        :param bool compute_metrics: also return deepinv's metrics of each iteration.
        :return: the images, ``[B,2,H,W]``, or their coefficients if ``physics`` is a
            :class:`~deepinv_dgec.WaveletMRI`.
        """
        X, metrics = self._iterate(
            y, physics, init=init, x_gt=x_gt, compute_metrics=compute_metrics
        )
        return (_estimate(X), metrics) if compute_metrics else _estimate(X)

    def solve(self, y: Tensor, physics: LinearPhysics, init: Any = None) -> DGECResult:
        """Reconstruct a batch as :meth:`forward` does, and predict the error of each pixel."""
        X, _ = self._iterate(y, physics, init=init)
        error, notes = predict_error(X["run"])
        return DGECResult(_estimate(X), error, X["run"].iterations.tolist(), notes)

    def init_iterate_fn(
        self, y: Tensor, physics: LinearPhysics, init: Any = None, cost_fn: Any = None
    ) -> dict[str, Any]:
        """Check the input and build the first iterate."""
        self.params_algo = self.init_params_algo.copy()
        wrapped = on_coefficients(physics, self.transform)
        to_domain = wrapped.to_coefficients if wrapped is physics else nn.Identity()
        encoding = wrapped.encode(y, self.sigma)
        start = to_domain(encoding.to_user(encoding.adjoint))
        guess = None
        if init is not None or self.custom_init is not None:
            guess = _estimate(super().init_iterate_fn(y, physics, init))
            if guess.shape != start.shape or not guess.isfinite().all():
                raise ValueError(
                    f"init must be finite and of shape {list(start.shape)}, got shape {list(guess.shape)}."
                )
            start = guess
            if wrapped is physics:
                guess = wrapped.transform.synthesise(guess, encoding.img_size)
        run = Run(
            encoding,
            self.denoiser,
            self.fixed_point.iterator.schedule,
            self.strength,
            guess,
        )
        return {
            "est": (start,),
            "cost": None,
            "run": run,
            "to_domain": to_domain,
            "early_stop": self.early_stop,
            "callback": self.callback,
        }

    def check_conv_fn(self, it: int, X_prev: dict[str, Any], X: dict[str, Any]) -> bool:
        """Whether every image is finished."""
        self.has_converged = bool(X["run"].done.all())
        return self.has_converged

    @torch.no_grad()
    def _iterate(
        self, y: Tensor, physics: LinearPhysics, **kwargs: Any
    ) -> tuple[dict[str, Any], Any]:
        self.has_converged = False
        self.fixed_point.max_iter = self.max_iter
        self.fixed_point.early_stop = self.early_stop
        with _evaluating(self):
            X, metrics = self.fixed_point(y, physics, **kwargs)
        if diverged := X["run"].restarts.nonzero().flatten().tolist():
            warnings.warn(
                f"D-GEC began to diverge on image(s) {diverged} and recovered from the best iterate. "
                "Check the noise level, the coil maps and the denoiser.",
                DivergenceWarning,
                stacklevel=2,
            )
        return X, metrics
