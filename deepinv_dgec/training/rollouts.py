"""Training examples with the errors that D-GEC really hands to its denoiser."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from deepinv.physics import MRI, LinearPhysics, MultiCoilMRI
from torch import Tensor, nn

from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.run import Run, Schedule
from deepinv_dgec.physics import (
    LineMaskGenerator,
    PointMaskGenerator,
    WaveletMRI,
    biot_savart_maps,
)
from deepinv_dgec.physics.masks import centred_slice
from deepinv_dgec.tensors import box_mean, power, to_channels
from deepinv_dgec.training.optimiser import mixed_precision
from deepinv_dgec.training.targets import (
    draw_target,
    log_uniform,
    normal,
    reorient,
    smooth_field,
)

POOL_SIZE = 800
#: Iterates that are kept from each simulated scan.
KEPT = 5


def draw_mask(size: int, n_coils: int, rng: np.random.Generator) -> Tensor:
    """A random ``[size,size]`` mask: points, lines or a lattice, at times with an unmeasured edge."""
    kind, seed = rng.random(), int(rng.integers(2**31))
    generator = torch.Generator().manual_seed(seed)
    exponent = 8 if rng.random() < 0.5 else rng.uniform(1.5, 8)
    if kind < 0.42:
        acceleration = log_uniform(rng, 2.5, 16)
        centre = int(rng.integers(8, 24)) if rng.random() < 0.5 else 0
        masks = PointMaskGenerator(
            (size, size), acceleration, centre, exponent, generator
        )
        mask = masks.step()["mask"][0, 0]
    elif kind < 0.78:
        acceleration = log_uniform(rng, 2, 8 if n_coils > 2 else 6)
        share = rng.uniform(0.2, 0.45) / max(acceleration, 3)
        lines = LineMaskGenerator(
            (size, size), acceleration, share, exponent, generator
        )
        mask = lines.step()["mask"][0, 0]
    else:
        mask = torch.zeros(size, size)
        centre_lines = centred_slice(size, int(size * rng.uniform(0.05, 0.14)))
        if rng.random() < 0.15:
            mask[::2, :: rng.integers(2, 4)] = mask[centre_lines, centre_lines] = 1
        else:
            spacing = rng.choice(
                [1, 2, 3, 4, 5, 6], p=[0.06, 0.2, 0.33, 0.33, 0.04, 0.04]
            )
            mask[:, rng.integers(spacing) :: spacing] = mask[:, centre_lines] = 1
    if rng.random() < 0.08:
        edge = int(size * rng.uniform(0.1, 0.3))
        mask[:, :edge] = 0
        if rng.random() < 0.5:
            mask[:, -edge:] = 0
    return mask


def _complex_fields(
    count: int, size: int, length: float, rng: np.random.Generator
) -> Tensor:
    fields = torch.stack([smooth_field(rng, size, length) for _ in range(2 * count)])
    return torch.complex(*fields.chunk(2)) / math.sqrt(2)


def _unit(maps: Tensor) -> Tensor:
    return maps * power(maps).sum(1, keepdim=True).rsqrt()


def draw_scan(
    target: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor, LinearPhysics, float]:
    """
    Simulate a scan of a complex square image, with the flaws of a real one.

    :return: the image to recover, the measurements, and the physics and noise level that the solver is told.
    """
    size = len(target)
    n_coils = int(rng.choice([1, 2, 4, 6, 8], p=[0.32, 0.08, 0.27, 0.13, 0.2]))
    mask = draw_mask(size, n_coils, rng)
    x = target[None, None]
    if n_coils == 1:
        physics = scanner = MRI(mask)
    else:
        maps = biot_savart_maps(
            n_coils,
            (size, size),
            distance=rng.uniform(0.175, 0.26),
            loop_radius=rng.uniform(0.03, 0.1),
            rotation=rng.uniform(0, 2 * math.pi),
        )
        if rng.random() < 0.5:
            maps = _unit(
                maps
                + 0.3
                / math.sqrt(n_coils)
                * _complex_fields(n_coils, size, size / 2, rng)
            )
        true_maps = maps
        if rng.random() < 0.35:
            flaw = log_uniform(rng, 0.003, 0.03) / math.sqrt(n_coils)
            true_maps = maps + flaw * _complex_fields(
                n_coils, size, log_uniform(rng, 4, 30), rng
            )
        scanner = MultiCoilMRI(mask, true_maps)
        if rng.random() < 0.35:
            # Like ESPIRiT's, these maps end a little outside the object.
            maps = maps * (box_mean((box_mean(x.abs(), 5) > 0.06).float(), 21) > 0)
            maps = maps if maps.any() else true_maps
            x = x * (maps[:, :1] != 0)
        if rng.random() < 0.3:
            # Whitening leaves the maps a norm that varies.
            shading = (0.25 * smooth_field(rng, size, size / 2)).exp()
            maps, scanner = maps * shading, MultiCoilMRI(mask, true_maps * shading)
        physics = MultiCoilMRI(mask, maps)
    y = scanner.A(to_channels(x))
    if n_coils > 1:
        # The part of the maps' flaw that only changes the shading is no error of the solver's.
        x = x * (_unit(maps + 1e-12).conj() * true_maps).sum(1, keepdim=True)
    snr = rng.uniform(34, 46) if rng.random() < 0.5 else rng.uniform(12, 36)
    sigma = math.sqrt(float(power(x).mean()) / 2 * 10 ** (-snr / 10))
    y = y + sigma * mask * normal(rng, *y.shape)
    told = sigma * (math.exp(rng.normal(0.1, 0.25)) if rng.random() < 0.4 else 1)
    return to_channels(x), y, physics, told


class _FastCorrCorr(CorrCorr):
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
        self.denoiser = _FastCorrCorr(network)
        self.pool: list[Tensor] = []

    @torch.no_grad()
    def simulate(self, rng: np.random.Generator) -> None:
        """Reconstruct one more scan, and replace the oldest iterates by some of its own."""
        image = self.images[rng.integers(len(self.images))]
        size = int(
            rng.choice([112, 128, 160, 192, 256], p=[0.2, 0.35, 0.25, 0.15, 0.05])
        )
        x, y, physics, sigma = draw_scan(draw_target(image, size, rng), rng)
        device = next(self.denoiser.parameters()).device
        encoding = WaveletMRI(physics.to(device)).encode(y.to(device), sigma)
        schedule = Schedule(
            cg_steps=int(rng.integers(3, 6)),
            step=rng.uniform(0.6, 0.95),
            momentum=rng.uniform(0, 0.3),
            cap=log_uniform(rng, 2.5, 10),
        )
        run = Run(encoding, self.denoiser, schedule, seed=int(rng.integers(2**31)))
        length = int(rng.choice([5, 9, 14, 30], p=[0.3, 0.45, 0.2, 0.05]))
        kept = rng.choice(length, KEPT, replace=False)
        for iteration in range(kept.max() + 1):
            middle = run.advance(early_stop=False).middle
            if run.done.any():
                break
            if iteration in kept and middle.draw is not None:
                pair = [
                    encoding.to_user(encoding.synthesise(c))
                    for c in (middle.mean, middle.draw)
                ]
                example = torch.cat([*pair, x.to(device)], 1)[0]
                if example.isfinite().all():
                    self.pool.append(example.cpu())
        del self.pool[:-POOL_SIZE]

    def examples(self, count: int, size: int, rng: np.random.Generator) -> Tensor:
        """Return patches ``[count,6,size,size]``: the denoiser's input, its noise draw, and the target."""
        patches = []
        while len(patches) < count:
            example = self.pool[rng.integers(len(self.pool))]
            # Whole blocks of the transform, so that the subbands stay what they were.
            top, left = 16 * rng.integers((example.shape[-1] - size) // 16 + 1, size=2)
            patch = reorient(
                example[:, top : top + size, left : left + size], rng
            ).clone()
            if rng.random() < 0.5:
                patch[1::2] *= -1
            if patch[2:4].any() or rng.random() < 0.01:
                patches.append(patch)
        return torch.stack(patches)
