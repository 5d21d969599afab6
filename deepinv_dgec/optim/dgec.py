"""D-GEC as a deepinv iterative algorithm."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from deepinv.optim import BaseOptim, OptimIterator, PnP
from deepinv.physics import LinearPhysics
from torch import Tensor, nn

from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.batch import Batch, assemble
from deepinv_dgec.optim.denoising import predicts_error
from deepinv_dgec.optim.error import (
    ErrorModel,
    doubt_about,
    packaged_error_model,
    predict_error,
)
from deepinv_dgec.optim.settings import (
    Params,
    check_max_iter,
    check_positive,
    merged_params,
)
from deepinv_dgec.optim.volume import solve_volumes
from deepinv_dgec.optim.watch import DGECState, observe
from deepinv_dgec.optim.windows import WINDOW, stitched, windows
from deepinv_dgec.physics.dynamic import excerpt, is_series
from deepinv_dgec.physics.problem import check_batch
from deepinv_dgec.physics.wavelet_mri import on_coefficients
from deepinv_dgec.tensors import full_precision
from deepinv_dgec.wavelets import WaveletTransform
from deepinv_dgec.wording import UNASKED

#: What ``compute_metrics`` records beside deepinv's own: fields of :class:`DGECState`.
_METRICS = ("alpha_linear", "alpha_denoiser", "gap", "stepsize")
_OPTIONS = {"custom_metrics", "custom_init", "verbose", "show_progress_bar"}


class DivergenceWarning(RuntimeWarning):
    """An iteration began to diverge, and went back to its best iterate."""


def warn_of_divergence(indices: list[int], noun: str = "image") -> None:
    """Warn if there are any ``indices``."""
    if indices:
        warnings.warn(
            f"D-GEC began to diverge on {noun}(s) {indices} and recovered from the best iterate. "
            "Check the noise level, the coil maps and the denoiser.",
            DivergenceWarning,
            stacklevel=3,
        )


@dataclass(frozen=True)
class DGECResult:
    """The result of :meth:`deepinv_dgec.DGEC.solve`."""

    #: The reconstruction, as from a plain call.
    image: Tensor
    #: Predicted rms error of each pixel, ``[B,S,H,W]`` or ``[B,S,T,H,W]``. NaN for an image where it cannot be trusted.
    error: Tensor
    #: Iterations that each image took.
    iterations: list[int]
    #: For each image, why its error was withheld, or ``None``.
    notes: list[str | None]
    #: Whether the error model was fitted to this very denoiser. If not, the map is only approximate.
    calibrated: bool
    #: The images that began to diverge, and went back to their best iterate.
    diverged: list[int]


class DGECIteration(OptimIterator):
    """One iteration of :class:`~deepinv_dgec.DGEC`: :func:`~deepinv_dgec.optim.step` in deepinv's form."""

    def __init__(self) -> None:
        super().__init__(has_cost=False)

    def forward(
        self,
        X: dict[str, Any],
        cur_data_fidelity: Any,
        cur_prior: PnP,
        cur_params: Params,
        *args: Any,
    ) -> dict[str, Any]:
        """Return the next iterate. It holds the image under ``"est"``, and the problem and state under ``"batch"``."""
        if X["batch"].running is None:
            return X
        denoiser = X["quick"] if cur_params["bfloat16"] else None
        batch = X["batch"].advance(
            denoiser or cur_prior.denoiser, cur_params, X["strength"], X["early_stop"]
        )
        if X["callback"] is not None:
            X["callback"](observe(list(batch)))
        return X | {"est": (X["to_domain"](_image(batch)),), "batch": batch}


def _image(batch: Batch) -> Tensor:
    parts = list(batch)
    return assemble(parts, [p.problem.to_user(p.state.image) for p in parts])


def _diverged(batch: Batch) -> list[int]:
    parts = list(batch)
    restarts = assemble(parts, [part.state.restarts for part in parts])
    return restarts.nonzero().flatten().tolist()


def _is_long(y: Tensor, physics: LinearPhysics) -> bool:
    check_batch(y)
    return is_series(physics) and y.ndim > 4 and y.shape[-3] > WINDOW


