"""What the default denoiser is trained on where there are targets, and its loss."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from deepinv_dgec.models import CorrCorr, SubbandUNet
from deepinv_dgec.optim import DGEC
from deepinv_dgec.training.dataset import Stream
from deepinv_dgec.training.feed import Feed, draft_scans
from deepinv_dgec.training.optimiser import mixed_precision
from deepinv_dgec.training.raw import RawDraft
from deepinv_dgec.training.rollouts import Pool, roll_out
from deepinv_dgec.training.scans import Draft, Scans

#: How often each patch is trained on, on average.
REUSE = 4
#: The pool holds this many batches, up to this many bytes on a CPU or a GPU.
POOL_BATCHES, POOL_BYTES = 384, {"cpu": 2**29, "cuda": 2**33}
#: The pixels of the scans that are rolled out at once, for each pixel of a batch of patches.
ROLLOUT_PIXELS = {"cpu": 0.4, "cuda": 2}
#: The share of the steps for which the packaged network makes the examples, until a new one can run D-GEC.
TUTORED = 0.05
#: The most scans to validate on, and their side.
VALIDATION_SCANS, VALIDATION_SIZE = 24, 160


class DefaultTask:
    """
    Denoise D-GEC's own iterates, from a pool that is renewed as the network learns.

    :param Stream training: the training targets.
    :param Stream validation: the validation targets.
    :param int steps: the length of the run.
    :param int count: patches per step.
    :param int patch: their side.
    :param bool pretrained: whether the network can run D-GEC from the first step.
    :param Sequence[int] seed: seed of the examples.
    :param int workers: processes that draft scans.
    :param torch.device device: where scans are measured and reconstructed.
    """

    def __init__(
        self,
        training: Stream,
        validation: Stream,
        *,
        steps: int,
        count: int,
        patch: int,
        pretrained: bool,
        seed: Sequence[int],
        workers: int,
        device: torch.device,
    ) -> None:
        self.training, self.validation, self.device = training, validation, device
        self.count, self.patch, self.seed, self.workers = count, patch, seed, workers
        self.tutored = 0 if pretrained else TUTORED * steps
        self.kind = "cpu" if device.type == "cpu" else "cuda"
        capacity = min(POOL_BATCHES * count, POOL_BYTES[self.kind] // (24 * patch**2))
        self.pool = Pool(capacity, patch, device)
        # The first batches are to come from many scans too.
        self._owed = min(capacity, steps * count // 2) // 4 * REUSE
        self._feed: Iterator[tuple[Draft | RawDraft, Tensor]] | None = None

    def batch(self, step: int, rng: np.random.Generator, average: nn.Module) -> Tensor:
        """Return ``[count,6,H,W]``: the noisy image, a draw of its noise, and the target."""
        if self._feed is None:
            pixels = round(ROLLOUT_PIXELS[self.kind] * self.count * self.patch**2)
            feed = Feed(self.training, self.patch, pixels, [*self.seed, step])
            self._feed = feed.through(self.workers)
        self._owed += self.count
        while self._owed > REUSE * self.pool.added:
            denoiser = self._tutor if step < self.tutored else CorrCorr(average)
            draft, gaussian = next(self._feed)
            scans = draft.measure(rng, self.device)
            self.pool.add(roll_out(scans, denoiser.quick(), self.patch, rng))
            self.pool.add(gaussian)
        return self.pool.take(self.count, rng)

    def loss(self, network: nn.Module, examples: Tensor) -> Tensor:
        """The error of the denoised patches, and that of the prediction of this error."""
        assert isinstance(network, SubbandUNet)
        inputs, target = examples.split(4, 1)
        with mixed_precision(inputs.device):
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
        return log_ratio.mean() + 0.15 * deviance.mean()

    def score(self, network: nn.Module) -> float:
        """The mean gain in dB over zero filling, on scans of the validation files that are always the same."""
        model, gains = DGEC(CorrCorr(network)), []
        for scans, left_out in self._validation_scans:
            image = model.solve(
                scans.y, scans.physics, error_map=False, warn=False
            ).image
            if left_out is None:
                plain = scans.physics.A_adjoint(scans.y)
                # Whitened maps have any norm, so zero filling gets the scale that suits it best.
                plain *= (plain * scans.x).sum() / plain.square().sum().clamp_min(1e-30)
                errors = plain - scans.x, image - scans.x
            else:
                # The target of a raw scan came from the packaged network, and would favour it.
                errors = left_out.y, left_out.physics.A(image) - left_out.y
            before, after = (error.square().sum() + 1e-12 for error in errors)
            gains.append(10 * (before / after).log10())
        return float(torch.stack(gains).mean())

    @cached_property
    def _tutor(self) -> CorrCorr:
        return CorrCorr(device=self.device)

    @cached_property
    def _validation_scans(self) -> list[tuple[Scans, Scans | None]]:
        """Each scan, and for a raw one the samples that its mask leaves out."""
        rng, scans = np.random.default_rng(0), []
        for _ in range(VALIDATION_SCANS):
            draft = draft_scans(
                self.validation, 1, VALIDATION_SIZE, 32, rng, raw_share=1
            )
            left_out = None
            if isinstance(draft, RawDraft):
                rest = replace(draft, masks=1 - draft.masks)
                left_out = rest.measure(rng, self.device, ideal=True)
            scans.append((draft.measure(rng, self.device, ideal=True), left_out))
        return scans
