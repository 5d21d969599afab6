import pytest
import torch
from deepinv.physics import MRI
from torch.nn.functional import avg_pool2d

from deepinv_dgec import DGEC, reconstruct
from deepinv_dgec.optim import error
from deepinv_dgec.tensors import ifft2c, to_complex


@pytest.mark.parametrize("setup", [(1, "points", 4), (4, "points", 8), (8, "lines", 4)])
def test_map_follows_the_true_error(scan, setup):
    x, y, physics = scan(*setup, size=(192, 192))
    result = DGEC(sigma=1e3 * physics.noise_model.sigma).solve(1e3 * y, physics)
    pair = torch.stack(
        [result.error[0, 0].square(), (result.image - 1e3 * x)[0].square().sum(0)]
    )
    assert result.notes == [None]
    assert abs(10 * torch.log10(pair[0].mean() / pair[1].mean())) < 3
    assert avg_pool2d(pair, 16).flatten(1).corrcoef()[0, 1] > 0.5


def test_full_scan_has_the_error_of_its_noise(scan):
    _, y, physics = scan(4, acceleration=1, snr=15)
    noise = 2**0.5 * physics.noise_model.sigma
    assert 0.9 * noise < reconstruct(to_complex(y)[0, 0]).error.median() < 1.5 * noise


def test_only_the_image_with_unresolved_aliases_is_withheld(scan):
    (_, regular_y, regular), (_, y, random) = (
        scan(1, "equispaced", 3),
        scan(1, "points", 3),
    )
    result = DGEC(max_iter=4).solve(
        torch.cat([regular_y, y]), MRI(torch.cat([regular.mask, random.mask]))
    )
    assert result.error[0].isnan().all() and "aliases" in result.notes[0]
    assert result.error[1].isfinite().all() and result.notes[1] is None
    assert not error.has_unresolved_aliases(regular.mask[0, 0] > 0, n_coils=8)


def test_weak_strength_is_withheld(scan):
    result = DGEC(strength=0.3, max_iter=2).solve(*scan(size=(32, 32))[1:])
    assert result.error.isnan().all() and "strength" in result.notes[0]


def test_gap_error_is_the_missing_energy():
    sampled = torch.ones(32, 40, dtype=torch.bool)
    sampled[:, 5:15] = False
    kspace = torch.ones(1, 32, 40, dtype=torch.complex64)
    assert not error.gap_error(ifft2c(kspace), sampled).any()
    # Six of the ten columns lie deep in the gap, and each holds a quarter of its energy.
    found = error.gap_error(
        ifft2c(kspace * torch.where(sampled, 1, 0.5)), sampled
    ).sum()
    assert found == pytest.approx(
        error.GAP_SHARE * 6 * 32 * (error.GAP_LEVEL - 0.25), rel=0.05
    )
