"""What was sampled: the mask, zero padding and the calibration region."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from deepinv_dgec.tensors import power

#: Side of the largest calibration region that is used.
CALIBRATION_SIZE = 24


def find_mask(kspace: Tensor, given: Tensor | None = None) -> Tensor:
    """Which samples of ``[N, H, W]`` k-space were acquired, as a boolean ``[H, W]``.

    A row or column of zeros never counts as acquired, even where ``given`` covers it.
    """
    nonzero = (kspace != 0).any(0)
    if given is not None:
        nonzero &= given
    grid = nonzero.any(1, keepdim=True) & nonzero.any(0, keepdim=True)
    if given is not None:
        return given & grid
    holes = (grid & ~nonzero).sum()
    if holes == 0:
        return grid
    # Integer raw data has true zeros, but fewer than it has samples one step from zero.
    parts = torch.view_as_real(kspace[:, nonzero]).abs()
    step = parts[parts > 1e-5 * parts.mean()].min()  # Below that, an FFT's rounding.
    smallest = parts.amax((0, 2)) < 1.5 * step
    return grid if holes <= smallest.sum() else nonzero


def acquired_range(mask: Tensor) -> list[list[int]]:
    """Start and stop of the acquired rows and of the acquired columns."""
    used = (mask.any(axis).nonzero()[:, 0] for axis in (1, 0))
    return [[int(indices[0]), int(indices[-1]) + 1] for indices in used]


def resolved_size(mask: Tensor) -> tuple[int, int]:
    """The grid without its zero padding. The missing side of partial Fourier is kept."""

    def resolved(used: Tensor) -> int:
        size, offsets = len(used), used.nonzero()[:, 0] - len(used) // 2
        needed = max(-2 * int(offsets[0]), 2 * int(offsets[-1]) + 1)
        # A margin like the gaps between acquired lines is only undersampling.
        gap = int(offsets.diff().max()) if len(offsets) > 1 else size
        return (
            size if size - needed <= 4 * gap else min(math.ceil(needed / 8) * 8, size)
        )

    return resolved(mask.any(1)), resolved(mask.any(0))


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
    energy = power(kspace / kspace.abs().max()).sum(0)
    # Without a clear peak, as for a point object or pure noise, DC is the better guess.
    anchors = [(height // 2, width // 2)]
    if energy.max() > 30 * energy[mask].mean():
        anchors.insert(0, divmod(int(energy.argmax()), width))
    blocks = [_block_around(mask, *anchor) for anchor in anchors]
    return max(blocks, key=lambda block: min(mask[block].shape))
