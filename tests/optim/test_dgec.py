import copy

import deepinv
import h5py
import pytest
import torch
from deepinv.physics import MRI, GaussianNoise, MultiCoilMRI

from deepinv_dgec import DGEC, CorrCorr, WaveletMRI
from deepinv_dgec.optim import DivergenceWarning
from deepinv_dgec.physics import MultiSetMRI, biot_savart_maps
from deepinv_dgec.tensors import fft2c, to_complex

pytestmark = pytest.mark.filterwarnings("error::deepinv_dgec.optim.DivergenceWarning")


@pytest.mark.parametrize(
    "sampling, acceleration", [("lines", 4), ("equispaced", 3), ("points", 16)]
)
def test_long_runs_do_not_drift(scan, psnr, sampling, acceleration):
    x, y, physics = scan(1, sampling, acceleration)
    default = psnr(DGEC()(y, physics), x)
    assert default > psnr(physics.A_adjoint(y), x)
    assert psnr(DGEC(max_iter=60, early_stop=False)(y, physics), x) > default - 0.4


@pytest.mark.parametrize("data, maps", [(1e-9, 1), (1e13, 1), (1, 3), (1e-9, 1e5)])
@pytest.mark.parametrize("known", [True, False])
def test_units_do_not_matter(scan, data, maps, known):
    _, y, physics = scan(coils=4, size=(48, 48))

    def run(data, maps):
        sigma = physics.noise_model.sigma * data if known else None
        return DGEC(sigma=sigma, params_algo={"bfloat16": False})(
            y * data, MultiCoilMRI(physics.mask, physics.coil_maps * maps)
        )

    torch.testing.assert_close(
        run(data, maps) * maps / data, run(1, 1), atol=1e-3, rtol=0
    )


def test_images_of_a_batch_are_independent(scan):
    scans = [
        scan(4, sampling, size=(48, 48), seed=i)
        for i, sampling in enumerate(["points", "lines"] * 2)
    ]
    scales = torch.tensor([1, 1e-3, 0, 50])
    y = torch.cat([s[1] * scale for s, scale in zip(scans, scales, strict=True)])
    masks = torch.cat([s[2].mask for s in scans])
    maps = torch.cat([s[2].coil_maps for s in scans])
    together = DGEC().solve(y, MultiCoilMRI(masks, maps))
    for i in range(len(scales)):
        alone = DGEC().solve(y[i, None], MultiCoilMRI(masks[i, None], maps[i, None]))
        # Rounding differs with the batch size, and the iteration magnifies it.
        assert (together.image[i] - alone.image[0]).norm() <= 0.1 * alone.error.norm()
        assert together.iterations[i] == alone.iterations[0]
    assert not together.image[2].any()


def test_deterministic_and_leaves_the_random_state_alone(scan):
    _, y, physics = scan(size=(48, 48))
    state, before = torch.get_rng_state(), y.clone()
    model = DGEC()
    assert torch.equal(model(y, physics), model.train()(y, physics))
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(y, before)


def test_estimates_a_missing_noise_level(scan, psnr):
    x, y, physics = scan(coils=4, snr=20)
    blind = MultiCoilMRI(physics.mask, physics.coil_maps)
    assert psnr(DGEC()(y, blind), x) > psnr(DGEC()(y, physics), x) - 0.5


def test_learns_a_noise_level_that_is_stated_too_low(scan, psnr):
    x, y, physics = scan(8, acceleration=2, snr=20)
    misled = DGEC(sigma=physics.noise_model.sigma / 10)
    assert psnr(misled(y, physics), x) > psnr(DGEC()(y, physics), x) - 1


@pytest.mark.parametrize("rotation", [0.03, 0.1])
def test_shading_does_not_drift_with_wrong_maps(head, rotation):
    size = 192, 192
    x, mask = head(size), torch.zeros(size)
    mask[:, ::2] = mask[:, 86:106] = 1
    y = MultiCoilMRI(mask, biot_savart_maps(4, size, rotation=rotation)).A(x)
    physics = MultiCoilMRI(mask, biot_savart_maps(4, size))
    x_hat = DGEC(sigma=1e-3, early_stop=False)(y, physics)
    assert (x_hat.norm(dim=1) - x.norm(dim=1)).norm() < 0.03 * x.norm()


