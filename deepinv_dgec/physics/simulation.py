"""Simulated measurements, for the demo, for training and for the benchmarks."""

from __future__ import annotations

import torch
from deepinv.physics import MRI, GaussianNoise, LinearPhysics, MultiCoilMRI
from torch import Tensor

from deepinv_dgec.physics.coils import biot_savart_maps
from deepinv_dgec.physics.multiset import MultiSetMRI


def plainest_physics(
    mask: Tensor, maps: Tensor | None, noise: GaussianNoise
) -> LinearPhysics:
    """The simplest physics that holds maps ``[B,S,N,H,W]``, or ``None`` for one uniform coil."""
    options = {"mask": mask, "noise_model": noise, "device": mask.device}
    if maps is None:
        return MRI(**options)
    if maps.shape[1] > 1:
        return MultiSetMRI(coil_maps=maps, **options)
    return MultiCoilMRI(coil_maps=maps[:, 0], **options)


def simulate_scan(
    x: Tensor,
    mask: Tensor,
    n_coils: int = 4,
    snr: float | Tensor = 40,
    seed: int = 0,
    *,
    maps: Tensor | None = None,
) -> tuple[Tensor, LinearPhysics]:
    """
    Measure images with Biot-Savart coils and Gaussian noise.

    :param torch.Tensor x: the images, ``[B,2,H,W]``.
    :param torch.Tensor mask: the sampling mask.
    :param int n_coils: number of coils.
    :param float, torch.Tensor snr: signal-to-noise ratio of k-space before masking, in dB. One number gives the
        batch one noise level, and ``[B]`` gives each image its own.
    :param int seed: seed of the noise.
    :param torch.Tensor maps: other coil maps, ``[B,S,N,H,W]``, for images of ``S`` sets.
    :return: the measurements, and the stock deepinv physics that made them.
    """
    if maps is None and n_coils > 1:
        maps = biot_savart_maps(n_coils, tuple(x.shape[-2:]), device=x.device)[None]
    n_coils = 1 if maps is None else maps.shape[2]
    energy = x[:, :2].detach().square().mean((1, 2, 3))
    level = energy if isinstance(snr, Tensor) else float(energy.mean())
    sigma = (level / n_coils * 10 ** (-snr / 10)) ** 0.5
    # With the seed that the mask was drawn from, the noise would follow the mask.
    rng = torch.Generator(x.device).manual_seed(seed + 0x5CA7)
    physics = plainest_physics(mask.to(x.device), maps, GaussianNoise(sigma, rng=rng))
    return physics(x), physics
