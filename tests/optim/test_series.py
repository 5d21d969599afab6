"""Series through DGEC and through the pipeline."""

from __future__ import annotations

import pytest
import torch
from deepinv.physics import DynamicMRI, GaussianNoise

from deepinv_dgec import DGEC
from deepinv_dgec.demo import head_slice
from deepinv_dgec.physics import (
    DynamicMultiCoilMRI,
    LineMaskGenerator,
    biot_savart_maps,
)

SIZE = 48, 48


def beating(length=6, size=SIZE):
    """A head with a disc whose brightness changes, as ``[1,2,T,H,W]``."""
    rows, columns = (torch.linspace(-1, 1, n) for n in size)
    disc = torch.hypot(rows[:, None], columns - 0.2) < 0.25
    gains = 1 + 0.5 * disc * torch.arange(length).sin()[:, None, None]
    return head_slice(size)[:, :, None] * gains


def scanned(x, coils=3, acceleration=4, masks=None):
    length, size = x.shape[2], tuple(x.shape[3:])
    mask = LineMaskGenerator(size, acceleration).step(masks or length, seed=0)["mask"]
    noise = GaussianNoise(0.003, rng=torch.Generator().manual_seed(1))
    physics = DynamicMRI(mask[:, 0], noise_model=noise)
    if coils > 1:
        maps = biot_savart_maps(coils, size)
        physics = DynamicMultiCoilMRI(mask[:, 0], maps, noise_model=noise)
    return physics(x), physics


def apart(y, physics):
    from deepinv_dgec.physics.dynamic import split

    model = DGEC(sigma=0.003)
    return torch.stack([model(*frame) for frame in split(y, physics)], 2)


def decibels(a, b):
    return float(10 * (a.square().sum() / b.square().sum()).log10())


@pytest.mark.parametrize("coils", [1, 3])
def test_frames_help_each_other(coils):
    y, physics = scanned(x := beating(), coils)
    assert decibels(apart(y, physics) - x, DGEC()(y, physics) - x) > 3