def test_sees_an_updated_physics(scan):
    (_, y1, physics), (_, y2, other) = (
        scan(4, size=(48, 48), seed=seed) for seed in (0, 1)
    )
    model = DGEC(max_iter=3)
    model(y1, physics)
    physics.update(mask=other.mask, coil_maps=other.coil_maps)
    assert torch.equal(model(y2, physics), model(y2, other))


def test_callback_predicts_the_denoisers_input_error(scan):
    x, y, physics = scan(4, size=(192, 192))
    states = []
    model = DGEC(max_iter=8, early_stop=False, callback=states.append)
    assert torch.equal(model(y, physics), states[-1].estimate)
    assert [state.iteration for state in states] == list(range(1, 9))
    error = model.transform.analyse(states[-1].denoiser_input - x).square().sum(1)
    miss = 10 * torch.log10(states[-1].variance / model.transform.subband_mean(error))
    assert miss.shape == (1, 13)
    assert miss.abs().median() < 1.5


@pytest.mark.parametrize("wavelet, levels", [("haar", 4), ("haar", 3), ("db2", 4)])
def test_wavelet_physics_gets_coefficients(scan, psnr, wavelet, levels):
    x, y, physics = scan(4, size=(70, 61))
    wrapped = WaveletMRI(physics, wavelet, levels)
    image = DGEC(wavelet=wavelet, levels=levels)(y, physics)
    torch.testing.assert_close(wrapped.to_image(DGEC()(y, wrapped)), image)
    assert psnr(image, x) > psnr(physics.A_adjoint(y), x) + 8


def test_subclass_goes_through_its_own_operator(scan, psnr):
    class Mirrored(MultiCoilMRI):
        def A(self, x, **kwargs):
            return 5 * super().A(x.flip(-1), **kwargs)

        def A_adjoint(self, y, **kwargs):
            return 5 * super().A_adjoint(y, **kwargs).flip(-1)

    x, y, physics = scan(4)
    mirrored = Mirrored(
        physics.mask,
        physics.coil_maps,
        noise_model=GaussianNoise(5 * physics.noise_model.sigma),
    )
    assert psnr(DGEC()(5 * y, mirrored).flip(-1), x) > psnr(DGEC()(y, physics), x) - 1


@pytest.mark.parametrize("sigma", [0.01, None])
def test_other_linear_physics(head, psnr, sigma):
    x = head((96, 96)).norm(dim=1, keepdim=True)
    blur = deepinv.physics.functional.gaussian_blur(sigma=(1.5, 1.5))
    physics = deepinv.physics.BlurFFT((1, 96, 96), blur)
    y = physics(x) + 0.01 * torch.randn(
        x.shape, generator=torch.Generator().manual_seed(0)
    )
    assert psnr(DGEC(sigma=sigma)(y, physics), x) > psnr(y, x) + 1.5


def test_two_sets_of_maps(head, scan, psnr):
    x = torch.cat([head((64, 64)), 0.5 * head((64, 64)).flip(-2)], 1)
    maps = biot_savart_maps(8, (64, 128))
    maps = torch.stack(maps.chunk(2, -1), 1)
    physics = MultiSetMRI(scan(1, "points", 2, (64, 64))[2].mask, maps)
    x_hat = DGEC(sigma=1e-3)(physics.A(x), physics)
    assert min(psnr(x_hat[:, s], x[:, s]) for s in (slice(2), slice(2, 4))) > 28


def test_maps_that_end_outside_the_object(scan, psnr):
    x, _, physics = scan(4)
    support = torch.nn.functional.max_pool2d(
        (x.norm(dim=1, keepdim=True) > 0.05).float(), 5, 1, 2
    )
    cropped = MultiCoilMRI(
        physics.mask, physics.coil_maps * support, noise_model=physics.noise_model
    )
    x_hat = DGEC()(cropped(x), cropped)
    assert not (x_hat * (1 - support)).any()
    assert psnr(x_hat, x * support) > psnr(DGEC()(physics(x), physics), x) - 0.5


def test_ordinary_denoiser(scan, psnr):
    x, y, physics = scan(4)
    result = DGEC(deepinv.models.WaveletDenoiser(level=3, wv="db2")).solve(y, physics)
    assert psnr(result.image, x) > psnr(physics.A_adjoint(y), x) + 5
    assert result.error.isnan().all()
    assert "does not predict" in result.notes[0]


