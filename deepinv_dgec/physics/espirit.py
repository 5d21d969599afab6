"""ESPIRiT coil maps, solved on a coarse grid and interpolated."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from deepinv_dgec.physics.smooth_fields import (
    fit_field,
    grid_waves,
    refine,
    unit,
    unwind,
)

# The least distance of an eigenvalue from 1 that single precision resolves.
_RESOLUTION = 2e-6
# A polynomial lacks the maps' fine detail. This many power iterations restore it, where one
# eigenvalue stands out, and change little elsewhere.
_SHARPENING = 24


def _null_projector(
    blocks: Tensor, window: list[int], threshold: float, sigma: float
) -> Tensor:
    """A soft projection onto the patches that the scan cannot hold."""
    moments, count = torch.zeros(()).to(blocks), 0
    for block in blocks:
        patches = block.unfold(1, window[0], 1).unfold(2, window[1], 1)
        patches = patches.permute(0, 3, 4, 1, 2).flatten(0, 2).flatten(1)
        moments, count = moments + patches @ patches.mH, count + patches.shape[1]
    energies, kernels = torch.linalg.eigh(moments)
    noise = math.sqrt(2) * sigma * (math.sqrt(count) + math.sqrt(len(moments)))
    # Kernels fade out at the largest singular value that noise alone would have. The cap
    # keeps an overestimated sigma from cutting into the signal.
    share = (noise / energies[-1].sqrt()).clamp(max=0.2)
    cut = share.clamp(min=threshold).square() * energies[-1]
    return (kernels / (1 + (energies / cut).square())) @ kernels.mH


def _per_pixel(projector: Tensor, window: list[int], size: tuple[int, int]) -> Tensor:
    """A projector of patches as an ``[N, N]`` matrix per coarse pixel."""
    coils = len(projector) // math.prod(window)
    waves = (
        grid_waves(n, torch.arange(taps)).to(projector)
        for n, taps in zip(size, window, strict=True)
    )
    rows, columns = ((w[:, :, None] * w[:, None].conj()).flatten(1) for w in waves)
    lags = projector.view(coils, *window, coils, *window).permute(0, 3, 1, 4, 2, 5)
    misfit = rows @ lags.reshape(coils, coils, window[0] ** 2, -1) @ columns.T
    return misfit.permute(2, 3, 0, 1).contiguous() / math.prod(window)


def _apply(matrices: Tensor, field: Tensor) -> Tensor:
    return (matrices @ field[..., None])[..., 0]


def _least_eigenpair(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """By inverse iteration, for a batched ``eigh`` is slow and need not converge on a GPU."""
    eye = torch.eye(matrices.shape[-1]).to(matrices)
    powers = torch.linalg.inv_ex(matrices + _RESOLUTION * eye)[0]
    for _ in range(6):
        trace = powers.diagonal(dim1=-2, dim2=-1).real.abs().sum(-1)
        powers = powers * (1 / trace)[..., None, None]
        powers = powers @ powers
    strongest = powers.diagonal(dim1=-2, dim2=-1).real.argmax(-1)
    vectors = unit(_apply(powers, eye[strongest]))
    values = (vectors.conj() * _apply(matrices, vectors)).sum(-1).real
    return values.clamp(0, 1), vectors


def misfit_matrices(
    blocks: Tensor,
    img_size: tuple[int, int],
    threshold: float,
    sigma: float,
    kernel_size: int = 6,
) -> Tensor:
    """One minus ESPIRiT's operator, ``[GRID, GRID, N, N]``.

    ``blocks`` ``[frames, N, h, w]`` share their coils, and peak near 1.
    """
    window = [min(kernel_size, n // 3 + 1) for n in blocks.shape[-2:]]
    projector = _null_projector(blocks, window, threshold, sigma)
    return _per_pixel(projector, window, img_size)


def best_set(misfit: Tensor, emphasis: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The smooth maps ``[N, GRID, GRID]`` with the least misfit, and ESPIRiT's eigenvalues.

    ``emphasis`` ``[GRID, GRID]``, from 0 to 1, says where the maps matter.
    """
    least, vectors = _least_eigenpair(misfit)
    excess = misfit - least[..., None, None] * torch.eye(misfit.shape[-1]).to(misfit)
    emphasis = torch.ones_like(least) if emphasis is None else emphasis
    cost = excess * (emphasis / (least + _RESOLUTION))[..., None, None]
    # Pixels outside the object get little say.
    field = fit_field(cost, unwind(vectors), emphasis * (1 - least).square() + 0.01)
    for _ in range(_SHARPENING):
        field = field - _apply(excess, field)
    field = unwind(unit(field))
    mean = (field * (1 - least)[..., None]).sum((0, 1))
    field = field * mean.gather(0, mean.abs().argmax()[None]).sgn().conj()
    return field.movedim(-1, 0), 1 - least


