import numpy as np
import pytest
import torch

from deepinv_dgec.physics.coils import (
    biot_savart_maps,
    birdcage_maps,
    root_sum_of_squares,
)


def test_loop_field_matches_a_direct_biot_savart_sum():
    # One loop in the plane x = 0.18; the image lies in the plane z = 0.
    angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    wire = np.stack([np.full(200, 0.18), 0.04 * np.cos(angle), 0.04 * np.sin(angle)], 1)
    step = np.stack([np.zeros(200), -np.sin(angle), np.cos(angle)], 1)
    y, x = (np.mgrid[:70, :80] - np.array([35, 40])[:, None, None]) * 0.24 / 80
    offset = np.stack([x, y, 0 * x], -1)[:, :, None] - wire
    field = (
        np.cross(step, offset) / np.linalg.norm(offset, axis=-1, keepdims=True) ** 3
    ).sum(2)
    expected = -(field[..., 0] - 1j * field[..., 1])
    maps = biot_savart_maps(1, (70, 80), normalize=False)[0, 0].numpy()
    gain = maps[35, 40] / expected[35, 40]
    # The sign of the phase is a convention.
    errors = [np.abs(maps - gain * e).max() for e in (expected, expected.conj())]
    assert min(errors) < 0.02
    assert np.abs(maps).max() == pytest.approx(1)


@pytest.mark.parametrize("simulate", [biot_savart_maps, birdcage_maps])
def test_maps_have_unit_norm(simulate):
    maps = simulate(5, (2, 33, 90))
    assert (maps.shape, maps.dtype) == ((1, 5, 33, 90), torch.complex64)
    torch.testing.assert_close(
        torch.linalg.vector_norm(maps, dim=1), torch.ones(1, 33, 90)
    )
    with pytest.raises(ValueError, match="at least one coil"):
        simulate(0, (8, 8))


@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_root_sum_of_squares_at_any_scale(scale):
    coils = scale * torch.tensor([3, 4j]).view(2, 1, 1)
    assert root_sum_of_squares(coils).item() == pytest.approx(
        5 * scale, rel=1e-6, abs=0
    )
