import deepinv
import pytest
import torch

from deepinv_dgec import CorrCorr
from deepinv_dgec.physics import SubbandNoise
from deepinv_dgec.wavelets import WaveletTransform


class Echo(torch.nn.Module):
    """Returns the noise draw that it is fed."""

    def forward(self, pair):
        return pair.chunk(2, 1)[1]


def gain(noisy, clean, x):
    return 20 * torch.log10((noisy - x).norm() / (clean - x).norm())


def test_backbone_is_fed_a_draw_with_the_given_deviations():
    sigma = torch.linspace(0.1, 2, 26).view(2, 13)
    draw = CorrCorr(Echo())(torch.zeros(2, 2, 512, 512), sigma)
    transform = WaveletTransform()
    measured = transform.subband_mean(transform.analyse(draw).square()).mean(1).sqrt()
    torch.testing.assert_close(measured, sigma, rtol=0.06, atol=0)


def test_draws_are_fresh_in_training_and_fixed_in_evaluation():
    denoiser, x = CorrCorr(Echo()), torch.zeros(1, 1, 16, 16)
    state = torch.get_rng_state()
    assert not torch.equal(denoiser(x, 1.0), denoiser(x, 1.0))
    assert torch.equal(denoiser.eval()(x, 1.0), denoiser(x, 1.0))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    "sigma",
    [0.08, torch.tensor(0.08), torch.tensor([0.08]), torch.full((1, 1, 1, 1), 0.08)],
)
def test_removes_white_noise(head, channels, sigma):
    x = head((93, 101))
    x = x if channels == 2 else x.norm(dim=1, keepdim=True)
    noisy = x + 0.08 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    assert gain(noisy, CorrCorr()(noisy, sigma), x) > 4


def test_knowing_the_colour_beats_assuming_white(head):
    x = head((128, 128))
    sigma = torch.tensor([[0.01] * 7 + [0.3, 0.01, 0.01, 0.15, 0.01, 0.01]])
    noisy = SubbandNoise(sigma, rng=torch.Generator().manual_seed(0))(x)
    denoiser = CorrCorr()
    white = gain(noisy, denoiser(noisy, (noisy - x).std()), x)
    assert gain(noisy, denoiser(noisy, sigma), x) > white + 2


@pytest.mark.parametrize("scale", [1e-12, 1e13])
def test_scale_equivariance(head, scale):
    x, denoiser = head((48, 48)), CorrCorr()
    torch.testing.assert_close(
        denoiser(x * scale, 0.05 * scale) / scale, denoiser(x, 0.05), atol=1e-4, rtol=0
    )


def test_no_noise_and_no_image(head):
    x, denoiser = head((48, 48)), CorrCorr()
    torch.testing.assert_close(denoiser(x, 0.0), x, atol=1e-4, rtol=0)
    assert denoiser(0 * x, 0.0).abs().max() < 1e-30


def test_serves_deepinv_pnp(scan, psnr):
    x, y, physics = scan(coils=4)
    model = deepinv.optim.HQS(
        data_fidelity=deepinv.optim.L2(),
        prior=deepinv.optim.PnP(CorrCorr()),
        stepsize=10.0,
        sigma_denoiser=0.03,
        max_iter=8,
    )
    assert psnr(model(y, physics), x) > psnr(physics.A_adjoint(y), x) + 5


@pytest.mark.parametrize(
    "x, arguments, cause",
    [
        (torch.zeros(1, 2, 16, 16), {}, "either sigma or noise"),
        (torch.zeros(1, 2, 16, 16), {"noise": torch.zeros(1, 2, 8, 8)}, "shape"),
        (
            torch.zeros(1, 1, 16, 16, dtype=torch.complex64),
            {"sigma": 1},
            "two channels",
        ),
        (torch.zeros(1, 3, 16, 16), {"sigma": 1}, "1 or 2 channels"),
    ],
)
def test_bad_input(x, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        CorrCorr()(x, **arguments)


def test_a_backbone_with_the_wrong_output_is_refused():
    with pytest.raises(ValueError, match="backbone must map"):
        CorrCorr(torch.nn.Conv2d(4, 1, 1))(torch.ones(1, 2, 8, 8), 0.1)


@pytest.mark.parametrize("model", [torch.half, torch.double])
@pytest.mark.parametrize("data", [torch.half, torch.float])
def test_an_image_keeps_its_precision_and_a_blank_one_stays_blank(model, data):
    blank = torch.zeros(1, 2, 16, 16, dtype=data)
    torch.testing.assert_close(CorrCorr().to(model)(blank, 0), blank)
