"""The normal equations of non-Cartesian MRI, which are a convolution: no NUFFT runs inside the iteration."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from deepinv.physics import LinearPhysics, NonCartesianMRI
from torch import Tensor

from deepinv_dgec.physics.cartesian import Coils, normalise_maps
from deepinv_dgec.physics.centre import Centre
from deepinv_dgec.physics.disagreement import (
    disagreement,
    doubt_about,
    require_agreement,
)
from deepinv_dgec.physics.equations import Equations, Measurements, NormalOperator
from deepinv_dgec.physics.noise_model import as_sigma
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.readout_noise import readout_covariance, residual_level
from deepinv_dgec.physics.trajectory_mri import TrajectoryMRI
from deepinv_dgec.physics.units import Units
from deepinv_dgec.physics.whitening import noise_level
from deepinv_dgec.tensors import peak, per_image, power, to_complex

#: The least coverage of the centre, times the coils, and the least share of that coverage in any direction.
_SPARSE, _BLIND = 0.5, 0.25


def convolve(images: Tensor, kernel: Tensor) -> Tensor:
    """Filter zero-padded images by a spectrum that is stored transposed. Rows of zeros are not transformed."""
    height, width = images.shape[-2:]
    hybrid = torch.fft.fft(images, kernel.shape[-2]).mT
    hybrid = torch.fft.ifft(torch.fft.fft(hybrid, kernel.shape[-1]).mul_(kernel))
    return torch.fft.ifft(hybrid[..., :height].mT)[..., :width]


@dataclass(frozen=True)
class ToeplitzOperator(NormalOperator):
    r""":math:`\sum_n S_n^H F^H \operatorname{Diag}(w) F S_n`, for a transform :math:`F` to any points."""

    #: ``[B,1,2W,2H]``: the transposed :meth:`Trajectory.kernel` of the weights :math:`w`.
    kernel: Tensor
    coils: Coils
    #: ``[B]``: the :func:`disagreement` of each image's shots, or 0 where it was not measured.
    shares: Tensor

    @classmethod
    def of(cls, kernel: Tensor, coils: Coils, shares: Tensor) -> ToeplitzOperator:
        """The operator of real kernels ``[B,1,2H,2W]``."""
        spread = power(torch.fft.fft2(coils.maps, kernel.shape[-2:])).sum(2)
        spread = spread / spread.sum((-2, -1), keepdim=True).clamp_min(1e-20)
        blurred = torch.fft.rfft2(kernel) * torch.fft.rfft2(spread).conj()
        spectrum = torch.fft.irfft2(blurred, kernel.shape[-2:])[..., ::2, ::2]
        return cls(spectrum.clamp_min(0), kernel.mT.contiguous() + 0j, coils, shares)

    def effort(self) -> Tensor:
        return self.spectrum.new_full((len(self.spectrum),), 2 / 3)

    def caution(self) -> float:
        # Without it, 600 random scans of the training images read half a decibel low in the median.
        return 1.15

    def doubts(self) -> list[str | None]:
        """Doubt the images whose coarse structure is a guess: the error model cannot tell a good one from a bad one."""
        seen = self.spectrum[:, 0]
        rows, columns = (
            torch.fft.fftfreq(n, 1 / n, device=seen.device) for n in seen.shape[1:]
        )
        place = torch.complex(*torch.broadcast_tensors(rows[:, None], columns))
        sparse = seen[:, place.abs() < 4].mean(1) * self.coils.maps.shape[2] < _SPARSE
        ring = (place.abs() > 3) & (place.abs() < 12)
        angles = torch.arange(24, device=seen.device)[:, None] * (math.pi / 12)
        sectors = ((place[ring].angle() - angles).cos() > math.cos(math.pi / 12)).to(
            seen
        )
        levels = seen[:, ring] @ sectors.T / sectors.sum(1).clamp_min(1)
        blind = levels.amin(1) < _BLIND * levels.mean(1)
        reasons = (
            "the centre of k-space is too sparse for so few coils, so aliases may pass for anatomy",
            "the trajectory leaves out a range of directions, so edges along them are a guess",
        )
        return [
            reasons[0] if a else reasons[1] if b else doubt_about(share)
            for a, b, share in zip(
                sparse.tolist(), blind.tolist(), self.shares.tolist(), strict=True
            )
        ]

    def __call__(self, x: Tensor) -> Tensor:
        total = None
        for first, images in self.coils.groups(x):
            # Padded, one coil is about all that a CPU's cache holds.
            for index, part in enumerate(
                images.split(1, -3) if x.is_cpu else [images], first
            ):
                total = self.coils.combine(convolve(part, self.kernel), index, total)
        assert total is not None
        return total


def unpack(
    y: Tensor, physics: LinearPhysics
) -> tuple[Tensor, list[Trajectory], Tensor, float]:
    """Check the shapes, and return k-space ``[B,N,shots,samples]``, the trajectories, the maps and the physics' gain."""
    name, gain = type(physics).__name__, 1.0
    if isinstance(physics, NonCartesianMRI):
        size, operator = tuple(physics.img_size[-2:]), physics.nufft_op
        # mri-nufft keeps its points in radians per pixel.
        points = torch.as_tensor(operator.samples) * torch.tensor(size) / (2 * math.pi)
        layout, shots = [len(points)], physics.samples.shape[:-1]
        gain = math.sqrt(math.prod(size)) / float(operator.norm_factor)
        gain /= float(physics.operator_norm) if physics.normalize else 1
        maps = physics.coil_maps.expand(-1, -1, *size)
        physics = TrajectoryMRI(points.view(-1, shots[-1], 2), maps)
    else:
        layout = list(physics.mask.shape[-2:])
    maps = physics.sets()
    if y.is_complex() or list(y.shape[1:]) != [2, maps.shape[2], *layout]:
        raise ValueError(
            f"This {name} takes real y of shape {['B', 2, maps.shape[2], *layout]}, got {y.dtype} {list(y.shape)}."
        )
    trajectories = physics.trajectories(len(y))
    if not all(k.mask.any() for k in trajectories):
        raise ValueError("The mask is empty: it samples no point of k-space.")
    kspace = to_complex(y.to(torch.promote_types(y.dtype, torch.float32)))
    return (
        kspace.reshape(len(y), -1, *physics.mask.shape[-2:]),
        trajectories,
        maps,
        gain,
    )


