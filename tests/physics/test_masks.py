import numpy as np
import pytest
import torch
from deepinv.physics import MRI
from scipy.optimize import brentq
from scipy.spatial import KDTree

from deepinv_dgec.physics import (
    LineMaskGenerator,
    PointMaskGenerator,
    PoissonMaskGenerator,
)

GENERATORS = [PointMaskGenerator, LineMaskGenerator, PoissonMaskGenerator]


def test_point_density_is_the_published_polynomial():
    axis = np.linspace(-1, 1, 64, endpoint=False)
    profile = (1 - np.hypot(axis[:, None], axis) / np.sqrt(2)) ** 8
    offset = brentq(lambda c: np.minimum(profile + c, 1).mean() - 1 / 8, 0, 1)
    density = PointMaskGenerator((64, 64), 8).step()["density"][0, 0]
    np.testing.assert_allclose(density, np.minimum(profile + offset, 1), atol=1e-5)


@pytest.mark.parametrize("generator", GENERATORS[:2])
@pytest.mark.parametrize("acceleration", [2.5, 24])
def test_samples_follow_the_density(generator, acceleration):
    params = generator((5, 48), acceleration).step(4000, seed=0)
    density = params["density"][0]
    assert density.min() > 0
    assert density.mean() == pytest.approx(1 / acceleration, rel=1e-4)
    torch.testing.assert_close(params["mask"].mean(0), density, atol=0.035, rtol=0)


def test_lines_are_whole_columns_of_a_fixed_count():
    mask = LineMaskGenerator((2, 8, 100), 4).step(20, seed=0)["mask"]
    assert (mask == mask[:, :1, :1]).all()
    assert (mask.sum(-1) == 25).all()
    assert mask[..., 46:54].all()


@pytest.mark.parametrize("generator", GENERATORS)
def test_generators_follow_deepinv(generator, device):
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    masks = generator((2, 33, 40), 4, device=device)
    params = masks.step(2, seed=1)
    assert torch.equal(params["mask"], masks.step(2, seed=1)["mask"])
    assert not torch.equal(*params["mask"])
    assert params["mask"][..., 16, 20].all()
    assert masks.step(img_size=(20, 24))["mask"].shape == (1, 2, 20, 24)
    physics = MRI(img_size=(2, 33, 40), device=device)
    physics(torch.ones(2, 2, 33, 40, device=device), **params)
    assert torch.equal(physics.mask, params["mask"])
    assert torch.equal(states[0], torch.get_rng_state())
    assert (states[1] == np.random.get_state()[1]).all()


@pytest.mark.parametrize("generator", GENERATORS)
def test_degenerate_requests(generator):
    assert generator((31, 32), 1).step()["mask"].all()
    assert generator((256, 1), 4).step()["mask"][0, 0, 128, 0] == 1
    with pytest.raises(ValueError, match="at least 1"):
        generator((32, 32), 0.5)
    with pytest.raises(ValueError, match="img_size"):
        generator((32,), 4)
    with pytest.raises(ValueError, match="Shrink the centre"):
        generator((32, 32), 8, 0.5 if generator is LineMaskGenerator else 24)


@pytest.mark.parametrize(
    ("size", "acceleration", "centre"), [(64, 12, 8), (128, 16, 16)]
)
@pytest.mark.parametrize("seed", [2, 4])
def test_poisson_disc_where_sigpy_hangs(size, acceleration, centre, seed):
    mask = PoissonMaskGenerator((size, size), acceleration, centre).step(seed=seed)[
        "mask"
    ][0, 0]
    assert mask.sum() == round(size**2 / acceleration)
    block = slice((size - centre) // 2, (size + centre) // 2)
    assert mask[block, block].all()
    points = mask.nonzero().numpy()
    outer = points[np.hypot(*(points - size // 2).T) > size / 3]
    neighbour = KDTree(outer).query(outer, 2)[0][:, 1]
    assert np.percentile(neighbour, 5) >= 2  # independent points would often touch
