"""One reconstruction in progress: its start, damping, safeguard and stopping."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from deepinv_dgec.optim.denoising import DenoisingStage
from deepinv_dgec.optim.gec import Message, Round, damp, gec_round
from deepinv_dgec.optim.linear import LinearStage
from deepinv_dgec.physics.encoding import Encoding, per_image
from deepinv_dgec.tensors import power

# An unusual seed, so that no draw equals the noise that a user simulated.
_SEED = 0x5EED_D6EC


@dataclass(frozen=True)
class Schedule:
    """The iteration's constants. They set how fast the image is reached, hardly the image itself."""

    #: Conjugate-gradient steps per iteration.
    cg_steps: int = 5
    #: Share of each proposal that is taken.
    step: float = 0.75
    #: Share of the previous move that is repeated.
    momentum: float = 0.15
    #: The step of a subband is at most this times :math:`1 - \alpha`. Larger steps overshoot wherever the
    #: denoiser's local gain is far from its subband's mean, and the image then oscillates.
    cap: float = 3.0
    #: Factor on the steps of an image whose change has grown. They recover by a tenth per iteration.
    brake: float = 0.6
    #: The iterations, counted from 0, that first correct the noise model.
    refits: tuple[int, ...] = (3, 4, 6)
    #: Stop once an iteration's squared change is below this share of the predicted squared error.
    tolerance: float = 0.01
    #: An image has diverged once the gap between the two stages is this many times its least value.
    growth: float = 6.0
    #: An image that has diverged this often is left at its best iterate.
    max_restarts: int = 3


def initial_message(encoding: Encoding, init: Tensor | None) -> Message:
    """Start from ``init`` or zero, with the variances that the measurements show this start to have."""
    coverage = encoding.coverage().clamp_min(1e-3)
    energy = power(encoding.analyse(encoding.adjoint))
    variance = encoding.subband_mean(energy) / coverage
    mean = torch.zeros_like(energy, dtype=encoding.adjoint.dtype)
    if init is not None:
        x = encoding.project(encoding.from_user(init))
        mean = encoding.analyse(x)
        # A start that fits the data can still be wrong where nothing was measured.
        unseen = 2 * (variance * (1 - coverage))[..., -6:].mean(-1, keepdim=True)
        misfit = power(encoding.analyse(encoding.adjoint - encoding.normal(x)))
        variance = (encoding.subband_mean(misfit) / coverage).maximum(unseen)
    return Message(
        mean, variance + encoding.noise_variance[:, None, None], profile=energy
    )


