"""Notice when an image begins to diverge, and remember where to go back to."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepinv_dgec.optim.gec import Message
from deepinv_dgec.tensors import choose, inner

#: An image has diverged once the gap between the two stages is this many times its least value.
GROWTH = 6.0
#: A gap below this share of the predicted error is harmless, even if it grows.
HARMLESS = 0.2
#: A gap that stays above this share of the image's energy, and above its least predicted error, counts as
#: divergence, even if it does not grow.
LARGE = 0.05


def choose_message(which: Tensor, new: Message, old: Message) -> Message:
    """Take ``new`` for the images in ``which``, and ``old`` for the others."""
    profile = None
    if new.profile is not None and old.profile is not None:
        profile = choose(which, new.profile, old.profile)
    mean = choose(which, new.mean, old.mean)
    return Message(mean, choose(which, new.variance, old.variance), profile=profile)


@dataclass(frozen=True)
class Safeguard:
    r"""Watches the gap :math:`\|\hat c_2 - \hat c_1\|^2`, which closes as an image converges."""

    #: The message that gave the best iterate.
    message: Message
    #: The linear stage's image from it, which fits the data whatever the denoiser has done.
    image: Tensor
    #: ``[B]``: the energy of zero filling, and the gap that its noise or rounding can leave.
    energy: Tensor
    floor: Tensor
    #: ``[B]``: the gap and the predicted error of the best iterate.
    least_gap: Tensor
    least_error: Tensor
    #: ``[B]``: the least gap since the noise model last changed.
    reference: Tensor

    @classmethod
    def start(cls, message: Message, zero_filled: Tensor, noise: Tensor) -> Safeguard:
        """The safeguard of a run that has only its first message. ``noise`` is the energy of zero filling's noise."""
        energy = inner(zero_filled, zero_filled).detach()
        floor = noise.detach().clamp(1e-5 * energy, energy)
        unknown = torch.full_like(energy, torch.inf)
        return cls(message, zero_filled, energy, floor, unknown, unknown, unknown)

    def reset(self, which: Tensor) -> Safeguard:
        """Let the gap jump once for the images in ``which``, whose problem has changed."""
        return replace(self, reference=self.reference.masked_fill(which, torch.inf))

    def check(
        self,
        iteration: int,
        message: Message,
        image: Tensor,
        gap: Tensor,
        error: Tensor,
    ) -> tuple[Tensor, Safeguard]:
        """
        Return which images are healthy, and the safeguard that has seen this iteration.

        :param int iteration: counted from 0.
        :param Message message: the message that began it.
        :param torch.Tensor image: the linear stage's image.
        :param torch.Tensor gap: ``[B]``.
        :param torch.Tensor error: ``[B]``, the total predicted squared error.
        """
        # The stages may disagree about what the data leave open, which in a sparse or noisy scan is much of the image.
        uncertain = self.least_error.nan_to_num(posinf=0).clamp(self.floor, self.energy)
        large = uncertain.maximum(LARGE * self.energy)
        # Only the first rounds may leave larger gaps.
        ceiling = large.maximum(2 * 0.5**iteration * self.energy)
        limit = (GROWTH * self.reference).clamp(self.floor, ceiling)
        healthy = (gap <= limit) & (error < torch.inf)

        # Both stages can drift away together, and then only the predicted error shows it.
        best = healthy & (error <= 1.1 * self.least_error)
        reference = self.reference
        gap, whole_gap = gap.maximum(HARMLESS * error), gap
        # The first round starts from nothing, and says little about the next.
        if iteration:
            best = best & (whole_gap <= large) & (gap <= self.least_gap)
            reference = torch.where(healthy, reference.minimum(gap), reference)
        return healthy, Safeguard(
            choose_message(best, message, self.message),
            choose(best, image, self.image),
            self.energy,
            self.floor,
            torch.where(best, gap, self.least_gap),
            torch.where(best, self.least_error.minimum(error), self.least_error),
            reference,
        )
