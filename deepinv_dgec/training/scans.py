"""Random simulated scans, with the flaws of real ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.physics import (
    LineMaskGenerator,
    PointMaskGenerator,
    biot_savart_maps,
    birdcage_maps,
)
from deepinv_dgec.physics.espirit import orthonormalize
from deepinv_dgec.physics.masks import centred_slice, kspace_radius
from deepinv_dgec.physics.simulation import simulate_scan
from deepinv_dgec.tensors import box_mean, to_channels, to_complex
from deepinv_dgec.training.targets import log_uniform, smooth_field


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


def _spokes(
    shape: tuple[int, int], acceleration: float, rng: np.random.Generator
) -> Tensor:
    """The grid points nearest to radial spokes or spiral arms."""
    along = torch.linspace(-0.5, 0.5, 4 * max(shape))
    twist = 0 if rng.random() < 0.6 else rng.uniform(3, 12)
    count = round(max(shape) / acceleration / (1 + twist / 4))
    angles = 1.942 * torch.arange(count)[:, None] + twist * along.abs()
    rows, columns = (
        ((along * wave + 0.5) * n).round().long() % n
        for wave, n in zip((angles.sin(), angles.cos()), shape, strict=True)
    )
    return torch.zeros(shape).index_put((rows, columns), torch.ones(()))


def draw_mask(shape: tuple[int, int], n_coils: int, rng: np.random.Generator) -> Tensor:
    """A random mask: points, lines, spokes or a lattice, at times with an unmeasured edge or gap."""
    kind, (height, width) = rng.random(), shape
    centre = centred_slice(width, int(rng.integers(8, max(26, width // 8))))
    if kind < 0.32:
        mask = _random_samples(shape, log_uniform(rng, 1.8, 14), False, rng)
        if rng.random() < 0.7:
            mask[centred_slice(height, centre.stop - centre.start), centre] = 1
    elif kind < 0.36:
        mask = _spokes(shape, log_uniform(rng, 2.5, 10), rng)
    elif kind < 0.72:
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
        offsets = first + torch.arange(int(rng.integers(4, 15)))
        mask[:, width // 2 + offsets] = mask[:, width // 2 - offsets] = 0
    return mask


def _complex_fields(
    count: int, size: int, length: float, rng: np.random.Generator
) -> Tensor:
    """Smooth fields, one per coil, with a root-sum-of-squares near one."""
    fields = torch.stack([smooth_field(rng, size, length) for _ in range(2 * count)])
    return torch.complex(*fields.chunk(2)) / math.sqrt(2 * count)


def _draw_maps(n_coils: int, size: int, rng: np.random.Generator) -> Tensor:
    """Maps ``[1,N,size,size]`` of loops, of a birdcage or of no real array, at times bent by smooth fields."""
    kind = rng.random()
    if kind < 0.1:
        return orthonormalize(
            _complex_fields(n_coils, size, size / rng.uniform(1, 2.5), rng)[None]
        )
    maps = (
        birdcage_maps(n_coils, (size, size))
        if kind < 0.4
        else biot_savart_maps(
            n_coils,
            (size, size),
            distance=rng.uniform(0.175, 0.26),
            loop_radius=rng.uniform(0.03, 0.1),
            rotation=rng.uniform(0, 2 * math.pi),
        )
    )
    if rng.random() < 0.45:
        maps = orthonormalize(
            maps
            + rng.uniform(0.05, 0.4) * _complex_fields(n_coils, size, size / 2, rng)
        )
    return maps


def _wrap(x: Tensor, maps: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Fold more anatomy over both sides of ``x`` ``[1,H,W]``, with a second set of maps ``[1,N,H,W]``."""
    size = x.shape[-1]
    from_edge = size / 2 - (torch.arange(size) - size / 2).abs()
    depth = size * rng.uniform(0.03, 0.2)
    folded = x.roll(size // 2, -1).flip(-2) * torch.sigmoid(depth - from_edge)
    # ESPIRiT's sets are orthogonal, and reach farther than the anatomy.
    other = orthonormalize(torch.cat([maps, maps.flip(-1)]))[1:]
    other = other * (from_edge < depth + size * rng.uniform(0.03, 0.15))
    return torch.cat([x, folded]), torch.cat([maps, other])


@dataclass(frozen=True)
class Simulation:
    """The image ``[S,H,W]`` to recover, its k-space ``[N,H,W]``, and what a solver is told of the scan."""

    image: Tensor
    kspace: Tensor
    mask: Tensor
    maps: Tensor
    sigma: float


def draw_scan(
    target: Tensor, rng: np.random.Generator, ideal: bool = False
) -> Simulation:
    """
    Simulate a scan of a complex square image.

    :param bool ideal: as in a simulation study, the maps and the noise level are exact, and nothing wraps.
    """
    size = len(target)
    n_coils = int(
        rng.choice([1, 2, 3, 4, 6, 8, 14], p=[0.22, 0.12, 0.04, 0.24, 0.12, 0.18, 0.08])
    )
    mask = draw_mask((size, size), n_coils, rng)
    mask = mask.T if rng.random() < 0.5 else mask
    x = target[None]
    maps = true_maps = torch.ones_like(x)[None]
    if n_coils > 1:
        maps = _draw_maps(n_coils, size, rng)
        if not ideal and rng.random() < 0.35:
            # Like ESPIRiT's, these maps end a little outside the object.
            support = box_mean((box_mean(x[None].abs(), 5) > 0.06).float(), 21) > 0
            maps = maps * support if support.any() else maps
        if not ideal and n_coils > 4 and rng.random() < 0.25:
            x, maps = _wrap(x, maps, rng)
        x = x * (maps != 0).any(1)
        true_maps = maps
        if not ideal and rng.random() < 0.35:
            flaw = _complex_fields(n_coils, size, log_uniform(rng, 4, 30), rng)
            # Along the maps a flaw would only change the shading, which is no error of the solver's.
            flaw = flaw - (maps * (maps.conj() * flaw).sum(1, keepdim=True)).sum(0)
            true_maps = maps + log_uniform(rng, 0.003, 0.03) * flaw
        if not ideal and rng.random() < 0.3:
            # Whitening leaves the maps a norm that varies.
            shading = (0.25 * smooth_field(rng, size, size / 2)).exp()
            maps, true_maps = shading * maps, shading * true_maps
    snr = rng.uniform(34, 58) if rng.random() < 0.5 else rng.uniform(2, 62)
    y, physics = simulate_scan(
        to_channels(x[None]),
        mask,
        snr=snr,
        seed=int(rng.integers(2**31)),
        maps=true_maps[None],
    )
    sigma = float(physics.noise_model.sigma)
    if not ideal and rng.random() < 0.4:
        sigma *= math.exp(rng.normal(0.1, 0.25))
    return Simulation(x, to_complex(y)[0, 0], mask, maps, sigma)
