"""Try coil maps on the centre of k-space, by fitting a small image through them.

Projecting the calibration block's own coil images would not do. They blur each edge of the
field of view into the opposite one, so that all anatomy that touches an edge seems to wrap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from deepinv_dgec.physics.smooth_fields import (
    GRID,
    polynomials,
    refine,
    small_waves,
    unit,
)
from deepinv_dgec.tensors import box_mean, power

#: Side of the centre of k-space that maps are tried on. It resolves a wrap 1% deep.
TRIAL_SIZE = 64

# Maps widen an image's spectrum, so the image has this many more points than the samples.
_MARGIN = 24
_FIT_STEPS, _CORRECTION_STEPS = 8, 16
# A correction is a polynomial of this degree along each axis, with terms of about this size.
_DEGREE, _TERM = 7, 0.01
# Besides the noise, a fitted image is wrong by this share of its mean power.
_IMAGE_ERROR = 1e-3
# The image converges more slowly than the maps, which must not run ahead and fit its error.
_RESTRAINT = 0.5


@dataclass(frozen=True)
class Fit:
    """Maps ``[S, N, h, w]``, the images ``[S, 1, h, w]`` behind them, and the samples they leave."""

    maps: Tensor
    images: Tensor
    residual: Tensor

    @property
    def unexplained(self) -> float:
        return float(power(self.residual).sum())


def _least_squares(
    forward: Callable[[Tensor], Tensor],
    adjoint: Callable[[Tensor], Tensor],
    residual: Tensor,
    steps: int,
) -> tuple[Tensor, Tensor]:
    """The solution and the residual after some steps of CGLS, which tracks the latter."""
    solution = direction = residual.new_zeros(())
    last = torch.ones_like(solution.real)
    for _ in range(steps):
        gradient = adjoint(residual)
        slope = power(gradient).sum() + 1e-30
        direction, last = gradient + slope / last * direction, slope
        change = forward(direction)
        length = slope / (power(change).sum() + 1e-30)
        solution, residual = solution + length * direction, residual - length * change
    return solution, residual


class Trial:
    """Samples ``[N, h, w]`` with white noise of level ``sigma``, from a k-space of some ``size``."""

    def __init__(
        self, samples: Tensor, mask: Tensor, sigma: float, size: tuple[int, int]
    ) -> None:
        self.energy = max(float(power(samples).sum()), 1e-30)
        #: The energy of one coil's noise, which is about what each set of maps absorbs.
        self.noise = 2 * sigma**2 * int(mask.sum())
        self._variance = 2 * sigma**2
        waves = []
        for axis, pixels in enumerate(size):
            count, used = mask.shape[axis], mask.any(1 - axis)
            points = min(count + _MARGIN, pixels)
            waves.append(small_waves(pixels, count, points).to(samples)[:, used])
        rows, columns = mask.any(1), mask.any(0)
        self._samples = samples[:, rows][:, :, columns]
        self._mask = mask[rows][:, columns].to(samples)
        self._size = len(waves[0]), len(waves[1])
        self._inverse = waves[0], waves[1].T
        self._fourier = waves[0].mH.resolve_conj(), waves[1].conj().resolve_conj()

    def _measure(self, coil_images: Tensor) -> Tensor:
        return self._mask * (self._fourier[0] @ (coil_images @ self._fourier[1]))

    def _coil_images(self, samples: Tensor) -> Tensor:
        return (self._inverse[0] @ samples) @ self._inverse[1]

    def fit(self, fields: Tensor, coverage: Tensor) -> Fit:
        """Fit through coarse maps ``[S, N, GRID, GRID]``, where their ``coverage`` is positive."""
        covered = refine(coverage, self._size)[:, None] > 0
        maps = refine(fields, self._size) * covered
        conjugate = maps.conj().resolve_conj()
        images, residual = _least_squares(
            lambda x: self._measure((maps * x).sum(0)),
            lambda y: (conjugate * self._coil_images(y)).sum(1, keepdim=True),
            self._samples,
            _FIT_STEPS,
        )
        return Fit(maps, images, residual)

    def locate(self, fit: Fit) -> Tensor:
        """Where a fit fails, from 0 to 1 on the coarse grid."""
        energy = power(self._coil_images(fit.residual)).sum(0, keepdim=True)
        energy = box_mean(adaptive_avg_pool2d(energy, GRID), 3)[0]
        return energy / energy.max().clamp(min=1e-30)

    def correct(self, field: Tensor, fit: Fit) -> tuple[Tensor, float]:
        """One Gauss-Newton step on a set of maps and its image together, and the energy it leaves.

        ESPIRiT's few kernel taps cannot tell one edge of the image from the opposite one,
        where these samples can.
        """
        maps, image = fit.maps[0], fit.images[0]
        conjugate, weight = maps.conj().resolve_conj(), image.conj().resolve_conj()
        rows, columns = (polynomials(n, _DEGREE).to(maps) for n in self._size)
        whiten = self._whitener(power(image[0]), rows.real, columns.real).to(maps)

        def split(both: Tensor) -> tuple[Tensor, Tensor]:
            terms = both[image.numel() :].view(len(maps), -1) @ whiten
            pixels = both[: image.numel()].view_as(image)
            return pixels, terms.view(len(maps), _DEGREE + 1, -1)

        # A change along the maps themselves would be one of the image, so it is left out.
        def forward(both: Tensor) -> Tensor:
            pixels, terms = split(both)
            change = image * (rows @ terms @ columns.T)
            return self._measure(change + maps * (pixels - (conjugate * change).sum(0)))

        def adjoint(samples: Tensor) -> Tensor:
            coil_images = self._coil_images(samples)
            pixels = (conjugate * coil_images).sum(0)
            terms = rows.T @ ((coil_images - maps * pixels) * weight @ columns)
            return torch.cat(
                [pixels.flatten(), (terms.flatten(1) @ whiten.T).flatten()]
            )

        both, residual = _least_squares(
            forward, adjoint, fit.residual, _CORRECTION_STEPS
        )
        coarse = polynomials(field.shape[-1], _DEGREE).to(maps)
        change = coarse @ split(both)[1] @ coarse.T
        change = change - field * (field.conj() * change).sum(0)
        return unit(field + change, 0), float(power(residual).sum())

    def _whitener(self, intensity: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Combinations of the terms that the data sees alike, short of those that it hardly sees."""
        down, across = (
            (x[:, :, None] * x[:, None]).flatten(1) for x in (rows, columns)
        )
        moments = (down.T @ intensity @ across).view((_DEGREE + 1,) * 4).transpose(1, 2)
        degrees = torch.arange(_DEGREE + 1).to(intensity)
        doubt = self._variance + _IMAGE_ERROR * intensity.mean()
        ridge = doubt / _TERM**2 * (1 + degrees[:, None] + degrees).flatten()
        root = torch.linalg.cholesky_ex(moments.reshape(len(ridge), -1) + ridge.diag())[
            0
        ]
        return _RESTRAINT * torch.linalg.inv_ex(root)[0]
