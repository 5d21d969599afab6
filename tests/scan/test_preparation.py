"""Awkward scans through the whole pipeline, with least squares in the place of D-GEC."""

import pytest
import torch
from deepinv.physics import MRI, MultiCoilMRI
from torch.nn.functional import pad

from deepinv_dgec import prepare, reconstruct
from deepinv_dgec.physics import MultiSetMRI, mix_coils
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.scan import zero_filled
from deepinv_dgec.tensors import fft2c, to_channels, to_complex


@pytest.mark.parametrize(
    "size", [(129, 255), (230, 180), (24, 321), (24, 322), (24, 372)]
)
def test_any_size(phantom, sense, size):
    scan = phantom(*size, coils=4)
    image = reconstruct(scan.kspace * scan.lines(2, 24), model=sense).image
    assert image.shape == size
    assert scan.error(image) < 0.03


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("shift", [0, 4])
def test_either_axis_and_a_peak_off_centre(phantom, sense, transpose, shift):
    scan = phantom(56, 64)
    kspace = scan.kspace.roll((shift, -shift), (1, 2)) * scan.lines(2, 20)
    image = reconstruct(kspace.mT if transpose else kspace, model=sense).image
    assert scan.error(image.T if transpose else image) < 0.03


@pytest.mark.parametrize("centre", [13, 8])
def test_few_calibration_lines_give_maps_that_cover_the_object(phantom, sense, centre):
    scan = phantom()
    kspace = scan.kspace * scan.lines(2, centre)
    maps = prepare(kspace, sets=1)[1].coil_maps[0]
    assert maps.any(0)[scan.image.abs() > 0.05].all()
    assert scan.error(reconstruct(kspace, model=sense).image) < 0.04


@pytest.mark.parametrize("centre", [4, 1])
def test_too_few_calibration_lines_need_maps(phantom, sense, centre):
    scan = phantom()
    kspace = scan.kspace * scan.lines(2, centre)
    with pytest.raises(ValueError, match=r"Slice 1: .* Pass coil_maps"):
        reconstruct(torch.stack([scan.kspace, kspace]), model=sense)
    assert (
        scan.error(reconstruct(kspace, coil_maps=scan.maps, model=sense).image) < 0.03
    )


def test_dim_anatomy_has_no_holes(phantom, sense):
    scan = phantom(sigma=3e-4)
    truth = torch.where(scan.interior, 0.05, 1) * scan.image
    image = reconstruct(scan.measure(truth) * scan.lines(2, 24), model=sense).image
    assert scan.error(image[scan.interior], truth[scan.interior]) < 0.1


def test_given_maps_set_scale_and_phase(phantom, sense):
    scan = phantom()
    maps = 3j * scan.maps * (scan.image.abs() > 1e-3)
    image = reconstruct(scan.kspace * scan.lines(), coil_maps=maps, model=sense).image
    assert (3j * image - scan.image).norm() < 0.03 * scan.image.norm()


def test_unequal_correlated_noise_and_a_dead_coil(phantom):
    scan = phantom(sigma=0)
    mixing = 0.002 * torch.diag(torch.tensor([13, 1, 1, 2, 1, 0j]))
    mixing[3, 0] = 0.01j
    clean = scan.kspace * torch.tensor([1, 1, 1, 1, 1, 0]).view(6, 1, 1)
    kspace = clean + mix_coils(mixing, scan.noise)

    def error(**options):
        y, physics = prepare(kspace, sets=1, **options)
        gain = physics.coil_maps.abs().square().sum(1).clamp(min=1e-9)
        image = (to_complex(physics.A_adjoint(y))[:, 0] / gain)[0]
        return scan.error(image[scan.interior], zero_filled(clean)[scan.interior])

    assert error() < min(0.01, error(sigma=0.01) / 2)


def test_prepared_sigma_is_that_of_the_prepared_data(phantom):
    scan = phantom()
    levels = torch.tensor([4, 1, 1, 2, 1, 1]).view(6, 1, 1)
    noise = 0.01 * levels * scan.noise
    y, physics = prepare(noise, coil_maps=scan.maps, noise=noise)
    assert physics.noise_model.sigma.item() == pytest.approx(y.std().item(), rel=0.01)


def test_many_coils_are_compressed(phantom, sense):
    scan = phantom(64, 48, coils=128, sigma=3e-4)
    result = reconstruct(scan.kspace * scan.lines(), model=sense)
    assert result.report[0]["virtual_coils"] == 12
    assert scan.error(result.image) < 0.03


def test_wrapped_field_of_view(phantom, sense):
    scan = phantom(64, 128, coils=8, radius=0.7)
    wrapped = scan.kspace[..., ::2]
    kspace = wrapped * phantom().lines(2, 13)
    two, one = (reconstruct(kspace, model=sense, sets=n) for n in (None, 1))
    assert two.report[0]["sets"] == 2
    errors = [scan.error(result.image, zero_filled(wrapped)) for result in (two, one)]
    assert errors[0] < min(0.03, errors[1] / 2)


