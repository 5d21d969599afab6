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
        self._least_gap = torch.full_like(self._energy, torch.inf)

    def reset(self, which: Tensor) -> None:
        """Forget the gaps of the images in ``which``, whose problem has changed."""
        self._least_gap = torch.where(which, torch.inf, self._least_gap)

    def check(self, message: Message, result: Round, error: Tensor) -> Tensor:
        """Return which images are healthy after the round that ``message`` began."""
        gap = total(power(result.second.mean - result.first.mean))
        finite = result.proposal.variance.isfinite().flatten(1).all(1)
        # Rounding alone leaves tiny gaps, and no sound denoiser removes more than the whole image.
        limit = (GROWTH * self._least_gap).clamp(1e-5 * self._energy, 2 * self._energy)
        healthy = finite & (gap <= limit)
        gap = gap.maximum(HARMLESS * total(error))
        best = healthy & (gap <= self._least_gap)
        self._least_gap = torch.where(best, gap, self._least_gap)
        self.message = choose_message(best, message, self.message)
        self.estimate = choose(best, result.first.mean, self.estimate)
        return healthy
