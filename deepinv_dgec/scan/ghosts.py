"""Calibration blocks, free of ghosts, from frames that each hold only some of one.

The mean of interleaved frames has a ghost of whatever changes between them, and ESPIRiT takes that for anatomy. So
smooth maps and a small image of each frame are fitted to the samples together, and the frames are pooled only where
they differ from this model. The fit needs a prior, as each frame alone is underdetermined: neighbouring pixels share
their covariance over time, which is learnt as the fit proceeds. That suits a bolus, an inversion and a frequency
offset alike.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from deepinv_dgec.physics.espirit import best_set, misfit_matrices
from deepinv_dgec.physics.smooth_fields import (
    plane_polynomials,
    refine,
    small_waves,
    unit,
)
from deepinv_dgec.tensors import power
from deepinv_dgec.wording import option

#: Side of the centre of k-space that is fitted, and the most frames.
FIT_SIZE, FIT_FRAMES = 32, 32
#: The side if the frames share no central line. Then only finer detail tells a ghost from a change of the maps.
WIDE_FIT_SIZE = 48

# The images have this many more points than the samples, and share covariances in cells of this side.
_MARGIN, _CELL = 8, 4
_NEWTON_STEPS, _CG_STEPS = 16, 10
# Where less than this share of the frames holds the strong samples, the fit is slow and has false minima.
_SPARSE, _SPARSE_STEPS = 0.6, 40
# Fits from two starts agree if the maps of one miss less than this share of the other's signal.
_AGREEMENT = 0.05
# If the frames' mean holds this share of their energy, it was a safe start.
_STATIC = 0.6
# The most components that are kept, and the least share of the first one's energy that each has. From
# sparse samples, weak components come out too roughly.
_COMPONENTS, _WEAKEST = 4, (0.05, 0.5)
# The maps' degree, the variance of their constant term, and its fall with each degree.
_DEGREE, _TERM, _FALL = 10, 0.09, 3.0
# From the first step to the last, in units of the image's power: the model's error, and the change between frames
# that is expected beyond what has been learnt.
_MODEL_ERROR, _SURPRISE = (2e-2, 5e-5), (0.2, 3e-3)
# A cell's prior takes this share of the mean of all cells.
_COMMON = 0.1
# ESPIRiT's threshold for the first maps, which keeps out the weaker ghosts.
_FIRST_THRESHOLD = 0.05


class _Cells:
    """Images ``[T, h, w]`` in square cells, each with a matrix over time."""

    def __init__(self, like: Tensor) -> None:
        self.grid = [n // _CELL for n in like.shape[1:]]
        blurs = (
            torch.exp(-(n[:, None] - n).square() / 1.5)
            for n in map(torch.arange, self.grid)
        )
        self.blur = torch.kron(*(b / b.sum(1, keepdim=True) for b in blurs)).to(like)

    def split(self, x: Tensor) -> Tensor:
        cells = x.reshape(len(x), self.grid[0], _CELL, self.grid[1], _CELL)
        return cells.permute(1, 3, 0, 2, 4).reshape(-1, len(x), _CELL**2)

    def apply(self, matrices: Tensor, x: Tensor) -> Tensor:
        cells = (matrices @ self.split(x)).view(*self.grid, len(x), _CELL, _CELL)
        return cells.permute(2, 0, 3, 1, 4).reshape(x.shape)

    def covariances(self, x: Tensor) -> Tensor:
        """The second moments over time, around each cell."""
        cells = self.split(x)
        moments = cells @ cells.mH / _CELL**2
        return (self.blur @ moments.flatten(1)).view_as(moments)


def _pool(samples: Tensor, masks: Tensor) -> Tensor:
    return samples.sum(0) / masks.sum(0).clamp(min=1)


class _Fit:
    """Polynomial maps and the images behind them, for samples whose images have a mean power of 1."""

    def __init__(self, samples: Tensor, masks: Tensor, size: tuple[int, int]) -> None:
        self.samples, self.masks = samples, masks[:, None].to(samples)
        points = [-((n + _MARGIN) // -_CELL) * _CELL for n in masks.shape[1:]]
        rows, columns = (
            small_waves(*axis).to(samples)
            for axis in zip(size, masks.shape[1:], points, strict=True)
        )
        self.inverse = rows, columns.T
        self.fourier = rows.mH.resolve_conj(), columns.conj().resolve_conj()
        basis, degrees = plane_polynomials(points, _DEGREE)
        self.basis = basis.to(samples)
        self.stiffness = (_FALL**degrees / _TERM).to(samples.real)

        pooled = _pool(samples, masks)
        energy = power(pooled).sum(0)
        #: The share of all samples that was measured, and that of the strong ones.
        self.density = masks.float().mean()
        self.central_density = (energy * masks.float().mean(0)).sum() / energy.sum()
        block = pooled[None] / pooled.abs().max()
        misfit = misfit_matrices(block, size, _FIRST_THRESHOLD, 0)
        maps = refine(best_set(misfit)[0], (points[0], points[1]))
        image = (maps.conj() * self.coil_images(pooled)).sum(0)
        weights = power(image).flatten()
        weighted = self.basis.T * (weights / weights.mean() + 0.01) / len(weights)
        normal = weighted @ self.basis + 1e-5 * self.stiffness.diag()
        self.terms = torch.linalg.solve(normal, weighted @ maps.flatten(1).T).T
        self.images = image.repeat(len(samples), 1, 1)
        self.cells = _Cells(self.images)

    def maps(self, terms: Tensor) -> Tensor:
        return (terms @ self.basis.T).view(len(terms), *self.images.shape[1:])

    def kspace(self, coil_images: Tensor) -> Tensor:
        return self.fourier[0] @ (coil_images @ self.fourier[1])

    def coil_images(self, kspace: Tensor) -> Tensor:
        return (self.inverse[0] @ kspace) @ self.inverse[1]

    def predict(self) -> Tensor:
        """All samples of all frames."""
        return self.kspace(self.maps(self.terms) * self.images[:, None])

    def _prior(self, surprise: float) -> tuple[Tensor, Tensor]:
        """The variances and the directions of each cell's time courses."""
        learnt = self.cells.covariances(self.images)
        level = learnt.diagonal(dim1=1, dim2=2).real.mean(1) + _COMMON
        time = torch.arange(len(self.images)).to(level)
        lag = (time[:, None] - time).abs()
        # Mostly static, partly slow, and a little erratic.
        generic = 0.7 + 0.3 * torch.exp(-lag / 4) + 0.1 * (lag == 0)
        prior = (
            learnt
            + _COMMON * learnt.mean(0)
            + surprise * level[:, None, None] * generic
        )
        variances, directions = torch.linalg.eigh(prior)
        return variances.clamp(min=1e-7), directions

    def step(self, noise: float, surprise: float, move_maps: bool) -> None:
        """One Gauss-Newton step, by preconditioned conjugate gradients."""
        maps, images, cells = self.maps(self.terms), self.images, self.cells
        conjugates = maps.conj().resolve_conj(), images.conj().resolve_conj()[:, None]
        variances, directions = self._prior(surprise)
        ridge, stiffness = noise / variances, noise * self.stiffness
        gain = self.density * cells.split(power(maps).sum(0, keepdim=True)).mean(2)
        penalty, for_images = (
            (directions * values[:, None]) @ directions.mH
            for values in (ridge, 1 / (ridge + gain))
        )
        seen = self.central_density * power(images).sum(0).flatten()
        moments = (self.basis.T * seen) @ self.basis + stiffness.diag()
        for_terms = torch.linalg.inv(moments) * move_maps

        def join(x: Tensor, terms: Tensor) -> Tensor:
            return torch.cat([x.flatten(), terms.flatten()])

        def split(both: Tensor) -> tuple[Tensor, Tensor]:
            x, terms = both.split([images.numel(), self.terms.numel()])
            return x.view_as(images), terms.view(self.terms.shape)

        def slope(error: Tensor, x: Tensor, terms: Tensor) -> Tensor:
            coils = self.coil_images(self.masks * error)
            return join(
                (conjugates[0] * coils).sum(1) + cells.apply(penalty, x),
                (conjugates[1] * coils).sum(0).flatten(1) @ self.basis
                + stiffness * terms,
            )

        both = join(images, self.terms)
        residual = -slope(self.predict() - self.samples, images, self.terms)
        direction, last = torch.zeros_like(both), torch.ones_like(gain[0, 0])
        for _ in range(_CG_STEPS):
            x, terms = split(residual)
            descent = join(cells.apply(for_images, x), terms @ for_terms)
            length = residual.vdot(descent).real + 1e-30
            direction, last = descent + length / last * direction, length
            x, terms = split(direction)
            change = torch.addcmul(maps * x[:, None], self.maps(terms), images[:, None])
            curved = slope(self.kspace(change), x, terms)
            length = length / (direction.vdot(curved).real + 1e-30)
            both, residual = both + length * direction, residual - length * curved
        self.images, self.terms = split(both)

    def run(self, sigma: float, steps: int) -> _Fit:
        """Fit ever more closely, down to noise of the level ``sigma``."""
        for step in range(steps):
            error, surprise = (
                first * (last / first) ** (step / (steps - 1))
                for first, last in (_MODEL_ERROR, _SURPRISE)
            )
            self.step(2 * sigma**2 + error, surprise, move_maps=step > 0)
        return self

    def agrees_with(self, other: _Fit) -> bool:
        coils = self.maps(self.terms) * power(self.images).sum(0).sqrt()
        kept = power((unit(other.maps(other.terms), 0).conj() * coils).sum(0))
        return bool(kept.sum() > (1 - _AGREEMENT) * power(coils).sum())


