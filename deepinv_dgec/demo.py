"""A real image and a simulated scan of it, for trying the package without any download."""

from __future__ import annotations

import gzip

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from deepinv_dgec.physics.simulation import simulate_scan
from deepinv_dgec.tensors import to_channels

__all__ = ["head_slice", "simulate_scan"]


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
