r"""Generalised expectation consistent (GEC) inference, for any two stages and any subbands.

Each stage turns a noisy view :math:`r` of the unknown, with a variance :math:`v` per subband, into an estimate
:math:`\hat c`. The Onsager correction then takes out of :math:`\hat c` what the stage merely passed on from
:math:`r`, so that the other stage receives an error that it has not seen before.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from deepinv_dgec.tensors import power, root


class Partition(Protocol):
    """A division of the coefficients into subbands."""

    def mean(self, values: Tensor) -> Tensor:
        """Average per-coefficient values over each subband."""

    def expand(self, values: Tensor) -> Tensor:
        """Give each coefficient its subband's value."""


@dataclass(frozen=True)
class Message:
    """The input of a stage: the unknown plus an error."""

    #: :math:`r`, per coefficient.
    mean: Tensor
    #: :math:`v`, the error's variance in each subband.
    variance: Tensor
    #: An independent draw of the error, if the sender has one.
    draw: Tensor | None = None
    #: Up to a factor per subband, the error's variance per coefficient, if the sender knows it.
    profile: Tensor | None = None


@dataclass(frozen=True)
class Estimate:
    """The output of a stage."""

    #: :math:`\hat c`, per coefficient.
    mean: Tensor
    #: :math:`\alpha`, the subband mean of the diagonal of :math:`\partial \hat c / \partial r`.
    alpha: Tensor
    #: The expected squared error per coefficient, if the stage knows it.
    error: Tensor | None = None
    #: A draw of the input's error and the output error that it causes, if the stage has them.
    twin: tuple[Tensor, Tensor] | None = None
    #: The part of :math:`r` that the stage saw, if not all. The rest must not be passed on: no stage would damp it.
    seen: Tensor | None = None


Stage = Callable[[Message], Estimate]
First = TypeVar("First", bound=Estimate)
Second = TypeVar("Second", bound=Estimate)


def divergence(probe: Tensor, response: Tensor, partition: Partition) -> Tensor:
    r"""Estimate :math:`\alpha` from one probe :math:`q`: :math:`\operatorname{Re}\langle q_b, (Jq)_b \rangle / \|q_b\|^2` for each subband :math:`b`."""
    products = probe.conj() * torch.stack([response, probe])
    overlap, energy = partition.mean(products.real)
    return overlap / energy.clamp_min(1e-30)


def onsager(message: Message, estimate: Estimate, partition: Partition) -> Message:
    r"""
    Return the message for the other stage, :math:`r' = (\hat c - \alpha r) / (1 - \alpha)`.

    Its variance is :math:`v \alpha / (1 - \alpha)` for an exact posterior mean. A twin or a predicted error gives
    the same number in that case, and stays right when the stage is inexact or :math:`\alpha` was clamped.
    """
    gain = estimate.alpha / (1 - estimate.alpha)
    gains = partition.expand(gain)
    change = estimate.mean - (message.mean if estimate.seen is None else estimate.seen)
    mean = estimate.mean.addcmul(gains, change)
    if estimate.twin is not None:
        before, after = estimate.twin
        draw = after.addcmul(gains, after - before)
        return Message(mean, partition.mean(power(draw)), draw=draw)
    if estimate.error is not None:
        # A posterior mean's error is orthogonal to every function of its input.
        added = gain.square() * partition.mean(power(change))
        variance = partition.mean(estimate.error) + added
        return Message(mean, variance, profile=estimate.error)
    return Message(mean, message.variance * gain)


@dataclass(frozen=True)
class Round(Generic[First, Second]):
    """Everything that one iteration computed."""

    #: :math:`\hat c_1`.
    first: First
    #: :math:`r_2` and :math:`v_2`.
    middle: Message
    #: :math:`\hat c_2`.
    second: Second
    #: The next :math:`r_1` and :math:`v_1`, before damping.
    proposal: Message


def gec_round(
    message: Message,
    first: Callable[[Message], First],
    second: Callable[[Message], Second],
    partition: Partition,
) -> Round[First, Second]:
    """Pass ``message`` through both stages."""
    estimate_1 = first(message)
    middle = onsager(message, estimate_1, partition)
    estimate_2 = second(middle)
    return Round(estimate_1, middle, estimate_2, onsager(middle, estimate_2, partition))


def damp(old: Message, new: Message, step: Tensor, partition: Partition) -> Message:
    """Move each subband's mean and standard deviation the share ``step`` from ``old`` to ``new``."""
    mean = old.mean.addcmul(partition.expand(step), new.mean - old.mean)
    deviation = root(old.variance).lerp(root(new.variance), step)
    return Message(mean, deviation.square(), profile=new.profile)
