"""ESPIRiT coil maps, solved on a coarse grid and interpolated."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

# The operator holds at most 2 * kernel - 1 frequencies per axis, so this oversamples it.
_GRID = 56


def calibration_patches(calibration: Tensor, kernel_size: int = 6) -> Tensor:
    """Every kernel-sized patch of an ``[N, h, w]`` block, as ``[count, N, rows, columns]``."""
    rows, columns = (min(kernel_size, n // 3 + 1) for n in calibration.shape[1:])
    return (
        calibration.unfold(1, rows, 1)
        .unfold(2, columns, 1)
        .flatten(1, 2)
        .transpose(0, 1)
    )


def _signal_kernels(patches: Tensor, threshold: float, sigma: float) -> Tensor:
    """A basis of the patches that the scan can hold, in their own shape."""
    matrix = patches.flatten(1)
    _, values, basis = torch.linalg.svd(matrix, full_matrices=False)
    noise_edge = math.sqrt(2) * sigma * sum(math.sqrt(n) for n in matrix.shape)
    # The cap keeps an overestimated sigma from cutting into the signal.
    cut = max(threshold * values[0], min(noise_edge, 0.05 * values[0]))
    return basis[values > cut].unflatten(1, patches.shape[1:])


def _pixel_operators(kernels: Tensor, img_size: tuple[int, int]) -> Tensor:
    """The projection onto the kernels as an ``[N, N]`` matrix per coarse pixel."""
    height, width = kernels.shape[-2:]
    lags = 2 * height - 1, 2 * width - 1
    spectra = torch.fft.fft2(kernels, s=lags)
    correlation = torch.fft.ifft2(
        torch.einsum("kaij,kbij->abij", spectra, spectra.conj())
    )
    waves = []
    for size, count in zip(img_size, lags, strict=True):
        position = (
            torch.linspace(-(size // 2), (size - 1) // 2, min(size, _GRID)) / size
        )
        lag = torch.fft.fftfreq(count, 1 / count)
        waves.append(torch.exp(2j * math.pi * position[:, None] * lag).to(kernels))
    return (waves[0] @ correlation @ waves[1].T).permute(2, 3, 0, 1) / (height * width)


def _smoothest_field(projectors: Tensor) -> Tensor:
    """Unit vectors ``[h, w, N]`` in the projectors' ranges that vary as little as possible.

    Eigenvectors have an arbitrary phase per pixel, and mix freely where two eigenvalues
    meet. A reference coil would leave a phase singularity wherever it has a null.
    """
    rows, columns = (
        torch.linspace(0, 1, n).to(projectors.real) for n in projectors.shape[:2]
    )
    start = torch.linalg.eigh(projectors.mean((0, 1)))[1][:, -1]
    field = projectors @ (start * start[start.abs().argmax()].sgn().conj())
    for width in torch.logspace(-0.5, -1.5, 24).tolist():
        down, across = (
            torch.softmax(-0.5 * ((t[:, None] - t) / width) ** 2, 1).to(field)
            for t in (rows, columns)
        )
        blurred = across @ (down @ field.flatten(1)).view_as(field)
        field = (projectors * blurred[..., None, :]).sum(-1)
        field = field / field.abs().max()
    return normalize(field, dim=-1, eps=1e-20)


def _outer(vectors: Tensor) -> Tensor:
    return vectors[..., :, None] * vectors[..., None, :].conj()


def _upsample(x: Tensor, size: tuple[int, int]) -> Tensor:
    return interpolate(x.contiguous(), size, mode="bicubic", align_corners=True)


def orthonormalize(maps: Tensor) -> Tensor:
    """Gram-Schmidt over the sets of ``[S, N, H, W]`` maps, per pixel. Zeros stay zero."""
    sets: list[Tensor] = []
    for vector in maps:
        for earlier in sets:
            vector = vector - earlier * (earlier.conj() * vector).sum(0)
        energy = (vector.real.square() + vector.imag.square()).sum(0)
        sets.append(vector * energy.clamp(min=1e-30).rsqrt())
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

    The method is that of Uecker et al., Magn. Reson. Med. 71 (2014). The maps' phase is
    chosen to be as smooth as possible, so the image keeps the object's phase up to a
    smooth offset. The maps are not cropped: the object lies where the eigenvalue is near 1.

    :param torch.Tensor calibration: complex ``[N, h, w]``, from around the peak of k-space.
    :param tuple img_size: ``(H, W)`` of the maps.
    :param int n_sets: 1, or 2 for a field of view that wraps.
    :param int kernel_size: side of the k-space kernel, reduced to about a third of a narrow block.
    :param float threshold: smallest singular value that counts as signal, relative to the
        largest.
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
    patches = calibration_patches(
        (calibration / scale).to(torch.complex64), kernel_size
    )
    kernels = _signal_kernels(patches, threshold, sigma / scale)
    values, vectors = torch.linalg.eigh(_pixel_operators(kernels, img_size))
    values, vectors = values.flip(-1)[..., :n_sets], vectors.flip(-1)[..., :n_sets]

    # Pixels outside the object get little say in the phase.
    weights = ((values - 0.8) / 0.15).clamp(0, 1)
    floored = weights.clamp(min=0.05)[..., None, None]
    weights[..., 0] = floored[..., 0, 0, 0]
    fields = [_smoothest_field((vectors * weights[..., None, :]) @ vectors.mH)]
    if n_sets == 2:
        remainder = vectors @ vectors.mH - _outer(fields[0])
        fields.append(_smoothest_field(remainder * floored[:, :, 1]))
    coarse = torch.stack(fields).movedim(-1, 1)
    maps = torch.complex(*(_upsample(x, img_size) for x in (coarse.real, coarse.imag)))
    return orthonormalize(maps), _upsample(values.movedim(-1, 0)[None], img_size)[0]
