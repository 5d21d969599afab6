"""Small simulated scans with known answers."""

from dataclasses import dataclass

import pytest
import torch
from deepinv.optim.linear import conjugate_gradient

from deepinv_dgec.physics import biot_savart_maps
from deepinv_dgec.tensors import fft2c


@dataclass
class Phantom:
    """A head-like image, and its noisy, fully sampled k-space."""

    height: int = 64
    width: int = 64
    coils: int = 6
    sigma: float = 0.003
    radius: float = 0.8

    def __post_init__(self):
        y, x = (
            torch.linspace(-1, 1, self.height)[:, None],
            torch.linspace(-1, 1, self.width),
        )

        def disc(row, column, radius):
            return torch.sigmoid((radius - torch.hypot(y - row, x - column)) * 60)

        self.interior = disc(0, 0, 0.5) > 0.5
        magnitude = disc(0, 0, self.radius) - 0.4 * disc(0, 0, self.radius - 0.12)
        magnitude += 0.3 * disc(0.25, 0.2, 0.15) - 0.4 * disc(-0.2, -0.25, 0.22)
        self.image = magnitude * torch.exp(1j * (0.6 * x + 0.4 * y * y))
        self.maps = biot_savart_maps(self.coils, self.image.shape)[0]
        rng = torch.Generator().manual_seed(0)
        self.noise = torch.view_as_complex(
            torch.randn(*self.maps.shape, 2, generator=rng)
        )
        self.kspace = self.measure(self.image)

    def measure(self, image):
        return fft2c(self.maps * image) + self.sigma * self.noise

    def lines(self, step=2, centre=16):
        """Every ``step``-th column, and exactly ``centre`` adjacent ones around DC."""
        offset = torch.arange(self.width) - self.width // 2 + centre // 2
        after = (offset > centre) & ((offset - centre + 1) % step == 0)
        return (
            ((offset < 0) & (offset % step == 0))
            | ((offset >= 0) & (offset < centre))
            | after
        )

    def error(self, image, truth=None):
        """Relative rms error of the magnitude."""
        truth = self.image if truth is None else truth
        return float((image.abs() - truth.abs()).norm() / truth.norm())


@pytest.fixture
def phantom():
    return Phantom


@pytest.fixture
def sense():
    """Plain regularised least squares: quick, and hides no fault of the preparation."""

    def model(y, physics):
        def normal(x):
            return physics.A_adjoint_A(x) + 1e-3 * x

        return conjugate_gradient(normal, physics.A_adjoint(y), max_iter=25, tol=1e-6)

    return model
