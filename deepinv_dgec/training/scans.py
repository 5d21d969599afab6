"""Random simulated scans, with the flaws of real ones."""

from __future__ import annotations

import math

import numpy as np
import torch
from deepinv.physics import MRI, LinearPhysics
from torch import Tensor

from deepinv_dgec.physics import (
    LineMaskGenerator,
    MultiSetMRI,
    PointMaskGenerator,
    biot_savart_maps,
)
from deepinv_dgec.physics.espirit import orthonormalize
from deepinv_dgec.physics.masks import centred_slice
from deepinv_dgec.tensors import box_mean, power, to_channels
from deepinv_dgec.training.targets import log_uniform, normal, smooth_field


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
    """Smooth fields, one per coil, with a root-sum-of-squares near one."""
    fields = torch.stack([smooth_field(rng, size, length) for _ in range(2 * count)])
    return torch.complex(*fields.chunk(2)) / math.sqrt(2 * count)


def _draw_maps(n_coils: int, size: int, rng: np.random.Generator) -> Tensor:
    maps = biot_savart_maps(
        n_coils,
        (size, size),
        distance=rng.uniform(0.175, 0.26),
        loop_radius=rng.uniform(0.03, 0.1),
        rotation=rng.uniform(0, 2 * math.pi),
    )
    if rng.random() < 0.5:
        maps = orthonormalize(
            maps + 0.3 * _complex_fields(n_coils, size, size / 2, rng)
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


def draw_scan(
    target: Tensor, rng: np.random.Generator, ideal: bool = False, gap: bool = False
) -> tuple[Tensor, Tensor, LinearPhysics, float]:
    """
    Simulate a scan of a complex square image.

    :param bool ideal: as in a simulation study: the maps and the noise level are exact, and the noise is weak.
    :param bool gap: leave out a run of columns, and their mirror images.
    :return: the image to recover, the measurements, and the physics and noise level that the solver is told.
    """
    size = len(target)
    n_coils = int(rng.choice([1, 2, 4, 6, 8], p=[0.32, 0.08, 0.27, 0.13, 0.2]))
    mask = draw_mask(size, n_coils, rng)
    if gap:
        first = int(size * log_uniform(rng, 0.04, 0.3))
        offsets = first + torch.arange(int(rng.integers(4, 15)))
        mask[:, size // 2 + offsets] = mask[:, size // 2 - offsets] = 0
    x = target[None]
    if n_coils == 1:
        physics = MRI(mask)
        y = physics.A(to_channels(x[None]))
    else:
        maps = _draw_maps(n_coils, size, rng)
        if rng.random() < 0.35:
            # Like ESPIRiT's, these maps end a little outside the object.
            support = box_mean((box_mean(x[None].abs(), 5) > 0.06).float(), 21) > 0
            maps = maps * support if support.any() else maps
        if n_coils > 4 and rng.random() < 0.2:
            x, maps = _wrap(x, maps, rng)
        x = x * (maps != 0).any(1)
        true_maps = maps
        if not ideal and rng.random() < 0.35:
            flaw = _complex_fields(n_coils, size, log_uniform(rng, 4, 30), rng)
            # Along the maps a flaw would only change the shading, which is no error of the solver's.
            flaw = flaw - (maps * (maps.conj() * flaw).sum(1, keepdim=True)).sum(0)
            true_maps = maps + log_uniform(rng, 0.003, 0.03) * flaw
        # Whitening leaves the maps a norm that varies.
        shading = (
            0.25 * (rng.random() < 0.3) * smooth_field(rng, size, size / 2)
        ).exp()
        y = MultiSetMRI(mask, shading * true_maps[None]).A(to_channels(x[None]))
        physics = MultiSetMRI(mask, shading * maps[None])
    snr = rng.uniform(34, 48) if rng.random() < 0.5 else rng.uniform(8, 36)
    if ideal:
        snr = rng.uniform(36, 56)
    sigma = math.sqrt(float(power(x[0]).mean()) / 2 * 10 ** (-snr / 10))
    y = y + sigma * mask * normal(rng, *y.shape)
    if not ideal and rng.random() < 0.4:
        sigma *= math.exp(rng.normal(0.1, 0.25))
    return to_channels(x[None]), y, physics, sigma