def _examine(kspace: Tensor, trajectory: Trajectory) -> tuple[float, float]:
    """The noise level and the shots' disagreement. Data of another trajectory are refused."""
    outer = noise_level(readout_covariance(kspace, trajectory))
    centre = Centre.of(kspace, trajectory)
    require_agreement(share := disagreement(centre, outer))
    return min(outer, residual_level(centre)), share


def measure(
    y: Tensor,
    physics: LinearPhysics,
    sigma: float | Tensor | None,
    generator: torch.Generator,
    precision: torch.dtype,
) -> Measurements:
    """Pose the data of a non-Cartesian physics, with each sample weighted against the density around it."""
    kspace, trajectories, maps, gain = unpack(y, physics)
    for trajectory in trajectories:
        trajectory.require_centre()
        trajectory.require_room()
    coils, norm, support = normalise_maps(maps, precision.to_complex())
    kernels = {
        id(k): k.kernel(k.weights.to(precision))
        for k in {id(k): k for k in trajectories}.values()
    }

    data_unit = peak(kspace)
    kspace = (kspace * per_image(1 / data_unit)).to(precision.to_complex())
    pairs = zip(trajectories, kspace, strict=True)
    adjoint = coils.combine(torch.stack([k.grid(samples) for k, samples in pairs]))
    image_unit = peak(adjoint)
    unit = data_unit * image_unit

    draw = torch.randn(
        kspace.shape[1:], dtype=torch.complex64, device=y.device, generator=generator
    ).to(kspace)
    noise = coils.combine(
        torch.stack(
            [k.adjoint(k.weights.to(precision).sqrt() * draw) for k in trajectories]
        )
    )
    repeats = unit.new_tensor([k.repeats for k in trajectories])
    shares = torch.zeros_like(repeats)
    # Data that come with a noise level were mostly simulated along this trajectory, or checked by `prepare`.
    if sigma is None:
        levels, shares = unit.new_tensor(
            list(map(_examine, kspace.detach(), trajectories))
        ).T
        sigma = data_unit * levels
    normal = ToeplitzOperator.of(
        torch.stack([kernels[id(k)] for k in trajectories])[:, None], coils, shares
    )
    sigma = (as_sigma(sigma, unit) / unit / repeats.sqrt()).to(precision)
    equations = Equations(normal, adjoint * per_image(1 / image_unit), noise)
    return Measurements(
        equations, Units((unit / (gain * norm)).to(precision)), sigma, support
    )
