import pytest
import torch
from deepinv.physics import MRI
from torch.nn.functional import avg_pool2d

from deepinv_dgec import DGEC, CorrCorr, reconstruct
from deepinv_dgec.demo import simulate_scan
from deepinv_dgec.optim import error
from deepinv_dgec.tensors import fft2c, to_complex


@pytest.mark.parametrize("setup", [(1, "points", 4), (4, "points", 8), (8, "lines", 4)])
@pytest.mark.parametrize("weights", ["default", "large"])
def test_map_follows_the_true_error(scan, setup, weights):
    x, y, physics = scan(*setup, size=(192, 192))
    result = DGEC(
        CorrCorr(pretrained=weights), sigma=1e3 * physics.noise_model.sigma
    ).solve(1e3 * y, physics)
    pair = torch.stack(
        [result.error[0, 0].square(), (result.image - 1e3 * x)[0].square().sum(0)]
    )
    assert result.notes == [None] and result.calibrated
    assert abs(10 * torch.log10(pair[0].mean() / pair[1].mean())) < 3
    assert avg_pool2d(pair, 16).flatten(1).corrcoef()[0, 1] > 0.7


@pytest.mark.parametrize("refill", [False, True])
def test_map_of_a_noisy_full_scan(scan, refill):
    x, y, _ = scan(4, acceleration=1, snr=15)
    result = reconstruct(to_complex(y)[0, 0], refill=refill)
    true = (result.image.abs() - x.norm(dim=1)).square().mean()
    # The map covers the complex error, of which half or more shows in a magnitude.
    assert 0.7 < result.error.square().mean() / true < 2.5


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
    assert DGEC(max_iter=1).solve(*scan(8, "equispaced", 3)[1:]).notes == [None]


def test_other_weights_get_a_map_that_is_marked_as_not_calibrated(scan):
    model = DGEC(max_iter=2)
    with torch.no_grad():
        model.denoiser.backbone.levels[0].tail.weight.mul_(1.01)
    result = model.solve(*scan(size=(32, 32))[1:])
    assert result.error.isfinite().all() and not result.calibrated


def test_the_error_model_can_be_replaced(scan):
    class NoiseOnly:
        def __call__(self, problem, state):
            return state.noise.variance.expand(state.image.shape)

        def fits(self, denoiser):
            return True

    _, y, physics = scan(size=(32, 32), snr=20)
    result = DGEC(max_iter=1, error_model=NoiseOnly()).solve(y, physics)
    expected = 2**0.5 * physics.noise_model.sigma
    torch.testing.assert_close(result.error, expected.expand(1, 1, 32, 32))


def test_map_includes_the_detail_beyond_zero_padding(head):
    x = to_complex(head((128, 128)))[0]
    kspace = torch.zeros_like(x)
    kspace[:, 32:96, 40:88] = fft2c(x)[:, 32:96, 40:88]
    result = reconstruct(kspace)
    assert 0.5 < result.error.norm() / (result.image - x).norm() < 2


def test_weak_strength_is_withheld(scan):
    result = DGEC(strength=0.3, max_iter=2).solve(*scan(size=(32, 32))[1:])
    assert result.error.isnan().all() and "strength" in result.notes[0]


@pytest.mark.parametrize("transposed", [False, True])
def test_map_is_not_6_db_low_on_wide_gaps(scan, transposed):
    x, _, physics = scan(8, "lines", 3, size=(192, 192))
    mask = physics.mask.clone()
    # On both sides, since a nearly real image mirrors its k-space.
    mask[..., 70:82] = mask[..., 111:123] = 0
    y, physics = simulate_scan(x, mask.mT if transposed else mask, 8)
    result = DGEC().solve(y, physics)
    true = (result.image - x).square().sum()
    assert true / 4 < result.error.square().sum() < 2 * true


@pytest.mark.parametrize("size", [(8, 8), (9, 40), (33, 17)])
def test_map_of_a_tiny_or_blank_image(size):
    state = torch.get_rng_state()
    error._packaged.cache_clear()
    y = torch.randn(2, 2, *size, generator=torch.Generator().manual_seed(0))
    y[1] = 0
    errors = DGEC(sigma=0.1, max_iter=3).solve(y, MRI(torch.ones(size))).error
    assert (errors[0] > 0).all() and (errors[0] < 1).all()
    assert not errors[1].any()
    assert torch.equal(torch.get_rng_state(), state)
