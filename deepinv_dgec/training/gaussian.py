"""Training examples with Gaussian noise that is white within each subband."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.physics.subband_noise import colour
from deepinv_dgec.tensors import to_channels
from deepinv_dgec.training.draws import log_uniform, normal, smooth_field
from deepinv_dgec.training.targets import draw_target
from deepinv_dgec.wavelets import WaveletTransform


def draw_deviations(rng: np.random.Generator, transform: WaveletTransform) -> Tensor:
    """Random standard deviations, one per subband, for images whose bright parts are near one."""
    logs = torch.zeros(transform.n_subbands)
    if rng.random() > 0.15:
        levels = torch.tensor(transform.subband_levels())
        logs += rng.uniform(-0.6, 0.5) * (levels - 1.5)
        spread = 0.8 if rng.random() < 0.2 else 0.3
        logs[1:] += spread * normal(rng, 3).repeat(transform.levels)
        logs += 0.2 * normal(rng, transform.n_subbands)
    return log_uniform(rng, 0.001, 0.2) * logs.exp()


def gaussian_examples(
    images: Sequence[Tensor], size: int, rng: np.random.Generator
) -> Tensor:
    """Return ``[6,size,size]`` for each image: the noisy image, an independent draw of its noise, and the target."""
    transform = WaveletTransform()
    targets, gains = [], torch.ones(len(images), 4, size, size)
    for image, gain in zip(images, gains, strict=True):
        real = rng.random() < 0.08
        targets.append(draw_target(image, size, rng, real))
        if real:
            gain[1::2] = 0
        if rng.random() < 0.4:
            gain *= (rng.uniform(0, 0.5) * smooth_field(rng, size, 100)).exp()
    sigma = torch.stack([draw_deviations(rng, transform) for _ in images])
    noise = gains * colour(normal(rng, *gains.shape), sigma, transform)
    target = to_channels(torch.stack(targets)[:, None])
    return torch.cat([target + noise[:, :2], noise[:, 2:], target], 1)
