"""A batch of measurements as a solver sees it, and the one place that maps a physics to its operator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain

import torch
from deepinv.physics import (
    MRI,
    LinearPhysics,
    MultiCoilMRI,
    NonCartesianMRI,
    SequentialMRI,
)
from torch import Tensor

from deepinv_dgec.physics import cartesian, dynamic, generic, temporal, toeplitz
from deepinv_dgec.physics.equations import Equations, Measurements, Samples
from deepinv_dgec.physics.multiset import MultiSetMRI
from deepinv_dgec.physics.noise_estimation import estimate_sigma
from deepinv_dgec.physics.noise_model import NoiseModel
from deepinv_dgec.physics.subbands import Subbands
from deepinv_dgec.physics.trajectory_mri import TrajectoryMRI
from deepinv_dgec.physics.units import Units
from deepinv_dgec.tensors import peak, random_phases
from deepinv_dgec.wavelets import WaveletTransform

#: Most pixels in one image.
MAX_PIXELS = 4096**2
#: An unusual seed, so that no draw equals the noise that a user simulated.
SEED = 0x5EED_D6EC

_CARTESIAN = MRI, MultiCoilMRI, MultiSetMRI
NON_CARTESIAN = NonCartesianMRI, TrajectoryMRI
#: The physics that have an operator of their own. A subclass may have changed ``A``, so it is probed like any other.
OPERATORS = dict.fromkeys(_CARTESIAN, cartesian.measure) | dict.fromkeys(
    NON_CARTESIAN, toeplitz.measure
)


@dataclass(frozen=True)
class Problem:
    """
    All that stays fixed while a batch is solved. :meth:`deepinv_dgec.WaveletMRI.encode` builds it.

    Images here are complex ``[...,B,S,H,W]``: ``S`` sets, zero outside the support, in the solver's units. A series
    has a set for each temporal component of each set of maps.
    """

    #: The normal equations, for noise of the stated level.
    equations: Equations
    #: The stated noise.
    noise: NoiseModel
    #: The wavelet subbands, and the support.
    subbands: Subbands
    #: The way to and from the user's images.
    units: Units
    #: The samples, where their residual can correct the noise model.
    samples: Samples | None
    #: Coefficients of unit modulus, ``[1 or B,S,H,W]``, with which each stage is probed.
    linear_probe: Tensor
    denoiser_probe: Tensor

    @property
    def basis(self) -> temporal.Basis | None:
        """For a series, the map from its components to its frames."""
        normal = self.equations.normal
        return normal.basis if isinstance(normal, temporal.TemporalOperator) else None

    def in_basis(self, basis: temporal.Basis) -> Problem:
        """A series' problem in another basis."""
        samples = self.samples
        if isinstance(samples, temporal.TemporalSamples):
            samples = replace(samples, basis=basis)
        equations = temporal.in_basis(self.equations, basis)
        return replace(self, equations=equations, samples=samples)

    def to_user(self, x: Tensor) -> Tensor:
        """The user's images: ``[B,C,H,W]``, or ``[B,C,T,H,W]`` for a series."""
        if self.basis is None:
            return self.units.to_user(x)
        frames = self.basis.frames(x).unbind(1)
        return torch.stack([self.units.to_user(frame) for frame in frames], 2)

    def from_user(self, x: Tensor) -> Tensor:
        """Invert :meth:`to_user`."""
        if self.basis is None:
            return self.units.from_user(x)
        frames = [self.units.from_user(frame) for frame in x.unbind(2)]
        return self.basis.components(torch.stack(frames, 1))


def pose(
    y: Tensor,
    physics: LinearPhysics,
    transform: WaveletTransform,
    sigma: float | Tensor | None,
    precision: torch.dtype = torch.float32,
    seed: int = SEED,
) -> Problem:
    """Check the data, and build its problem. Without ``sigma`` the noise level is estimated."""
    _check(y, physics)
    generator = torch.Generator(y.device).manual_seed(seed)
    found = _measure(y, physics, sigma, generator, precision)
    real = found.units.real
    subbands = Subbands.of(transform, found.equations.adjoint, found.support, real)
    # The probes have a stream of their own, so that they do not depend on the number of coils.
    generator.manual_seed(seed + 1)
    probes = [random_phases(subbands.occupancy[:1], generator, real) for _ in range(2)]
    noise = NoiseModel.stated(found)
    return Problem(
        found.equations, noise, subbands, found.units, found.samples, *probes
    )


def _measure(
    y: Tensor,
    physics: LinearPhysics,
    sigma: float | Tensor | None,
    generator: torch.Generator,
    precision: torch.dtype,
) -> Measurements:
    if dynamic.is_series(physics):
        # Each frame draws noise of its own.
        frames = dynamic.split(y, physics)
        return temporal.join(
            [_measure(*frame, sigma, generator, precision) for frame in frames]
        )
    if type(physics) is SequentialMRI:
        y, physics = dynamic.merge_shots(y, physics)
    if sigma is None and type(physics) not in OPERATORS and _on_grid(y, physics):
        kspace, mask, _ = cartesian.unpack(y, physics)
        sigma = estimate_sigma(kspace, mask != 0)
    measure = OPERATORS.get(type(physics), generic.measure)
    return measure(y, physics, sigma, generator, precision)


def is_cartesian(physics: LinearPhysics) -> bool:
    """Whether a physics is Cartesian MRI. deepinv's non-Cartesian MRI inherits from its Cartesian one."""
    return isinstance(physics, _CARTESIAN) and not isinstance(physics, NON_CARTESIAN)


def image_size(physics: LinearPhysics) -> tuple[int, ...] | None:
    """The size of an MRI physics' images."""
    if isinstance(physics, NON_CARTESIAN):
        return tuple(physics.img_size[-2:])
    if is_cartesian(physics) or dynamic.is_series(physics):
        return tuple(getattr(physics, "coil_maps", physics.mask).shape[-2:])
    return None


def _on_grid(y: Tensor, physics: LinearPhysics) -> bool:
    """Whether ``y`` is laid out as for the stock physics. A subclass may add an axis of time."""
    return (
        is_cartesian(physics)
        and y.ndim == 4 + hasattr(physics, "coil_maps")
        and y.shape[-2:] == physics.mask.shape[-2:]
    )


def check_batch(y: Tensor) -> None:
    """Refuse what is not a batch of measurements."""
    if not isinstance(y, Tensor) or y.ndim < 2 or not y.numel():
        got = list(y.shape) if isinstance(y, Tensor) else type(y).__name__
        raise ValueError(f"y must be a tensor that holds a batch, got {got}.")


def _check(y: Tensor, physics: LinearPhysics) -> None:
    """Refuse measurements that no physics could have produced."""
    check_batch(y)
    if y.ndim > 3 and y.shape[-2] * y.shape[-1] > MAX_PIXELS:
        raise ValueError(
            f"y is {y.shape[-2]} by {y.shape[-1]}, above the limit of {MAX_PIXELS} points."
        )
    for tensor in chain(physics.buffers(), physics.parameters()):
        if tensor.ndim > 1 and tensor.device != y.device:
            raise ValueError(
                f"y is on {y.device}, but the physics is on {tensor.device}."
            )
    if not peak(y).isfinite().all():
        raise ValueError(
            "y holds NaN or infinite samples. Remove them from the mask and set them to zero."
        )
