"""Batches of random simulated scans, with the flaws of real ones.

A scan is drafted on the CPU, where worker processes can do it ahead of time, and then measured on the device.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from deepinv.physics import GaussianNoise, LinearPhysics
from torch import Tensor
from torch.nn.functional import interpolate

from deepinv_dgec.physics import biot_savart_maps, birdcage_maps
from deepinv_dgec.physics.simulation import plainest_physics, simulate_scan
from deepinv_dgec.physics.smooth_fields import unit
from deepinv_dgec.tensors import box_mean, to_channels, to_complex
from deepinv_dgec.training.draws import log_uniform, normal
from deepinv_dgec.training.masks import draw_masks

#: The numbers of coils, and how often each is drawn.
COILS = {1: 0.32, 2: 0.1, 3: 0.03, 4: 0.24, 6: 0.12, 8: 0.15, 14: 0.04}
#: Coil maps are drafted on a grid of this side.
_COARSE = 24


@dataclass(frozen=True)
class Scans:
    """The images ``[B,2S,H,W]`` to recover, their measurements, and the physics that a solver is told of."""

    x: Tensor
    y: Tensor
    physics: LinearPhysics


class _Dice:
    """Random numbers ``[B,1,1,1]`` and smooth fields, one for each image of a batch."""

    def __init__(self, like: Tensor, rng: np.random.Generator) -> None:
        self.like, self.rng = like, rng

    def uniform(self, low: float, high: float) -> Tensor:
        values = self.rng.uniform(low, high, (len(self.like), 1, 1, 1))
        return torch.from_numpy(values).to(self.like.device, torch.float32)

    def chance(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability

    def fields(self, count: int, length: float) -> Tensor:
        """``[B,count,H,W]``, complex, with a root-sum-of-squares near one. They change over ``length`` pixels."""
        knots = int(self.like.shape[-1] / length) + 2
        coarse = normal(self.rng, len(self.like), 2 * count, knots, knots)
        return self.enlarged(coarse / math.sqrt(2 * count))

    def enlarged(self, channels: Tensor) -> Tensor:
        """Complex fields of the batch's size, from coarse real and imaginary channels."""
        coarse, size = channels.to(self.like.device), self.like.shape[-2:]
        return to_complex(interpolate(coarse, size, mode="bicubic", align_corners=True))


@dataclass(frozen=True)
class Draft:
    """Complex targets and masks, ``[B,1,H,W]``, and coarse coil maps ``[B,N,h,w]``."""

    targets: Tensor
    masks: Tensor
    maps: Tensor

    @classmethod
    def of(cls, targets: Sequence[Tensor], rng: np.random.Generator) -> Draft:
        """Choose masks and coils for square targets of one size. All get the same number of coils."""
        n_coils = int(rng.choice(list(COILS), p=list(COILS.values())))
        masks = draw_masks(len(targets), len(targets[0]), n_coils, rng)
        maps = torch.cat([_coarse_maps(n_coils, rng) for _ in targets])
        return cls(torch.stack(list(targets))[:, None], masks, maps)

    def measure(
        self, rng: np.random.Generator, device: torch.device, ideal: bool = False
    ) -> Scans:
        """
        Simulate the scans.

        :param bool ideal: as in a simulation study, the maps and the noise level are exact, and nothing wraps.
        """
        x, masks = self.targets.to(device), self.masks.to(device)
        dice, maps, true_maps = _Dice(x, rng), None, None
        if (n_coils := self.maps.shape[1]) > 1:
            bend = dice.chance(0.45) * dice.uniform(0.05, 0.4)
            plain = dice.enlarged(to_channels(self.maps))
            maps = unit(plain + bend * dice.fields(n_coils, x.shape[-1] / 2), 1)
            maps = true_maps = maps[:, None]
            if not ideal:
                x, maps, true_maps = _flawed(x, maps, dice)
        snr = torch.where(dice.chance(0.45), dice.uniform(34, 50), dice.uniform(2, 62))
        x, seed = to_channels(x), int(rng.integers(2**31))
        y, true = simulate_scan(x, masks, 1, snr.flatten(), seed, maps=true_maps)
        sigma = true.noise_model.sigma.flatten().clamp_min(1e-7)
        if not ideal:
            misjudged = dice.chance(0.4) * dice.uniform(-0.35, 0.55)
            sigma = sigma * misjudged.flatten().exp()
        return Scans(x, y, plainest_physics(masks, maps, GaussianNoise(sigma)))


def _coarse_maps(n_coils: int, rng: np.random.Generator) -> Tensor:
    """Maps of loops, of a birdcage or of no real array."""
    kind, size = rng.random(), (_COARSE, _COARSE)
    like = torch.ones(1, 1, *size, dtype=torch.complex64)
    if n_coils == 1:
        return like
    if kind < 0.1:
        return unit(_Dice(like, rng).fields(n_coils, _COARSE / rng.uniform(1, 2.5)), 1)
    if kind < 0.4:
        return birdcage_maps(n_coils, size)
    return biot_savart_maps(
        n_coils,
        size,
        distance=rng.uniform(0.175, 0.26),
        loop_radius=rng.uniform(0.03, 0.1),
        rotation=rng.uniform(0, 2 * math.pi),
    )


def _flawed(x: Tensor, maps: Tensor, dice: _Dice) -> tuple[Tensor, Tensor, Tensor]:
    """Images ``[B,S,H,W]``, maps ``[B,S,N,H,W]`` like estimated ones, and the maps that really measure."""
    n_coils, size = maps.shape[2], x.shape[-1]
    # Like ESPIRiT's, some maps end a little outside the object.
    support = box_mean((box_mean(x.abs(), 5) > 0.06).float(), 21) > 0
    whole = dice.chance(0.65) | ~support.any((2, 3), keepdim=True)
    maps = maps * (support | whole)[:, None]
    if n_coils > 4 and dice.rng.random() < 0.22:
        x, maps = _wrapped(x, maps, dice)
    flaw = dice.fields(n_coils, log_uniform(dice.rng, 4, 30))[:, None]
    # Along the maps a flaw would only change the shading, which is no error of the solver's.
    flaw = flaw - _along(maps, flaw)
    level = dice.chance(0.35) * 10 ** dice.uniform(-2.5, -1.5)
    # Whitening leaves the maps a norm that varies.
    shading = (0.35 * dice.chance(0.3) * dice.fields(1, size / 2).real).exp()[:, None]
    true_maps = shading * (maps + level[:, None] * flaw)
    return x * (maps != 0).any(2), shading * maps, true_maps


def _along(maps: Tensor, vectors: Tensor) -> Tensor:
    """The part of ``vectors`` ``[B,1,N,H,W]`` that orthonormal sets of maps describe."""
    return (maps * (maps.conj() * vectors).sum(2, keepdim=True)).sum(1, keepdim=True)


def _wrapped(x: Tensor, maps: Tensor, dice: _Dice) -> tuple[Tensor, Tensor]:
    """Fold more anatomy over both sides of each image, with a second set of maps."""
    size = x.shape[-1]
    from_edge = size / 2 - (torch.arange(size, device=x.device) - size / 2).abs()
    depth = size * dice.uniform(0.03, 0.2)
    folded = x.roll(size // 2, -1).flip(-2) * torch.sigmoid(depth - from_edge)
    # ESPIRiT's sets are orthogonal, and reach farther than the anatomy.
    other = maps.flip(-1)
    other = unit(other - _along(maps, other), 2)
    reach = from_edge < depth + size * dice.uniform(0.03, 0.15)
    return torch.cat([x, folded], 1), torch.cat([maps, other * reach[:, None]], 1)
