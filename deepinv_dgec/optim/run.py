"""One reconstruction in progress: its start, damping, safeguard and stopping."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from deepinv_dgec.optim.denoising import DenoisingStage
from deepinv_dgec.optim.gec import Message, Round, damp, gec_round
from deepinv_dgec.optim.linear import LinearStage
from deepinv_dgec.optim.safeguard import Safeguard, choose, choose_message, total
from deepinv_dgec.physics.encoding import Encoding, per_image
from deepinv_dgec.tensors import power

# An unusual seed, so that no draw equals the noise that a user simulated.
_SEED = 0x5EED_D6EC


@dataclass(frozen=True)
class Schedule:
    """The iteration's constants. They set how fast the image is reached, hardly the image itself."""

    #: Conjugate-gradient steps per iteration.
    cg_steps: int = 5
    #: Their number above an SNR of 60 dB, where the solver limits the image and the noise does not.
    clean_cg_steps: int = 15
    #: Their limit for one coil, where the preconditioner is nearly exact.
    single_coil_cg_steps: int = 3
    #: Share of each proposal that is taken.
    step: float = 0.75
    #: Share of the previous move that is repeated.
    momentum: float = 0.15
    #: The step of a subband is at most this times :math:`1 - \alpha`. Larger steps overshoot wherever the
    #: denoiser's local gain is far from its subband's mean, and the image then oscillates.
    cap: float = 3.0
    #: Factor on the steps of an image whose change has grown. They recover by a tenth per iteration.
    brake: float = 0.6
    #: After this many iterations the steps fade. Each pass of the denoiser adds a little detail at frequencies
    #: that no measurement restrains, and without a bound on the steps' sum that slowly piles up.
    fade_after: int = 16
    #: With a denoiser that does not predict its error, each variance keeps at least this share per iteration.
    fastest_decay: float = 0.5
    #: After this many iterations the estimate is the mean of the last two. Before, the older one would hold it back.
    average_after: int = 5
    #: The iterations, counted from 0, that first correct the noise model.
    refits: tuple[int, ...] = (3, 4, 6)
    #: Stop once an iteration's squared change is below this share of the predicted squared error.
    tolerance: float = 0.01
    #: That share for one coil, whose iterations cost least and converge slowest.
    single_coil_tolerance: float = 0.005
    #: An image that has diverged this often is left at its best iterate.
    max_restarts: int = 3


def shown_variance(encoding: Encoding, x: Tensor) -> Tensor:
    """The variance of the error of ``x`` in each subband, noise included, if it is as large everywhere as where measured."""
    misfit = power(encoding.analyse(encoding.adjoint - encoding.normal(x)))
    return encoding.subband_mean(misfit) / encoding.coverage().clamp_min(1e-3)


