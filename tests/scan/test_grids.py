import math

import pytest
import torch

from deepinv_dgec.scan.grids import resample, resize_kspace
from deepinv_dgec.tensors import fft2c, ifft2c


@pytest.mark.parametrize("size", [(40, 33), (81, 96)])
def test_both_ways_of_resizing_land_on_the_same_pixels(size):
    y, x = torch.linspace(-4, 4, 63)[:, None], torch.linspace(-4, 4, 64)
    image = torch.exp(-((y - 0.5) ** 2) - x**2 + 1j * x)
    exact = ifft2c(resize_kspace(fft2c(image), size)) * math.sqrt(
        math.prod(size) / (63 * 64)
    )
    torch.testing.assert_close(resample(image, size), exact, atol=0.012, rtol=0)
