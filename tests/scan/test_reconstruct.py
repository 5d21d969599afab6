"""``reconstruct`` with its default model."""

import json

import numpy as np
import pytest
import torch

from deepinv_dgec import DGEC, reconstruct
from deepinv_dgec.optim import DivergenceWarning
from deepinv_dgec.scan import scores, undersample, zero_filled
from deepinv_dgec.tensors import fft2c


@pytest.mark.parametrize("coils", [1, 4])
def test_a_point_comes_back_where_it_was(phantom, coils):
    image = torch.zeros(65, 63, dtype=torch.complex64)
    image[32, 31] = 1
    result = reconstruct(fft2c(phantom(65, 63, coils).maps * image))
    torch.testing.assert_close(result.image.abs(), image.abs(), atol=0.01, rtol=0)


def test_quality_report_and_random_state(phantom, sense):
    scan = phantom(sigma=0.01)
    kspace, state = scan.kspace * scan.lines(4), torch.get_rng_state()
    result = reconstruct(kspace)
    assert torch.equal(state, torch.get_rng_state())
    truth = zero_filled(scan.kspace)
    plain = reconstruct(kspace, model=sense)
    assert scan.error(result.image, truth) < scan.error(plain.image, truth) / 1.5
    assert plain.error.isnan().all()
    (report,) = json.loads(json.dumps(result.report, allow_nan=False))
    assert report["sigma"] == pytest.approx(0.01, rel=0.15)
    assert report["acceleration"] == 64 / int(scan.lines(4).sum())
    assert report["calibration"][1] == [24, 40]
    assert report["iterations"] > 0


def test_refill_keeps_the_measured_samples(phantom):
    scan = phantom(48, 48, coils=1, sigma=0.02)
    lines = scan.lines(2).bool()
    kspace = fft2c(reconstruct(scan.kspace * lines, refill=True).image)
    torch.testing.assert_close(kspace[:, lines], scan.kspace[0][:, lines])
    # The others are filled in.
    missing = scan.kspace[0][:, ~lines]
    assert (kspace[:, ~lines] - missing).norm() < 0.8 * missing.norm()


def test_dark_tissue_stays_dark_with_many_noisy_coils(phantom):
    scan = phantom(48, 48, coils=64, sigma=0.05)
    image, plain = reconstruct(scan.kspace).image.abs(), zero_filled(scan.kspace)
    dark = scan.image.abs() < 0.05
    assert image[dark].mean() < 0.05 < plain[dark].mean() / 5


def test_what_the_maps_cannot_model_is_kept(phantom):
    scan = phantom(64, 64, coils=4, sigma=0.002)
    # A spot that one coil alone sees.
    spot = torch.zeros_like(scan.kspace)
    spot[0, 30, 33] = 2
    kspace = scan.kspace + fft2c(spot)
    image = reconstruct(kspace, sets=1).image.abs()
    assert abs(image[30, 33] / zero_filled(kspace)[30, 33] - 1) < 0.02


def test_divergence_names_its_own_slice(phantom):
    class Breaking(torch.nn.Module):
        def forward(self, x, sigma):
            return x * torch.nan

    kspace = phantom(32, 32, coils=1).kspace
    with pytest.warns(DivergenceWarning, match=r"slice\(s\) \[1, 3\]"):
        result = reconstruct(
            torch.stack([0 * kspace, kspace] * 2), model=DGEC(Breaking())
        )
    assert [r.get("diverged") for r in result.report] == [None, True] * 2


def test_units_do_not_matter(phantom):
    scan = phantom(48, 48, coils=4)
    scales = torch.tensor([1, 1e-8, 1e13])
    result = reconstruct(scales.view(3, 1, 1, 1) * scan.kspace * scan.lines())
    for output, tolerance in (result.image, 2e-3), (result.error, 2e-4):
        first, *others = output / scales.view(3, 1, 1)
        for other in others:
            torch.testing.assert_close(
                other, first, atol=tolerance, rtol=0.02, equal_nan=True
            )