def _confirmed_fit(
    samples: Tensor, masks: Tensor, sigma: float, size: tuple[int, int]
) -> _Fit:
    """A fit that does not depend on its start. Turning the frames' phase changes their mean, but not their maps."""
    fit = _Fit(samples, masks, size)
    if fit.central_density >= _SPARSE:
        return fit.run(sigma, _NEWTON_STEPS)
    fit.run(sigma, _SPARSE_STEPS)
    if power(fit.images.mean(0)).sum() > _STATIC * power(fit.images).mean(0).sum():
        return fit
    time = torch.arange(len(samples)).to(samples).view(-1, 1, 1, 1) / len(samples)
    for turn in math.pi, -math.pi:
        other = _Fit(samples * torch.exp(1j * turn * time), masks, size)
        if fit.agrees_with(other.run(sigma, _NEWTON_STEPS)):
            return fit
    raise ValueError(
        "The frames share no samples near the centre of k-space, and change too much for coil maps to be found "
        f"from them together. Pass {option('coil_maps')} from a separate calibration scan, or measure a few "
        "central lines in every frame."
    )


def without_ghosts(
    samples: Tensor, masks: Tensor, sigma: float, size: tuple[int, int]
) -> tuple[Tensor, float]:
    """
    The frames' strongest principal components, as full k-space ``[components, N, h, w]``, and the first's noise level.

    :param torch.Tensor samples: ``[T, N, h, w]`` of consecutive frames, around the peak of k-space.
    :param torch.Tensor masks: boolean ``[T, h, w]``.
    :param float sigma: the level of the samples' white noise.
    :param tuple size: that of the whole k-space.
    """
    pixels = math.prod(n + _MARGIN for n in masks.shape[1:])
    scale = math.sqrt(float(_pool(power(samples), masks).sum()) / pixels)
    fit = _confirmed_fit(samples / scale, masks, sigma / scale, size)
    model, weakest = fit.predict() * scale, _WEAKEST[int(fit.central_density < _SPARSE)]
    energies, courses = torch.linalg.eigh(model.flatten(1) @ model.flatten(1).mH)
    count = min(int((energies >= weakest * energies[-1]).sum()), _COMPONENTS)
    weights = courses.flip(1)[:, :count].mH
    # What the model cannot hold, such as a wrap or the maps' fine detail, comes back with the residual.
    measured = power(weights) @ masks.flatten(1).to(energies)
    residual = weights @ ((samples - model) * masks[:, None]).flatten(1)
    residual = residual.view(count, samples.shape[1], -1) / (
        measured[:, None] + 0.02 / len(samples)
    )
    blocks = (weights @ model.flatten(1) + residual.flatten(1)).view(
        count, *samples.shape[1:]
    )
    return blocks, sigma / math.sqrt(float(measured[0, measured[0] > 0].mean()))
