"""The figures draw the numbers that they claim to."""

from __future__ import annotations

import io

import numpy as np
import pytest
import pywt
import torch
from deepinv.physics import MRI, GaussianNoise

from deepinv_dgec import DGEC
from deepinv_dgec.optim import DGECState
from deepinv_dgec.plots import (
    plot_deviations,
    plot_qq,
    plot_recoveries,
    subband_deviations,
)

DEVIATIONS = [1.0, 2.0, 3.0, 4.0]


def known_state(columns: int = 128) -> DGECState:
    """A zero image seen through noise of known deviations, on a support of some columns."""
    draws = np.random.default_rng(0).normal(0, 0.5**0.5, (4, 1, 2, 64, 64))
    approximation, *details = (d * s for d, s in zip(draws, DEVIATIONS, strict=True))
    error = torch.tensor(pywt.idwt2((approximation, details), "haar"))
    error[..., columns:] = 0
    return DGECState(1, error, error, error, torch.tensor([DEVIATIONS]).square())


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_recoveries_share_a_scale_and_state_their_psnr(unit: float) -> None:
    truth = unit * torch.ones(2, 2, 8, 12)
    complex_array = np.full((8, 12), 0.99 * unit * (1 + 1j))
    figure = plot_recoveries(truth, {"a": 0.9 * truth, "b": complex_array}, index=1)
    titles = [axes.get_title() for axes in figure.axes[:3]]
    assert titles == ["truth", "a, 20.0 dB", "b, 40.0 dB"]
    a, b = (axes.images[0] for axes in figure.axes[4:6])
    assert a.get_clim() == b.get_clim()
    np.testing.assert_allclose(a.get_array(), 0.1, rtol=1e-4)


@pytest.mark.parametrize("columns", [128, 64])
def test_known_noise_is_measured_on_the_support(columns: int) -> None:
    state = known_state(columns)
    truth = torch.zeros_like(state.estimate)
    truth[..., columns:] = 100
    predicted, true = subband_deviations(truth, [state])
    np.testing.assert_allclose(predicted[0], DEVIATIONS)
    np.testing.assert_allclose(true[0], DEVIATIONS, rtol=0.04)
    for axes in plot_qq(truth, state).axes:
        slope, _ = np.polyfit(*axes.lines[0].get_data(), 1)
        assert slope == pytest.approx(1, abs=0.06)


def test_a_run_of_awkward_size_is_drawn() -> None:
    x = torch.ones(1, 2, 22, 27)
    physics = MRI(img_size=(22, 27), noise_model=GaussianNoise(0.1))
    states: list[DGECState] = []
    DGEC(max_iter=2, callback=states.append)(physics(x), physics)
    figure = plot_deviations(x, states)
    assert sum(len(axes.lines) for axes in figure.axes) == 2 * 13
    figure.savefig(io.BytesIO(), dpi=20)
    assert len(plot_qq(x, states[-1]).axes) == 13


def test_bad_input_is_named() -> None:
    x = torch.ones(1, 2, 8, 8)
    for call, message in (
        (lambda: plot_recoveries(x, {}), "at least one"),
        (lambda: plot_recoveries(x, {"a": x[..., :4]}), "'a' has size"),
        (lambda: plot_recoveries(x, {"a": x * torch.nan}), "finite"),
        (lambda: plot_recoveries(x, {"a": x}, index=1), "1 image"),
        (lambda: plot_deviations(x, []), "callback"),
        (lambda: plot_qq(x, known_state()), "truth has shape"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
