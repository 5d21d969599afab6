r"""Coil maps and a small image, estimated together from the centre of k-space.

The method is regularised Gauss-Newton, as in NLINV (Uecker et al., Magn. Reson. Med. 60, 2008), so no part of
k-space need be fully sampled. It minimises

.. math:: \|\sqrt{w} (y - F(s \rho))\|^2 / \tau + \|\rho\|_\Lambda^2 + \sum_j |a_j|^2 / p_j

over the image :math:`\rho` and the maps :math:`s = \sum_j a_j \phi_j`, while :math:`\tau` falls towards the noise.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from deepinv_dgec.optim.cg import conjugate_gradient
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.smooth_fields import GRID, unit, unwind
from deepinv_dgec.physics.toeplitz import convolve
from deepinv_dgec.scan.grids import resample
from deepinv_dgec.tensors import box_mean, power
from deepinv_dgec.wording import option

#: The radius of the samples that are used, and the image's side. Maps widen its spectrum, so it has room to spare.
RADIUS, _SIDE = 16, 56
#: Cosines along each axis. They span more than the field of view, so that maps need not level off at its edge.
_TERMS, _SPAN = 16, 1.4
#: The floor of tau above the noise, for an image near 1.
_FLOOR = 1e-4
#: Below this coverage of the centre, the coils must unfold the image that their own maps are found from.
_DENSE = 0.65
#: Below this coverage, or this coverage times the coils, that often fails.
_SPARSE, _SPARSE_PER_COIL = 0.33, 1.1
#: An alias of this share of a pixel's own strength cannot be told from it.
_ALIKE = 0.85


@dataclass(frozen=True)
class _Schedule:
    newton_steps: int
    cg_steps: int
    #: The first value of tau, and its factor per step.
    first: float
    fall: float
    #: The weight of the image's prior, and the power with which the cost of a term grows.
    image_prior: float
    stiffness: float


_QUICK = _Schedule(6, 8, 0.1, 0.25, 0.02, 4)
#: Stiffer maps cannot take up the aliases while the image slowly loses them.
_THOROUGH = _Schedule(12, 20, 0.05, 0.55, 0.004, 6.5)


def _cosines(positions: Tensor) -> Tensor:
    """``[positions, terms]``, for positions in fields of view from the centre."""
    return torch.cos(
        math.pi
        * (positions[:, None] / _SPAN + 0.5)
        * torch.arange(_TERMS).to(positions)
    )


def _filter(x: Tensor, spectrum: Tensor) -> Tensor:
    return torch.fft.ifft2(torch.fft.fft2(x) * spectrum)


class _Problem:
    """The centre of k-space, in units in which its image is near 1."""

    def __init__(
        self, samples: Tensor, centre: Trajectory, schedule: _Schedule
    ) -> None:
        self.schedule = schedule
        radii = centre.points.norm(dim=-1)
        # Half a pixel's shift makes the grid reach equally far to both edges.
        self.centre, self.samples = (
            centre,
            samples * torch.exp(1j * math.pi * centre.points.sum(-1) / _SIDE),
        )
        samples = self.samples / centre.density
        gridded = centre.adjoint(samples)
        energy = power(gridded).sum(0)
        self.scale = float((energy.square().sum() / energy.sum()).sqrt())
        self.gridded = gridded / self.scale
        self.blurred = (
            centre.adjoint(samples * torch.exp(-((radii / 4) ** 2))) / self.scale
        )
        kernel = centre.kernel(1 / centre.density)
        self.kernel = kernel.mT.contiguous() + 0j
        smooth = box_mean(torch.fft.fftshift(kernel)[None], 5)[0]
        self.seen = torch.fft.ifftshift(smooth)[::2, ::2].clamp_min(0)

        frequencies = torch.fft.fftfreq(_SIDE, 1 / _SIDE).to(radii)
        self.image_cost = schedule.image_prior * (
            1 + (frequencies[:, None] ** 2 + frequencies**2) / 9
        )
        orders = torch.arange(_TERMS).to(radii)
        self.term_cost = (
            1 + (orders[:, None] ** 2 + orders**2) / 12
        ).flatten() ** schedule.stiffness
        self.basis = _cosines((torch.arange(_SIDE).to(radii) + 0.5) / _SIDE - 0.5) + 0j

    def maps(self, terms: Tensor) -> Tensor:
        return self.basis @ terms.view(-1, _TERMS, _TERMS) @ self.basis.T

    def terms(self, maps: Tensor) -> Tensor:
        """The adjoint of :meth:`maps`."""
        return (self.basis.T @ maps @ self.basis).flatten(1)

    def term_covariance(self, intensity: Tensor, tau: float) -> Tensor:
        """The inverse of the terms' normal matrix, if an image of this intensity were fully sampled."""
        line = self.basis.real
        pairs = (line[:, :, None] * line[:, None]).flatten(1).double()
        moments = (
            (pairs.T @ intensity.double() @ pairs).view((_TERMS,) * 4).transpose(1, 2)
        )
        normal = moments.reshape(_TERMS**2, -1) + (tau * self.term_cost).diag()
        return torch.cholesky_inverse(torch.linalg.cholesky(normal)).to(self.basis)

    def level(self, coils: Tensor) -> float:
        """The noise level that would explain what some coil images leave of the outer samples, or 0 without any."""
        residual = outer_samples(
            self.samples - self.scale * self.centre.forward(coils), self.centre
        )
        # The image absorbs one sample in each cell, and more where the coils unfold it.
        freedom = residual.numel() - min(residual.numel() / 2, 3.2 * RADIUS**2)
        return math.sqrt(float(power(residual).sum()) / freedom / 2) if freedom else 0.0

    def start(self) -> tuple[Tensor, Tensor]:
        """The image and terms of the blurred coil images. Maps whose phase had a pole would leave a hole in the image."""
        field = unwind(unit(resample(self.blurred, (GRID, GRID)).movedim(0, -1)))
        intensity = power(self.blurred).sum(0)
        guess = resample(field.movedim(-1, 0), intensity.shape)
        terms = self.terms(guess * intensity) @ self.term_covariance(
            intensity, self.schedule.first
        )
        maps = self.maps(terms)
        return (maps.conj() * self.blurred).sum(0) / (power(maps).sum(0) + 0.05), terms

    def step(self, image: Tensor, terms: Tensor, tau: float) -> tuple[Tensor, Tensor]:
        """One Gauss-Newton step."""
        maps = self.maps(terms)
        maps_h, image_h = maps.conj_physical(), image.conj_physical()
        covariance = self.term_covariance(power(image), tau)
        shading = (power(maps).sum(0) + 0.05).rsqrt()
        sharpening = 1 / (self.seen + tau * self.image_cost + 0.1)

        def join(pixels: Tensor, coefficients: Tensor) -> Tensor:
            return torch.cat([pixels.flatten(), coefficients.flatten()])[None, None]

        def split(both: Tensor) -> tuple[Tensor, Tensor]:
            pixels, coefficients = both.flatten().split([image.numel(), terms.numel()])
            return pixels.view_as(image), coefficients.view_as(terms)

        def gradient(misfit: Tensor, pixels: Tensor, coefficients: Tensor) -> Tensor:
            return join(
                (maps_h * misfit).sum(0) + _filter(pixels, tau * self.image_cost),
                self.terms(image_h * misfit) + tau * self.term_cost * coefficients,
            )

        def normal(both: Tensor) -> Tensor:
            pixels, coefficients = split(both)
            coils = maps * pixels + image * self.maps(coefficients)
            return gradient(convolve(coils, self.kernel), pixels, coefficients)

        def precondition(both: Tensor) -> Tensor:
            pixels, coefficients = split(both)
            return join(
                shading * _filter(shading * pixels, sharpening),
                coefficients @ covariance,
            )

        slope = gradient(
            self.gridded - convolve(maps * image, self.kernel), -image, -terms
        )
        change = conjugate_gradient(
            normal, slope, torch.zeros_like(slope), precondition, self.schedule.cg_steps
        )
        image, terms = split(join(image, terms) + change)
        # The priors would trade the maps' size for the image's.
        size = (power(self.maps(terms) * image).sum() / power(image).sum()).sqrt()
        return image * size, terms / size