class Run:
    """
    The state of D-GEC on one batch. Each image is damped, restarted and stopped on its own.

    :param deepinv_dgec.physics.Encoding encoding: the measurements.
    :param torch.nn.Module denoiser: the denoiser.
    :param Schedule schedule: the iteration's constants.
    :param float strength: factor on the noise that the denoiser is told of.
    :param torch.Tensor init: a first guess of the image, in the user's units.
    :param int seed: seed of the probes.
    """

    def __init__(
        self,
        encoding: Encoding,
        denoiser: nn.Module,
        schedule: Schedule,
        strength: float = 1.0,
        init: Tensor | None = None,
        seed: int = _SEED,
    ) -> None:
        generator = torch.Generator(encoding.adjoint.device).manual_seed(seed)
        self.encoding, self.schedule = encoding, schedule
        self.linear = LinearStage(encoding, generator, schedule.cg_steps)
        self.denoising = DenoisingStage(denoiser, encoding, generator, strength)
        self.message = self._best_message = initial_message(encoding, init)
        self._previous_mean = self.message.mean
        self.iteration = 0
        #: The current coefficients. Until an iteration succeeds, those of zero filling.
        self.estimate = self._best_estimate = encoding.analyse(encoding.adjoint)
        #: Their predicted squared error.
        self.error = self._best_error = torch.full_like(encoding.occupancy, torch.nan)
        self._least_gap = _total(power(self.estimate)) / schedule.growth
        self._has_best = torch.zeros_like(self._least_gap, dtype=torch.bool)
        self._pace = self._change = torch.ones_like(self._least_gap)
        #: Per image: whether it is finished, its iterations, and how often it diverged.
        self.done = self._least_gap == 0
        self.iterations = torch.zeros_like(self.done, dtype=torch.long)
        self.restarts = torch.zeros_like(self.iterations)

    def advance(self, early_stop: bool) -> Round:
        """Run one iteration."""
        encoding, schedule = self.encoding, self.schedule
        if self.iteration in schedule.refits:
            self.linear.refit_noise()
        result = gec_round(self.message, self.linear, self.denoising, encoding)
        estimate, error = result.second.mean, result.second.error
        if error is None:
            variance = result.second.alpha * result.middle.variance
            error = encoding.expand(variance) * encoding.occupancy
        active = ~self.done
        self.iterations += active

        # At a fixed point both stages agree. A gap below the predicted error is harmless, even if it grows.
        gap = _total(power(estimate - result.first.mean))
        limit = schedule.growth * self._least_gap
        healthy = (gap <= limit) & result.proposal.variance.isfinite().flatten(1).all(1)
        gap = gap.maximum(0.2 * _total(error))
        accepted, diverged = active & healthy, active & ~healthy
        best = accepted & ((gap <= self._least_gap) | ~self._has_best)
        change = _total(power(estimate - self.estimate))

        self._has_best |= best
        self._least_gap = torch.where(best, gap, self._least_gap)
        self._best_message = _choose_message(best, self.message, self._best_message)
        self._best_estimate = _choose(best, estimate, self._best_estimate)
        self._best_error = _choose(best, error, self._best_error)
        self.estimate = _choose(
            accepted, estimate, _choose(diverged, self._best_estimate, self.estimate)
        )
        self.error = _choose(
            accepted, error, _choose(diverged, self._best_error, self.error)
        )

        self.restarts += diverged
        self.done |= self.restarts >= schedule.max_restarts
        if early_stop and self.iteration >= 2:
            self.done |= accepted & (change <= schedule.tolerance * _total(error))
        if self.iteration >= 2:
            grown = (change > 1.2 * self._change) & (change > 1e-3 * _total(error))
            self._pace = (self._pace * torch.where(grown, schedule.brake, 1.1)).clamp(
                0.2, 1
            )
        self._change = change
        self._move(result, accepted)
        self.iteration += 1
        return result

    def _move(self, result: Round, accepted: Tensor) -> None:
        """Take a damped step, or go back to the best message so far."""
        schedule, old = self.schedule, self.message
        alpha = result.first.alpha.maximum(result.second.alpha)
        step = (schedule.cap * (1 - alpha)).clamp(
            max=schedule.step if self.iteration else 1
        )
        pace = self._pace * 0.5**self.restarts
        new = damp(old, result.proposal, step * pace[:, None, None], self.encoding)
        if self.iteration >= 2:
            momentum = per_image(schedule.momentum * (self.restarts == 0))
            new = replace(
                new, mean=new.mean + momentum * (old.mean - self._previous_mean)
            )
        self._previous_mean = old.mean
        self.message = _choose_message(accepted, new, self._best_message)
        if not accepted.all() and self.linear.correction is not None:
            self.linear.correction = torch.where(
                per_image(accepted), self.linear.correction, 0
            )


def _total(values: Tensor) -> Tensor:
    return values.sum((1, 2, 3))


def _choose(which: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """Take ``new`` for the images in ``which``, and ``old`` for the others."""
    if which.all() or not which.any():
        return new if which[0] else old
    return torch.where(which.view(-1, *[1] * (new.ndim - 1)), new, old)


def _choose_message(which: Tensor, new: Message, old: Message) -> Message:
    profile = None
    if new.profile is not None and old.profile is not None:
        profile = _choose(which, new.profile, old.profile)
    return Message(
        _choose(which, new.mean, old.mean),
        _choose(which, new.variance, old.variance),
        profile=profile,
    )