def test_unlike_slices_equal_their_own_runs(phantom):
    one, other = phantom(48, 48, coils=3), phantom(48, 48, coils=3, radius=0.6)
    kspace = torch.stack(
        [
            one.kspace * one.lines(),
            0 * one.kspace,
            1e-3 * (other.kspace * other.lines(3)).mT,
        ]
    )
    model = DGEC(max_iter=4)
    images = reconstruct(kspace, model=model).image
    assert not images[1].any()
    for image, alone in zip(images, kspace, strict=True):
        own = reconstruct(alone, model=model)
        assert (image - own.image).norm() <= 0.1 * own.error.norm()


def test_a_full_scan_is_denoised(phantom):
    scan = phantom(48, 48, coils=4, sigma=0.05)
    result = reconstruct(scan.kspace)
    assert scan.error(result.image) < scan.error(zero_filled(scan.kspace)) / 2


def test_a_real_scan_with_wrap_and_padding(real_data):
    full = np.load(real_data / "kspace" / "brain_wrap_8ch.npz")["kspace"]
    result = reconstruct(undersample(full, 2))
    assert result.report[0]["sets"] == 2
    assert scores(result.image, full)["psnr"] > 33


def test_no_specks_grow_at_the_edge_of_the_maps(real_data):
    kspace = np.load(real_data / "files" / "cartesian_ksp.npy")
    image = reconstruct(kspace, model=DGEC(early_stop=False)).image.abs()
    assert image[:40, 160:].max() < 0.05 * image.max()


def test_a_models_sigma_is_in_the_units_of_the_data(phantom):
    scan = phantom(32, 32)
    kspace, sigma = 1e3 * scan.kspace * scan.lines(), 1e3 * scan.sigma
    states = []
    model = DGEC(sigma=sigma, callback=states.append)
    result = reconstruct(kspace, model=model)
    assert torch.equal(result.image, reconstruct(kspace, sigma=sigma).image)
    assert model.sigma == sigma and len(states) == result.report[0]["iterations"]


def test_a_callers_autocast_changes_nothing(phantom):
    scan = phantom(32, 32)
    kspace = scan.kspace * scan.lines()
    plain = reconstruct(kspace)
    with torch.autocast("cpu"):
        result = reconstruct(kspace)
    assert torch.equal(result.image, plain.image)
    assert torch.equal(result.error, plain.error)


def test_threads_share_a_model(phantom, monkeypatch):
    monkeypatch.setattr("deepinv_dgec.scan.solve.MAX_BATCH", 1)
    scan = phantom(32, 32)
    kspace = torch.stack(
        [scan.measure(n * scan.image.roll(n, 0)) * scan.lines() for n in range(6)]
    )
    model, before, images = (
        DGEC(params_algo={"bfloat16": False}),
        torch.get_num_threads(),
        [],
    )
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            with torch.inference_mode():
                images.append(reconstruct(kspace, model=model).image)
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*images, atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore::deepinv_dgec.optim.DivergenceWarning")
@pytest.mark.parametrize("fault", ["cut", "mirrored", "reordered"])
def test_maps_that_do_not_fit_the_scan_are_refused(phantom, fault):
    scan = phantom()
    maps = {
        "cut": scan.maps * (torch.arange(64) < 16),
        "mirrored": scan.maps.flip(1, 2),
        "reordered": scan.maps.roll(2, 0),
    }[fault]
    with pytest.raises(ValueError, match="stays unexplained"):
        reconstruct(scan.kspace * scan.lines(), coil_maps=maps, model=DGEC(max_iter=2))


@pytest.mark.filterwarnings("ignore::deepinv_dgec.optim.DivergenceWarning")
def test_a_slice_of_noise_does_not_discredit_its_maps(phantom):
    scan = phantom()
    kspace, model = scan.noise * scan.lines(), DGEC(max_iter=2)
    image = reconstruct(kspace, coil_maps=scan.maps, sigma=1e-3, model=model).image
    assert image.norm() < kspace.norm()


@pytest.mark.parametrize("model", [DGEC, "large"])
def test_a_class_or_a_name_is_no_model(phantom, model):
    with pytest.raises(ValueError, match="must be a reconstructor"):
        reconstruct(phantom().kspace, model=model)
