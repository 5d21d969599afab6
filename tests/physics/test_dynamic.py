"""The physics of series, and their equations in a temporal basis."""

from __future__ import annotations

import pytest
import torch
from deepinv.physics import GaussianNoise

from deepinv_dgec import DGEC, WaveletMRI
from deepinv_dgec.baselines import PnPPDS
from deepinv_dgec.physics import DynamicMultiCoilMRI, radial_trajectory
from deepinv_dgec.physics.temporal import Basis
from deepinv_dgec.tensors import fft2c, power, to_complex

SIZE = 6, 8


def drawn(*shape, dtype=torch.complex64):
    rng = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=rng)


def cartesian(sets=2):
    mask = drawn(3, *SIZE).real > 0
    return DynamicMultiCoilMRI(mask, drawn(1, sets, 4, *SIZE))


def test_each_frame_is_measured_with_its_own_mask():
    physics, x = cartesian(), drawn(2, 4, 3, *SIZE).real
    coils = torch.einsum("snhw,bsthw->bnthw", physics.coil_maps[0], to_complex(x))
    expected = fft2c(coils) * physics.mask[:, :1]
    torch.testing.assert_close(to_complex(physics.A(x))[:, 0], expected)
    physics.noise_model = GaussianNoise(1.0)
    assert torch.equal(physics(x) != 0, physics.A(x) != 0)


@pytest.mark.parametrize("traced", [False, True])
def test_adjoint(traced):
    points = radial_trajectory(6, 6).unflatten(0, (3, 2))
    physics = cartesian()
    if traced:
        physics = DynamicMultiCoilMRI(None, physics.coil_maps, points)
    x = drawn(2, 4, 3, *SIZE).real
    y = drawn(*physics.A(x).shape).real
    left, right = (physics.A(x) * y).sum(), (x * physics.A_adjoint(y)).sum()
    torch.testing.assert_close(left, right, rtol=1e-3, atol=1e-3)


def test_the_equations_in_any_basis_are_those_of_the_physics():
    physics = cartesian()
    x = drawn(1, 4, 3, *SIZE).real * torch.tensor([1, 20, 0.1])[:, None, None]
    basis = Basis(torch.linalg.qr(drawn(1, 3, 3))[0], drawn(1, 3, 1, *SIZE).sgn())
    problem = WaveletMRI(physics).encode(physics.A(x), 0.1).in_basis(basis)
    truth = problem.from_user(x)
    torch.testing.assert_close(problem.to_user(truth), x, atol=1e-4, rtol=1e-4)
    for equations in problem.equations, problem.samples.weighted(problem.noise.factors):
        torch.testing.assert_close(equations.normal(truth), equations.adjoint)
    noise = problem.noise
    both = torch.stack([truth, 0 * truth])
    misfit, draw = problem.samples.misfit(both, noise.variance, noise.factors).sum(2)
    assert misfit < 1e-3 and 0.8 < draw / problem.samples.counts().sum() < 1.2


def test_the_spectrum_is_the_diagonal_in_the_fourier_domain():
    physics = cartesian(1)
    basis = Basis(torch.linalg.qr(drawn(1, 3, 3))[0])
    y = physics.A(drawn(1, 2, 3, *SIZE).real)
    normal = WaveletMRI(physics).encode(y, 0.1).in_basis(basis).equations.normal
    waves = torch.fft.ifft2(torch.eye(144).view(144, 1, 3, *SIZE), norm="ortho")
    diagonal = (waves.conj() * normal(waves.contiguous())).sum((1, 2, 3, 4)).real
    torch.testing.assert_close(normal.spectrum.flatten(), diagonal)


def test_frames_draw_independent_noise():
    physics = DynamicMultiCoilMRI(None, torch.ones(1, 1, 32, 32) + 0j)
    problem = WaveletMRI(physics).encode(torch.ones(1, 2, 1, 2, 32, 32), 0.1)
    first, second = problem.equations.noise[0]
    assert power(first - second).mean() > 1.8


def test_shapes_that_do_not_fit_are_refused():
    physics = cartesian(1)
    with pytest.raises(ValueError, match="k-space is"):
        DynamicMultiCoilMRI(torch.ones(3, 5, 5), physics.coil_maps)
    with pytest.raises(ValueError, match="series of 4 frames"):
        physics.A(torch.ones(1, 2, 4, *SIZE))
    y = physics.A(torch.ones(1, 2, 3, *SIZE))
    with pytest.raises(ValueError, match="frames of a series as a batch"):
        PnPPDS()(y, physics)
    physics.mask[:, :, 1] = 0
    with pytest.raises(ValueError, match="some frame is empty"):
        DGEC()(y, physics)
    with pytest.raises(ValueError, match=r"\[B,2,N,T,H,W\]"):
        DGEC()(torch.ones(1, 2, 4, *SIZE), physics)
