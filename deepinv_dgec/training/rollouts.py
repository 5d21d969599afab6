"""Training examples with the errors that D-GEC really hands to its denoiser."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.iteration import MAX_RESTARTS, initial_state, step
from deepinv_dgec.optim.settings import PARAMS
from deepinv_dgec.physics import WaveletMRI
from deepinv_dgec.scan.posing import Coiled, pose
from deepinv_dgec.tensors import to_channels
from deepinv_dgec.training.optimiser import mixed_precision
from deepinv_dgec.training.scans import draw_scan
from deepinv_dgec.training.targets import draw_target, reorient

POOL_SIZE = 800
#: Iterates that are kept from each simulated scan.
KEPT = 5


class FastCorrCorr(CorrCorr):
    """Runs in the precision of training."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        with mixed_precision(x.device):
            return super().forward(x, *args, **kwargs)


class Rollouts:
    """
    A pool of D-GEC's iterates on random simulated scans, renewed as the denoiser learns.

    Masks, coils and noise levels change from scan to scan and are never shown to the network.

    :param Sequence images: the training images.
    :param torch.nn.Module network: the backbone to run, as it is at the time of each call.
    """

    def __init__(self, images: Sequence[Tensor], network: nn.Module) -> None:
        self.images = images
        self.denoiser = FastCorrCorr(network)
        self.pool: list[Tensor] = []

    @torch.no_grad()
    def simulate(self, rng: np.random.Generator) -> None:
        """Reconstruct one more scan, and replace the oldest iterates by some of its own."""
        image = self.images[int(rng.integers(len(self.images)))]
        size = int(
            rng.choice([112, 128, 160, 192, 256], p=[0.2, 0.35, 0.25, 0.15, 0.05])
        )
        scan = draw_scan(draw_target(image, size, rng), rng)
        x = to_channels(scan.image[None])
        y, physics = pose([Coiled(scan.kspace, scan.mask, scan.maps, scan.sigma)])
        device = next(self.denoiser.parameters()).device
        problem = WaveletMRI(physics.to(device)).encode(
            y.to(device), seed=int(rng.integers(2**31))
        )
        params = {
            **PARAMS,
            "cg_steps": int(rng.integers(3, 6)),
            "stepsize": rng.uniform(0.6, 0.9),
            "momentum": rng.uniform(0, 0.25),
        }
        state = initial_state(problem)
        length = int(rng.choice([5, 9, 14, 30], p=[0.3, 0.45, 0.2, 0.05]))
        kept = rng.choice(length, KEPT, replace=False)
        for iteration in range(kept.max() + 1):
            state = step(state, problem, self.denoiser, params)
            if state.restarts.max() >= MAX_RESTARTS:
                break
            if iteration in kept and state.round is not None:
                shown = state.round.second
                pair = map(problem.units.to_user, (shown.noisy, shown.draw))
                sets = torch.cat(
                    [v.view(-1, 2, size, size) for v in (*pair, x.to(device))], 1
                )
                if sets.isfinite().all():
                    self.pool += sets.cpu().unbind()
        del self.pool[:-POOL_SIZE]

    def examples(self, count: int, size: int, rng: np.random.Generator) -> Tensor:
        """Return patches ``[count,6,size,size]``: the denoiser's input, its noise draw, and the target."""
        patches: list[Tensor] = []
        while len(patches) < count:
            example = self.pool[rng.integers(len(self.pool))]
            # Whole blocks of the transform, so that the subbands stay what they were.
            top, left = 16 * rng.integers((example.shape[-1] - size) // 16 + 1, size=2)
            patch = reorient(
                example[:, top : top + size, left : left + size], rng
            ).clone()
            if rng.random() < 0.5:
                patch[1::2] *= -1
            if patch[2:4].count_nonzero() > size**2 / 8 or rng.random() < 0.01:
                patches.append(patch)
        return torch.stack(patches)
