"""DGEC on deepinv's 3-D physics."""

import pytest
import torch
from deepinv.physics import MRI, GaussianNoise, MultiCoilMRI

from deepinv_dgec import DGEC
from deepinv_dgec.demo import head_slice
from deepinv_dgec.physics import PointMaskGenerator, biot_savart_maps


def problem(axis, coils):
    """Two volumes of three unlike slices along ``axis``, with masks and noise levels of their own."""
    head = head_slice((32, 40))[0]
    x = torch.stack([head, head.flip(1), head.flip(2)], 1)
    x = torch.stack([x, 3 * x.flip(1)]).movedim(2, axis)
    mask = PointMaskGenerator((32, 40), 2).step(2, seed=0)["mask"].unsqueeze(axis)
    rng = torch.Generator().manual_seed(0)
    noise = GaussianNoise(torch.tensor([0.005, 0.02]), rng=rng)
    options = {"mask": mask.expand_as(x), "three_d": True, "noise_model": noise}
    if coils == 1:
        return x, MRI(**options)
    maps = [biot_savart_maps(coils, (32, 40), rotation=r) for r in (0, 0.5, 1)]
    return x, MultiCoilMRI(coil_maps=torch.stack(maps, axis), **options)


@pytest.mark.parametrize(
    ("axis", "coils", "known"),
    [(-3, 1, "physics"), (-2, 3, "model"), (-1, 3, "physics"), (-3, 3, None)],
)
def test_volumes_are_recovered_along_any_whole_axis(axis, coils, known):
    x, physics = problem(axis, coils)
    y, sigma = physics(x), physics.noise_model.sigma
    if known != "physics":
        physics.noise_model = MRI().noise_model
    model = DGEC(max_iter=6, sigma=sigma if known == "model" else None)
    result = model.solve(y, physics)
    assert result.error.shape == (2, 1, *x.shape[2:])
    assert len(result.iterations) == len(result.notes) == 2
    errors = (
        (v - x).flatten(1).norm(dim=1) for v in (result.image, physics.A_adjoint(y))
    )
    assert (next(errors) < 0.6 * next(errors)).all()


def test_a_plain_call_takes_a_mask_that_is_broadcast():
    x, physics = problem(-3, 1)
    mask = physics.mask[:1, :, :1]
    narrow = MRI(mask, three_d=True, noise_model=physics.noise_model)
    wide = MRI(mask.expand_as(x), three_d=True, noise_model=physics.noise_model)
    y, model = wide(x), DGEC(max_iter=2)
    torch.testing.assert_close(model(y, narrow, init=x), model.solve(y, wide, x).image)


def test_other_volumes_are_refused():
    x, physics = problem(-3, 1)
    with pytest.raises(ValueError, match="does not fit"):
        DGEC()(physics(x)[:, :, :2], physics)
    physics.mask = physics.mask.clone()
    physics.mask[..., 0, 16, 20] = 0
    with pytest.raises(ValueError, match="One axis must be fully sampled"):
        DGEC()(physics(x), physics)
