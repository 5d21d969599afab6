"""The normal equations of a series, in terms of its temporal components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepinv_dgec.physics.equations import (
    COIL_FLOOR,
    Equations,
    Measurements,
    NormalOperator,
    Samples,
)
from deepinv_dgec.physics.units import Units
from deepinv_dgec.tensors import peak, per_image, power

#: The masks couple the components, which the preconditioner ignores. So a solve takes more steps than that of a
#: frame, and many more with lines or with one coil. Inverting the coupling at each frequency gains nothing.
EFFORT, HARD_EFFORT = 1.5, 4.0


@dataclass(frozen=True)
class Basis:
    r"""
    The unitary map :math:`x_t = \phi_t \sum_j U_{tj} c_j` from components to frames.

    Components are ``[...,B,T*S,H,W]``, so that a solver treats them as sets. Frames are ``[...,B,T,S,H,W]``.
    """

    #: :math:`U`, complex ``[B,T,T]``.
    matrix: Tensor
    #: :math:`\phi`, ``[B,T,1,H,W]`` of unit modulus, or ``None`` for ones.
    phase: Tensor | None = None

    @classmethod
    def identity(cls, frames: Tensor) -> Basis:
        """The basis whose components are the frames."""
        batch, length = frames.shape[:2]
        return cls(torch.eye(length).to(frames).repeat(batch, 1, 1))

    def frames(self, components: Tensor) -> Tensor:
        """The frames of some components."""
        frames = mix(self.matrix, components).unflatten(-3, (self.length, -1))
        return frames if self.phase is None else frames * self.phase

    def components(self, frames: Tensor) -> Tensor:
        """Invert :meth:`frames`."""
        frames = frames if self.phase is None else frames * self.phase.conj()
        return mix(self.matrix.mH, frames.flatten(-4, -3))

    def spread(self, variances: Tensor) -> Tensor:
        """Turn the variances of independent components into those of frames."""
        return mix(power(self.matrix), variances).unflatten(-3, (self.length, -1))

    @property
    def length(self) -> int:
        """The number of frames."""
        return self.matrix.shape[-1]


def mix(matrix: Tensor, x: Tensor) -> Tensor:
    """Apply ``[B,T,T]`` to ``[...,B,T*S,H,W]``."""
    return (matrix @ x.reshape(*x.shape[:-3], matrix.shape[-1], -1)).view(x.shape)


@dataclass(frozen=True)
class TemporalOperator(NormalOperator):
    """Each frame's own operator, between a basis and its inverse."""

    frames: tuple[NormalOperator, ...]
    basis: Basis

    @classmethod
    def of(cls, frames: Sequence[NormalOperator], basis: Basis) -> TemporalOperator:
        """Compose the frames' operators with a basis."""
        spectra = torch.stack([frame.spectrum for frame in frames], 1)
        if basis.phase is not None:
            # A phase spreads each frequency over its neighbours, as coil maps do.
            spread = power(torch.fft.fft2(basis.phase, norm="forward"))
            blurred = torch.fft.rfft2(spectra) * torch.fft.rfft2(spread).conj()
            spectra = torch.fft.irfft2(blurred, spectra.shape[-2:]).clamp_min(0)
        spectrum = mix(power(basis.matrix).mT, spectra.flatten(1, 2))
        return cls(spectrum, tuple(frames), basis)

    def __call__(self, x: Tensor) -> Tensor:
        pairs = zip(self.frames, self.basis.frames(x).unbind(-4), strict=True)
        return self.basis.components(torch.stack([f(image) for f, image in pairs], -4))

    @property
    def diagonal(self) -> bool:
        return self.frames[0].diagonal

    def effort(self) -> Tensor:
        own = torch.stack([frame.effort() for frame in self.frames]).amax(0)
        hard = (own > 1) | self.diagonal
        return torch.where(hard, HARD_EFFORT, EFFORT * own)

    def caution(self) -> float:
        # What the weak components hold looks like noise, and is missed.
        return 1.35 * self.frames[0].caution()

    def floor(self) -> Tensor | float:
        """With one coil, components couple only through the phase, and where the masks differ."""
        if self.basis.phase is not None or not self.diagonal:
            return COIL_FLOOR
        spectra = torch.cat([frame.spectrum for frame in self.frames], 1).detach()
        return spectra.std(1, correction=0, keepdim=True) / 2

    def doubts(self) -> list[str | None]:
        """Doubt the series with most frames in doubt. A random mask that happens to be regular is helped by the others."""
        reasons = zip(*(frame.doubts() for frame in self.frames), strict=True)
        return [
            next(filter(None, each)) if 2 * each.count(None) <= len(each) else None
            for each in reasons
        ]


def compose(frames: Sequence[Equations], basis: Basis) -> Equations:
    """The equations of the components, from those of the frames."""
    return Equations(
        TemporalOperator.of([frame.normal for frame in frames], basis),
        basis.components(torch.stack([frame.adjoint for frame in frames], 1)),
        basis.components(torch.stack([frame.noise for frame in frames], 1)),
    )


def in_basis(equations: Equations, basis: Basis) -> Equations:
    """A series' equations in another basis."""
    normal = equations.normal
    assert isinstance(normal, TemporalOperator)
    return Equations(
        TemporalOperator.of(normal.frames, basis),
        basis.components(normal.basis.frames(equations.adjoint)),
        basis.components(normal.basis.frames(equations.noise)),
    )


@dataclass(frozen=True)
class TemporalSamples:
    """The :class:`~deepinv_dgec.physics.equations.Samples` of all frames, which share one noise model."""

    frames: tuple[Samples, ...]
    #: ``[B,T]``: each frame's own unit, in that of the series.
    units: Tensor
    basis: Basis

    def misfit(self, images: Tensor, variance: Tensor, factors: Tensor) -> Tensor:
        each = self.frames, self.basis.frames(images).unbind(-4), self.units.T
        misfits = [
            frame.misfit(image / per_image(unit), variance / unit.square(), factors)
            for frame, image, unit in zip(*each, strict=True)
        ]
        return torch.stack(misfits).sum(0)

    def counts(self) -> Tensor:
        return torch.stack([frame.counts() for frame in self.frames]).sum(0)

    def weighted(self, factors: Tensor) -> Equations:
        frames = [frame.weighted(factors) for frame in self.frames]
        return compose(_rescaled(frames, self.units), self.basis)


def _rescaled(frames: Sequence[Equations], units: Tensor) -> list[Equations]:
    return [
        replace(frame, adjoint=frame.adjoint * per_image(unit))
        for frame, unit in zip(frames, units.T, strict=True)
    ]


def join(frames: Sequence[Measurements]) -> Measurements:
    """The measurements of a series whose frames have the same coils. Its first components are the frames."""
    scales = torch.stack([frame.units.scale for frame in frames], 1)
    # The unit of a blank frame is arbitrary.
    lit = torch.stack([f.equations.adjoint.flatten(1).any(1) for f in frames], 1)
    scale = peak(scales * lit)
    own = scales / scale[:, None]
    sigma = (torch.stack([frame.sigma for frame in frames], 1) * own).mean(1)
    units = torch.where(lit, own, 1)
    first = frames[0]
    basis = Basis.identity(first.equations.adjoint.new_empty(scales.shape))
    equations = compose(_rescaled([f.equations for f in frames], units), basis)
    each = tuple(frame.samples for frame in frames if frame.samples is not None)
    return Measurements(
        equations,
        Units(scale),
        sigma,
        None if first.support is None else first.support.repeat(1, len(frames), 1, 1),
        TemporalSamples(each, units, basis) if len(each) == len(frames) else None,
    )
