"""Turn stored magnitude images into complex targets that resemble raw scans."""

from __future__ import annotations

import cmath
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepinv_dgec.tensors import box_mean, fft2c, ifft2c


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
    """A random square of the image, drawn again if it is mostly background."""
    missing = [max(0, size - side) for side in reversed(image.shape)]
    image = F.pad(image, [n for m in missing for n in (m // 2, m - m // 2)])
    for _ in range(3):
        top, left = (rng.integers(side - size + 1) for side in image.shape)
        window = image[top : top + size, left : left + size]
        if window[::4, ::4].abs().mean() > 0.08:
            break
    return window


def reorient(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Flip and transpose the last two axes at random."""
    x = x.flip([dim for dim in (-2, -1) if rng.random() < 0.5])
    return x.mT if rng.random() < 0.5 else x


def _phantom(magnitude: Tensor, rng: np.random.Generator) -> Tensor:
    """Flat regions with sharp edges, which follow the outlines of an image."""
    outlines = box_mean(box_mean(magnitude[None], 5), 5)[0]
    edges = torch.tensor(np.sort(rng.uniform(0.05, 0.7, 2)), dtype=torch.float32)
    steps = torch.sigmoid((outlines - edges[:, None, None]) * 300)
    return steps[0] * rng.uniform(0.3, 1) + steps[1] * rng.uniform(-0.3, 0.5)


def _with_fat(magnitude: Tensor, rng: np.random.Generator) -> Tensor:
    """Treat the brighter tissue as fat, which has a phase of its own and is shifted along the readout."""
    smooth = box_mean(magnitude[None], 3)[0]
    level = smooth[::4, ::4].quantile(rng.uniform(0.4, 0.9))
    drift = rng.uniform(0, 0.2) * smooth_field(rng, len(magnitude), 40)
    fat = magnitude * torch.sigmoid((smooth + drift - level) * log_uniform(rng, 15, 80))
    shifted = fat.roll(int(rng.choice([0, 0, 1, 2])), int(rng.integers(2)))
    return magnitude - fat + shifted * cmath.exp(1j * rng.uniform(-math.pi, math.pi))


def draw_target(
    image: Tensor,
    size: int,
    rng: np.random.Generator,
    real: bool = False,
    ideal: bool = False,
) -> Tensor:
    """
    Draw a complex ``[size,size]`` target from an image whose 99.5th percentile is one.

    Stored images are smoother than raw k-space and have lost their phase. So all targets get a smooth
    phase, and half of them also get a fine one and are shrunk by cropping k-space, which sharpens them.

    :param bool real: leave out the phase.
    :param bool ideal: add the smooth phase only.
    """
    raw = not ideal and rng.random() < 0.55
    if not raw and not real and not image.is_complex() and rng.random() < 0.5:
        # As in a simulation study: the whole image or most of it, at another size.
        shape = (
            (size * rng.uniform(1, 1.7, 2) ** (rng.random() < 0.4))
            .round()
            .astype(int)
            .tolist()
        )
        mode = "bicubic" if rng.random() < 0.75 else "bilinear"
        image = F.interpolate(image[None, None], shape, mode=mode, antialias=True)[0, 0]
    zoom = rng.uniform(1, max(1, min(2.2, max(image.shape) / size))) if raw else 1
    span = 2 * round(size * zoom / 2)
    x = reorient(random_window(image, span, rng), rng)
    magnitude = x.abs()
    if raw and rng.random() < 0.12:
        x = magnitude = _phantom(magnitude, rng)
    elif rng.random() < 0.3:
        x = x * (magnitude + 1e-3) ** rng.uniform(-0.3, 0.4)
    if rng.random() < 0.4:
        x = x * (rng.uniform(0, 0.4) * smooth_field(rng, span, 100)).exp()

    phase = torch.full_like(magnitude, rng.uniform(0, 2 * math.pi))
    if rng.random() < 0.9:
        length = log_uniform(rng, 50, 300)
        phase += rng.uniform(0, 2) * smooth_field(rng, span, length)
    if not real and rng.random() < 0.3:
        # A poor shim, or air nearby.
        phase += rng.uniform(0.5, 2.5) * smooth_field(
            rng, span, span * log_uniform(rng, 0.12, 0.6)
        )
    if raw and not image.is_complex():
        length = log_uniform(rng, 3, 30)
        phase += (
            log_uniform(rng, 0.002, 0.05) * length * smooth_field(rng, span, length)
        )
        # Tissues differ in phase.
        phase += rng.normal(0, 0.3) * magnitude
        if rng.random() < 0.4:
            x = _with_fat(x, rng)
        # A dark background is noise, whose phase is not smooth.
        jitter = log_uniform(rng, 0.002, 0.03) / (magnitude + 1e-4)
        phase += jitter.clamp(max=2) * normal(rng, span, span)
    x = x.abs() + 0j if real else x * torch.complex(phase.cos(), phase.sin())

    if span > size:
        kept = slice((span - size) // 2, (span + size) // 2)
        x = ifft2c(fft2c(x)[kept, kept]) * (size / span)
    return x.real + 0j if real else x
