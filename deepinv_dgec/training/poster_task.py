"""What the poster's DnCNNs are trained on. All get the same patches and the same loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from deepinv_dgec.models.dncnn import DnCNN
from deepinv_dgec.physics.subband_noise import colour
from deepinv_dgec.training.dataset import Stream
from deepinv_dgec.training.draws import normal, random_window, reorient
from deepinv_dgec.training.gaussian import draw_deviations
from deepinv_dgec.training.optimiser import mixed_precision
from deepinv_dgec.wavelets import WaveletTransform

PATCH = 48
#: The poster's largest standard deviation, for images whose peak is one.
MAX_DEVIATION = 50 / 255
#: What each kind of denoiser is told of the noise.
KINDS = {"white": "none", "corr+corr": "draw", "genie": "none", "dvdamp": "deviations"}


@dataclass(frozen=True)
class PosterDenoiser:
    """
    One of the poster's DnCNNs, for :func:`~deepinv_dgec.training.train`.

    :param str kind: ``"white"``, ``"corr+corr"``, ``"genie"`` or ``"dvdamp"``.
    :param int levels: depth of the Haar transform in whose subbands the noise is white. With one level the
        standard deviations reach up to 50/255, as in the poster's denoising table. With more, they spread
        over decades, as they do in a reconstruction.
    :param Sequence[float] deviations: for the genie, the standard deviation of each subband, out of 255. Their
        number sets the levels.
    :param int depth: number of convolutions.
    :param int width: channels of the hidden layers.
    """

    kind: str
    levels: int = 4
    deviations: Sequence[float] = ()
    depth: int = 8
    width: int = 32

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(
                f"There is no denoiser {self.kind!r}. Choose {', '.join(KINDS)}."
            )
        if bool(self.deviations) != (self.kind == "genie"):
            raise ValueError("Give deviations for the genie, and for no other kind.")
        if self.deviations:
            levels, spare = divmod(len(self.deviations) - 1, 3)
            if spare or not all(0 < d < math.inf for d in self.deviations):
                raise ValueError(
                    f"Give one positive deviation per subband (4, 7, 10, ...), got {list(self.deviations)}."
                )
            object.__setattr__(self, "levels", levels)
        if self.levels not in (1, 2, 3, 4):
            raise ValueError(
                f"Patches of {PATCH} pixels allow 1 to 4 levels, got {self.levels}."
            )

    def build(self) -> DnCNN:
        """Return the untrained network."""
        return DnCNN(KINDS[self.kind], self.depth, self.width, self.levels)


class PosterTask:
    """
    Real patches of images whose peak is one, with the Gaussian noise of one kind of denoiser.

    :param Stream training: the training images.
    :param Stream validation: the validation images.
    :param PosterDenoiser denoiser: the kind.
    :param int count: patches per step.
    :param torch.device device: where the network is.
    """

    def __init__(
        self,
        training: Stream,
        validation: Stream,
        denoiser: PosterDenoiser,
        count: int,
        device: torch.device,
    ) -> None:
        self.training, self.validation = training, validation
        self.denoiser, self.count, self.device = denoiser, count, device
        self.transform = WaveletTransform("haar", denoiser.levels)

    def batch(self, step: int, rng: np.random.Generator, average: nn.Module) -> Tensor:
        """Return ``[count,3,H,W]``: the noisy image, a draw of its noise, and the target."""
        return self._examples(self.training, self.count, rng)

    def loss(self, network: nn.Module, examples: Tensor) -> Tensor:
        """The mean logarithm of the share of the squared error that is left."""
        inputs, target = examples.split(2, 1)
        with mixed_precision(self.device):
            clean = network(inputs)
        before, after = (
            (x - target).square().mean((1, 2, 3)) + 1e-12
            for x in (inputs[:, :1], clean)
        )
        # The logarithm lets one network serve the noise levels for which the poster has five.
        return (after / before + 1e-3).log().mean()

    def score(self, network: nn.Module) -> float:
        """The mean gain in dB over the noisy input, on patches of the validation files that are always the same."""
        return -10 / math.log(10) * float(self.loss(network, self._validation_examples))

    @cached_property
    def _validation_examples(self) -> Tensor:
        return self._examples(self.validation, 96, np.random.default_rng(0))

    def _examples(self, stream: Stream, count: int, rng: np.random.Generator) -> Tensor:
        # Patches are drawn first, so that they are the same for every kind.
        images = [stream.image(rng).abs() for _ in range(count)]
        patches = [
            reorient(random_window(x / x.max(), PATCH, rng), rng) for x in images
        ]
        target = torch.stack(patches)[:, None]
        white = normal(rng, count, 2, PATCH, PATCH)
        if self.denoiser.kind == "dvdamp":
            # A draw of signs has exactly its deviations, which this network is to be told.
            white[:, 1] = self.transform.synthesise(white[:, 1].sign())
        sigma = torch.stack([self._deviations(rng) for _ in range(count)])
        noise, draw = colour(white, sigma, self.transform).split(1, 1)
        return torch.cat([target + noise, draw, target], 1).to(self.device)

    def _deviations(self, rng: np.random.Generator) -> Tensor:
        if self.denoiser.kind == "genie":
            return torch.tensor(self.denoiser.deviations) / 255
        if self.denoiser.kind == "white":
            return torch.tensor(rng.uniform(0, MAX_DEVIATION))
        if self.transform.levels == 1:
            # Four independent draws, as on the poster, would hardly ever all be small.
            quiet = rng.uniform(0.1, 1) if rng.random() < 0.4 else 1
            return torch.tensor(quiet * rng.uniform(0, MAX_DEVIATION, 4))
        return draw_deviations(rng, self.transform)
