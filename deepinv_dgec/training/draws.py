"""Random numbers, fields and views of an image."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A number whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    """Standard normal numbers."""
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def smooth_field(rng: np.random.Generator, size: int, length: float) -> Tensor:
    """A random square field of about unit deviation that changes over ``length`` pixels."""
    knots = int(size / length) + 2
    full = max(size, round((knots - 1) * length))
    field = F.interpolate(
        normal(rng, 1, 1, knots, knots), full, mode="bicubic", align_corners=True
    )
    return field[0, 0, :size, :size]


def random_window(image: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """A random square of ``[...,H,W]``, drawn again if it is mostly background in the first image."""
    missing = [max(0, size - side) for side in reversed(image.shape[-2:])]
    if any(missing):
        image = F.pad(image, [n for m in missing for n in (m // 2, m - m // 2)])
    for _ in range(3):
        top, left = (rng.integers(side - size + 1) for side in image.shape[-2:])
        window = image[..., top : top + size, left : left + size]
        if window[(0,) * (image.ndim - 2)][::4, ::4].abs().mean() > 0.08:
            break
    return window


def reorient(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Flip and transpose the last two axes at random."""
    x = x.flip([dim for dim in (-2, -1) if rng.random() < 0.5])
    return x.mT if rng.random() < 0.5 else x


def distance_from_a_point(
    size: int, rng: np.random.Generator, stretch: float = 1
) -> Tensor:
    """Each pixel's distance from a random place in a square, with the rows' share multiplied by ``stretch``."""
    rows, columns = (torch.arange(size) - rng.uniform(0, size) for _ in range(2))
    return torch.hypot(stretch * rows[:, None], columns)


def turned(x: Tensor, phase: Tensor) -> Tensor:
    """``x`` with more phase."""
    return x * torch.complex(phase.cos(), phase.sin())