def test_ordinary_denoiser_is_not_told_of_too_little_noise(scan):
    x, y, physics = scan(4)
    states, denoiser = [], deepinv.models.WaveletDenoiser(level=3, wv="db2")
    DGEC(denoiser, callback=states.append, max_iter=12, early_stop=False)(y, physics)
    true = (states[-1].denoiser_input - x).square().mean()
    assert states[-1].noise.square().mean() > true / 4


def test_init_is_honoured(scan, psnr):
    x, y, physics = scan()
    first = DGEC(max_iter=1)
    assert psnr(first(y, physics, init=x), x) > psnr(first(y, physics), x) + 2
    assert (
        psnr(DGEC()(y, physics, init=lambda y, p: p.A_adjoint(y)), x)
        > psnr(DGEC()(y, physics), x) - 1
    )


def test_strength_smooths(scan):
    _, y, physics = scan(4, snr=20)
    roughness = [DGEC(strength=s)(y, physics).diff().norm() for s in (0.5, 1, 2)]
    assert roughness == sorted(roughness, reverse=True)


@pytest.mark.parametrize("onset", [0, 4])
@pytest.mark.parametrize("factor", [-3.0, 1.5, float("nan")])
def test_never_returns_a_diverged_image(scan, psnr, onset, factor):
    class Breaking(deepinv.models.Denoiser):
        calls = 0

        def forward(self, x, sigma):
            self.calls += 1
            return CorrCorr()(x, sigma) * (factor if self.calls > onset else 1)

    x, y, physics = scan(4, size=(64, 64))
    with pytest.warns(DivergenceWarning):
        x_hat = DGEC(Breaking(), early_stop=False)(y, physics)
    assert psnr(x_hat, x) >= psnr(physics.A_adjoint(y), x) - 1e-3 + (3 if onset else 0)


def test_is_a_deepinv_module(scan, device):
    x, y, physics = (part.to(device) for part in scan(size=(48, 48)))
    model = DGEC(max_iter=4, early_stop=False).to(device)
    x_hat, metrics = model(y, physics, x_gt=x, compute_metrics=True)
    assert len(metrics["psnr"][0]) == 5
    assert metrics["psnr"][0][-1] > metrics["psnr"][0][0]

    other = DGEC(CorrCorr(pretrained=None), max_iter=4, early_stop=False).to(device)
    other.load_state_dict(model.state_dict())
    assert torch.equal(copy.deepcopy(other)(y, physics), x_hat)
    assert model(y.double(), physics).dtype == torch.float32


def test_fastmri_dataset_through_deepinv_test(head, scan, tmp_path):
    x = to_complex(head((96, 96)))
    with h5py.File(tmp_path / "file1.h5", "w") as file:
        file["kspace"] = (1e-4 * fft2c(x[0])).numpy()
        file["reconstruction_esc"] = 1e-4 * x[0].abs().numpy()
    masks = deepinv.physics.generator.GaussianMaskGenerator((96, 96), acceleration=4)
    dataset = deepinv.datasets.FastMRISliceDataset(
        tmp_path, transform=deepinv.datasets.MRISliceTransform(masks)
    )

    class Magnitude(deepinv.metric.NMSE):
        def metric(self, x_net, x, *args, **kwargs):
            return super().metric(x_net.norm(dim=1, keepdim=True) * 1e4, x * 1e4)

    scores = deepinv.test(
        DGEC(),
        torch.utils.data.DataLoader(dataset),
        MRI(img_size=(96, 96)),
        metrics=Magnitude(),
        verbose=False,
    )
    assert scores["Magnitude"] < 0.6 * scores["Magnitude no learning"]


def bad_inputs():
    y, mask, maps = (
        torch.ones(1, 2, 3, 8, 10),
        torch.ones(8, 10),
        biot_savart_maps(3, (8, 10)),
    )
    physics = MultiCoilMRI(mask, maps)
    yield y * torch.nan, physics, "NaN or infinite samples"
    yield y * torch.inf, physics, "NaN or infinite samples"
    yield y, MultiCoilMRI(0 * mask, maps), "mask is empty"
    yield y, MultiCoilMRI(mask.T, maps), "mask.*does not match"
    yield y[:, :, :2], physics, "coil maps.*do not match"
    yield y, MultiCoilMRI(mask, 0 * maps), "maps are zero"
    yield y, MultiCoilMRI(mask, torch.nan * maps), "maps hold NaN"
    yield y, MRI(mask), r"\[B,2,H,W\]"
    yield to_complex(y)[:, 0], physics, "takes real y"
    yield y.numpy(), physics, "must be a tensor"
    yield y, MRI(torch.ones(1, 2, 4, 8, 10), three_d=True), "3-D"
    yield y, deepinv.physics.DynamicMRI(torch.ones(1, 2, 4, 8, 10)), "4 frame"
    yield y, deepinv.physics.Physics(), "LinearPhysics"
    yield torch.zeros(1).expand(1, 2, 9000, 9000), MRI(mask), "limit"


