"""Move k-space and images between grids of one field of view, keeping the centre."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad


def resize_kspace(kspace: Tensor, size: Sequence[int]) -> Tensor:
    """Crop or zero-pad the last two axes around DC."""
    margins: list[int] = []
    for old, new in zip(kspace.shape[:-3:-1], size[::-1], strict=True):
        before = new // 2 - old // 2
        margins += before, new - old - before
    return pad(kspace, margins)


def resample(x: Tensor, size: Sequence[int]) -> Tensor:
    """Interpolate a smooth ``[..., H, W]`` at the pixels that :func:`resize_kspace` implies."""
    if x.shape[-2:] == tuple(size):
        return x
    if x.is_complex():
        return torch.complex(resample(x.real, size), resample(x.imag, size))
    rows, columns = (
        (2 * ((torch.arange(new) - new // 2) * old / new + old // 2) + 1) / old - 1
        for old, new in zip(x.shape[-2:], size, strict=True)
    )
    grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).to(x)
    planes = x.reshape(1, -1, *x.shape[-2:])
    values = grid_sample(planes, grid[None], padding_mode="border", align_corners=False)
    return values.view(*x.shape[:-2], *size)