def central_samples(
    kspace: Tensor, trajectory: Trajectory
) -> tuple[Trajectory, Tensor]:
    """The points that maps are fitted to, as one shot, and their samples ``[N,1,M]``."""
    inside = trajectory.mask & (trajectory.points.abs() < RADIUS).all(-1)
    return Trajectory(
        trajectory.points[inside][None], inside[inside][None], (_SIDE, _SIDE)
    ), kspace[:, None, inside]


def outer_samples(samples: Tensor, centre: Trajectory) -> Tensor:
    """Those of :func:`central_samples` on which the fit is judged."""
    return samples[:, centre.points.norm(dim=-1) > RADIUS / 2]


def require_unfoldable(centre: Trajectory) -> None:
    """Refuse a lattice of points. It sees a pixel and its alias alike, and so does a fit that swaps their maps."""
    near = Trajectory(
        centre.points, centre.points.norm(dim=-1) < RADIUS / 2, centre.size
    )
    spread = near.adjoint(near.weights + 0j).abs()
    rows, columns = (
        (torch.arange(n, device=spread.device) - n // 2).abs() > n / 6
        for n in centre.size
    )
    if spread[rows[:, None] | columns].max() > _ALIKE * spread.max():
        raise ValueError(
            "The trajectory skips lines evenly, even at the centre of k-space, so the coil maps cannot be told from "
            f"their aliases. Pass {option('coil_maps')}, or add calibration lines."
        )


def doubt_about_maps(centre: Trajectory, coils: int) -> str | None:
    """Why the maps of :func:`joint_maps` may be wrong in a way that no error map shows, if so."""
    if centre.coverage_within(RADIUS / 2) < max(_SPARSE, _SPARSE_PER_COIL / coils):
        return "the centre of k-space is too sparse to be sure of the coil maps"
    return None


def joint_maps(
    samples: Tensor, centre: Trajectory, sigma: float, size: tuple[int, ...]
) -> tuple[Tensor, float]:
    """
    Fit the result of :func:`central_samples`, which peaks near 1 and has white noise of level ``sigma``.

    :return: maps ``[N,GRID,GRID]`` of unit norm and smooth phase, from edge to edge of an image of ``size``, and the
        noise level that would explain what they leave.
    """
    schedule = _QUICK if centre.coverage_within(RADIUS / 2) > _DENSE else _THOROUGH
    problem = _Problem(samples, centre, schedule)
    image, terms = problem.start()
    floor = 2 * (sigma / problem.scale) ** 2 + _FLOOR
    for step in range(schedule.newton_steps):
        image, terms = problem.step(
            image, terms, max(schedule.first * schedule.fall**step, floor)
        )
    rows, columns = (
        _cosines(torch.linspace(-(n // 2), (n - 1) // 2, GRID) / n).to(terms)
        for n in size
    )
    field = rows @ terms.view(-1, _TERMS, _TERMS) @ columns.T
    field = unwind(unit(field.movedim(0, -1)))
    mean = field.sum((0, 1))
    field = field * mean[mean.abs().argmax()].sgn().conj()
    return field.movedim(-1, 0), problem.level(problem.maps(terms) * image)
