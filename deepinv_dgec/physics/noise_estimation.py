"""Thermal noise estimated from k-space itself, for scans without a noise measurement."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from deepinv_dgec.physics.whitening import sample_covariance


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


def _slice_covariance(kspace: Tensor, mask: Tensor) -> Tensor:
    # Zero padding may lie under the mask, and would read as no noise.
    measured = mask & (kspace != 0).any(0)
    if not measured.any():
        return kspace.new_zeros(len(kspace), len(kspace), dtype=torch.complex128)
    outer = _outer_samples(kspace, measured)
    readouts = _outer_rows(kspace, measured), _outer_rows(kspace.mT, measured.mT)
    candidates = [outer, *(_quiet_samples(r) for r in readouts if r is not None)]
    return min(map(sample_covariance, candidates), key=lambda c: float(c.trace().real))


def estimate_noise_covariance(kspace: Tensor, mask: Tensor) -> Tensor:
    r"""
    Estimate the coils' noise covariance :math:`\mathbb{E}[ww^H]` from k-space.

    Signal can only inflate an estimate, so the result comes from the quieter of two
    sets: the outermost samples, and the emptiest readout positions of the outer lines.
    Point masks allow only the first, which reads high on sharp, clean scans. Apodised
    data reads low.

    :param torch.Tensor kspace: complex ``[B, N, H, W]``, with DC in the centre.
    :param torch.Tensor mask: boolean ``[B, H, W]`` or ``[1, H, W]``. Samples that are zero
        in every coil are ignored.
    :return: complex128 ``[B, N, N]``, zero for an empty slice.
    """
    masks = mask.bool().expand(len(kspace), *kspace.shape[-2:])
    pairs = zip(kspace.detach(), masks, strict=True)
    return torch.stack([_slice_covariance(*pair) for pair in pairs])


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
