import pytest
import torch

from deepinv_dgec.physics import PointMaskGenerator
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.scan.sampling import calibration_region, find_mask, resolved_size
from deepinv_dgec.tensors import fft2c, ifft2c


def test_true_zeros_of_integer_data_count_as_acquired(phantom):
    scan = phantom(coils=1)
    integers = torch.view_as_complex(torch.view_as_real(scan.kspace * 400).round())
    assert (integers == 0).sum() > 100
    points = PointMaskGenerator((64, 64), 2).step(seed=0)["mask"][0, 0] > 0
    for scale in 1, 3e-7:
        assert find_mask(scale * integers).all()
        assert (find_mask(scale * integers * scan.lines()) == scan.lines()).all()
        assert not find_mask(scale * integers * points)[~points].any()


def test_a_few_missing_points_of_float_data_are_found(phantom):
    mask = torch.ones(64, 64, dtype=torch.bool)
    mask[5:50:4, 7] = False
    assert torch.equal(find_mask(phantom().kspace * mask), mask)


def test_padding_is_unmeasured_even_under_a_mask(phantom):
    scan, acquired = phantom(), torch.zeros(64, 64, dtype=torch.bool)
    acquired[20:, 10:54] = True  # partial Fourier in the rows, padding in the columns
    assert torch.equal(
        find_mask(scan.kspace * acquired, torch.ones_like(acquired)), acquired
    )
    assert resolved_size(acquired) == (64, 48)
    assert resolved_size(scan.lines(5).expand(64, 64)) == (64, 64)


@pytest.mark.parametrize(
    ("centre", "shift", "expected"),
    [
        (64, 0, (20, 44)),
        (64, 5, (25, 49)),
        (13, 0, (26, 39)),
        (13, 4, (26, 39)),
        (8, 0, (28, 36)),
    ],
)
def test_calibration_region(phantom, centre, shift, expected):
    scan = phantom(coils=1)
    kspace = (
        1
        / (
            1e-2
            + torch.hypot(
                *(torch.meshgrid(*[torch.arange(64.0) - 32] * 2, indexing="ij"))
            )
        )
    )[None]
    mask = scan.lines(3, centre).expand(64, 64)
    region = calibration_region(kspace.roll(shift, -1) * mask + 0j, mask)
    assert region == (slice(20, 44), slice(*expected))


def test_true_zeros_are_found_among_rounding_errors(phantom):
    parts = torch.view_as_real(phantom(coils=1).kspace * 400).round()
    kspace = torch.view_as_complex(parts)
    assert find_mask(kspace + 1e-15j * (kspace != 0)).all()


@pytest.mark.parametrize("coils", [1, 6])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_zeros_that_hold_rounding_are_unmeasured(phantom, coils, dtype):
    scan = phantom(63, 64, coils, sigma=1e-4)
    points = PointMaskGenerator((63, 64), 3).step(seed=0)["mask"][0, 0] > 0
    for mask in points, scan.lines(3).expand(63, 64), torch.ones_like(points):
        kspace = fft2c(ifft2c((scan.kspace * mask).to(dtype))).to(torch.complex64)
        assert (kspace != 0).float().mean() > 0.9
        assert torch.equal(find_mask(kspace), mask)


@pytest.mark.parametrize("points", [False, True])
def test_random_masks_that_miss_the_edge_are_not_cropped(points):
    radius = kspace_radius(128, 128)
    chance = (1 - radius / 0.85).clamp(min=0) ** 3
    rng = torch.Generator().manual_seed(0)
    for _ in range(20):
        mask = torch.rand(128, 128, generator=rng) < chance
        mask = mask if points else mask[64].expand(128, 128)
        assert not mask[:, :8].any()
        assert resolved_size(mask) == (128, 128)


def test_padding_beyond_dense_or_regular_sampling_is_cropped():
    inside = (torch.arange(160) - 80).abs() < 48
    points = torch.rand(160, 160, generator=torch.Generator().manual_seed(0)) < 0.15
    every_third = (torch.arange(160) % 3 == 0).repeat(160, 1)
    every_third[5, 81] = False  # A spike must not make it look like points.
    for mask in points, every_third:
        assert resolved_size(mask & inside) == (160, 96)
    assert resolved_size(kspace_radius(160, 160) < 0.6) == (96, 96)


def test_noise_free_data_that_fades_away_is_all_measured():
    kspace = torch.exp(-((6 * kspace_radius(64, 64)) ** 2) / 2)[None] + 0j
    assert (kspace.abs() < 1e-8).sum() > 100
    assert find_mask(kspace).all()
