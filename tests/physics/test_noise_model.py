import pytest
import torch
from deepinv.physics import MRI, MultiCoilMRI

from deepinv_dgec import WaveletMRI
from deepinv_dgec.physics import biot_savart_maps
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.physics.noise_model import BLIND_FLOOR, FLOOR, RING_EDGES

SIZE = 96, 96


def learnt(factors):
    """What three refits make of pure noise whose rings have these variances, when 1 is stated."""
    level = torch.tensor(factors)[
        torch.bucketize(kspace_radius(*SIZE), torch.tensor(RING_EDGES))
    ].sqrt()
    y = level * torch.randn(1, 2, 8, *SIZE, generator=torch.Generator().manual_seed(0))
    physics = MultiCoilMRI(torch.ones(SIZE), biot_savart_maps(8, SIZE))
    problem = WaveletMRI(physics).encode(y, 1.0)
    noise, images = problem.noise, torch.zeros(2, 1, 1, *SIZE, dtype=torch.complex64)
    for _ in range(3):
        noise = noise.refitted(problem.samples, images)
    return noise.factors[0]


def test_a_nearly_right_level_stands():
    assert (learnt([1.3] * 8) == 1).all()


def test_each_ring_learns_its_own_level():
    factors = [30, 20, 9, 4, 2, 1, 1, 0.5]
    torch.testing.assert_close(
        learnt(factors), torch.tensor(factors), rtol=0.25, atol=0
    )


def test_no_ring_is_far_noisier_than_the_next():
    assert learnt([1e4] + [1.0] * 7)[0] == pytest.approx(4, rel=0.2)


@pytest.mark.parametrize("gap, floor", [(False, FLOOR), (True, BLIND_FLOOR)])
def test_a_level_of_zero_is_raised_to_the_floor(head, gap, floor):
    mask = torch.ones(SIZE)
    mask[:, 0] = not gap
    y = MRI(mask).A(head(SIZE))
    problem = WaveletMRI(MRI(mask)).encode(y, 0.0)
    level = problem.noise.variance.sqrt() * problem.units.scale
    assert float(level) == pytest.approx(floor * float(y.norm()) / 96, rel=1e-3)


@pytest.mark.parametrize("spacing", [1, 3])
def test_reweighted_equations_are_those_of_a_weighted_mask(head, spacing):
    mask, maps = torch.zeros(33, 40), biot_savart_maps(3, (33, 40))
    mask[:, ::spacing] = 1
    factors = torch.linspace(4, 0.5, 8)
    rings = torch.bucketize(kspace_radius(33, 40), torch.tensor(RING_EDGES))
    x, physics = head((33, 40)), MultiCoilMRI(mask, maps)
    problem = WaveletMRI(physics).encode(physics.A(x), 0.1)
    equations, units = problem.samples.weighted(factors[None]), problem.units
    expected = MultiCoilMRI(mask * factors[rings].rsqrt(), maps).A_adjoint_A(x)
    torch.testing.assert_close(
        units.to_user(equations.normal(units.from_user(x))), expected
    )
    torch.testing.assert_close(units.to_user(equations.adjoint), expected)
