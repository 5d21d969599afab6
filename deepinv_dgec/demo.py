"""A real image and a simulated scan of it, for trying the package without any download."""

from __future__ import annotations

import gzip
import math

import numpy as np
import torch
from deepinv.physics import MRI, GaussianNoise, LinearPhysics, MultiCoilMRI
from torch import Tensor
from torch.nn.functional import interpolate

from deepinv_dgec.physics import biot_savart_maps
from deepinv_dgec.tensors import to_channels


def head_slice(img_size: tuple[int, int] = (256, 256)) -> Tensor:
    """
    The head MR slice of matplotlib's sample data, given a smooth phase. The denoiser was not trained on it.

    :param tuple img_size: height and width. The original is 256 by 256.
    :return: a complex image with a peak of one, as ``[1,2,H,W]``.
    """
    from matplotlib.cbook import get_sample_data

    with gzip.open(str(get_sample_data("s1045.ima.gz", asfileobj=False))) as file:
        pixels = np.frombuffer(file.read(), ">u2").astype(np.float32)
    magnitude = torch.from_numpy(pixels).view(1, 1, 256, 256)
    magnitude = interpolate(magnitude, img_size, mode="bilinear", antialias=True)
    rows, columns = (torch.linspace(-1, 1, n) for n in img_size)
    phase = 1.2 * rows[:, None] ** 2 + torch.sin(2 * columns)
    return to_channels(magnitude / magnitude.max() * torch.exp(1j * phase))


def simulate_scan(
    x: Tensor, mask: Tensor, n_coils: int = 4, snr: float = 40, seed: int = 0
) -> tuple[Tensor, LinearPhysics]:
    """
    Measure an image with Biot-Savart coils and Gaussian noise.

    :param torch.Tensor x: the image, ``[1,2,H,W]``.
    :param torch.Tensor mask: the sampling mask.
    :param int n_coils: number of coils.
    :param float snr: signal-to-noise ratio of k-space before masking, in dB.
    :param int seed: seed of the noise.
    :return: the measurements, and the stock deepinv physics that made them.
    """
    sigma = math.sqrt(float(x.square().mean()) / n_coils * 10 ** (-snr / 10))
    # With the seed that the mask was drawn from, the noise would follow the mask.
    rng = torch.Generator(x.device).manual_seed(seed + 0x5CA7)
    noise = GaussianNoise(sigma, rng=rng)
    if n_coils == 1:
        physics = MRI(mask, noise_model=noise, device=x.device)
    else:
        maps = biot_savart_maps(n_coils, tuple(x.shape[-2:]))
        physics = MultiCoilMRI(mask, maps, noise_model=noise, device=x.device)
    return physics(x), physics
