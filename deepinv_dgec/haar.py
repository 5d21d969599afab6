"""The Haar wavelet as small matrix products, which take far fewer calls than its filters would."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from deepinv_dgec.tensors import constant, full_precision

#: Beyond this depth, the matrices of :func:`scaling` cost more than a transform level by level.
MAX_BLOCK_LEVELS = 5


def split(x: Tensor) -> Tensor:
    """One level: ``[...,H,W]`` becomes ``[...,4,H/2,W/2]``, the approximation and the three details."""
    blocks = x.unflatten(-1, (-1, 2)).unflatten(-3, (-1, 2))
    return _mix(blocks.movedim((-1, -3), (-4, -3)).contiguous().flatten(-4, -3))


def merge(bands: Tensor) -> Tensor:
    """Invert :func:`split`."""
    blocks = _mix(bands).unflatten(-3, (2, 2)).movedim((-4, -3), (-1, -3))
    return blocks.contiguous().flatten(-2).flatten(-3, -2)


def scaling(cells: Tensor) -> Callable[[Tensor], Tensor]:
    """
    Return the map that multiplies each subband of complex images by its own weight.

    A 1-D transform along each axis only splits the subbands further, so it serves as well as the 2-D one.

    :param torch.Tensor cells: ``[...,n,n]``, the weight of each packed coefficient of a block of side ``2**levels``.
    """
    side = cells.shape[-1]
    down, across = _block_matrices(side, cells.dtype, cells.device)
    # Along each row of a block, the transform, the weights and the inverse make one matrix.
    rows = across.T * cells.repeat_interleave(2, -1)[..., None, :, None, :] @ across

    @functools.cache
    def matrices(shape: torch.Size) -> Tensor:
        return (
            rows.expand(*shape[:-2], shape[-2] // side, -1, -1, -1)
            .contiguous()
            .flatten(0, -3)
        )

    def scale(x: Tensor) -> Tensor:
        strips = torch.view_as_real(x).reshape(-1, side, 2 * x.shape[-1])
        columns, each = down.expand(len(strips), -1, -1), matrices(x.shape)
        scaled = columns.bmm(strips).view(len(each), -1, 2 * side).bmm(each)
        image = columns.mT.bmm(scaled.view_as(strips))
        return torch.view_as_complex(image.view(*x.shape, 2))

    return scale


def _mix(bands: Tensor) -> Tensor:
    """Apply the 2 by 2 Haar transform, which is its own inverse, along the third last axis."""
    if bands.is_complex():
        parts = torch.view_as_real(bands.resolve_conj()).flatten(-2)
        return torch.view_as_complex(_mix(parts).unflatten(-1, (-1, 2)))
    rows = bands.reshape(-1, 4, bands.shape[-2] * bands.shape[-1])
    rows = rows.to(torch.result_type(rows, 0.5))
    matrix = _level_matrix(rows.dtype, rows.device).expand(len(rows), 4, 4)
    with full_precision(rows.device):
        return matrix.bmm(rows).view(bands.shape)


@constant
def _level_matrix(dtype: torch.dtype, device: torch.device) -> Tensor:
    signs = torch.tensor([[1, 1], [1, -1]], dtype=dtype, device=device)
    return torch.kron(signs, signs) / 2


@constant
def _block_matrices(
    side: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The 1-D transform of full depth: of real samples, and of interleaved real and imaginary parts."""
    low, high = torch.tensor([[[1, 1]], [[1, -1]]], dtype=torch.float64) / 2**0.5
    matrix = low.new_ones(1, 1)
    while len(matrix) < side:
        matrix = torch.cat([matrix.kron(low), torch.eye(len(matrix)).kron(high)])
    return matrix.to(device, dtype), matrix.kron(torch.eye(2)).to(device, dtype)
