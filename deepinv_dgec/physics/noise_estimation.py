"""Thermal noise estimated from k-space itself, for scans without a noise measurement.

Neighbouring samples predict signal, through the coils and the empty parts of the image,
but not noise. What they leave bounds the noise from above. Signal falls with the distance
from DC, so a bound that does not fall is the noise itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

import torch
from torch import Tensor

from deepinv_dgec.physics.coils import relative_energy
from deepinv_dgec.physics.whitening import (
    noise_level,
    principal_coils,
    sample_covariance,
)

# Inner radii of the rings of k-space, in units of the farthest sample along each axis.
_RINGS = 1.0, 0.8, 0.6, 0.42, 0.25, 0.12, 0.06, 0.0
# Patches that suffice for one ring.
_PATCHES = 1024
# Neighbours that a sample is predicted from, over all coils.
_NEIGHBOURS = 100
# Fewest and most of the strongest virtual coils that neighbours are taken from.
_PREDICTING_COILS = 4, 12
# The radius at which the edge of k-space begins.
_OUTER = 0.7
# Apodisation does little within the first radius, and falls steeply only beyond the second.
_PASSBAND, _SHOULDER = 0.45, 0.75
# The amplitude of anatomy falls faster than the radius to these powers, at the edge of
# k-space and in the passband.
_FLAT, _PLATEAU = 0.4, 0.7
# A window falls faster than these powers into the outermost ring, and from the shoulder on.
_STEEP = 3.5, 3.2
# An edge this many times quieter than the passband's noise is apodised.
_APODISED = 2.0
# Coupling leaves no combination of coils with more than this many times the median noise power.
_SPREAD = 8.0
# The slices or frames that suffice to show the noise of all.
_WITNESSES = 8
# Bounds of one noise differ by this factor by chance.
_SCATTER = 1.15


@dataclass(frozen=True)
class NoiseBound:
    """A covariance that is no less than the noise's, and whether it is known to be no more."""

    covariance: Tensor
    tight: bool


@dataclass(frozen=True, order=True)
class _Ring:
    #: The noise level plus twice its standard error, so that the least is not the luckiest.
    level: float
    radius: float
    covariance: Tensor = field(compare=False)


def _corners(measured: Tensor, window: tuple[int, int]) -> Tensor:
    """Flat indices of the first sample of every fully measured window."""
    full = measured
    for axis, size in enumerate(window):
        full, *others = full.unfold(axis, size, 1).unbind(-1)
        for shifted in others:
            full = full & shifted
    rows, columns = full.nonzero().unbind(1)
    return rows * measured.shape[1] + columns