@pytest.mark.parametrize("y, physics, cause", list(bad_inputs()))
def test_bad_input(y, physics, cause):
    with pytest.raises(ValueError, match=cause):
        DGEC()(y, physics)


@pytest.mark.parametrize(
    "option",
    [
        {"denoiser": "large"},
        {"strength": 0},
        {"max_iter": 0},
        {"max_iter": 0.5},
        {"sigma": -1.0},
        {"sigma": torch.ones(3)},
    ],
)
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        DGEC(**option)(torch.ones(1, 2, 8, 8), MRI(img_size=(8, 8)))


def test_a_model_in_double_precision_computes_in_it(scan):
    _, y, physics = scan(size=(48, 48))
    model = DGEC(sigma=1e-3, max_iter=3).double()
    y = y.double() * physics.mask
    # A change that single precision would round away.
    change = model(y * (1 + 1e-10), physics) - model(y, physics)
    assert change.dtype == torch.float64
    assert 0.5e-10 < change.norm() / y.norm() < 2e-10


def test_bfloat16_costs_no_quality(scan, psnr):
    x, y, physics = scan(4)
    quick, exact = (
        DGEC(max_iter=10, early_stop=False, params_algo={"bfloat16": on})(y, physics)
        for on in (True, False)
    )
    assert psnr(quick, x) == pytest.approx(psnr(exact, x), abs=0.05)


def test_the_large_network_is_better(scan, psnr):
    x, y, physics = scan(4, "lines", size=(160, 160))
    large = DGEC(CorrCorr(pretrained="large"))(y, physics)
    assert psnr(large, x) > psnr(DGEC()(y, physics), x) + 0.2


def test_a_wrong_device_and_unknown_arguments_are_refused(scan):
    _, y, physics = scan(size=(32, 32))
    with pytest.raises(ValueError, match="y is on cpu, but the denoiser is on meta"):
        DGEC(device="meta")(y, physics)
    with pytest.raises(TypeError, match="sigma"):
        DGEC()(y, physics, sigma=0.1)


def test_the_denoiser_is_run_in_evaluation_mode(scan):
    class Dropping(torch.nn.Dropout):
        def forward(self, x, sigma):
            return 0.99 * super().forward(x)

    _, y, physics = scan(size=(32, 32))
    model = DGEC(Dropping(), max_iter=1)
    assert torch.equal(model(y, physics), model(y, physics))
    assert model.denoiser.training


def test_sequential_mri_without_a_noise_model(scan, psnr):
    x, y, physics = scan(size=(48, 48))
    shots = torch.stack([physics.mask * (torch.arange(48) % 2 == i) for i in (0, 1)], 2)
    image = DGEC()(shots * y[:, :, None], deepinv.physics.SequentialMRI(shots))
    assert psnr(image, x) > psnr(physics.A_adjoint(y), x) + 1


@pytest.mark.parametrize("sampling", ["lines", "points"])
def test_one_coil_without_noise(scan, psnr, sampling):
    x, _, physics = scan(1, sampling, 3)
    x_hat = DGEC(sigma=0)(physics.A(x), physics)
    assert psnr(x_hat, x) > psnr(physics.A_adjoint_A(x), x) + 3


def test_padding_does_not_raise_an_ordinary_denoisers_sigma(scan):
    _, y, physics = scan(size=(33, 35))
    told, states = [], []

    class Listener(torch.nn.Module):
        def forward(self, x, sigma):
            told.append(sigma[0])
            return x / 2

    DGEC(Listener(), max_iter=1, callback=states.append)(y, physics)
    torch.testing.assert_close(told[0], states[0].noise.square().mean().sqrt())


def test_a_single_row_has_an_image_but_no_error_map():
    x, physics = torch.linspace(-1, 1, 34).view(1, 2, 1, 17), MRI(torch.ones(1, 17))
    result = DGEC(sigma=1e-3).solve(physics.A(x), physics, warn=False)
    torch.testing.assert_close(result.image, x, atol=0.02, rtol=0)
    assert result.error.isnan().all() and "single row" in result.notes[0]
