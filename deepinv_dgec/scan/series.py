"""What the frames of a slice offer for its calibration. They are read one at a time, and only small parts are kept."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from deepinv_dgec.physics.noise_estimation import evenly_spaced
from deepinv_dgec.scan.ghosts import FIT_FRAMES, FIT_SIZE, WIDE_FIT_SIZE
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.sampling import acquired_range, calibration_region

Region = tuple[slice, slice]

# The blocks of this many frames suffice for the maps.
_BLOCKS = 64


def sides(region: Region) -> list[int]:
    return [axis.stop - axis.start for axis in region]


def widened(region: Region, side: int) -> Region:
    """A square around a region's middle, as far as k-space reaches."""
    rows, columns = ((axis.start + axis.stop) // 2 for axis in region)
    return (
        slice(max(rows - side // 2, 0), rows + side // 2),
        slice(max(columns - side // 2, 0), columns + side // 2),
    )


def cut_short(frames: dict[int, Slice]) -> list[int]:
    """The frames whose samples end before the centre of k-space, though others reach it, as when a scan is stopped."""

    def reaches(mask: Tensor) -> bool:
        spans = zip(acquired_range(mask), mask.shape, strict=True)
        return all(start <= n // 2 < stop for (start, stop), n in spans)

    short = [n for n, f in frames.items() if not (f.trajectory or reaches(f.mask))]
    return short if len(short) < len(frames) else []


def _overlaid(frames: Iterable[Slice]) -> tuple[Tensor, Tensor]:
    """K-space of each sample's mean magnitude, and the number of frames that hold it."""
    total = counts = torch.zeros(())
    for frame in frames:
        total, counts = total + frame.kspace.abs(), counts + frame.mask
    return total / counts.clamp(min=1) + 0j, counts


@dataclass(frozen=True)
class _Entry:
    index: int
    samples: int
    peak: float


class Survey:
    """The frames of a slice, of which at least one is not empty."""

    def __init__(self, frames: Sequence[Slice]) -> None:
        # A lone frame is read only once.
        self._frames = [frames[0]] if len(frames) == 1 else frames
        self._entries = [
            _Entry(
                index,
                int(frame.mask.sum()),
                float(torch.view_as_real(frame.kspace).abs().max()),
            )
            for index, frame in enumerate(self._frames)
            if not frame.empty
        ]
        self._brightest = max(self._entries, key=lambda entry: entry.peak)

    def __len__(self) -> int:
        return len(self._entries)

    def typical(self) -> Slice:
        """The frame of middling brightness, among those with about the most samples."""
        most = max(entry.samples for entry in self._entries)
        full = [entry for entry in self._entries if entry.samples > 0.9 * most]
        full.sort(key=lambda entry: entry.peak)
        return self._frames[full[(len(full) - 1) // 2].index]

    def _chosen(self) -> list[int]:
        """Frames from the whole series, among them the brightest and the most complete."""
        chosen = [self._entries[n] for n in evenly_spaced(len(self), _BLOCKS)]
        chosen += self._brightest, max(self._entries, key=lambda entry: entry.samples)
        return sorted({entry.index for entry in chosen})

    def _some(self) -> Iterator[Slice]:
        return (self._frames[n] for n in self._chosen())

    def common_region(self) -> Region:
        """The calibration region that all frames fill, which may be empty."""
        if len(self) == 1:
            only = self._frames[self._brightest.index]
            return calibration_region(only.kspace, only.mask)
        sizes, counts = _overlaid(self._some())
        shared = counts == len(self._chosen())
        if not shared.any():
            return slice(0, 0), slice(0, 0)
        return calibration_region(sizes * shared, shared)

    def widest_region(self) -> Region:
        """The widest calibration region of any one frame."""
        regions = (calibration_region(f.kspace, f.mask) for f in self._some())
        return max(regions, key=lambda region: min(sides(region)))

    def blocks(self, region: Region) -> Tensor:
        """The calibration blocks ``[frames, N, h, w]`` of frames that fill a region."""
        blocks = [
            f.kspace[:, region[0], region[1]].clone()
            for f in self._some()
            if f.mask[region].all()
        ]
        # A frame far brighter than the others, as with a bolus, must not drown them.
        peaks = torch.stack([block.abs().max() for block in blocks])
        gains = (peaks.median() / peaks).clamp(max=1)
        return torch.stack(blocks) * gains[:, None, None, None]

    def _run(self) -> list[int]:
        """Consecutive frames around the brightest."""
        middle = self._entries.index(self._brightest)
        start = max(min(middle - FIT_FRAMES // 2, len(self) - FIT_FRAMES), 0)
        return [entry.index for entry in self._entries[start : start + FIT_FRAMES]]

    def pooled_region(self) -> Region:
        """The calibration region that a run of frames fills together."""
        sizes, counts = _overlaid(self._frames[n] for n in self._run())
        return calibration_region(sizes, counts > 0)

    def centres(self, region: Region) -> tuple[Tensor, Tensor]:
        """The samples ``[T, N, h, w]`` of that run around its region, and their masks."""
        shared = min(sides(self.common_region())) > 0
        around = widened(region, FIT_SIZE if shared else WIDE_FIT_SIZE)
        frames = (self._frames[n] for n in self._run())
        parts = [
            (f.kspace[:, around[0], around[1]].clone(), f.mask[around].clone())
            for f in frames
        ]
        samples, masks = zip(*parts, strict=True)
        return torch.stack(samples), torch.stack(masks)
