"""What the default denoiser is trained on, and its loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from deepinv_dgec.models import SubbandUNet
from deepinv_dgec.training.gaussian import gaussian_examples
from deepinv_dgec.training.rollouts import Rollouts

PATCH = 96
#: Steps on Gaussian noise alone, until a new network is good enough to run D-GEC with.
WARM_UP = 300
#: Patches cut from the pool for each new simulated scan.
REUSE = 40
#: Scans in the pool before the first patch is cut.
FIRST_SCANS = 20


class Task(Protocol):
    """The examples and the loss of one kind of denoiser."""

    def batch(self, step: int, count: int, rng: np.random.Generator) -> Tensor:
        """Return ``count`` training examples."""

    def validation_batch(self) -> Tensor:
        """Return the validation examples, which are the same on every call."""

    def loss(self, network: nn.Module, examples: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and each example's gain over its noisy input in dB."""


class DefaultTask:
    """
    A quarter of each batch has Gaussian subband noise, and the rest has D-GEC's own errors.

    :param Sequence training: the training images.
    :param Sequence validation: the validation images.
    :param torch.nn.Module average: the running average of the network, which D-GEC is run with.
    :param bool pretrained: whether the network can run D-GEC from the first step.
    """

    def __init__(
        self,
        training: Sequence[Tensor],
        validation: Sequence[Tensor],
        average: nn.Module,
        pretrained: bool,
    ) -> None:
        self.training, self.validation = training, validation
        self.rollouts = Rollouts(training, average)
        self.warm_up = 0 if pretrained else WARM_UP
        self._credit = 0

    def batch(self, step: int, count: int, rng: np.random.Generator) -> Tensor:
        """Return ``[count,6,H,W]``: the noisy image, a draw of its noise, and the target."""
        own = 3 * count // 4
        if step < self.warm_up or not own:
            return gaussian_examples(self.training, count, PATCH, rng)
        if not self.rollouts.pool:
            self._credit = -REUSE * min(FIRST_SCANS, len(self.training))
        self._credit -= own
        while self._credit < 0:
            self.rollouts.simulate(rng)
            self._credit += REUSE
        if not self.rollouts.pool:
            raise ValueError(
                "D-GEC diverges with this network. Lower the learning rate."
            )
        gaussian = gaussian_examples(self.training, count - own, PATCH, rng)
        return torch.cat([gaussian, self.rollouts.examples(own, PATCH, rng)])

    def validation_batch(self) -> Tensor:
        """Return examples with Gaussian noise, which do not depend on the network."""
        count = min(48, 4 * len(self.validation))
        return gaussian_examples(
            self.validation, count, PATCH, np.random.default_rng(0)
        )

    def loss(self, network: nn.Module, examples: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss of a batch ``[B,6,H,W]``, and each example's gain over its input in dB."""
        assert isinstance(network, SubbandUNet)
        inputs, target = examples.split(4, 1)
        clean, variance = network.posterior(inputs)
        before = (inputs[:, :2] - target).square().mean((1, 2, 3)) + 1e-12
        after = (clean - target).square().mean((1, 2, 3))
        # The logarithm makes quiet patches count as much as noisy ones.
        log_ratio = (after / before + 1e-3).log()

        transform = network.transform
        with torch.no_grad():
            error = transform.analyse(clean - target).square().sum(1, keepdim=True)
            unit = transform.expand(transform.subband_mean(variance), variance.shape)
            unit = (unit + variance.mean((2, 3), keepdim=True) + variance) / 3 + 1e-20
        # The Poisson deviance is least at the mean of the squared error, whatever its distribution.
        weighted = (error / unit).clamp(max=100)
        deviance = variance / unit - weighted * (variance / unit + 1e-8).log()
        return log_ratio.mean() + 0.15 * deviance.mean(), -4.343 * log_ratio.detach()
