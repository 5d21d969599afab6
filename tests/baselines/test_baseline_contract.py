"""What every comparison system promises, with the packaged network."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import pytest
import torch
from deepinv.physics import MRI, Denoising, GaussianNoise, MultiCoilMRI
from torch import Tensor

from deepinv_dgec import WaveletMRI
from deepinv_dgec.baselines import DAMP, DVDAMP, VDAMP, Baseline, PnPPDS, WhitenedVAMP
from deepinv_dgec.physics import PointMaskGenerator, biot_savart_maps

Build = Callable[..., Baseline]
MULTI_COIL = [PnPPDS, WhitenedVAMP, DAMP]
ALL = [*MULTI_COIL, DVDAMP, VDAMP, pytest.param(partial(VDAMP, "S"), id="S")]


def scan(height: int, width: int, batch: int = 1) -> tuple[Tensor, Tensor, MRI]:
    x = torch.zeros(batch, 2, height, width)
    x[:, 0, height // 5 : -height // 4, width // 3 : -width // 6] = 1
    x[:, :, height // 3 : height // 2, width // 2 : -width // 4] = 0.4
    mask = PointMaskGenerator((height, width), 3, 4).step(batch, seed=0)["mask"]
    physics = MRI(mask, noise_model=GaussianNoise(0.005, rng=torch.Generator()))
    return x, physics(x), physics


@pytest.mark.parametrize("build", ALL)
def test_defaults_beat_zero_filling(build: Build) -> None:
    x, y, physics = scan(64, 64)
    assert (build()(y, physics) - x).norm() < 0.7 * (physics.A_adjoint(y) - x).norm()


@pytest.mark.parametrize("build", ALL)
def test_images_are_independent_in_any_units(build: Build) -> None:
    _, y, physics = scan(30, 37, batch=3)
    units = torch.tensor([1e12, 1e-12, 0]).view(3, 1, 1, 1)
    alone = MRI(physics.mask[1:2], noise_model=GaussianNoise(0.005))
    physics.noise_model = GaussianNoise(0.005 * units.flatten())
    state = torch.get_rng_state()
    model = build(max_iter=3)
    together = model(units * y, physics)
    assert torch.equal(state, torch.get_rng_state())
    assert together.isfinite().all() and not together[2].any()
    wrapped = WaveletMRI(alone)
    expected = wrapped.to_image(model(y[1:2], wrapped))
    torch.testing.assert_close(together[1:2] * 1e12, expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize("build", MULTI_COIL)
def test_several_coils(build: Build) -> None:
    x, _, single = scan(32, 32)
    physics = MultiCoilMRI(single.mask, 5 * biot_savart_maps(3, (32, 32)))
    y = physics(x)
    zero_filled = physics.A_adjoint(y) / 25
    assert (build()(y, physics) - x).norm() < 0.7 * (zero_filled - x).norm()


def test_bad_input_is_named() -> None:
    x, y, physics = scan(32, 32)
    coils = MultiCoilMRI(physics.mask, biot_savart_maps(2, (32, 32)))
    weighted = MRI(physics.mask * torch.linspace(1, 2, 32))
    for call, message in (
        (lambda: DVDAMP()(coils(x), coils), "single coil"),
        (lambda: VDAMP(sigma=0.1)(x, Denoising()), "own MRI physics"),
        (lambda: VDAMP()(y, weighted), "zeros and ones"),
        (lambda: VDAMP(density=torch.ones(4, 4))(y, physics), "shape"),
        (lambda: VDAMP(density=torch.zeros(32, 32))(y, physics), "every sampled"),
        (lambda: VDAMP()(y * torch.nan, physics), "NaN"),
        (lambda: VDAMP("s"), "variant"),
        (lambda: VDAMP(step=2), "at most 1"),
        (lambda: VDAMP(max_iter=0), "max_iter"),
        (lambda: PnPPDS(stepsize=torch.nan), "stepsize"),
        (lambda: WhitenedVAMP(whitening=2), "whitening"),
        (lambda: DAMP(torch.nn.Identity(), threshold=1), "not both"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("build", MULTI_COIL)
def test_a_callers_autocast_changes_nothing(build: Build) -> None:
    _, y, physics = scan(32, 32)
    model = build(max_iter=2)
    plain = model(y, physics)
    with torch.autocast("cpu"):
        for x in model.iterates(y, physics):  # noqa: B007
            assert torch.is_autocast_enabled("cpu")
    assert torch.equal(x, plain)