def without(misfit: Tensor, maps: Tensor) -> Tensor:
    """The misfit of a further set, which must be orthogonal to ``maps`` ``[N, GRID, GRID]``."""
    field = maps.movedim(0, -1)
    taken = field[..., :, None] * field[..., None, :].conj()
    free = torch.eye(len(maps)).to(misfit) - taken
    return free @ misfit @ free + taken


def orthonormalize(maps: Tensor) -> Tensor:
    """Gram-Schmidt over the sets of ``[S, N, H, W]`` maps, per pixel. Zeros stay zero."""
    sets: list[Tensor] = []
    for vector in maps:
        for earlier in sets:
            vector = vector - earlier * (earlier.conj() * vector).sum(0)
        sets.append(unit(vector, 0))
    return torch.stack(sets)


def espirit_maps(
    calibration: Tensor,
    img_size: tuple[int, int],
    *,
    n_sets: int = 1,
    kernel_size: int = 6,
    threshold: float = 0.02,
    sigma: float = 0.0,
) -> tuple[Tensor, Tensor]:
    r"""
    Estimate coil maps from a fully sampled block of k-space with ESPIRiT.

    The method is that of Uecker et al., Magn. Reson. Med. 71 (2014). Where two eigenvalues
    are near 1, as where anatomy touches the edge of the image, the first set continues
    smoothly from the inside. The maps' phase is smooth and has no poles, so the image keeps
    the object's phase up to a smooth offset. The maps are not cropped: the object lies where
    the eigenvalue is near 1.

    :param torch.Tensor calibration: complex ``[N, h, w]``, from around the peak of k-space.
    :param tuple img_size: ``(H, W)`` of the maps.
    :param int n_sets: 1, or 2 for a field of view that wraps.
    :param int kernel_size: side of the k-space kernel, reduced to about a third of a narrow block.
    :param float threshold: the singular value, relative to the largest, below which kernels
        fade out.
    :param float sigma: level of white noise per real channel, if known. It raises the
        threshold on noisy scans.
    :return: complex64 maps ``[n_sets, N, H, W]``, orthonormal in every pixel, and their
        eigenvalues ``[n_sets, H, W]``.

    |sep|

    :Examples:

        >>> from deepinv_dgec.physics import biot_savart_maps
        >>> from deepinv_dgec.tensors import fft2c
        >>> truth = biot_savart_maps(4, (48, 48))[0]
        >>> maps, _ = espirit_maps(fft2c(truth)[:, 12:36, 12:36], (48, 48))
        >>> bool((maps[0].conj() * truth).sum(0).abs().median() > 0.999)
        True
    """
    if calibration.ndim != 3 or not 1 <= n_sets <= min(2, len(calibration)):
        raise ValueError(
            "Need calibration data [coils, h, w] and 1 or 2 sets, no more than there are "
            f"coils; got shape {tuple(calibration.shape)} and n_sets={n_sets}."
        )
    scale = float(calibration.abs().max())
    if not 0 < scale < math.inf:
        raise ValueError("The calibration data is all zero, or holds NaN or infinity.")
    blocks = (calibration / scale).to(torch.complex64)[None]
    misfit = misfit_matrices(blocks, img_size, threshold, sigma / scale, kernel_size)
    sets = [best_set(misfit)]
    if n_sets == 2:
        sets.append(best_set(without(misfit, sets[0][0])))
    fields, values = zip(*sets, strict=True)
    maps = orthonormalize(refine(torch.stack(fields), img_size))
    return maps, refine(torch.stack(values), img_size)