def _estimate(X: dict[str, Any]) -> Tensor:
    return X["est"][0]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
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
    :param dict params_algo: changes to the iteration's constants, which :doc:`/method` lists. As in deepinv, a
        list holds one value for each iteration.
    :param bool unfold: let gradients reach the denoiser, the data and the physics, as for
        :class:`deepinv.Trainer`. Memory then grows with the iterations.
    :param Sequence[str] trainable_params: with ``unfold``, which of ``"stepsize"`` and ``"momentum"`` to learn.
    :param deepinv_dgec.optim.ErrorModel error_model: what :meth:`solve` predicts the error with. By default it
        is the packaged network that was fitted to the denoiser.
    :param torch.device, str device: where to put the denoiser.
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
        params_algo: Params | None = None,
        unfold: bool = False,
        trainable_params: Sequence[str] = (),
        error_model: ErrorModel | None = None,
        device: torch.device | str | None = None,
        **kwargs: Any,
    ) -> None:
        if not (denoiser is None or callable(denoiser)):
            raise ValueError(
                f"denoiser must be a module, got {type(denoiser).__name__}. To choose weights, pass CorrCorr(pretrained=...)."
            )
        check_positive(strength=strength)
        check_max_iter(max_iter)
        if unknown := set(kwargs) - _OPTIONS:
            raise TypeError(f"DGEC does not take {', '.join(sorted(unknown))}.")
        if set(trainable_params) - ({"stepsize", "momentum"} if unfold else set()):
            raise ValueError(
                "trainable_params needs unfold=True, and takes stepsize and momentum."
            )
        super().__init__(
            DGECIteration(),
            params_algo=merged_params(params_algo),
            unfold=unfold,
            trainable_params=list(trainable_params),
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
        self.error_model = error_model
        # It follows .double(), even if the denoiser has no weights.
        self.register_buffer(
            "_precision", torch.zeros((), dtype=torch.float32), persistent=False
        )
        self.to(device)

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
    ) -> Any:
        """
        Reconstruct a batch.

        :param torch.Tensor y: the measurements.
        :param deepinv.physics.LinearPhysics physics: any linear physics on 2-D images, that of a
            :doc:`series </series>`, or MRI with ``three_d=True`` that has a :doc:`fully sampled axis </volumes>`.
        :param init: a first guess, as :meth:`deepinv.optim.BaseOptim.forward` takes it.
        :param torch.Tensor x_gt: the truth, for the metrics.
        :param bool compute_metrics: also return each iteration's metrics: deepinv's, and the ``alpha_linear``,
            ``alpha_denoiser``, ``gap`` and ``stepsize`` of :class:`~deepinv_dgec.optim.DGECState`.
        :return: the images, ``[B,2,H,W]`` or ``[B,2,T,H,W]``, or their coefficients if ``physics`` is a
            :class:`~deepinv_dgec.WaveletMRI`.
        """
        if _is_long(y, physics) or getattr(physics, "three_d", False):
            if compute_metrics:
                raise ValueError(
                    f"Volumes and series of over {WINDOW} frames run in parts, so compute_metrics does not take them."
                )
            return self.solve(y, physics, init, error_map=False).image
        X, metrics = self._iterate(
            y, physics, init=init, x_gt=x_gt, compute_metrics=compute_metrics
        )
        warn_of_divergence(_diverged(X["batch"]))
        return (_estimate(X), metrics) if compute_metrics else _estimate(X)

    def solve(
        self,
        y: Tensor,
        physics: LinearPhysics,
        init: Any = None,
        *,
        error_map: bool = True,
        warn: bool = True,
    ) -> DGECResult:
        """
        Reconstruct a batch as :meth:`forward` does, and predict the error of each pixel.

        :param bool error_map: ``False`` saves the time of that prediction, and leaves it NaN.
        :param bool warn: ``False`` only lists the images that diverged.
        """
        if volume := getattr(physics, "three_d", False):
            solve = partial(self.solve, error_map=error_map, warn=False)
            result = solve_volumes(solve, y, physics, init, self.sigma)
        elif _is_long(y, physics):
            result = self._solve_windows(y, physics, init, error_map)
        else:
            result = self._solve(y, physics, init, error_map)
        if warn:
            warn_of_divergence(result.diverged, "volume" if volume else "image")
        return result

    def _solve_windows(
        self, y: Tensor, physics: LinearPhysics, init: Any, error_map: bool
    ) -> DGECResult:
        results = []
        for window in windows(length := y.shape[-3]):
            guess = init
            if isinstance(init, Tensor) and init.shape[2:3] == (length,):
                guess = init[:, :, window]
            part = y[..., window, :, :], excerpt(y, physics, window)
            results.append(self._solve(*part, guess, error_map))

        def joined(parts: list[Tensor]) -> Tensor:
            frames = ((list(x.unbind(2)), x is not parts[-1]) for x in parts)
            return torch.stack(list(stitched(frames, torch.lerp)), 2)

        rows = range(len(y))
        return DGECResult(
            joined([r.image for r in results]),
            joined([r.error for r in results]),
            [max(r.iterations[row] for r in results) for row in rows],
            [next(filter(None, (r.notes[row] for r in results)), None) for row in rows],
            results[0].calibrated,
            sorted({row for r in results for row in r.diverged}),
        )

    def _solve(
        self, y: Tensor, physics: LinearPhysics, init: Any, error_map: bool
    ) -> DGECResult:
        X, _ = self._iterate(y, physics, init=init)
        parts, diverged = list(X["batch"]), _diverged(X["batch"])
        reason = doubt_about(self.denoiser, self.strength, parts[0].problem)
        with torch.no_grad(), full_precision(y.device):
            model = self.error_model or packaged_error_model(self.denoiser)
            calibrated = model.fits(self.denoiser)
            error, notes = predict_error(parts, model, reason if error_map else UNASKED)
        counts = [torch.full_like(part.rows, part.state.iteration) for part in parts]
        iterations = assemble(parts, counts).tolist()
        return DGECResult(_estimate(X), error, iterations, notes, calibrated, diverged)

    def init_iterate_fn(
        self, y: Tensor, physics: LinearPhysics, init: Any = None, cost_fn: Any = None
    ) -> dict[str, Any]:
        """Check the input and build the first iterate."""
        self.params_algo = self.init_params_algo.copy()
        wrapped, to_domain = on_coefficients(physics, self.transform)
        double = y.dtype == self._precision.dtype == torch.float64
        problem = wrapped.encode(
            y, self.sigma, precision=torch.float64 if double else torch.float32
        )
        start = to_domain(problem.to_user(problem.equations.adjoint))
        guess = None
        if init is not None or self.custom_init is not None:
            guess = _estimate(super().init_iterate_fn(y, physics, init))
            if guess.shape != start.shape or not guess.isfinite().all():
                raise ValueError(
                    f"init must be finite and of shape {list(start.shape)}, got shape {list(guess.shape)}."
                )
            start = guess
            if wrapped is physics:
                guess = wrapped.transform.synthesise(guess, problem.subbands.img_size)
            guess = problem.from_user(guess)
        quick = None
        if not self.unfold and predicts_error(self.denoiser, problem):
            quick = self.denoiser.quick()  # type: ignore[operator]
        return {
            "est": (start,),
            "cost": None,
            "batch": Batch.start(problem, guess),
            "to_domain": to_domain,
            "quick": quick,
            "callback": self.callback,
            "strength": self.strength,
            "early_stop": self.early_stop,
        }

    def check_conv_fn(self, it: int, X_prev: dict[str, Any], X: dict[str, Any]) -> bool:
        """Whether every image is finished."""
        return X["batch"].running is None

    def init_metrics_fn(
        self, X_init: dict[str, Any], x_gt: Tensor | None = None
    ) -> Any:
        """deepinv's metrics, and an empty list per image for each of ours."""
        rows = range(len(_estimate(X_init)))
        ours: dict[str, Any] = {name: [[] for _ in rows] for name in _METRICS}
        return super().init_metrics_fn(X_init, x_gt) | ours

    def update_metrics_fn(
        self,
        metrics: Any,
        X_prev: dict[str, Any],
        X: dict[str, Any],
        x_gt: Tensor | None = None,
    ) -> Any:
        """Add the metrics of one iteration."""
        seen = observe(list(X["batch"]))
        for name in _METRICS:
            means = getattr(seen, name).reshape(len(metrics[name]), -1).mean(1)
            for curve, value in zip(metrics[name], means.tolist(), strict=True):
                curve.append(value)
        return super().update_metrics_fn(metrics, X_prev, X, x_gt)

    def _iterate(
        self, y: Tensor, physics: LinearPhysics, **kwargs: Any
    ) -> tuple[dict[str, Any], Any]:
        for tensor in chain(self.denoiser.parameters(), self.denoiser.buffers()):
            if tensor.device != y.device:
                raise ValueError(
                    f"y is on {y.device}, but the denoiser is on {tensor.device}. "
                    f"Use DGEC(device='{y.device}') or model.to('{y.device}')."
                )
        self.fixed_point.max_iter = self.max_iter
        self.fixed_point.early_stop = self.early_stop
        with (
            nullcontext() if self.unfold else evaluating(self.denoiser),
            nullcontext() if self.unfold else torch.no_grad(),
            full_precision(y.device),
        ):
            X, metrics = self.fixed_point(y, physics, **kwargs)
        self.has_converged = X["batch"].running is None
        return X, metrics
