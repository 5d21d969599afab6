"""What a magnitude image does not show of its tissue: fat, susceptibility, motion and changes of contrast.

Images are square, and their bright parts are near one.
"""

from __future__ import annotations

import cmath
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepinv_dgec.tensors import box_mean, power
from deepinv_dgec.training.draws import (
    distance_from_a_point,
    log_uniform,
    smooth_field,
)


def _blurred(magnitude: Tensor, size: int = 3) -> Tensor:
    return box_mean(magnitude[None], size)[0]


def phantom(magnitude: Tensor, rng: np.random.Generator) -> Tensor:
    """Flat regions with sharp edges, which follow the outlines of an image."""
    outlines = _blurred(_blurred(magnitude, 5), 5)
    edges = torch.tensor(np.sort(rng.uniform(0.05, 0.7, 2)), dtype=torch.float32)
    steps = torch.sigmoid((outlines - edges[:, None, None]) * 300)
    return steps[0] * rng.uniform(0.3, 1) + steps[1] * rng.uniform(-0.3, 0.5)


def with_fat(magnitude: Tensor, rng: np.random.Generator) -> Tensor:
    """Treat the brighter tissue as fat, which has a phase of its own and is shifted along the readout."""
    smooth = _blurred(magnitude)
    level = smooth[::4, ::4].quantile(rng.uniform(0.4, 0.9))
    drift = rng.uniform(0, 0.2) * smooth_field(rng, len(magnitude), 40)
    fat = magnitude * torch.sigmoid((smooth + drift - level) * log_uniform(rng, 15, 80))
    shifted = fat.roll(int(rng.choice([0, 0, 1, 2])), int(rng.integers(2)))
    return magnitude - fat + shifted * cmath.exp(1j * rng.uniform(-math.pi, math.pi))


def susceptibility_phase(magnitude: Tensor, rng: np.random.Generator) -> Tensor:
    """The dipole field of air and tissue, and that of cavities outside the slice."""
    size = len(magnitude)
    tissue = torch.sigmoid((_blurred(magnitude) - rng.uniform(0.04, 0.15)) * 60)
    source = torch.fft.rfft2(tissue + rng.normal(0, 0.3) * magnitude)
    down, across = torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size)
    angle, through = rng.uniform(0, math.pi), log_uniform(rng, 0.01, 0.1)
    along = down * math.cos(angle) + across * math.sin(angle)
    dipole = 1 / 3 - along**2 / (down**2 + across**2 + through**2)
    phase = log_uniform(rng, 0.3, 5) * torch.fft.irfft2(source * dipole, (size, size))
    for _ in range(rng.integers(3)):
        depth = log_uniform(rng, 8, 40)
        falloff = (1 + (distance_from_a_point(size, rng) / depth) ** 2) ** -1.5
        phase += rng.normal(0, 0.25) * depth * falloff
    return phase


def temporal_component(x: Tensor, rng: np.random.Generator) -> Tensor:
    """What motion or a change of contrast leaves in one component of a series."""
    size = len(x)
    if rng.random() < 0.5:
        moving = torch.sigmoid(4 * (smooth_field(rng, size, 60) - rng.uniform(-0.5, 1)))
        shift = torch.stack(
            [moving * smooth_field(rng, size, 30) for _ in range(2)], -1
        )
        shift *= log_uniform(rng, 0.3, 3) * 2 / size
        grid = F.affine_grid(torch.eye(2, 3)[None], [1, 1, size, size], False)
        parts = torch.stack([x.real, x.imag]).expand(2, -1, -1, -1)
        grids = torch.cat([grid - shift, grid + shift])
        moved = F.grid_sample(parts, grids, "bicubic", align_corners=False)
        before, after = torch.complex(*moved.unbind(1))
        change = after - before if rng.random() < 0.6 else before + after - 2 * x
    else:
        level = _blurred(x.abs()) + 0.15 * smooth_field(rng, size, 40)
        change = x * torch.sin(level * log_uniform(rng, 2, 10) + rng.uniform(0, 6.3))
    return change * (0.3 / power(change).mean().sqrt().clamp_min(1e-4))


def bright_spot(size: int, rng: np.random.Generator) -> Tensor:
    """A marker, vessel or bolus that is far brighter than tissue."""
    distance = distance_from_a_point(size, rng, log_uniform(rng, 0.3, 1))
    spot = torch.sigmoid((log_uniform(rng, 1, 8) - distance) * log_uniform(rng, 0.7, 4))
    return spot * log_uniform(rng, 2, 20) * complex(*rng.normal(size=2)) / 1.4