def initial_message(encoding: Encoding, init: Tensor | None) -> Message:
    """Start from ``init`` or zero, with the variances that the measurements show this start to have."""
    coverage = encoding.coverage().clamp_min(1e-3)
    energy = power(encoding.analyse(encoding.adjoint))
    variance = encoding.subband_mean(energy) / coverage
    mean = torch.zeros_like(energy, dtype=encoding.adjoint.dtype)
    if init is not None:
        x = encoding.project(encoding.from_user(init))
        # A start that fits the data can still be wrong where nothing was measured.
        unseen = variance * (1 - coverage)
        own = shown_variance(encoding, x).maximum(unseen)
        # Taken whole, a guess made from the data would pass its aliases off as known. So go half way.
        mean = encoding.analyse(x) / 2
        variance = ((variance.sqrt() + own.sqrt()) / 2).square()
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
        # Once a block this large has been freed, glibc reuses smaller ones instead of returning them to the
        # system. That saves a fifth of the time, otherwise spent on page faults. The block is never touched.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        generator = torch.Generator(encoding.adjoint.device).manual_seed(seed)
        self.encoding, self.schedule = encoding, schedule
        snr = power(encoding.adjoint).mean((1, 2, 3)) / encoding.noise_variance
        steps = torch.where(snr > 1e6, schedule.clean_cg_steps, schedule.cg_steps)
        self._tolerance = schedule.tolerance
        if encoding.n_coils == 1:
            steps = steps.clamp(max=schedule.single_coil_cg_steps)
            self._tolerance = schedule.single_coil_tolerance
        self.linear = LinearStage(encoding, generator, steps)
        self.denoising = DenoisingStage(denoiser, encoding, generator, strength)
        self.message = initial_message(encoding, init)
        self.iteration = 0
        #: The current coefficients. Until an iteration succeeds, those of zero filling.
        self.estimate = encoding.analyse(encoding.adjoint)
        #: Their predicted squared error.
        self.error = torch.zeros_like(encoding.occupancy)
        #: ``[B,2,S,H,W]``: what the denoiser last removed, and how far its output last moved.
        self.residues = torch.zeros_like(torch.stack([self.estimate] * 2, 1))
        #: Per image: whether it is finished, its iterations, and how often it diverged.
        self.done = total(power(self.estimate)) == 0
        self.iterations = torch.zeros_like(self.done, dtype=torch.long)
        self.restarts = torch.zeros_like(self.iterations)
        self._safeguard = Safeguard(self.message, self.estimate)
        self._previous_mean = self.message.mean
        self._latest = self._average = self.estimate
        self._pace = self._change = torch.ones_like(self.done, dtype=torch.float32)

    def advance(self, early_stop: bool) -> Round:
        """Run one iteration."""
        encoding, schedule = self.encoding, self.schedule
        if self.iteration in schedule.refits:
            self._safeguard.forgive(self.linear.refit_noise())
        # A denoiser's errors differ between two views of an image, and partly cancel in their mean.
        denoising = partial(self.denoising, turned=self.iteration % 2 == 1)
        result = gec_round(self.message, self.linear, denoising, encoding)
        estimate, error = result.second.mean, result.second.error
        if error is None:
            variance = result.second.alpha * result.middle.variance
            error = encoding.expand(variance) * encoding.occupancy

        healthy = self._safeguard.check(self.message, result, error)
        accepted, diverged = ~self.done & healthy, ~self.done & ~healthy
        residues = [estimate - result.middle.mean, estimate - self._latest]
        self.residues = choose(accepted, torch.stack(residues, 1), self.residues)
        # Unlike the iterates, which alternate, the mean of the last two comes to rest.
        average = (estimate + self._latest) / 2
        change = total(power(average - self._average)) / total(error)
        self._latest, self._average = estimate, average
        if self.iteration >= schedule.average_after:
            estimate = average
        self.restarts += diverged
        # An image that has diverged once shows only its best iterate.
        shown = choose(self.restarts > 0, self._safeguard.estimate, estimate)
        self.estimate = choose(self.done, self.estimate, shown)
        self.error = choose(accepted, error, self.error)
        self.iterations += ~self.done
        self.done |= self.restarts >= schedule.max_restarts

        if early_stop and self.iteration >= min(schedule.refits):
            # A small change that has stopped shrinking is drift, not progress.
            drifts = (change > self._change) & (self.iteration not in schedule.refits)
            tolerance = torch.where(drifts, 5 * schedule.tolerance, self._tolerance)
            self.done |= accepted & (change <= tolerance)
        if self.iteration >= 2:
            grown = change > (1.3 * self._change).clamp_min(1e-3)
            factor = torch.where(grown, schedule.brake, 1.1)
            self._pace = (self._pace * factor).clamp(0.2, 1)
        self._change = change
        self._move(result, accepted)
        self.iteration += 1
        return result

    def _move(self, result: Round, accepted: Tensor) -> None:
        """Take a damped step, or go back to the best message so far."""
        schedule, old = self.schedule, self.message
        alpha = result.first.alpha.maximum(result.second.alpha)
        # The start holds nothing worth keeping, so the first step is a whole one.
        longest = schedule.step if self.iteration else 1
        step = (schedule.cap * (1 - alpha)).clamp(max=longest)
        fade = min(1, schedule.fade_after / (self.iteration + 1)) ** 3
        pace = fade * self._pace * 0.5**self.restarts
        new = damp(old, result.proposal, step * pace[:, None, None], self.encoding)
        if self.iteration >= 2:
            momentum = per_image(schedule.momentum * (self.restarts == 0))
            push = momentum * (old.mean - self._previous_mean)
            new = replace(new, mean=new.mean + push)
        if result.second.error is None:
            new = replace(new, variance=new.variance.maximum(self._least_variance(new)))
        self._previous_mean = old.mean
        self.message = choose_message(accepted, new, self._safeguard.message)
        # The first correction is the whole image, which is no guide to the next.
        if self.iteration == 0 or not accepted.all():
            self.linear.forget(~accepted | (self.iteration == 0))

    def _least_variance(self, new: Message) -> Tensor:
        """
        A floor for denoisers that do not predict their error.

        Their divergence gives the variance only if they are posterior means. Otherwise it sinks too fast, and they
        are told of too little noise to remove the error that is left.
        """
        encoding = self.encoding
        shown = shown_variance(encoding, encoding.synthesise(new.mean))
        shown = shown - encoding.noise_variance[:, None, None]
        return shown.maximum(self.schedule.fastest_decay * self.message.variance)
