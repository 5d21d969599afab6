"""The centre of a non-Cartesian k-space, where the shots cross and must agree with one small image per coil."""

from __future__ import annotations

import math
from functools import cached_property

import torch
from torch import Tensor

from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.tensors import power

#: The radius of the samples that are compared, and about the most that are taken.
RADIUS, _SAMPLES = 4.5, 4000
#: The images' side in pixels. They span this many fields of view, since anatomy may reach past one.
_SIDE, _SPAN = 16, 1.2
_RIDGE = 1e-9


class Centre:
    """
    Central samples ``[N,M]`` at some points ``[M,2]``, and their least-squares fit, in double precision.

    ``shots`` and ``places`` say from which shot each comes, and from where in it.
    """

    def __init__(
        self, samples: Tensor, points: Tensor, shots: Tensor, places: Tensor
    ) -> None:
        self.samples, self.points, self.shots, self.places = (
            samples,
            points,
            shots,
            places,
        )
        pixels = torch.arange(_SIDE, device=points.device)
        step = -2j * math.pi * _SPAN / _SIDE
        self._phases = step * (pixels.double() - (_SIDE - 1) / 2)
        self._rows, self._columns = torch.exp(points.T[..., None] * self._phases)
        # The normal matrix depends only on the distance between two pixels.
        lags = torch.arange(1 - _SIDE, _SIDE, device=points.device).double()
        down, across = torch.exp(points.T[..., None] * (-step * lags))
        lag = pixels[:, None] - pixels + _SIDE - 1
        normal = (down.T @ across)[lag[:, None, :, None], lag[:, None]].reshape(
            _SIDE**2, -1
        )
        normal.diagonal().add_(_RIDGE * max(len(points), 1))
        self._factor = torch.linalg.cholesky(normal)

    @classmethod
    def of(cls, kspace: Tensor, trajectory: Trajectory) -> Centre:
        """The centre of ``[N,shots,samples]``. Of very many shots it takes a seeded choice."""
        central = trajectory.mask & (trajectory.points.norm(dim=-1) < RADIUS)
        turns = torch.randperm(
            len(central), generator=torch.Generator().manual_seed(0)
        ).to(central.device)
        central &= (turns * int(central.sum()) <= _SAMPLES * len(central))[:, None]
        shots, places = central.nonzero().T
        return cls(
            kspace[:, central].to(torch.complex128),
            trajectory.points[central].double(),
            shots,
            places,
        )

    def _measure(self, images: Tensor) -> Tensor:
        return ((self._rows @ images) * self._columns).sum(-1)

    def _invert(self, samples: Tensor) -> Tensor:
        projected = self._rows.mH @ (samples[..., None] * self._columns.conj())
        return torch.cholesky_solve(
            projected.reshape(-1, _SIDE**2).T, self._factor
        ).T.reshape(projected.shape)

    def leave(self, samples: Tensor) -> Tensor:
        """The part of any samples ``[...,M]`` that no image explains."""
        return samples - self._measure(self._invert(samples))

    @cached_property
    def residual(self) -> Tensor:
        """What the fit leaves of :attr:`samples`."""
        return self.leave(self.samples)

    @cached_property
    def unexplained(self) -> float:
        """The energy of :attr:`residual`."""
        return float(power(self.residual).sum())

    @cached_property
    def redundancy(self) -> Tensor:
        """``[M]``: about the share of each sample's noise that the fit leaves. It is 0 where no other sample checks it."""
        generator = torch.Generator().manual_seed(0)
        probes = torch.randn(
            8, len(self.points), dtype=torch.complex128, generator=generator
        )
        return power(self.leave(probes.sgn().to(self.samples))).mean(0)

    def slopes(self) -> Tensor:
        """``[2,N,M]``: the derivatives of the fitted samples along both axes of k-space."""
        images = self._invert(self.samples)
        return self._measure(
            torch.stack([self._phases[:, None] * images, self._phases * images])
        )
