"""What was sampled: the mask, zero padding and the calibration region."""

from __future__ import annotations

import math
from itertools import pairwise

import torch
from torch import Tensor

from deepinv_dgec.physics.coils import relative_energy
from deepinv_dgec.tensors import box_mean

#: Side of the largest calibration region that is used.
CALIBRATION_SIZE = 24

# An FFT in single precision leaves less than these shares of the rms of k-space, and of the
# largest sample in the same row or column.
_ROUNDING = 3e-6, 5e-7
# An empty band is padding if it follows this many evenly spaced lines, or if random sampling
# would have put this many samples into it.
_REGULAR_LINES, _MISSED = 12, 20


def _holds_data(kspace: Tensor) -> Tensor:
    """The samples that are not zero, nor zero but for the rounding of an FFT."""
    energy = relative_energy(kspace)
    line = energy.amax(0).maximum(energy.amax(1, keepdim=True))
    rounding = _ROUNDING[0] ** 2 * energy.mean() + _ROUNDING[1] ** 2 * line
    data, nonzero = energy > rounding, energy > 0
    # Rounding fills whole lines or more. A few samples so small are chance.
    many = (nonzero & ~data).sum() >= min(energy.shape) // 2
    # It also lies far below the data, where a noise-free simulation fades into it.
    apart = (energy > 100 * rounding).sum() > 0.95 * data.sum()
    return torch.where(many & apart, data, nonzero)


def find_mask(kspace: Tensor, given: Tensor | None = None) -> Tensor:
    """Which samples of ``[N, H, W]`` k-space were acquired, as a boolean ``[H, W]``.

    A row or column of zeros never counts as acquired, even where ``given`` covers it.
    """
    nonzero = _holds_data(kspace)
    if given is not None:
        nonzero &= given
    grid = nonzero.any(1, keepdim=True) & nonzero.any(0, keepdim=True)
    if given is not None:
        return given & grid
    holes = (grid & ~nonzero).sum()
    if holes == 0 or holes > nonzero.sum():
        return nonzero
    # Integer raw data has true zeros, but fewer than it has samples one step from zero.
    parts = torch.view_as_real(kspace[:, nonzero]).abs()
    step = parts[parts > 1e-5 * parts.mean()].min()  # Below that, an FFT's rounding.
    smallest = parts.amax((0, 2)) < 1.5 * step
    return grid if holes <= smallest.sum() else nonzero


def acquired_range(mask: Tensor) -> list[list[int]]:
    """Start and stop of the acquired rows and of the acquired columns."""
    used = (mask.any(axis).nonzero()[:, 0] for axis in (1, 0))
    return [[int(indices[0]), int(indices[-1]) + 1] for indices in used]


def _ends_abruptly(counts: list[int], margin: int) -> bool:
    """Whether sampling that went on as it came could not have missed ``margin`` more lines.

    ``counts`` holds the samples of each line from DC to the outermost acquired one. A whole
    line is one sample, for it was chosen at once.
    """
    used = [i for i, count in enumerate(counts) if count]
    gaps = [after - before for before, after in pairwise(used[-_REGULAR_LINES:])]
    if max(counts) == 1:
        regular = len(gaps) > 3 and max(gaps) - min(gaps) <= 1
        if regular and margin > 2 * max(gaps):
            return True
    band = max(min(len(counts) // 3, 16), 1)
    # The outermost line holds a sample by definition, so it is no evidence.
    outer, inner = sum(counts[-band - 1 : -1]), sum(counts[-2 * band - 1 : -band - 1])
    # A variable density goes on falling, and is trusted for one more band at most.
    expected = outer * min(outer / max(inner, 1), 1) * min(margin / band, 1)
    return expected > _MISSED


def _resolved_rows(mask: Tensor) -> int:
    size, counts = len(mask), mask.sum(1)
    runs = (mask[:, 1:] & ~mask[:, :-1]).sum()
    if runs < 0.02 * mask.sum() + 2 * (counts > 0).sum():  # Whole lines, or nearly.
        counts = counts.clamp(max=1)
    first, last = counts.nonzero()[[0, -1], 0].tolist()
    middle, lines = size // 2, counts.tolist()
    needed = max(2 * (middle - first), 2 * (last - middle) + 1)
    sides = lines[first : middle + 1][::-1], lines[middle : last + 1]
    # The short side of partial Fourier says nothing about the resolution.
    padded = all(
        _ends_abruptly(side, (size - needed) // 2)
        for side in sides
        if len(side) > 0.4 * needed
    )
    return min(math.ceil(needed / 8) * 8, size) if padded else size


def resolved_size(mask: Tensor) -> tuple[int, int]:
    """The grid without its zero padding. The missing side of partial Fourier is kept.

    An empty band counts as padding only if the sampling just inside it is too dense to have
    missed it by chance.
    """
    return _resolved_rows(mask), _resolved_rows(mask.T)


def signal_peak(energy: Tensor) -> tuple[int, int]:
    """Row and column of the strongest sample in the strongest neighbourhood, which no spike is."""
    # A low power makes many strong samples count for more than one huge one.
    crowd = box_mean(energy.sqrt().sqrt().sqrt()[None], 7)[0]
    row, column = divmod(int(crowd.argmax()), energy.shape[1])
    top, left = max(row - 5, 0), max(column - 5, 0)
    near = energy[top : row + 6, left : column + 6]
    row, column = divmod(int(near.argmax()), near.shape[1])
    return top + row, left + column


def _block_around(mask: Tensor, row: int, column: int) -> tuple[slice, slice]:
    """The best fully sampled rectangle that holds one given sample."""
    size = CALIBRATION_SIZE
    up = mask[: row + 1].flip(0)[:size].cummin(0).values
    down = mask[row:][:size].cummin(0).values
    full = (
        up[:, None] & down
    )  # per choice of top and bottom, the columns without a hole
    left = full[..., : column + 1].flip(-1)[..., :size].cumprod(-1).sum(-1)
    right = full[..., column:][..., :size].cumprod(-1).sum(-1)
    above = torch.arange(len(up), device=mask.device)[:, None]
    below = torch.arange(len(down), device=mask.device)
    height, width = above + below + 1, (left + right - 1).clamp(0, size)
    # Count the places for a small kernel, and break ties towards a centred block.
    places = (height - 3).clamp(min=0.1) * (width - 3).clamp(min=0.1) * (height <= size)
    best = int((places * (width > 0) - 1e-4 * (above - below - 1).abs()).argmax())
    i, j = divmod(best, len(down))
    n = int(width[i, j])
    start = column - min(max(n // 2, n - int(right[i, j])), max(int(left[i, j]) - 1, 0))
    return slice(row - i, row + j + 1), slice(start, start + n)


def calibration_region(kspace: Tensor, mask: Tensor) -> tuple[slice, slice]:
    """Rows and columns of a fully sampled block around the peak of k-space, or around DC."""
    height, width = mask.shape
    energy = relative_energy(kspace)
    # Without a clear peak, as for a point object or pure noise, DC is the better guess.
    anchors = [(height // 2, width // 2)]
    peak = signal_peak(energy)
    if energy[peak] > 30 * energy.sum() / mask.sum():
        anchors.insert(0, peak)
    blocks = [_block_around(mask, *anchor) for anchor in anchors]
    return max(blocks, key=lambda block: min(mask[block].shape))
