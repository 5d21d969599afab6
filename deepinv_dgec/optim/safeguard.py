"""Notice when an image begins to diverge, and remember where to go back to."""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.optim.gec import Message, Round
from deepinv_dgec.tensors import power

#: An image has diverged once the gap between the two stages is this many times its least value.
GROWTH = 6.0
#: A gap below this share of the predicted error is harmless, even if it grows.
HARMLESS = 0.2
#: A gap that stays above this share of the image's energy counts as divergence, even if it does not grow.
LARGE = 0.05


def total(values: Tensor) -> Tensor:
    """Sum ``[B,S,H,W]`` over each image."""
    return values.sum((1, 2, 3))


def choose(which: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """Take ``new`` for the images in ``which``, and ``old`` for the others."""
    if which.all() or not which.any():
        return new if which[0] else old
    return torch.where(which.view(-1, *[1] * (new.ndim - 1)), new, old)


def choose_message(which: Tensor, new: Message, old: Message) -> Message:
    """As :func:`choose`, for messages."""
    profile = None
    if new.profile is not None and old.profile is not None:
        profile = choose(which, new.profile, old.profile)
    mean = choose(which, new.mean, old.mean)
    return Message(mean, choose(which, new.variance, old.variance), profile=profile)


class Safeguard:
    r"""
    Watches the gap :math:`\|\hat c_2 - \hat c_1\|^2`, which closes as an image converges.

    :param Message message: the first message.
    :param torch.Tensor estimate: the coefficients of zero filling.
    """

    def __init__(self, message: Message, estimate: Tensor) -> None:
        #: The message that gave the least gap.
        self.message = message
        #: The linear stage's estimate from it, which fits the data whatever the denoiser has done.
        self.estimate = estimate
        self._energy = total(power(estimate))
        self._least_gap = self._reference = torch.full_like(self._energy, torch.inf)
        self._least_error = self._least_gap
        self._rounds = 0

    def forgive(self, which: Tensor) -> None:
        """Let the gap jump once for the images in ``which``, whose problem has changed."""
        self._reference = torch.where(which, torch.inf, self._reference)

    def check(self, message: Message, result: Round, error: Tensor) -> Tensor:
        """Return which images are healthy after the round that ``message`` began."""
        gap = total(power(result.second.mean - result.first.mean))
        # Rounding alone leaves tiny gaps, and only the first rounds may leave large ones.
        ceiling = max(LARGE, 2 * 0.5**self._rounds) * self._energy
        limit = (GROWTH * self._reference).clamp(1e-5 * self._energy, ceiling)
        healthy = (gap <= limit) & result.proposal.variance.isfinite().flatten(1).all(1)

        sound = (gap <= LARGE * self._energy) | (self._rounds == 0)
        predicted = total(error)
        gap = gap.maximum(HARMLESS * predicted)
        # Both stages can drift away together, and then only the predicted error shows it.
        sound &= predicted <= 1.1 * self._least_error
        best = healthy & sound & (gap <= self._least_gap)
        least = self._least_error.minimum(predicted)
        self._least_error = choose(best, least, self._least_error)
        # The first round starts from nothing, and says little about the next.
        if self._rounds:
            least = self._reference.minimum(gap)
            self._reference = choose(healthy, least, self._reference)
        self._least_gap = choose(best, gap, self._least_gap)
        self.message = choose_message(best, message, self.message)
        self.estimate = choose(best, result.first.mean, self.estimate)
        self._rounds += 1
        return healthy
