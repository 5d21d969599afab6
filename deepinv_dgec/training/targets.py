"""Turn stored images into complex targets that resemble raw scans."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepinv_dgec.physics.masks import centred_slice
from deepinv_dgec.tensors import fft2c, ifft2c
from deepinv_dgec.training import tissue
from deepinv_dgec.training.draws import (
    log_uniform,
    normal,
    random_window,
    reorient,
    smooth_field,
    turned,
)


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
    phase, and half also get a fine one and are shrunk by cropping k-space, which sharpens them.

    :param bool real: leave out the phase.
    :param bool ideal: add the smooth phase only.
    """
    if ideal or real:
        raw = not ideal and rng.random() < 0.55
        return (_like_raw if raw else _like_stored)(image, size, rng, real)
    x = (_like_raw if rng.random() < 0.52 else _like_stored)(image, size, rng, False)
    if rng.random() < 0.3:
        x = turned(x, tissue.susceptibility_phase(x.abs(), rng))
    if (kind := rng.random()) < 0.1:
        return tissue.temporal_component(x, rng)
    return x + tissue.bright_spot(size, rng) if kind < 0.14 else x


def _like_stored(
    image: Tensor, size: int, rng: np.random.Generator, real: bool
) -> Tensor:
    if not real and not image.is_complex() and rng.random() < 0.5:
        # As in a simulation study: the whole image or most of it, at another size.
        shape = (size * rng.uniform(1, 1.7, 2) ** (rng.random() < 0.4)).round()
        mode = "bicubic" if rng.random() < 0.75 else "bilinear"
        image = F.interpolate(
            image[None, None], shape.astype(int).tolist(), mode=mode, antialias=True
        )[0, 0]
    x = _recontrasted(reorient(random_window(image, size, rng), rng), rng)
    return x.abs() + 0j if real else turned(x, _smooth_phase(size, rng))


def _like_raw(image: Tensor, size: int, rng: np.random.Generator, real: bool) -> Tensor:
    x = _wider_window(image, size, rng)
    magnitude = x.abs()
    if rng.random() < 0.12:
        x = magnitude = tissue.phantom(magnitude, rng)
    x = _recontrasted(x, rng)
    if real:
        return _shrunk(x.abs() + 0j, size).real + 0j
    phase = _smooth_phase(len(x), rng)
    if not x.is_complex():
        phase += _fine_phase(magnitude, rng)
        if rng.random() < 0.4:
            x = tissue.with_fat(x, rng)
    return _shrunk(turned(x, phase), size)


def _wider_window(image: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    zoom = rng.uniform(1, max(1, min(2.2, max(image.shape) / size)))
    # Multiples of 16 have quick FFTs.
    span = max(size, 16 * round(size * zoom / 16))
    return reorient(random_window(image, span, rng), rng)


def _shrunk(x: Tensor, size: int) -> Tensor:
    if len(x) == size:
        return x
    kept = centred_slice(len(x), size)
    return ifft2c(fft2c(x)[kept, kept]) * (size / len(x))


def _recontrasted(x: Tensor, rng: np.random.Generator) -> Tensor:
    if rng.random() < 0.3:
        x = x * (x.abs() + 1e-3) ** rng.uniform(-0.3, 0.4)
    if rng.random() < 0.4:
        x = x * (rng.uniform(0, 0.4) * smooth_field(rng, len(x), 100)).exp()
    return x


def _smooth_phase(size: int, rng: np.random.Generator) -> Tensor:
    phase = torch.full((size, size), rng.uniform(0, 2 * math.pi))
    if rng.random() < 0.9:
        phase += rng.uniform(0, 2) * smooth_field(rng, size, log_uniform(rng, 50, 300))
    if rng.random() < 0.3:
        # A poor shim, or air nearby.
        length = size * log_uniform(rng, 0.12, 0.6)
        phase += rng.uniform(0.5, 2.5) * smooth_field(rng, size, length)
    return phase


def _fine_phase(magnitude: Tensor, rng: np.random.Generator) -> Tensor:
    size, length = len(magnitude), log_uniform(rng, 3, 30)
    phase = log_uniform(rng, 0.002, 0.05) * length * smooth_field(rng, size, length)
    # Tissues differ in phase.
    phase += rng.normal(0, 0.3) * magnitude
    # A dark background is noise, whose phase is not smooth.
    jitter = log_uniform(rng, 0.002, 0.03) / (magnitude.abs() + 1e-4)
    return phase + jitter.clamp(max=2) * normal(rng, size, size)
