"""Random sampling masks."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.physics import LineMaskGenerator, PointMaskGenerator
from deepinv_dgec.physics.masks import centred_slice, kspace_radius
from deepinv_dgec.tensors import box_mean
from deepinv_dgec.training.draws import log_uniform

GOLDEN_ANGLE = math.pi * (5**0.5 - 1) / 2


def _random_samples(
    shape: tuple[int, int], acceleration: float, lines: bool, rng: np.random.Generator
) -> Tensor:
    """Points or columns, with a density that falls from the centre in one of several ways."""
    seed = int(rng.integers(2**31))
    if rng.random() < 0.45:
        exponent = 8 if rng.random() < 0.5 else rng.uniform(1.5, 8)
        kind = LineMaskGenerator if lines else PointMaskGenerator
        return kind(shape, acceleration, 0, exponent).step(seed=seed)["mask"][0, 0]
    radius = kspace_radius(1 if lines else shape[0], shape[1])
    width, tail = log_uniform(rng, 0.1, 2), log_uniform(rng, 0.003, 0.3)
    density = (-((radius / width) ** rng.uniform(1, 2.5))).exp() + tail
    for _ in range(8):
        density = (density / (density.mean() * acceleration)).clamp(max=1)
    chance = torch.from_numpy(rng.random(radius.shape))
    if not lines and rng.random() < 0.3:
        # Without its low frequencies, the chance spreads the points evenly, like a Poisson disc.
        blue = (chance - box_mean(chance[None], 3)[0]).flatten()
        chance = blue.argsort().argsort().view_as(chance) / len(blue)
    return (chance < density).float().expand(shape).clone()


def _gridded(shape: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """The grid points nearest to radial spokes or spiral arms."""
    side = max(shape)
    if rng.random() < 0.6:
        count = round(side * log_uniform(rng, 0.08, 0.6))
        turn = math.pi / count if rng.random() < 0.5 else GOLDEN_ANGLE
        radius = torch.linspace(-0.5, 0.5, 2 * side)
        angles = turn * torch.arange(count)[:, None] + rng.uniform(0, math.pi)
    else:
        arms = int(rng.integers(4, 24))
        turns = side / 2 / arms / log_uniform(rng, 2, 7)
        time = torch.linspace(0, 1, int(4 * side * (turns + 1)))
        radius = time ** rng.uniform(1.2, 2) / 2
        angles = 2 * math.pi * (turns * time + torch.arange(arms)[:, None] / arms)
    rows, columns = (
        (radius * wave * n + n // 2).round().long().clamp(0, n - 1)
        for wave, n in zip((angles.sin(), angles.cos()), shape, strict=True)
    )
    return torch.zeros(shape).index_put((rows, columns), torch.ones(()))


def draw_mask(shape: tuple[int, int], n_coils: int, rng: np.random.Generator) -> Tensor:
    """A random mask: points, lines, spokes, spirals or a lattice, at times with an unmeasured edge or gap."""
    kind, (height, width) = rng.random(), shape
    centre = centred_slice(width, int(rng.integers(8, max(26, width // 8))))
    if kind < 0.1:
        return _gridded(shape, rng)
    if kind < 0.4:
        mask = _random_samples(shape, log_uniform(rng, 1.8, 14), False, rng)
        if rng.random() < 0.7:
            mask[centred_slice(height, centre.stop - centre.start), centre] = 1
    elif kind < 0.74:
        acceleration = log_uniform(rng, 1.8, 10 if n_coils > 2 else 7)
        mask = _random_samples(shape, acceleration, True, rng)
        mask[:, centre] = 1
    else:
        mask = torch.zeros(shape)
        if rng.random() < 0.12:
            mask[::2, :: rng.integers(2, 4)] = 1
            mask[centred_slice(height, centre.stop - centre.start), centre] = 1
        else:
            spacing = rng.choice(6, p=[0.1, 0.24, 0.3, 0.28, 0.04, 0.04]) + 1
            mask[:, rng.integers(spacing) :: spacing] = 1
            # A scan with a separate calibration has no dense centre.
            if n_coils < 4 or rng.random() < 0.85:
                mask[:, centre] = 1
    if rng.random() < 0.2:
        edge = int(width * rng.uniform(0.08, 0.35))
        mask[:, :edge] = 0
        if rng.random() < 0.2:
            mask[:, -edge:] = 0
    if rng.random() < 0.06:
        mask[kspace_radius(height, width) > 1] = 0
    # Wide gaps are rare in random masks, but they make the largest errors.
    if rng.random() < 0.08:
        first = int(width * log_uniform(rng, 0.06, 0.3))
        beyond = (torch.arange(width) - width // 2).abs() - first
        mask[:, (beyond >= 0) & (beyond < int(rng.integers(4, 15)))] = 0
    return mask


def draw_masks(count: int, size: int, n_coils: int, rng: np.random.Generator) -> Tensor:
    """Masks ``[count,1,size,size]``, half of them with their lines along the rows."""
    masks = (draw_mask((size, size), n_coils, rng) for _ in range(count))
    return torch.stack([m.T if rng.random() < 0.5 else m for m in masks])[:, None]
