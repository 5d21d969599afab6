"""The non-Cartesian operators, against a dense non-uniform DFT."""

import math

import pytest
import torch
from deepinv.physics import GaussianNoise, NonCartesianMRI

from deepinv_dgec import DGEC, WaveletMRI
from deepinv_dgec.baselines import DAMP, VDAMP
from deepinv_dgec.demo import head_slice
from deepinv_dgec.physics import (
    TrajectoryMRI,
    biot_savart_maps,
    nufft,
    radial_trajectory,
    spiral_trajectory,
)
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.toeplitz import ToeplitzOperator
from deepinv_dgec.tensors import fft2c, to_channels, to_complex

SIZES = [(12, 12), (11, 9), (8, 13)]


def random(*shape, seed=0, dtype=torch.complex128):
    return torch.randn(
        shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)
    )


def points_for(size, seed=0):
    return (random(5, 30, 2, seed=seed, dtype=torch.float64) / 4).clamp(
        -0.5, 0.5
    ) * torch.tensor(size)


def dense(points, size):
    """``[samples, pixels]``, straight from the definition."""
    places = torch.cartesian_prod(
        *((torch.arange(n).double() - n // 2) / n for n in size)
    )
    return torch.exp(-2j * math.pi * (points.flatten(0, 1) @ places.T)) / math.sqrt(
        math.prod(size)
    )


def whole(points, size):
    return Trajectory(points, torch.ones(points.shape[:2], dtype=torch.bool), size)


@pytest.mark.parametrize("size", SIZES)
def test_physics_is_the_dense_transform(size):
    points, maps, x = points_for(size), random(1, 3, *size), random(1, 1, *size, seed=1)
    physics, matrix = TrajectoryMRI(points, maps), dense(points, size)
    y = to_complex(physics.A(to_channels(x)))
    expected = (maps * x).flatten(2) @ matrix.T
    assert torch.allclose(y.flatten(), expected.flatten(), atol=1e-9)
    back = (maps.conj().flatten(2) * (expected @ matrix.conj())).sum(1)
    assert torch.allclose(
        to_complex(physics.A_adjoint(to_channels(y))).flatten(),
        back.flatten(),
        atol=1e-8,
    )


@pytest.mark.parametrize("size", SIZES)
def test_normal_operator_and_its_diagonal_are_the_dense_ones(size):
    points = torch.stack([points_for(size, seed) for seed in (0, 1)])
    mask = random(2, 5, 30, dtype=torch.float64) > -1
    maps, x = random(2, 3, *size), random(2, 1, *size, seed=1)
    physics = TrajectoryMRI(points, maps, mask)
    problem = WaveletMRI(physics, levels=2).encode(
        physics.A(to_channels(x)), 0.1, precision=torch.float64
    )
    normal = problem.equations.normal
    assert isinstance(normal, ToeplitzOperator)
    fourier = torch.fft.fft2(
        torch.eye(math.prod(size)).double().view(-1, *size), norm="ortho"
    ).flatten(1)
    for row, trajectory in enumerate(physics.trajectories(2)):
        coils = dense(points[row], size) * normal.coils.maps[row, 0].flatten(1)[:, None]
        matrix = (coils.mH @ (trajectory.weights.view(-1, 1) * coils)).sum(0)
        assert torch.allclose(
            normal(x)[row].flatten(), matrix @ x[row].flatten(), atol=1e-8
        )
        diagonal = (fourier @ matrix @ fourier.mH).diagonal().real
        assert torch.allclose(normal.spectrum[row].flatten(), diagonal, atol=1e-8)
    # The image that made the data solves the equations, in the solver's units.
    solution = problem.units.from_user(to_channels(x))
    assert torch.allclose(normal(solution), problem.equations.adjoint, atol=1e-8)


@pytest.mark.parametrize("size", SIZES)
def test_a_grid_sampled_twice_is_the_fft_with_half_weights(size):
    grid = torch.cartesian_prod(*(torch.arange(n).double() - n // 2 for n in size))
    trajectory, x = whole(torch.stack([grid, grid]), size), random(1, *size)
    assert torch.allclose(trajectory.forward(x)[0, 0], fft2c(x).flatten(), atol=1e-9)
    assert torch.allclose(trajectory.density, torch.tensor(2.0).double())
    assert torch.allclose(trajectory.grid(trajectory.forward(x)), x, atol=1e-9)


def test_gradients_pass_the_transform():
    physics = TrajectoryMRI(points_for((8, 8))[:1, :6], random(1, 1, 8, 8))
    x = random(1, 2, 8, 8, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(physics.A_adjoint_A, x, fast_mode=True)


@pytest.mark.parametrize(
    "options",
    [
        {"coil_maps": 4, "tilt": "golden", "in_out": True},
        {"trajectory": "spiral", "num_samples_per_shot": 400, "normalize": True},
        {"coil_maps": 2, "img_size": (47, 64)},
    ],
)
def test_deepinvs_physics_gives_an_image_and_its_error(options):
    options = {
        "img_size": (64, 64),
        "num_shots": 40,
        "num_samples_per_shot": 128,
    } | options
    physics, x = NonCartesianMRI(**options), head_slice(options["img_size"])
    y = physics.A(x)
    sigma = 0.002 * float(y.std())
    y = y + sigma * random(*y.shape, dtype=torch.float32)
    # Nothing tells it the noise level.
    result = DGEC().solve(y, physics)
    error = (result.image - x).square().sum(1).mean().sqrt()
    assert error < 0.06 * x.square().sum(1).mean().sqrt()
    assert 0.5 < result.error.square().mean().sqrt() / error < 2
    problem = WaveletMRI(physics).encode(y)
    assert isinstance(problem.equations.normal, ToeplitzOperator)
    told = WaveletMRI(physics).encode(y, sigma)
    assert 0.6 < problem.noise.variance / told.noise.variance < 1.6


def small_scan(points, coils=2):
    maps = biot_savart_maps(coils, (48, 48))
    physics = TrajectoryMRI(
        points,
        maps,
        noise_model=GaussianNoise(0.002, rng=torch.Generator().manual_seed(0)),
    )
    return physics(head_slice((48, 48))), physics


def test_no_nufft_runs_inside_the_iteration(monkeypatch):
    y, physics = small_scan(radial_trajectory(48, 20))
    forbid = lambda state: monkeypatch.setattr(nufft, "_finufft", None)  # noqa: E731
    assert DGEC(callback=forbid).solve(y, physics).iterations[0] > 3


def test_each_image_of_a_batch_has_its_own_trajectory():
    spokes = radial_trajectory(48, 40).unflatten(0, (2, 20))
    scans = [small_scan(points) for points in spokes]
    model = DGEC(sigma=0.002, params_algo={"bfloat16": False})
    both = model(
        torch.cat([y for y, _ in scans]), TrajectoryMRI(spokes, scans[0][1].coil_maps)
    )
    assert torch.allclose(both, torch.cat([model(*scan) for scan in scans]), atol=1e-3)


def test_the_error_map_is_withheld_where_the_image_is_a_guess():
    spokes = radial_trajectory(48, 60)
    wedge = spokes[torch.atan2(*spokes[:, -1].T) % math.pi < 2]
    for points, coils, reason in (
        (spiral_trajectory(48, 4, 4, 4), 1, "sparse"),
        (wedge, 4, "directions"),
    ):
        result = DGEC(max_iter=2).solve(*small_scan(points, coils))
        assert reason in result.notes[0] and result.error.isnan().all()


def test_data_that_does_not_fit_is_refused():
    y, physics = small_scan(radial_trajectory(48, 20))
    with pytest.raises(ValueError, match="takes real y of shape"):
        DGEC()(y[..., 1:], physics)
    physics.trajectory[0, 0] = math.nan
    with pytest.raises(ValueError, match="NaN"):
        DGEC()(y, physics)


def test_measured_data_are_checked_against_the_trajectory():
    points = radial_trajectory(48, 20)
    y, physics = small_scan(points)
    plain, model = TrajectoryMRI(points, physics.coil_maps), DGEC(max_iter=2)
    moved = y.clone()
    moved[..., ::2, :] *= 0.4
    notes = model.solve(torch.cat([y, moved]), plain).notes
    assert notes[0] is None and "where the shots cross" in notes[1]
    for wrong, message in (
        (points.roll(1, 0)[torch.arange(20) * 7 % 20], "does not fit the data"),
        (2 * points, "past the edge"),
    ):
        with pytest.raises(ValueError, match=message):
            model(y, TrajectoryMRI(wrong, physics.coil_maps))


@pytest.mark.parametrize("baseline", [DAMP(threshold=1), VDAMP()])
def test_baselines_that_need_a_grid_refuse_spokes(baseline):
    physics = NonCartesianMRI((32, 32), 10, 32)
    with pytest.raises(ValueError, match="Use DGEC or PnPPDS"):
        baseline(physics(head_slice((32, 32))), physics)
