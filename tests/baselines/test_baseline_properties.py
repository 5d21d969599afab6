"""Each comparison system against an answer from its own theory."""

from __future__ import annotations

import numpy as np
import pytest
import pywt
import torch
from deepinv.physics import MRI, GaussianNoise, LinearPhysics, MultiCoilMRI
from torch import Tensor, nn

from deepinv_dgec import CorrCorr
from deepinv_dgec.baselines import (
    DAMP,
    DVDAMP,
    VDAMP,
    PnPPDS,
    WhitenedVAMP,
    estimate_density,
)
from deepinv_dgec.baselines.shrinkage import sure_threshold
from deepinv_dgec.physics import LineMaskGenerator, PointMaskGenerator, biot_savart_maps


class Wiener(nn.Module):
    """The posterior mean for independent Gaussian pixels of unit variance."""

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        return x / (1 + sigma.view(-1, 1, 1, 1) ** 2)


class Spy(nn.Module):
    """A backbone that records its input."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = CorrCorr().backbone
        self.seen: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        self.seen.append(x[0])
        return self.backbone(x)


def sparse_image(channels: int, size: int, share: float) -> tuple[Tensor, np.ndarray]:
    """An image whose Haar coefficients are independent and mostly zero, and these."""
    rng = np.random.default_rng(0)
    kept = rng.random((size, size)) < share
    coefficients = rng.standard_normal((channels, size, size)) * kept
    _, layout = pywt.coeffs_to_array(pywt.wavedec2(kept, "haar", level=4))
    planes = [
        pywt.waverec2(pywt.array_to_coeffs(c, layout, "wavedec2"), "haar")
        for c in coefficients
    ]
    return torch.tensor(np.stack(planes)).float()[None], coefficients


def test_amp_follows_state_evolution() -> None:
    x, coefficients = sparse_image(1, 64, 0.12)
    rng = np.random.default_rng(1)
    matrix = torch.from_numpy(rng.standard_normal((2048, 4096), dtype=np.float32))
    physics = LinearPhysics(
        lambda x, **_: x.flatten(1) @ matrix.T,
        lambda y, **_: (y @ matrix).view(-1, 1, 64, 64),
    )
    signal = np.tile(coefficients.ravel(), 20)
    error = np.mean(signal**2)
    for x_hat in DAMP(threshold=1.2, max_iter=6).iterates(physics(x), physics):
        deviation = (2 * error) ** 0.5
        noisy = signal + deviation * rng.standard_normal(signal.shape)
        error = np.mean((pywt.threshold(noisy, 1.2 * deviation) - signal) ** 2)
        assert float((x_hat - x).square().mean()) == pytest.approx(error, rel=0.2)


def test_pds_converges_to_the_ridge_solution() -> None:
    x, _ = sparse_image(2, 16, 1)
    mask = PointMaskGenerator((16, 16), 3).step(seed=0)["mask"]
    physics = MultiCoilMRI(mask, biot_savart_maps(2, (16, 16)))
    basis = torch.eye(x.numel()).view(-1, *x.shape[1:])
    normal = physics.A_adjoint(physics.A(basis)).flatten(1)
    y = physics(x)
    adjoint = physics.A_adjoint(y)
    # The denoiser is the prox of sigma^2 |x|^2 / 2, which the step size divides.
    ridge = (0.3 * adjoint.norm(dim=1).max()) ** 2 / 2
    expected = torch.linalg.solve(normal + ridge * torch.eye(512), adjoint.flatten())
    x_hat = PnPPDS(Wiener(), stepsize=2, level=0.3)(y, physics)
    assert (x_hat.flatten() - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("whitening", [0, 0.5])
def test_vamp_finds_the_posterior_mean_of_a_white_signal(whitening: float) -> None:
    x, _ = sparse_image(2, 64, 1)
    mask = torch.rand(64, 64, generator=torch.Generator().manual_seed(0)) < 0.5
    physics = MRI(mask.float(), noise_model=GaussianNoise(0.5, rng=torch.Generator()))
    y = physics(x)
    expected = physics.A_adjoint(y) / (1 + 0.5**2)
    x_hat = WhitenedVAMP(Wiener(), whitening=whitening, step=0.7)(y, physics)
    assert (x_hat - expected).norm() < 0.03 * expected.norm()


def test_dvdamp_tells_its_denoiser_the_true_variances() -> None:
    x = torch.zeros(1, 2, 96, 96)
    x[:, 0, 21:70, 30:83] = x[:, 1, 37:50, 11:61] = 1
    params = PointMaskGenerator((96, 96), 3).step(seed=0)
    physics = MRI(
        params["mask"], noise_model=GaussianNoise(0.03, rng=torch.Generator())
    )
    spy = Spy()
    DVDAMP(CorrCorr(spy), density=params["density"], max_iter=4)(physics(x), physics)
    noisy, draw = spy.seen[-1].chunk(2)
    true, told = (
        np.concatenate([np.std(level, (1, 2, 3)) for level in bands[1:]])
        for bands in (pywt.wavedec2(e, "haar", level=2) for e in (noisy - x[0], draw))
    )
    np.testing.assert_allclose(told, true, rtol=0.2)


@pytest.mark.parametrize("variant", ["alpha", "S"])
def test_vdamp_recovers_a_sparse_image_exactly(variant: str) -> None:
    x, _ = sparse_image(2, 64, 0.03)
    mask = PointMaskGenerator((64, 64), 2, center_size=16).step(seed=0)["mask"]
    physics = MRI(mask)
    assert (VDAMP(variant, sigma=0)(physics(x), physics) - x).norm() < 0.01 * x.norm()


def test_sure_nearly_finds_the_oracle_threshold() -> None:
    clean = torch.complex(*torch.tensor(4 * sparse_image(2, 128, 0.1)[1]))
    generator = torch.Generator().manual_seed(0)
    r = clean + torch.randn(clean.shape, dtype=clean.dtype, generator=generator)

    def risk(threshold: float) -> float:
        return np.mean(abs(pywt.threshold(r.numpy(), threshold) - clean.numpy()) ** 2)

    oracle = min(map(risk, np.linspace(0.1, 3, 30)))
    assert risk(float(sure_threshold(r, torch.tensor(1.0)))) < 1.02 * oracle


@pytest.mark.parametrize(
    ("generator", "size", "tolerance"),
    [(PointMaskGenerator, (128, 96), 0.02), (LineMaskGenerator, (8, 1024), 0.06)],
)
def test_density_is_estimated_from_the_mask(
    generator: type, size: tuple[int, int], tolerance: float
) -> None:
    params = generator(size, 4).step(seed=0)
    density = estimate_density(params["mask"])
    assert (density - params["density"]).abs().mean() < tolerance
    assert (density[params["mask"] > 0] > 0).all()
