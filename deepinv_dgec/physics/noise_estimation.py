"""Thermal noise estimated from k-space itself, for scans without a noise measurement."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from deepinv_dgec.physics.espirit import calibration_patches
from deepinv_dgec.physics.whitening import (
    mix_coils,
    sample_covariance,
    whitening_matrix,
)


def _distance(used: Tensor) -> Tensor:
    """Distance from DC along one axis, 1 at the farthest used index."""
    distance = (torch.arange(len(used), device=used.device) - len(used) // 2).abs()
    return distance / distance[used].max().clamp(min=1)


def _outer_samples(kspace: Tensor, measured: Tensor) -> Tensor:
    """The outermost 5% of the samples, as ``[coils, samples]``."""
    rows, columns = measured.nonzero().unbind(1)
    radius = torch.hypot(
        _distance(measured.any(1))[rows], _distance(measured.any(0))[columns]
    )
    count = min(len(radius), max(len(radius) // 20, 64))
    outer = radius.topk(count, sorted=False).indices
    return kspace[:, rows[outer], columns[outer]]


def _outer_rows(kspace: Tensor, measured: Tensor) -> Tensor | None:
    """The outermost fully sampled rows, as ``[coils, rows, readout]``, if there are any."""
    first, last = measured.any(0).nonzero()[[0, -1], 0].tolist()
    # Not quite all samples, because integer data holds true zeros.
    rows = (measured[:, first : last + 1].float().mean(1) > 0.95).nonzero()[:, 0]
    if len(rows) < 8 or last - first < 31:
        return None
    count = min(max(len(rows) // 4, 8), 24)
    outer = _distance(measured.any(1))[rows].topk(count).indices
    return kspace[:, rows[outer], first : last + 1]


def _quiet_samples(rows: Tensor) -> Tensor:
    """The rows' values at the readout positions that hold the least signal."""
    profiles = torch.fft.fft(rows.to(torch.complex128), norm="ortho")
    halves = profiles[:, 0::2], profiles[:, 1::2]
    samples = []
    # Choosing and measuring on the same rows would select low noise, too.
    for chooser, measurer in (halves, halves[::-1]):
        energy = (chooser.real.square() + chooser.imag.square()).sum((0, 1))
        energy = avg_pool1d(energy[None], 5, 1, 2, count_include_pad=False)[0]
        quiet = energy.topk(len(energy) // 10, largest=False).indices
        samples.append(measurer[..., quiet].flatten(1))
    return torch.cat(samples, 1)


def _noise_share(rows: Tensor, covariance: Tensor) -> float:
    """An upper bound on the share of a covariance that is noise, in its worst direction.

    Other coils and neighbouring samples predict signal but not noise, so noise sets the
    floor of the Hankel matrix's eigenvalues.
    """
    white = mix_coils(whitening_matrix(covariance), rows)
    hankel = white.unfold(-1, 4, 2).movedim(-1, 1).flatten(0, 1).flatten(1)
    aspect = hankel.shape[0] / hankel.shape[1]
    if aspect > 0.25:
        return 1.0
    # For pure noise the lowest eigenvalue lies at the Marchenko-Pastur edge.
    lowest = float(torch.linalg.eigvalsh(sample_covariance(hankel))[0])
    return max(lowest, 0) / (1 - aspect**0.5) ** 2


def _slice_covariance(kspace: Tensor, mask: Tensor) -> Tensor:
    # Zero padding may lie under the mask, and would read as no noise.
    measured = mask & (kspace != 0).any(0)
    if not measured.any():
        return kspace.new_zeros(len(kspace), len(kspace), dtype=torch.complex128)
    outer = _outer_samples(kspace, measured)
    both = _outer_rows(kspace, measured), _outer_rows(kspace.mT, measured.mT)
    readouts = [rows for rows in both if rows is not None]
    candidates = [outer, *map(_quiet_samples, readouts)]
    covariance = min(
        map(sample_covariance, candidates), key=lambda c: float(c.trace().real)
    )
    if not covariance.any():
        return covariance
    share = min((_noise_share(rows, covariance) for rows in readouts), default=1.0)
    if share < 0.1:
        # Mostly signal, whose shape says nothing about the noise's.
        return (
            torch.eye(len(kspace)).to(covariance) * share * covariance.diagonal().mean()
        )
    return covariance


def estimate_noise_covariance(kspace: Tensor, mask: Tensor) -> Tensor:
    r"""
    Estimate the coils' noise covariance :math:`\mathbb{E}[ww^H]` from k-space.

    Signal can only inflate an estimate, so the result comes from the quieter of two
    sets: the outermost samples, and the emptiest readout positions of the outer lines.
    If the coils predict each other so well that even this must be mostly signal, the
    result is white, at the level that remains. Point masks allow only the outermost
    samples, which read high on sharp, clean scans. Apodised data reads low.

    :param torch.Tensor kspace: complex ``[B, N, H, W]``, with DC in the centre.
    :param torch.Tensor mask: boolean ``[B, H, W]`` or ``[1, H, W]``. Samples that are zero
        in every coil are ignored.
    :return: complex128 ``[B, N, N]``, zero for an empty slice.
    """
    masks = mask.bool().expand(len(kspace), *kspace.shape[-2:])
    pairs = zip(kspace.detach(), masks, strict=True)
    return torch.stack([_slice_covariance(*pair) for pair in pairs])


def raise_to_centre(covariance: Tensor, calibration: Tensor) -> Tensor:
    r"""
    Scale a covariance up if the centre of k-space is clearly noisier; else return it.

    The centre's level is read from the small singular values of the calibration matrix.
    They run to about three times the thermal noise on raw scans, so only more counts.

    :param torch.Tensor covariance: ``[N, N]``, for at least two coils.
    :param torch.Tensor calibration: a fully sampled central block ``[N, h, w]``.
    """
    if not covariance.any():
        return covariance
    white = mix_coils(whitening_matrix(covariance)[-8:], calibration)
    generator = torch.Generator().manual_seed(0)
    unit = torch.randn(white.shape, dtype=white.dtype, generator=generator)
    floor, expected = (
        float(torch.linalg.svdvals(calibration_patches(x).flatten(1)).quantile(0.1))
        for x in (white, unit)
    )
    if len(white) < 2 or floor < 3 * expected:
        return covariance
    # On raw scans the centre reads a little high, by what smooth maps cannot model.
    return covariance * (floor / expected / 1.25) ** 2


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
