"""Training on undersampled scans alone: predict some measured samples from the others, through the whole iteration."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from deepinv.loss import SplittingLoss
from deepinv.physics import LinearPhysics
from deepinv.physics.generator import BernoulliSplittingMaskGenerator
from torch import Tensor, nn

from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim import DGEC, DivergenceWarning
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.tensors import fft2c, ifft2c
from deepinv_dgec.training.dataset import Stream
from deepinv_dgec.training.optimiser import MixedCorrCorr
from deepinv_dgec.training.raw import Measured

#: The share of the samples that the iteration is shown. It always sees those this close to the centre.
SHOWN, CENTRE = 0.75, 0.04
#: The iterations that are unfolded.
ITERATIONS = 6
#: A scan of whole lines is cut to a band of this many pixels along its readout.
BAND = 64
VALIDATION_SCANS = 16


class _Splitter(BernoulliSplittingMaskGenerator):
    """Holds out whole lines of a scan that has such, so that what is left is like a scan at a higher acceleration."""

    def batch_step(self, input_mask: Tensor, **kwargs: Any) -> Tensor:
        units = input_mask
        for axis in (-2, -1):
            if _has_lines(input_mask, axis):
                units = input_mask.amax(axis, keepdim=True)
        centre = kspace_radius(*units.shape[-2:])
        centre = (centre - centre.min()).to(units.device) <= CENTRE
        return input_mask * (super().batch_step(units * ~centre) + centre)


def _has_lines(mask: Tensor, axis: int) -> bool:
    """Whether the mask is the same wherever it has any samples along an axis, which is then the readout."""
    other = -3 - axis
    lines, readout = mask.amax(axis, keepdim=True), mask.amax(other, keepdim=True)
    return bool((lines * readout == mask).all() and readout.mean() >= lines.mean())


class _SplitModel(SplittingLoss.SplittingModel):
    """deepinv composes the split with the physics. As a mask, it keeps D-GEC on its fast Cartesian operator."""

    @staticmethod
    def split(
        mask: Tensor, y: Tensor, physics: LinearPhysics
    ) -> tuple[Tensor, LinearPhysics]:
        shown = physics.clone()
        shown.update(mask=mask)
        return SplittingLoss.split(mask, y), shown


def splitting_error(
    model: Callable[[Tensor, LinearPhysics], Tensor],
    y: Tensor,
    physics: LinearPhysics,
    seed: int,
) -> Tensor:
    """The mean squared error of the samples that are held out from one frame, by :class:`deepinv.loss.SplittingLoss`."""
    generator = torch.Generator(y.device).manual_seed(seed)
    splitter = _Splitter((2, *y.shape[-2:]), SHOWN, device=y.device, rng=generator)
    split = _SplitModel(model, SHOWN, splitter, 1, True, False, True)
    with warnings.catch_warnings(action="ignore", category=DivergenceWarning):
        # The loss needs only the forward operator of the physics that it composes.
        warnings.filterwarnings("ignore", "At least one input physics")
        image = split(y, physics, update_parameters=True)
        return SplittingLoss(normalize_loss=False)(image, y, physics, split)


def _band(frame: Measured, rng: np.random.Generator) -> Measured:
    """A random band across the readout, which is a scan of its own. That bounds the memory, and varies the examples."""
    for axis in (-2, -1):
        length = frame.mask.shape[axis]
        if length > BAND and (frame.mask == frame.mask.narrow(axis, 0, 1)).all():
            coils = ifft2c(frame.kspace)
            energy = (coils.abs() * frame.maps[0].abs()).sum((0, -3 - axis))
            weights = energy.unfold(0, BAND, 1).sum(1).double().numpy()
            first = int(rng.choice(len(weights), p=weights / weights.sum()))
            coils, mask, maps = (
                x.narrow(axis, first, BAND) for x in (coils, frame.mask, frame.maps)
            )
            return replace(frame, kspace=fft2c(coils), mask=mask, maps=maps)
    return frame


class SplittingTask:
    """
    One frame per step and process, of which some samples are held out.

    :param Stream training: the training frames.
    :param Stream validation: the validation frames.
    :param torch.device device: where the network is.
    """

    def __init__(
        self, training: Stream, validation: Stream, device: torch.device
    ) -> None:
        self.training, self.validation, self.device = training, validation, device

    def batch(
        self, step: int, rng: np.random.Generator, average: nn.Module
    ) -> tuple[Tensor, LinearPhysics, int]:
        """Return the data and physics of a frame, and the seed of its split."""
        frame = _band(self.training.draw(rng), rng)
        return *frame.pose(self.device), int(rng.integers(2**31))

    def loss(
        self, network: nn.Module, batch: tuple[Tensor, LinearPhysics, int]
    ) -> Tensor:
        """The logarithm of the error of the held-out samples, so that quiet scans count as much as noisy ones."""
        model = DGEC(
            MixedCorrCorr(network), max_iter=ITERATIONS, early_stop=False, unfold=True
        )
        return (splitting_error(model, *batch) + 1e-30).log()

    def score(self, network: nn.Module) -> float:
        """The mean gain in dB over zero filling, on held-out samples of the validation files that are always the same."""
        model, gains = DGEC(CorrCorr(network)), []
        for seed, frame in enumerate(self._validation_frames):
            y, physics = frame.pose(self.device)
            before, after = (
                splitting_error(m, y, physics, seed) + 1e-30 for m in (_zero, model)
            )
            gains.append(10 * (before / after).log10())
        return float(torch.stack(gains).mean())

    @cached_property
    def _validation_frames(self) -> list[Measured]:
        rng = np.random.default_rng(0)
        return [self.validation.draw(rng) for _ in range(VALIDATION_SCANS)]


def _zero(y: Tensor, physics: LinearPhysics) -> Tensor:
    return 0 * physics.A_adjoint(y)