def test_prepare_gives_the_plainest_physics(phantom):
    plain, wrapped = phantom().kspace, phantom(64, 128, radius=0.7).kspace[..., ::2]
    for kspace, kind in (
        (plain[0], MRI),
        (plain, MultiCoilMRI),
        (torch.stack([plain, 0 * plain, wrapped]), MultiSetMRI),
    ):
        y, physics = prepare(kspace)
        assert type(physics) is kind
        assert physics.A(physics.A_adjoint(y)).shape == y.shape


def test_echoes_keep_their_phase_difference(phantom, sense):
    scan = phantom()
    shift = torch.linspace(-1, 2, 64).expand(64, 64)
    second = scan.measure(0.5 * scan.image * torch.exp(1j * shift))
    # Only the weaker echo has calibration lines.
    kspace = torch.stack([scan.kspace * scan.lines(2, 1), second * scan.lines(2, 24)])
    first, second = reconstruct(kspace, model=sense, share_maps=True).image
    difference = (second * first.conj()).angle() - shift
    assert difference[scan.interior].abs().mean() < 0.03


def test_interleaved_frames_calibrate_together(phantom, sense):
    scan = phantom()
    kspace = torch.stack([scan.kspace * (torch.arange(64) % 2 == t) for t in (0, 1)])
    result = reconstruct(kspace, model=sense, share_maps=True)
    assert max(map(scan.error, result.image)) < 0.03


@pytest.mark.parametrize("coils", [1, 6])
@pytest.mark.parametrize("width", [64, 101])
def test_zero_padding_stays_empty(phantom, sense, coils, width):
    scan = phantom(64, 40, coils=coils)
    before = width // 2 - 20
    padded = pad(scan.kspace, (before, width - 40 - before))
    for refill, tolerance in (True, 1e-5), (False, 0.02):
        result = reconstruct(padded, mask=torch.ones(width), model=sense, refill=refill)
        assert result.report[0]["acquired"] == [[0, 64], [before, before + 40]]
        assert scan.error(result.image, zero_filled(padded)) < tolerance


def test_partial_fourier_is_filled_in(phantom):
    scan = phantom(coils=1)
    kspace = (fft2c(scan.image) + scan.sigma * scan.noise) * (torch.arange(64) >= 20)
    truth = to_channels(scan.image[None, None])

    def oracle(y, physics):
        assert not physics.mask[..., :20].any()
        return truth * (y.norm() / physics.A(truth).norm())

    image = reconstruct(kspace, mask=torch.ones(64), model=oracle).image
    assert scan.error(image) < scan.error(zero_filled(kspace)) / 2


def test_noise_is_not_taken_for_a_wrap(phantom):
    assert type(prepare(phantom(sigma=0.3).kspace)[1]) is MultiCoilMRI


def test_a_slice_of_pure_noise_is_not_an_error(phantom, sense):
    scan = phantom()
    assert reconstruct(scan.noise * scan.lines(), model=sense).image.isfinite().all()


def test_whitening_does_not_harm_a_sharp_clean_scan(phantom, sense):
    scan = phantom(coils=8, sigma=1e-5, radius=2)
    truth = scan.image * (1 + 0.2 * scan.noise[0].real.flip(0))
    kspace = scan.measure(truth) * scan.lines(2, 24)
    estimated, white = (
        scan.error(
            reconstruct(kspace, sigma=sigma, model=sense, refill=True).image, truth
        )
        for sigma in (None, 1e-5)
    )
    assert estimated < min(1.1 * white, 0.01)


def test_apodised_noise_is_read_at_the_centre(phantom, sense):
    scan = phantom(96, 96, sigma=0.02)
    window = torch.sigmoid((0.7 - kspace_radius(96, 96)) / 0.06)
    (report,) = reconstruct(
        scan.kspace * window * scan.lines(2, 24), model=sense
    ).report
    assert 0.01 < report["sigma"] < 0.03
    assert report["sets"] == 1


@pytest.mark.parametrize("name", ["noise", "sigma"])
def test_an_understated_noise_level_does_not_spoil_the_maps(phantom, sense, name):
    scan = phantom(sigma=0.1, coils=4)
    kspace = scan.kspace * scan.lines(2, 24)
    understated = {"noise": 1e-4 * scan.noise, "sigma": 1e-4}[name]
    result = reconstruct(kspace, model=sense, refill=True, **{name: understated})
    assert scan.error(result.image) < 1.2 * scan.error(
        reconstruct(kspace, model=sense, refill=True).image
    )
    source, sigma = {"noise": ("given, raised", 0.1), "sigma": ("given", 1e-4)}[name]
    assert result.report[0]["noise"] == source
    assert result.report[0]["sigma"] == pytest.approx(sigma, rel=0.3)


def test_a_noise_scan_in_larger_units_is_lowered(phantom, sense):
    scan = phantom(sigma=0.01, coils=4)
    kspace = scan.kspace * scan.lines(2, 24)
    for factor, source in (0.01, "given"), (10, "given, lowered"):
        (report,) = reconstruct(kspace, noise=factor * scan.noise, model=sense).report
        assert report["noise"] == source
        assert report["sigma"] == pytest.approx(0.01, rel=0.15)