def _radius(measured: Tensor) -> Tensor:
    """Distance from DC, which is 1 at the farthest measured row and column."""
    distances = []
    for used in measured.any(1), measured.any(0):
        steps = (torch.arange(len(used), device=used.device) - len(used) // 2).abs()
        distances.append(steps / (steps * used).max().clamp(min=1))
    return torch.hypot(distances[0][:, None], distances[1])


def _unpredictable(samples: Tensor, neighbours: Tensor, basis: Tensor) -> Tensor:
    """The noise covariance that explains what least squares leaves of ``[N, count]`` samples.

    ``neighbours`` is ``[taps, M, count]``, in the virtual coils that ``basis`` ``[M, N]`` makes.
    """
    coils, count = samples.shape
    moments = sample_covariance(torch.cat([samples, neighbours.flatten(0, 1)]))
    # Dead coils and noise-free data leave the moments singular.
    moments.diagonal().add_(1e-13 * moments.diagonal().real.mean())
    cross = moments[coils:, :coils]
    weights = torch.linalg.solve(moments[coils:, coils:], cross).mH
    residual = moments[:coils, :coils] - weights @ cross
    # The residual also holds the neighbours' noise, passed through the weights.
    taps = weights.view(coils, len(neighbours), len(basis)).transpose(0, 1) @ basis
    passed = residual + (taps @ residual @ taps.mH).sum(0)
    # Fitting takes a share of the residual, and adds as much to the weights' gain.
    kept = 1 - len(cross) / count
    return residual @ torch.linalg.solve(passed, residual) / kept**2


class _Rings:
    """Bounds on the noise in each ring of a slice's k-space."""

    def __init__(self, kspace: Tensor, measured: Tensor) -> None:
        self.samples, self.measured = kspace.flatten(1), measured
        self.radius = _radius(measured).flatten()
        some = self.samples[:, _at_most(measured.flatten().nonzero()[:, 0])]
        self.basis = principal_coils(some)[1].mH

    def through(self, window: tuple[int, int]) -> Iterator[_Ring]:
        """The bounds that one window gives, from the edge of k-space inwards."""
        height, width = self.measured.shape
        if window[0] > height or window[1] > width:
            return
        offsets = [i * width + j for i in range(window[0]) for j in range(window[1])]
        middle = offsets.pop(window[0] // 2 * window[1] + window[1] // 2)
        around = torch.tensor(offsets, dtype=torch.long, device=self.radius.device)
        corners = _corners(self.measured, window)
        radii, outer = self.radius[corners + middle], math.inf
        # Few patches can be fitted with few neighbours only, so the weakest coils sit out.
        spare, per_coil = max(len(self.samples), 24), math.ceil(1.2 * len(offsets))
        affordable = (len(corners) - spare) // max(per_coil, 1)
        if affordable < min(len(self.samples), _PREDICTING_COILS[0]):
            return
        basis = self.basis[: min(affordable, _PREDICTING_COILS[1])]
        needed = per_coil * len(basis) + spare
        for inner in _RINGS:
            chosen = corners[(radii >= inner) & (radii < outer)]
            if len(chosen) < needed:  # Too few patches join the next ring.
                continue
            chosen, outer = _at_most(chosen, max(_PATCHES, 2 * needed)), inner
            samples = self.samples[:, chosen + middle]
            neighbours = self.samples[:, chosen + around[:, None]].transpose(0, 1)
            covariance = _unpredictable(samples, basis.to(samples) @ neighbours, basis)
            freedom = (len(chosen) - len(around) * len(basis)) * len(samples)
            level = noise_level(covariance) * (1 + freedom**-0.5)
            radius = float(self.radius[chosen + middle].mean())
            if level > 0 and radius > 0:
                yield _Ring(level, radius, covariance)

    def profiles(self) -> Iterator[Iterator[_Ring]]:
        """The bounds of one window after the other, from the best to the plain samples."""
        taps = _NEIGHBOURS // len(self.samples) + 1
        for side in range(min(max(math.isqrt(taps), 3), 7), 2, -1):
            rings = self.through((side, side))
            if first := next(rings, None):
                yield chain([first], rings)
                break
        # Lines without adjacent lines still have neighbours along the readout.
        line = min(max(taps, 5), 17)
        for window in (1, line), (line, 1), (1, 3), (3, 1), (1, 1):
            yield self.through(window)


def _at_most(indices: Tensor, count: int = _PATCHES) -> Tensor:
    return indices[:: math.ceil(len(indices) / count)]


def _slope(outer: _Ring, inner: _Ring) -> float:
    """The power of the radius with which the level falls."""
    return math.log(inner.level / outer.level) / math.log(outer.radius / inner.radius)


def _is_flat(rings: Sequence[_Ring]) -> bool:
    """Whether the level, which signal would make fall, holds up to the edge of k-space."""
    edge, inner = rings[0], rings[-1]
    return edge.radius > max(_OUTER, 1.4 * inner.radius) and _slope(edge, inner) < _FLAT


def _is_steep(rings: Sequence[_Ring]) -> bool:
    """Whether the level plunges up to the very edge, where noise would hold it up."""
    slopes = [_slope(rings[0], ring) for ring in rings[1:3]]
    return len(slopes) == 2 and slopes[0] > _STEEP[0] and slopes[1] > _STEEP[1]


def _has_plateau(rings: Sequence[_Ring], level: float) -> bool:
    """Whether the rings stay near ``level`` on their way into the passband, as only noise does."""
    return any(
        inner.radius < _PASSBAND
        and outer.level < _APODISED * level
        and _slope(outer, inner) < _PLATEAU
        for outer, inner in pairwise(rings)
    )


def without_signal(covariance: Tensor) -> Tensor:
    """Cap the strongest combinations of coils, where unpredicted signal gathers."""
    powers, vectors = torch.linalg.eigh(covariance)
    # Dead or copied coils have no noise, and no say.
    live = powers[powers > 1e-9 * powers[-1]]
    return (vectors * powers.clamp(max=_SPREAD * live.quantile(0.5))) @ vectors.mH


def bound_noise(kspace: Tensor, mask: Tensor) -> NoiseBound:
    """The least bound on the noise of ``[N, H, W]`` k-space, short of an apodised edge."""
    # Zero padding may lie under the mask, and would read as no noise.
    measured = mask & (relative_energy(kspace) > 0)
    if not measured.any():
        return NoiseBound(sample_covariance(torch.zeros_like(kspace[:, 0])), False)
    profiles: list[list[_Ring]] = []
    for profile in _Rings(kspace, measured).profiles():
        profiles.append(seen := [])
        for ring in profile:
            seen.append(ring)
            if _is_flat(seen):
                # Rings beyond the flat stretch may be apodised.
                reach = seen[0].radius + 0.1
                least = min(r for r in chain(*profiles) if r.radius < reach)
                return NoiseBound(least.covariance, True)
            if len(seen) > 2 and seen[-2].radius < _PASSBAND:
                break
    bounds = list(chain(*profiles))
    if not bounds:
        return NoiseBound(sample_covariance(kspace[:, measured]), False)
    # The level falls to the very edge, which is signal unless there is evidence of a window.
    least, steep = min(bounds), _is_steep(profiles[-1])
    passed = min((ring for ring in bounds if ring.radius < _PASSBAND), default=least)
    # One coil cannot predict fine texture, which is as flat as noise.
    if (
        (len(kspace) > 1 or steep)
        and passed.level > _APODISED * least.level
        and any(_has_plateau(rings, passed.level) for rings in profiles)
    ):
        return NoiseBound(passed.covariance, True)
    if steep:
        least = min((r for r in bounds if r.radius < _SHOULDER), default=least)
    return NoiseBound(without_signal(least.covariance), False)


def evenly_spaced(count: int, most: int = _WITNESSES) -> list[int]:
    """The middles of up to ``most`` equal parts of ``range(count)``."""
    parts = min(count, most)
    return [(2 * n + 1) * count // (2 * parts) for n in range(parts)]


def bound_common_noise(slices: Iterable[tuple[Tensor, Tensor]]) -> NoiseBound:
    """
    One bound for several pairs of k-space and mask that have the same noise.

    Dim slices bound it best. But a filter may have dimmed the noise too, as at the ends of a volume, so the least
    quarter of the bounds does not count.
    """
    bounds = [bound_noise(*pair) for pair in slices]
    levels = [noise_level(bound.covariance) for bound in bounds]
    positive = sorted(level for level in levels if level > 0) or [0]
    typical = positive[len(positive) // 4]
    alike = [
        bound
        for bound, level in zip(bounds, levels, strict=True)
        if typical / _SCATTER <= level <= typical * _SCATTER
    ]
    covariance = torch.stack([bound.covariance for bound in alike]).mean(0)
    return NoiseBound(covariance, any(bound.tight for bound in alike))


def estimate_noise_covariance(kspace: Tensor, mask: Tensor) -> Tensor:
    r"""
    Estimate the coils' noise covariance :math:`\mathbb{E}[ww^H]` from k-space.

    Each sample is predicted from its measured neighbours in all coils, which works for
    signal but not for noise. What is left is measured in rings around DC, and the quietest
    ring gives the result, unless the edge of k-space is apodised. One coil with a point mask
    has few neighbours to predict from, so a sharp, clean scan of that kind reads high.

    :param torch.Tensor kspace: complex ``[B, N, H, W]``, with DC in the centre.
    :param torch.Tensor mask: boolean ``[B, H, W]`` or ``[1, H, W]``. Samples that are zero
        in every coil are ignored.
    :return: complex128 ``[B, N, N]``, zero for an empty slice.
    """
    masks = mask.bool().expand(len(kspace), *kspace.shape[-2:])
    pairs = zip(kspace.detach(), masks, strict=True)
    return torch.stack([bound_noise(*pair).covariance for pair in pairs])


def estimate_sigma(kspace: Tensor, mask: Tensor) -> Tensor:
    r"""
    Estimate the noise's standard deviation per real channel, as an rms over the coils.

    See :func:`estimate_noise_covariance` for the method and the arguments.

    :return: ``[B]``, zero for an empty slice.

    |sep|

    :Examples:

        >>> rng = torch.Generator().manual_seed(0)
        >>> noise = torch.view_as_complex(3 * torch.randn(1, 4, 96, 96, 2, generator=rng))
        >>> estimate_sigma(noise, torch.ones(1, 96, 96, dtype=torch.bool)).round()
        tensor([3.])
    """
    variances = estimate_noise_covariance(kspace, mask).diagonal(dim1=1, dim2=2).real
    return (variances.mean(1) / 2).sqrt().to(kspace.real.dtype)
