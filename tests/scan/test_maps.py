"""Estimated maps, judged by how much of the true coil images they miss."""

import pytest
import torch

from deepinv_dgec.demo import head_slice
from deepinv_dgec.physics import birdcage_maps
from deepinv_dgec.scan.calibration import calibrate, calibrate_frames
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.tensors import fft2c, to_complex


def as_slice(kspace, mask, maps=None):
    mask = mask.expand(kspace.shape[1:])
    return Slice(kspace * mask, mask, maps, None, None)


def missed(maps, coil_images):
    """Relative rms of what the maps cannot represent."""
    fitted = (maps * (maps.conj() * coil_images).sum(1, keepdim=True)).sum(0)
    return float((coil_images - fitted).norm() / coil_images.norm())


def blob(size, row, column, radius):
    rows, columns = (torch.linspace(-1, 1, n) for n in size)
    return torch.exp(
        -((torch.hypot(rows[:, None] - row, columns - column) / radius) ** 2)
    )


@pytest.mark.parametrize("coils", [2, 8])
def test_anatomy_that_fills_the_image_gets_one_good_set(phantom, coils):
    errors = []
    for sigma in 0.03, 3e-4:
        scan = phantom(96, 80, coils, sigma, radius=2)
        found = calibrate(as_slice(scan.kspace, scan.lines(2, 20)))
        assert found.report["sets"] == 1
        errors.append(missed(found.maps, scan.maps * scan.image))
    assert errors[1] < errors[0] < 0.03
    assert errors[1] < 0.01


@pytest.mark.parametrize("depth", [3, 12])
def test_a_thin_wrap_gets_two_sets(phantom, depth):
    scan = phantom(64, 96 + 2 * depth, coils=8, radius=1.3)
    wide = scan.maps * scan.image
    wrapped = wide[..., depth:-depth].clone()
    wrapped[..., :depth] += wide[..., -depth:]
    wrapped[..., -depth:] += wide[..., :depth]
    kspace = fft2c(wrapped) + 0.003 * scan.noise[..., :96]
    data = as_slice(kspace, phantom(64, 96).lines(2, 16))
    two, one = calibrate(data), calibrate(data, sets=1)
    assert two.report["sets"] == 2
    assert missed(two.maps, wrapped) < missed(one.maps, wrapped) / 5
    assert two.report["map_misfit"] < 1e-3 < one.report["map_misfit"]


def test_a_bright_region_leaves_the_tissue_covered(phantom):
    scan = phantom(96, 96, coils=8, sigma=0.001)
    tissue = 0.2 * scan.image
    kspace = scan.measure(tissue + 20 * blob((96, 96), -0.1, 0.2, 0.1))
    maps = calibrate(as_slice(kspace, scan.lines(3, 24))).maps
    assert missed(maps, scan.maps * tissue) < 0.02


def test_the_background_is_cropped(phantom):
    scan = phantom(96, 96, sigma=0.01, radius=0.5)
    covered = calibrate(as_slice(scan.kspace, scan.lines(2, 24))).maps[0].any(0)
    assert covered[scan.image.abs() > 0.02].all()
    assert covered.float().mean() < 0.5


def test_frames_cover_what_any_of_them_shows(phantom):
    scan = phantom(96, 96, coils=8, radius=0.45)
    bolus = 30 * blob((96, 96), 0.75, 0.75, 0.08)
    images = scan.image, scan.image + bolus, scan.image
    maps = calibrate_frames(
        [as_slice(scan.measure(x), scan.lines(3, 20)) for x in images]
    ).maps
    assert missed(maps, scan.maps * scan.image) < 0.02
    assert missed(maps, scan.maps * bolus) < 0.02


def test_phase_has_no_pole_where_the_coils_wind(phantom):
    scan = phantom(64, 64, sigma=1e-4, radius=0.9)
    # Modes of a volume coil: each has a null in the middle, or at the rim.
    z = torch.complex(*torch.meshgrid(*[torch.linspace(-1, 1, 64)] * 2, indexing="ij"))
    modes = torch.stack([z**0, 3 * z, 4 * z**2, 3 * z**3])
    truth = modes / torch.linalg.vector_norm(modes, dim=0)
    kspace = fft2c(truth * scan.image) + 1e-4 * scan.noise[:4]
    maps = calibrate(as_slice(kspace, scan.lines(2, 24)), sets=1).maps[0]
    offset = (maps.conj() * truth).sum(0) * (scan.image.abs() > 0.1)
    for x in offset, offset.T:
        steps = x[1:] * x[:-1].conj()
        assert steps[steps != 0].angle().abs().max() < 0.3


@pytest.mark.parametrize("given", [False, True])
def test_noisier_scans_keep_fewer_coils(phantom, given):
    kept = []
    for sigma in 1e-4, 0.05:
        scan = phantom(coils=16)
        maps = birdcage_maps(16, (64, 64))
        kspace = fft2c(maps[0] * scan.image) + sigma * scan.noise
        found = calibrate(as_slice(kspace, scan.lines(2, 24), maps if given else None))
        assert missed(found.maps, maps[0] * scan.image) < 0.07
        kept.append(len(found.mixer))
    assert kept[1] < 10 <= kept[0]


@pytest.mark.parametrize(("depth", "sets"), [(0, 1), (10, 2)])
def test_interleaved_frames_get_two_sets_only_for_a_wrap(phantom, depth, sets):
    scan = phantom(64, 64 + 2 * depth, coils=8, radius=1.3 if depth else 0.7)
    frames = []
    for t in range(4):
        wide = (
            scan.maps * scan.image * (1 + 0.2 * t * blob(scan.image.shape, 0, 0, 0.3))
        )
        columns = (torch.arange(scan.width) - depth) % 64
        folded = torch.zeros_like(wide[..., :64]).index_add(-1, columns, wide)
        kspace = fft2c(folded) + 0.003 * scan.noise[..., :64]
        frames.append(as_slice(kspace, torch.arange(64) % 4 == t))
    assert calibrate_frames(frames).report["sets"] == sets


def test_maps_keep_improving_on_very_clean_scans(phantom):
    scan = phantom(96, 96, coils=8)
    truth = birdcage_maps(8, (96, 96))[0] * to_complex(head_slice((96, 96)))[0]
    kspace = fft2c(truth) + 1e-5 * scan.noise
    assert missed(calibrate(as_slice(kspace, scan.lines(2, 24))).maps, truth) < 4e-4
