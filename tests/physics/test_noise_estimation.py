import pytest
import torch
from deepinv.utils.phantoms import generate_shepp_logan
from torch.nn.functional import pad

from deepinv_dgec.physics import (
    LineMaskGenerator,
    PointMaskGenerator,
    biot_savart_maps,
    birdcage_maps,
    estimate_noise_covariance,
    estimate_sigma,
)
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.tensors import fft2c

CLEAN = fft2c(
    biot_savart_maps(4, (128, 128)) * pad(generate_shepp_logan(100), (14,) * 4)
)
NOISE = torch.view_as_complex(
    torch.randn(1, 4, 128, 128, 2, generator=torch.Generator().manual_seed(0))
)
FULL = torch.ones(1, 128, 128, dtype=torch.bool)


@pytest.mark.parametrize("generator", [LineMaskGenerator, PointMaskGenerator])
def test_sigma_per_slice_at_any_scale(generator):
    mask = generator((128, 128), 3).step(seed=0)["mask"][0] > 0
    scales = torch.tensor([1e-9, 1, 1e13, 0])
    kspace = (CLEAN + 0.1 * NOISE) * mask * scales.view(-1, 1, 1, 1)
    torch.testing.assert_close(
        estimate_sigma(kspace, mask), 0.1 * scales, rtol=0.1, atol=0
    )


@pytest.mark.parametrize("transpose", [False, True])
def test_signal_at_the_edge_of_kspace_is_not_taken_for_noise(transpose):
    kspace, mask = CLEAN + 1e-4 * NOISE, FULL.clone()
    mask[..., 1::2] = False
    assert kspace[..., :8, :8].std() > 20e-4
    if transpose:
        kspace, mask = kspace.mT, mask.mT
    assert estimate_sigma(kspace * mask, mask).item() == pytest.approx(1e-4, rel=0.15)


def test_zero_padding_under_the_mask_is_ignored():
    padded = pad(CLEAN + 0.05 * NOISE, (30, 30, 10, 10))
    sigma = estimate_sigma(padded, torch.ones(1, 148, 188, dtype=torch.bool))
    assert sigma.item() == pytest.approx(0.05, rel=0.1)


def test_covariance_of_correlated_coils():
    mixing = 0.1 * torch.tensor(
        [[1, 0, 0, 0], [1j, 1, 0, 0], [0, 0, 3, 0], [0, 1, -1j, 1]]
    )
    kspace = CLEAN + torch.einsum("ab,zbhw->zahw", mixing, NOISE)
    truth = 2 * mixing @ mixing.mH
    error = estimate_noise_covariance(kspace, FULL)[0] - truth
    assert torch.linalg.matrix_norm(error) < 0.15 * torch.linalg.matrix_norm(truth)


def test_an_object_that_fills_the_image_is_not_taken_for_noise():
    texture = NOISE[:, :1].flip(-1).real
    kspace = fft2c(birdcage_maps(4, (128, 128))[..., :1, :] * texture) + 1e-3 * NOISE
    assert kspace.std() > 0.1
    assert 1e-3 < estimate_sigma(kspace, FULL) < 2e-3


@pytest.mark.parametrize("coils", [2, 4])
def test_a_clean_scan_with_a_point_mask(coils):
    mask = PointMaskGenerator((128, 128), 6, center_size=24).step(seed=0)["mask"][0] > 0
    kspace = (CLEAN + 1e-3 * NOISE)[:, :coils]
    assert kspace[..., :8, :8].std() > 5e-3
    assert 0.9e-3 < estimate_sigma(kspace * mask, mask) < 1.5e-3


@pytest.mark.parametrize("coils", [1, 4])
@pytest.mark.parametrize("step", [1, 3])
def test_apodised_noise_is_read_in_the_passband(coils, step):
    window = torch.sigmoid((0.85 - kspace_radius(128, 128)) / 0.05)
    mask = FULL & (torch.arange(128) % step == 0)
    kspace = (CLEAN + 0.05 * NOISE)[:, :coils] * window * mask
    assert estimate_sigma(kspace, mask).item() == pytest.approx(0.05, rel=0.25)


def test_slices_of_one_noise_level_agree_whatever_they_show():
    mask = PointMaskGenerator((128, 128), 4, center_size=20).step(seed=0)["mask"][0] > 0
    kspace = torch.tensor([0, 0.1, 1, 5]).view(4, 1, 1, 1) * CLEAN + 0.01 * NOISE
    sigma = estimate_sigma(kspace * mask, mask)
    assert 0.009 < sigma.min() <= sigma.max() < 0.013


def test_a_dead_coil_has_no_noise():
    kspace = (CLEAN + 0.1 * NOISE) * torch.tensor([1, 0, 1, 1]).view(4, 1, 1)
    variances = estimate_noise_covariance(kspace, FULL)[0].diagonal().real.float()
    expected = torch.tensor([0.02, 0, 0.02, 0.02])
    torch.testing.assert_close(variances, expected, rtol=0.2, atol=1e-9)


def test_a_smooth_image_with_white_noise_is_not_taken_for_apodised():
    window = torch.sigmoid((0.7 - kspace_radius(128, 128)) / 0.04)
    kspace = 0.03 * NOISE[:, 1:2] * window + 1e-3 * NOISE[:, :1]
    assert estimate_sigma(kspace, FULL).item() == pytest.approx(1e-3, rel=0.1)


def test_signal_in_the_passband_is_not_taken_for_apodised_noise():
    image = pad(torch.ones(18, 16), (10, 6, 6, 8))
    mask = PointMaskGenerator((32, 32), 3, 4).step(seed=0)["mask"][0] > 0
    kspace = fft2c(biot_savart_maps(3, (32, 32)) * image) * mask
    corners = mask[0] & (kspace_radius(32, 32) > 0.9)
    assert estimate_sigma(kspace, mask) < kspace[..., corners].std()


def test_noise_under_a_window_that_falls_from_the_centre():
    window = 0.54 + 0.46 * torch.cos(torch.pi * kspace_radius(128, 128).clamp(max=1))
    kspace = (CLEAN + 0.05 * NOISE) * window
    assert 0.03 < estimate_sigma(kspace, FULL) < 0.05


def test_signal_in_a_few_combinations_of_many_coils_is_not_noise():
    rng = torch.Generator().manual_seed(0)
    mask = torch.rand(1, 128, 128, generator=rng) < 0.05
    noise = torch.view_as_complex(torch.randn(1, 32, 128, 128, 2, generator=rng))
    kspace = (CLEAN[:, :1] + 2e-4 * noise) * mask
    assert kspace[..., :24, :24][..., mask[0, :24, :24]].std() > 2e-3
    assert estimate_sigma(kspace, mask).item() == pytest.approx(2e-4, rel=0.25)
