import pytest
import torch
from deepinv.physics import MRI

from deepinv_dgec import WaveletMRI
from deepinv_dgec.optim.blind_spots import unseen_texture
from deepinv_dgec.tensors import fft2c, power

SIDE = 64


def unseen_spectrum(mask, real):
    """The unseen power of each column, for an image of even detail."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, 1, SIDE, SIDE, dtype=torch.complex64, generator=generator)
    problem = WaveletMRI(MRI(mask)).encode(torch.ones(1, 2, SIDE, SIDE), 0.1)
    unseen = unseen_texture(problem, x.real + 0j if real else x, torch.ones_like(x))
    return power(fft2c(unseen))[0, 0].mean(0)


@pytest.mark.parametrize("real, lost", [(False, 1), (True, 0)])
def test_a_real_image_is_seen_through_its_mirrored_samples(real, lost):
    mask = torch.ones(SIDE, SIDE)
    mask[:, 4:20] = 0
    spectrum = unseen_spectrum(mask, real)
    assert spectrum[4:20].mean() == pytest.approx(lost, abs=0.1)
    assert spectrum[20:].max() < 1e-3


def test_a_gap_on_both_sides_is_lost():
    mask = torch.ones(SIDE, SIDE)
    mask[:, 4:20] = mask[:, 45:61] = 0
    assert unseen_spectrum(mask, True)[4:20].mean() == pytest.approx(1, abs=0.1)
