"""Radial and spiral scans from k-space and trajectory alone."""

import math

import pytest
import torch

from deepinv_dgec import DGEC, prepare, reconstruct
from deepinv_dgec.demo import head_slice
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.physics import (
    TrajectoryMRI,
    biot_savart_maps,
    radial_trajectory,
    spiral_trajectory,
)
from deepinv_dgec.tensors import to_complex

SIDE, SIGMA = 64, 0.002
SPOKES = radial_trajectory(SIDE, 32)


def head(size=(SIDE, SIDE)):
    return to_complex(head_slice(size))[0, 0]


def measure(x, points, coils=4, fov=None):
    """By the dense transform. The trajectory's field of view is ``fov`` pixels wide."""
    fov = fov or x.shape
    images = biot_savart_maps(coils, x.shape)[0] * x if coils > 1 else x[None]
    rows, columns = (
        torch.exp(-2j * math.pi * k[..., None] * (torch.arange(n) - n // 2) / side)
        for k, n, side in zip(points.unbind(-1), x.shape, fov, strict=True)
    )
    kspace = ((rows @ images[:, None]) * columns).sum(-1) / math.sqrt(math.prod(fov))
    noise = torch.randn(*kspace.shape, 2, generator=torch.Generator().manual_seed(0))
    return kspace + SIGMA * torch.view_as_complex(noise)


def error(image, truth):
    return float((image.abs() - truth.abs()).norm() / truth.norm())


@pytest.mark.parametrize(
    ("points", "size", "coils", "bound"),
    [
        (SPOKES, (64, 64), 4, 0.022),
        (SPOKES, (64, 64), 1, 0.036),
        (SPOKES * torch.tensor([63, 49]) / 64, (63, 49), 4, 0.022),
        (spiral_trajectory(SIDE, 4, edge=3), (64, 64), 4, 0.022),
        # No part of this one is fully sampled.
        (spiral_trajectory(SIDE, 3, 2.5, 2.5), (64, 64), 6, 0.025),
    ],
)
def test_image_and_error_map_need_no_options(points, size, coils, bound):
    x = head(size)
    result = reconstruct(measure(x, points, coils), trajectory=points, shape=size)
    assert error(result.image, x) < bound
    assert 0.6 < result.error.norm() / (result.image.abs() - x.abs()).norm() < 2
    (report,) = result.report
    assert (
        report["delays"] is None
        and report["grid"] == list(size)
        and not report["skipped_samples"]
        and not report["spikes"]
    )


def test_a_scan_that_ends_within_the_centre_gives_an_image():
    x, points = head((16, 16)), radial_trajectory(16, 20) * 0.99
    result = reconstruct(measure(x, points), trajectory=points, shape=x.shape)
    assert error(result.image, x) < 0.05


def test_one_coil_keeps_its_phase_and_shows_its_noise_level():
    x = head()
    result = reconstruct(measure(x, SPOKES, 1), trajectory=SPOKES)
    assert (result.image - x).norm() < 0.05 * x.norm()
    assert result.report[0]["sigma"] == pytest.approx(SIGMA, rel=0.15)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_units_do_not_matter(scale):
    kspace, model = (
        measure(head(), SPOKES),
        DGEC(max_iter=3, params_algo={"bfloat16": False}),
    )
    plain, scaled = (
        reconstruct(kspace * s, trajectory=SPOKES, model=model).image / s
        for s in (1, scale)
    )
    assert (plain - scaled).norm() < 1e-3 * plain.norm()


def test_prepare_poses_the_same_problem():
    x = head()
    y, physics = prepare(measure(x, SPOKES), trajectory=SPOKES, shape=x.shape)
    assert error(to_complex(DGEC()(y, physics))[0, 0], x) < 0.022


@pytest.mark.parametrize(
    ("delays", "phases"), [((0.3, 0.5, 0.1), (0.2, -0.1)), ((-1.6, -1.2, 0), (0, 0))]
)
@pytest.mark.parametrize("coils", [1, 4])
def test_gradient_delays_and_eddy_phases_are_found(delays, phases, coils):
    x, along = head(), torch.nn.functional.normalize(SPOKES[:, -1], dim=1)
    matrix = torch.tensor([[delays[0], delays[2]], [delays[2], delays[1]]])
    kspace = measure(x, SPOKES + (along @ matrix)[:, None], coils)
    kspace = kspace * torch.exp(
        1j * (along * torch.tensor(phases)).sum(1, keepdim=True)
    )
    result = reconstruct(kspace, trajectory=SPOKES, shape=x.shape)
    assert result.report[0]["delays"] == pytest.approx(delays, abs=0.01)
    assert result.report[0]["eddy_phase"] == pytest.approx(phases, abs=0.01)
    assert error(result.image, x) < 0.036


def test_anatomy_outside_the_field_of_view_leaves_no_streaks():
    x, points = head((96, 96)), radial_trajectory(SIDE, 60)
    kspace = measure(x, points, fov=(SIDE, SIDE))
    result = reconstruct(kspace, trajectory=points, shape=(SIDE, SIDE))
    assert error(result.image, x[16:80, 16:80]) < 0.02
    assert result.coil_maps.shape[-2:] == (SIDE, SIDE)

    again = reconstruct(
        kspace, trajectory=points, coil_maps=result.coil_maps, model=DGEC(max_iter=1)
    )
    assert again.error.isnan().all() and "beyond the given" in again.report[0]["note"]


def test_prepare_gives_slices_with_and_without_such_anatomy_one_grid():
    wide, narrow, points = head((96, 96)), head(), radial_trajectory(SIDE, 60)
    kspace = torch.stack([measure(x, points, fov=(SIDE, SIDE)) for x in (wide, narrow)])
    y, physics = prepare(torch.cat([kspace, 0 * kspace[:1]]), trajectory=points)
    images = crop(to_complex(DGEC()(y, physics))[:, 0], (SIDE, SIDE))
    assert error(images[0], wide[16:80, 16:80]) < 0.02
    assert error(images[1], narrow) < 0.02 and not images[2].any()


def test_a_finer_grid_than_the_trajectory_resolves_is_interpolated():
    kspace = measure(head(), SPOKES)
    coarse, fine = (
        reconstruct(kspace, trajectory=SPOKES, shape=(n, n)).image for n in (64, 128)
    )
    assert error(2 * fine[::2, ::2], coarse) < 0.002


def test_spoilt_first_samples_and_a_padded_trajectory_are_left_out():
    x, points = head(), spiral_trajectory(SIDE, 12, 0.3, 2, oversampling=3)
    kspace = measure(x, points)
    clean = reconstruct(kspace, trajectory=points, shape=x.shape)
    kspace[..., 0] *= 0.3
    points[:, -5:] = 0
    result = reconstruct(kspace, trajectory=points, shape=x.shape)
    assert result.report[0]["skipped_samples"] >= 1
    assert error(result.image, x) < 1.15 * error(clean.image, x)


@pytest.mark.parametrize("points", [SPOKES, spiral_trajectory(SIDE, 1, edge=3)])
def test_a_spike_leaves_no_stripes(points):
    x = head()
    kspace = measure(x, points)
    kspace[:, len(points) // 3, -25] += 0.5 * kspace.abs().max()
    result = reconstruct(kspace, trajectory=points, shape=x.shape)
    assert result.report[0]["spikes"] == 1 and error(result.image, x) < 0.022


def test_unsure_maps_withhold_the_error_map():
    points = spiral_trajectory(SIDE, 2, 5, 5)
    result = reconstruct(
        measure(head(), points), trajectory=points, model=DGEC(max_iter=2)
    )
    assert result.error.isnan().all() and "sparse" in result.report[0]["note"]


def half_spokes(radii):
    angles = math.radians(137.5) * torch.arange(80.0)[:, None]
    return torch.stack([radii * angles.cos(), radii * angles.sin()], -1)


def test_decay_along_half_spokes_is_not_taken_for_a_delay():
    ramp = torch.cat([torch.arange(20) ** 2 / 80, 5 + torch.arange(54) / 2])
    x, points = head(), half_spokes(ramp)
    kspace = measure(x, points) * torch.exp(-torch.arange(74) / 40)
    result = reconstruct(kspace, trajectory=points, shape=x.shape)
    assert result.report[0]["delays"] is None
    assert error(result.image, x) < 0.3


@pytest.mark.parametrize("delay", [-0.25, 0, 0.5])
def test_delayed_half_spokes_get_no_error_map(delay):
    radii = torch.arange(SIDE) / 2
    kspace = measure(head(), half_spokes(radii + delay))
    result = reconstruct(kspace, trajectory=half_spokes(radii), model=DGEC(max_iter=2))
    assert ("half spokes" in (result.report[0]["note"] or "")) == bool(delay)


@pytest.mark.parametrize("phase", [0, 2])
def test_rewinders_are_left_out_only_if_they_see_a_changed_centre(phase):
    x, arms = head(), spiral_trajectory(SIDE, 8, edge=1.5)
    points = torch.cat([arms, arms[:, -1:] * torch.linspace(0.98, 0, 40)[:, None]], 1)
    kspace = measure(x, points)
    kspace[..., -40:] *= torch.exp(torch.tensor(1j * phase))
    result = reconstruct(kspace, trajectory=points, shape=x.shape)
    assert result.report[0]["skipped_rewinders"] == bool(phase)
    assert error(result.image, x) < 0.022 and result.error.isfinite().all()


def test_spiral_arms_in_the_wrong_order_get_no_error_map():
    points = spiral_trajectory(SIDE, 12, 1, 1)
    kspace = measure(head(), points)
    result = reconstruct(kspace, trajectory=points.flip(0), model=DGEC(max_iter=2))
    assert result.error.isnan().all() and "wrong trajectory" in result.report[0]["note"]


@pytest.mark.parametrize("coils", [1, 4])
@pytest.mark.parametrize("arms", [5, 12])
def test_spiral_arms_with_phases_of_their_own_are_refused(coils, arms):
    points = spiral_trajectory(SIDE, arms, 1, 1)
    kspace = (
        measure(head(), points, coils) * torch.exp(2j * torch.arange(arms))[:, None]
    )
    with pytest.raises(ValueError, match="where the shots cross"):
        reconstruct(kspace, trajectory=points)


GRID = torch.cartesian_prod(*[torch.arange(SIDE) - 32.0] * 2).view(SIDE, SIDE, 2)


@pytest.mark.parametrize("step", [2, 3])
def test_a_lattice_needs_calibration_lines(step):
    x, lines = head(), GRID[:, 0, 0]
    bare, calibrated = (
        GRID[((lines + 32) % step == 0) | (lines.abs() < n)] for n in (0, 3)
    )
    with pytest.raises(ValueError, match="skips lines evenly"):
        reconstruct(measure(x, bare, 8), trajectory=bare)
    # A square of points also resolves no more than its side.
    image = reconstruct(measure(x, calibrated, 8), trajectory=calibrated).image
    assert error(image, x) < 0.03


def test_points_in_no_order_are_not_taken_for_noise():
    draw = torch.randn(1, 2500, 2, generator=torch.Generator().manual_seed(0))
    x, points = head(), (12 * draw).clamp(-32, 32)
    result = reconstruct(measure(x, points, 1), trajectory=points, shape=x.shape)
    assert error(result.image, x) < 0.05


def test_a_physics_with_a_hole_at_the_centre_is_refused():
    maps = biot_savart_maps(4, (SIDE, SIDE))
    physics = TrajectoryMRI(SPOKES.numpy(), maps, SPOKES.norm(dim=-1) > 4)
    with pytest.raises(ValueError, match="hole at the centre"):
        DGEC()(physics(head_slice((SIDE, SIDE))), physics)


def test_empty_and_noise_only_slices_do_not_stop_the_others():
    x = head()
    kspace = torch.stack(
        [measure(x, SPOKES), measure(0 * x, SPOKES), 0 * measure(x, SPOKES)]
    )
    image = reconstruct(kspace, trajectory=SPOKES).image
    assert (
        error(image[0], x) < 0.022
        and image[1].abs().max() < 10 * SIGMA
        and not image[2].any()
    )


def spoilt(points, value):
    points = points.clone()
    points[3, 5, 0] = value
    return points


SHUFFLED = SPOKES[torch.randperm(32, generator=torch.Generator().manual_seed(0))]


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (spoilt(SPOKES, math.nan), {}, "trajectory holds NaN"),
        (SPOKES[1:], {}, "does not fit k-space"),
        (SPOKES[0], {}, "If those are coils"),
        (SPOKES.transpose(0, 1), {}, "does not fit k-space"),
        (SHUFFLED, {}, "does not fit the data: where the shots cross"),
        (SPOKES.roll(40, 1), {}, "does not fit the data, whose brightest samples"),
        (SPOKES.roll(40, 1), {"check_layout": False}, "whose signal peaks"),
        (SPOKES / SIDE, {"shape": (SIDE, SIDE)}, "cycles per field of view"),
        (SPOKES * 2 * math.pi / SIDE, {}, "cycles per field of view"),
        (SPOKES * 4, {"shape": (SIDE, SIDE)}, "cycles per field of view"),
        (SPOKES * 1e4, {}, "past the limit"),
        (torch.cat([SPOKES, SPOKES[..., :1]], -1), {}, "3-D trajectories"),
        (SPOKES, {"mask": SPOKES.norm(dim=-1) > 4}, "hole at the centre"),
        (SPOKES, {"shape": (SIDE, 2.5)}, "whole numbers"),
        (SPOKES, {"sets": 2}, "one set"),
        (None, {"shape": (SIDE, SIDE)}, "goes with a trajectory"),
    ],
)
def test_bad_trajectories_are_refused(points, options, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(measure(head(), SPOKES), trajectory=points, **options)


@pytest.mark.parametrize("axes", [None, "cxy"])
def test_samples_in_another_order_are_refused(axes):
    kspace = measure(head(), SPOKES)
    order = torch.randperm(
        kspace[0].numel(), generator=torch.Generator().manual_seed(0)
    )
    scrambled = kspace.flatten(1)[:, order].view_as(kspace)
    with pytest.raises(ValueError, match="brightest samples"):
        reconstruct(scrambled, axes=axes, trajectory=SPOKES)
