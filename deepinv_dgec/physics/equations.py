"""What a solver needs of any measurement operator: its normal equations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from deepinv_dgec.physics.units import Units

# Coils spread the operator's eigenvalues around its diagonal. Without a floor, the preconditioner spends the few
# steps on frequencies that are hardly seen.
COIL_FLOOR = 0.25


@dataclass(frozen=True)
class NormalOperator(ABC):
    """:math:`A^H A` on complex images ``[...,B,S,H,W]``, scaled to a norm near one."""

    #: ``[B,S,H,W]``: its diagonal in the Fourier domain, zero frequency first.
    spectrum: Tensor

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """Return :math:`A^H A x`, as a new tensor."""

    @property
    def diagonal(self) -> bool:
        """Whether :attr:`spectrum` is nearly all of it, as for one coil."""
        return False

    def effort(self) -> Tensor:
        """``[B]``: how many steps a solve needs, relative to one for several coils and scattered samples."""
        return self.spectrum.new_full((len(self.spectrum),), 5 / 3)

    def doubts(self) -> list[str | None]:
        """For each image, why its error cannot be predicted with this operator, or ``None``."""
        reason = "the prediction is calibrated only for the stock MRI physics"
        return [reason] * len(self.spectrum)

    def caution(self) -> float:
        """The factor on a predicted squared error, for what an error model of single Cartesian images misses."""
        return 1.0

    def floor(self) -> Tensor | float:
        """What the preconditioner adds to :attr:`spectrum`, for all that lies off the diagonal."""
        return 0 if self.diagonal else COIL_FLOOR

    def preconditioner(self, prior: Tensor) -> Callable[[Tensor], Tensor]:
        """An approximate inverse of the sum of this operator and one with the Fourier diagonal ``prior``."""
        inverse = (self.spectrum + prior + self.floor()).reciprocal()
        inverse = inverse.to(inverse.dtype.to_complex())
        return lambda x: torch.fft.ifft2(torch.fft.fft2(x).mul_(inverse))


@dataclass(frozen=True)
class Equations:
    """The normal equations :math:`A^H A x = A^H y` of a batch."""

    normal: NormalOperator
    #: :math:`A^H y`.
    adjoint: Tensor
    #: :math:`A^H w`, for a fixed draw :math:`w` of unit variance that all images share.
    noise: Tensor


class Samples(Protocol):
    """Measurements in k-space, whose noise a solver can learn ring by ring."""

    def misfit(self, images: Tensor, variance: Tensor, factors: Tensor) -> Tensor:
        """
        Return ``[2,B,rings]``: the squared residual in each ring, of the data and of the noise draw.

        :param torch.Tensor images: ``[2,B,S,H,W]``, one estimate from each.
        :param torch.Tensor variance: ``[B]``, the stated noise variance.
        :param torch.Tensor factors: ``[B,rings]``, the factors on it that the estimates assumed.
        """

    def counts(self) -> Tensor:
        """The number of samples in each ring, ``[B,rings]``."""

    def weighted(self, factors: Tensor) -> Equations:
        """The equations if the noise variance of each ring is ``factors`` times the stated one."""


@dataclass(frozen=True)
class Measurements:
    """What each kind of physics makes of its data."""

    equations: Equations
    units: Units
    #: ``[B]``: the noise level per real channel, in the units of the equations.
    sigma: Tensor
    #: Boolean ``[B,S,H,W]``: the pixels that are seen, or ``None`` if all are.
    support: Tensor | None = None
    #: The samples themselves, where their residual can reveal the noise.
    samples: Samples | None = None
