"""A volume is calibrated as a whole."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sigpy.mri import birdcage_maps

from deepinv_dgec import reconstruct
from deepinv_dgec.io import RawScan
from deepinv_dgec.io.fourier import to_kspace
from deepinv_dgec.physics.smooth_fields import GRID
from deepinv_dgec.physics.stacked_fields import phase_between
from deepinv_dgec.scan.frames import file_frames

SIGMA = 0.002


def adjoint(y, physics):
    return physics.A_adjoint(y)


def volume(phantom, depth):
    """Two rings of coils, and a head with empty ends, a gap and a dim part."""
    profile = np.ones(depth)
    profile[:2] = profile[-2:] = profile[depth // 2 : depth // 2 + 2] = 0
    profile[depth // 4 : depth // 3] = 0.03
    image = profile[:, None, None] * phantom(32, 32).image.numpy()
    return image, birdcage_maps((6, *image.shape), nzz=3)


def noisy(kspace):
    noise = np.random.default_rng(0).normal(0, SIGMA, (*kspace.shape, 2)) @ [1, 1j]
    return (kspace + noise).astype(np.complex64)


def as_scan(image, maps):
    slices = noisy(to_kspace(maps * image)).swapaxes(0, 1)[:, None]
    return RawScan("test", slices.shape, slices.__getitem__, volume=True)


def steps(found, maps, image):
    """The largest change between slices with signal, in the phase of maps against the true ones."""
    offset = (found[:, 0].numpy().conj() * maps.swapaxes(0, 1)).sum(1)
    offset = offset[image.any((1, 2))][:, abs(image).max(0) > 0.3]
    return abs(np.angle(offset[1:] * offset[:-1].conj())).max()


@pytest.mark.parametrize("depth", [16, 70])
def test_phase_and_noise_carry_through_empty_and_dim_slices(phantom, depth):
    image, maps = volume(phantom, depth)
    kspace = noisy(to_kspace(maps * image, (1, 2, 3)))
    result = reconstruct(kspace, axes="cxyz", model=adjoint)
    assert steps(result.coil_maps, maps, image) < 0.05
    (sigma,) = {report["sigma"] for report in result.report}
    assert sigma == pytest.approx(SIGMA, rel=0.15)
    assert abs(result.image.abs().numpy() - abs(image)).max() < 0.03


def test_some_slices_get_the_calibration_of_a_whole_run(phantom):
    scan = as_scan(*volume(phantom, 12))
    whole, some = (
        [frame.load()[1] for frame in file_frames(scan, indices, torch.device("cpu"))]
        for indices in (range(12), [9, 3])
    )
    for found, index in zip(some, [9, 3], strict=True):
        assert found.maps.equal(whole[index].maps) and found.sigma == whole[index].sigma


def test_a_separate_calibration_is_smooth_too(phantom):
    image, maps = volume(phantom, 12)
    full = as_scan(image, maps)
    scan = replace(
        full,
        read=lambda n: full.read(n) * (np.arange(32) % 2 == 0),
        read_calibration=lambda n: full.read(n)[0],
    )
    result = reconstruct(scan, model=adjoint)
    assert result.report[4]["coil_maps"] == "separate"
    assert steps(result.coil_maps, maps, image) < 0.05


def test_a_stack_of_stars_has_one_phase(phantom):
    image, maps = (x[..., 2:8, :, :] for x in volume(phantom, 10))
    angles, radii = np.arange(48) * np.pi / 48, np.arange(-32, 32) / 2
    points = np.stack([np.outer(f(angles), radii) for f in (np.cos, np.sin)], -1)
    rows, columns = np.exp(
        -2j * np.pi * points[..., None] * np.arange(-16, 16) / 32
    ).transpose(2, 0, 1, 3)
    stars = np.einsum("abx,aby,czxy->czab", rows, columns, maps * image, optimize=True)
    kspace = noisy(to_kspace(stars / 32, [1]))
    result = reconstruct(
        kspace, axes="czxy", trajectory=points, shape=(32, 32), model=adjoint
    )
    assert steps(result.coil_maps, maps, image) < 0.05


def test_an_empty_volume_gives_zeros():
    assert not reconstruct(np.zeros((2, 4, 8, 8), complex), axes="cxyz").image.any()


def test_the_phase_between_fields_may_wrap():
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, GRID)] * 2, indexing="ij")
    field, phase = torch.stack([1 + 0j * x, torch.complex(x, y)]), 3 + 6 * x * y + 5 * y
    found = phase_between(field * torch.exp(1j * phase), field, torch.ones_like(x))
    assert torch.exp(1j * (found - phase)).angle().abs().max() < 0.01
