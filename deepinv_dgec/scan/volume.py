"""Calibrating a volume as a whole: one noise estimate, and maps that are smooth from slice to slice.

Nothing here depends on which slices are then reconstructed.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from deepinv_dgec.io.fourier import crop
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.physics.noise_estimation import (
    NoiseBound,
    bound_common_noise,
    evenly_spaced,
)
from deepinv_dgec.physics.smooth_fields import GRID, refine
from deepinv_dgec.physics.stacked_fields import StackedFields, phase_between
from deepinv_dgec.physics.whitening import noise_level
from deepinv_dgec.scan.calibration import Calibration, calibrate_frames
from deepinv_dgec.scan.inputs import Scan, Slice
from deepinv_dgec.scan.maps import CoarseMaps
from deepinv_dgec.scan.noncartesian.calibration import calibrate_traced
from deepinv_dgec.scan.series import Survey

#: Opens the slice with an index.
Opener = Callable[[int], Scan]

# Non-Cartesian slices have maps of their own, so fewer slabs serve, for the phase alone.
_TRACED_SLABS = 12
# The power of a slab's strongest samples over that of its noise: below the first, it shows no coils, and at the
# second, its maps get half of the full weight.
_DARK, _BRIGHT = 6.0, 1e4
# Samples this far below the volume's strongest are the rounding of its transform.
_ROUNDING = 1e-5
# The weight of a slab's maps outside of its object.
_OUTSIDE = 0.01


@dataclass(frozen=True)
class _Slab:
    """The maps of some adjacent slices."""

    position: float
    #: The rms of its strongest samples, and that of its noise.
    signal: float
    noise: float
    maps: CoarseMaps
    report: dict[str, Any]


def volume_noise(open_slice: Opener, count: int) -> NoiseBound | None:
    """One bound on the noise of a Cartesian volume, unless the slices that are looked at are empty."""
    scans = map(open_slice, evenly_spaced(count))
    frames = [Survey(scan).typical() for scan in scans if max(scan.peaks) > 0]
    return bound_common_noise((f.kspace, f.mask) for f in frames) if frames else None


def _signal(frames: Iterable[Slice]) -> float:
    """The rms of the strongest hundredth of the samples, in the brightest frame."""
    level = 0.0
    for frame in frames:
        sizes = root_sum_of_squares(frame.kspace)[frame.mask].double()
        strongest = sizes.topk(min(max(len(sizes) // 100, 16), len(sizes))).values
        level = max(level, float(strongest.square().mean() / len(frame.kspace)) ** 0.5)
    return level


def _alike(one: Slice, other: Slice) -> bool:
    a, b = one.trajectory, other.trajectory
    return one.mask.equal(other.mask) and (not a or not b or a.points.equal(b.points))


def _thick(open_slice: Opener, indices: range) -> tuple[list[Slice], float]:
    """The frames of adjacent slices added in phase, with the noise of one, and where their signal lies."""
    total: list[Slice] = []
    signals: dict[int, float] = {}
    for index in indices:
        frames = list(open_slice(index))
        signal = _signal(frames)
        if total and all(map(_alike, total, frames)):
            pairs = list(zip(total, frames, strict=True))
            overlap = sum(
                a.kspace.to(torch.complex128)
                .flatten()
                .vdot(b.kspace.to(torch.complex128).flatten())
                for a, b in pairs
            )
            turn = torch.exp(-1j * torch.as_tensor(overlap).angle())
            total = [replace(a, kspace=a.kspace + turn * b.kspace) for a, b in pairs]
            signals[index] = signal
        elif signal > max(signals.values(), default=0):
            total, signals = frames, {index: signal}
    if not total:
        return [], indices[0]
    position = sum(n * s for n, s in signals.items()) / sum(signals.values())
    return [
        replace(f, kspace=f.kspace / math.sqrt(len(signals))) for f in total
    ], position


def _thick_slices(
    open_slice: Opener, count: int, most: int
) -> Iterator[tuple[list[Slice], float]]:
    parts = min(count, most)
    for start, stop in pairwise(n * count // parts for n in range(parts + 1)):
        frames, position = _thick(open_slice, range(start, stop))
        if frames:
            yield frames, position


def _sampled(maps: Tensor, size: Sequence[int]) -> CoarseMaps:
    """The first set of full-size maps on the coarse grid of an image of some ``size``, past which they may reach."""
    maps = crop(maps, size)
    rows, columns = (
        torch.linspace(0, n - 1, GRID).round().long() for n in maps.shape[2:]
    )
    fields = maps[:1, :, rows][..., columns]
    return CoarseMaps(fields, fields.any(1).float())


def _weight(maps: CoarseMaps) -> Tensor:
    return (maps.coverage[0] > 0) + _OUTSIDE


class VolumeMaps:
    """The coil maps of a volume of ``count`` slices, from those of its slabs."""

    def __init__(self, slabs: list[_Slab], count: int) -> None:
        brightest = max(slab.signal for slab in slabs)
        ratios = [(s.signal / max(s.noise, _ROUNDING * brightest)) ** 2 for s in slabs]
        lit = [n for n, ratio in enumerate(ratios) if ratio >= min(_DARK, max(ratios))]
        self._slabs = [slabs[n] for n in lit]
        self._positions = [slab.position for slab in self._slabs]
        self._stack = StackedFields(
            torch.stack([slab.maps.fields[0] for slab in self._slabs]),
            torch.stack(
                [_weight(slabs[n].maps) / (1 + _BRIGHT / ratios[n]) for n in lit]
            ),
            self._positions,
            count,
        )

    @classmethod
    def cartesian(
        cls, open_slice: Opener, count: int, sets: int | None, bound: NoiseBound | None
    ) -> VolumeMaps | None:
        """Calibrate a Cartesian volume of several coils, unless it is empty."""
        slabs = []
        for frames, position in _thick_slices(open_slice, count, GRID):
            found = calibrate_frames(frames, sets, bound=bound)
            assert found.coarse is not None
            sigma = noise_level(bound.covariance) if bound else found.report["sigma"]
            report = {key: found.report[key] for key in ("calibration", "map_misfit")}
            slabs.append(
                _Slab(position, _signal(frames), 2**0.5 * sigma, found.coarse, report)
            )
        return cls(slabs, count) if slabs else None

    @classmethod
    def traced(
        cls, open_slice: Opener, count: int, sets: int | None, size: Sequence[int]
    ) -> VolumeMaps | None:
        """Find the phase for the maps of a stack of stars or spirals, unless it is empty."""
        slabs = []
        for frames, position in _thick_slices(open_slice, count, _TRACED_SLABS):
            found = calibrate_traced(frames, sets)
            noise = 2**0.5 * found.report["sigma"]
            slabs.append(
                _Slab(position, _signal(frames), noise, _sampled(found.maps, size), {})
            )
        return cls(slabs, count) if slabs else None

    def at(self, index: int) -> tuple[CoarseMaps, dict[str, Any]]:
        """A slice's maps, which cover what the slabs on both sides cover, and the nearer one's report."""
        after = bisect(self._positions, index)
        around = self._slabs[max(after - 1, 0) : after + 1]
        around.sort(key=lambda slab: abs(slab.position - index))
        fields = [self._stack.at(index)]
        coverage = [torch.stack([s.maps.coverage[0] for s in around]).amax(0)]
        if wrapped := [s.maps for s in around if len(s.maps.fields) > 1]:
            fields.append(wrapped[0].fields[1])
            coverage.append(torch.stack([m.coverage[1] for m in wrapped]).amax(0))
        return CoarseMaps(torch.stack(fields), torch.stack(coverage)), around[0].report

    def turned(
        self, calibration: Calibration, index: int, size: tuple[int, int]
    ) -> Calibration:
        """A slice's own calibration, with the volume's phase."""
        own = _sampled(calibration.maps, size)
        phase = phase_between(own.fields[0], self._stack.at(index), _weight(own))
        rows, columns = (
            (torch.arange(m) - m // 2 + n // 2).clamp(0, n - 1)
            for m, n in zip(calibration.maps.shape[2:], size, strict=True)
        )
        turn = torch.exp(-1j * refine(phase, size)[rows][:, columns])
        return replace(calibration, maps=calibration.maps * turn, coarse=None)
