"""The orthonormal 2-D wavelet transform, and the only place that knows the subband order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from deepinv_dgec import haar
from deepinv_dgec.tensors import constant

MAX_LEVELS = 10


class WaveletTransform:
    r"""
    Orthonormal 2-D wavelet transform :math:`\Psi` of the last two axes.

    The coefficients equal those of ``pywt.wavedec2(x, wavelet, "periodization", levels)``, packed into one
    array as by ``pywt.coeffs_to_array``. Subbands are numbered in the same order: the approximation, then
    the horizontal, vertical and diagonal details of each level from coarse to fine.

    Tensors may be real or complex, on any device, with any leading axes. A size that ``2**levels`` does not
    divide is padded with zeros at the bottom and right. Then :math:`\Psi^\top\Psi = I` still holds, but
    :math:`\Psi\Psi^\top` is only a projection.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv_dgec.wavelets import WaveletTransform
    >>> transform = WaveletTransform("db2", levels=2)
    >>> x = torch.rand(1, 2, 30, 32)
    >>> coefficients = transform.analyse(x)
    >>> coefficients.shape, transform.n_subbands
    (torch.Size([1, 2, 32, 32]), 7)
    >>> torch.allclose(transform.synthesise(coefficients, (30, 32)), x, atol=1e-5)
    True

    :param str wavelet: name of an orthogonal wavelet of PyWavelets.
    :param int levels: depth of the transform, from 1 to 10.
    """

    def __init__(self, wavelet: str = "haar", levels: int = 4) -> None:
        import pywt

        if not isinstance(levels, int) or not 1 <= levels <= MAX_LEVELS:
            raise ValueError(
                f"levels must be an integer from 1 to {MAX_LEVELS}, got {levels!r}."
            )
        filters = pywt.Wavelet(wavelet)
        # PyWavelets calls "dmey" orthogonal, although its filter is truncated.
        if not filters.orthogonal or abs(np.linalg.norm(filters.dec_lo) - 1) > 1e-6:
            raise ValueError(
                f"The wavelet {wavelet!r} is not orthogonal. Use haar, dbN, symN or coifN."
            )
        self.wavelet = wavelet
        self.levels = levels
        self.n_subbands = 3 * levels + 1
        # Tap j reads sample 2k + len/2 - j: (shift, parity, low-pass, high-pass).
        self._taps = [
            (*divmod(filters.dec_len // 2 - j, 2), low, high)
            for j, (low, high) in enumerate(
                zip(filters.dec_lo, filters.dec_hi, strict=True)
            )
        ]

    def __repr__(self) -> str:
        return f"WaveletTransform({self.wavelet!r}, levels={self.levels})"

    def padded_size(self, img_size: Sequence[int]) -> tuple[int, int]:
        """Height and width of the coefficients of an image of this size."""
        block = 2**self.levels
        height, width = img_size[-2:]
        return height + -height % block, width + -width % block

    def pad(self, x: Tensor) -> Tensor:
        """Pad an image with zeros to :meth:`padded_size`."""
        height, width = self.padded_size(x.shape)
        if (height, width) == x.shape[-2:]:
            return x
        return pad(x, (0, width - x.shape[-1], 0, height - x.shape[-2]))

    def analyse(self, x: Tensor) -> Tensor:
        r"""Return the packed coefficients :math:`\Psi x`."""
        return self.pack_levels(self.pyramid(x))

    def synthesise(
        self, coefficients: Tensor, img_size: Sequence[int] | None = None
    ) -> Tensor:
        r"""Return the image :math:`\Psi^\top c`, cropped to ``img_size`` if that is given."""
        x = self.recompose(self.subbands(coefficients))
        return x if img_size is None else x[..., : img_size[-2], : img_size[-1]]

    def decompose(self, x: Tensor) -> list[Tensor]:
        """Return the subbands of an image as a list."""
        return self.subbands(self.analyse(x))

    def pyramid(self, x: Tensor) -> list[Tensor]:
        """Return the four bands of :meth:`split` at each level, from fine to coarse, each as ``[...,4,h,w]``."""
        levels = [self._split_stacked(self.pad(x))]
        while len(levels) < self.levels:
            levels.append(self._split_stacked(levels[-1][..., 0, :, :]))
        return levels

    def recompose(self, subbands: Sequence[Tensor]) -> Tensor:
        """Invert :meth:`decompose`, keeping the padding."""
        x = subbands[0]
        for first in range(1, self.n_subbands, 3):
            x = self.merge(x, *subbands[first : first + 3])
        return x

    def split(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One level: the approximation and the horizontal, vertical and diagonal details."""
        approximation, horizontal, vertical, diagonal = self._split_stacked(x).unbind(
            -3
        )
        return approximation, horizontal, vertical, diagonal

    def merge(
        self,
        approximation: Tensor,
        horizontal: Tensor,
        vertical: Tensor,
        diagonal: Tensor,
    ) -> Tensor:
        """Invert :meth:`split`."""
        if self.wavelet == "haar":
            bands = approximation, horizontal, vertical, diagonal
            return haar.merge(torch.stack(bands, -3))
        low = self._merge_axis(approximation, vertical, -1)
        high = self._merge_axis(horizontal, diagonal, -1)
        return self._merge_axis(low, high, -2)

    def subbands(self, coefficients: Tensor) -> list[Tensor]:
        """Return views of the subbands of packed coefficients."""
        self._check(coefficients)
        views: list[Tensor] = []
        for _ in range(self.levels):
            top, bottom = coefficients.chunk(2, -2)
            coefficients, vertical = top.chunk(2, -1)
            horizontal, diagonal = bottom.chunk(2, -1)
            views = [horizontal, vertical, diagonal, *views]
        return [coefficients, *views]

    def pack(self, subbands: Sequence[Tensor]) -> Tensor:
        """Invert :meth:`subbands`."""
        packed = subbands[0]
        for first in range(1, self.n_subbands, 3):
            horizontal, vertical, diagonal = subbands[first : first + 3]
            top = torch.cat([packed, vertical], -1)
            packed = torch.cat([top, torch.cat([horizontal, diagonal], -1)], -2)
        return packed

    def pack_levels(self, levels: Sequence[Tensor]) -> Tensor:
        """Pack a :meth:`pyramid`. Each level replaces the approximation of the one before."""
        *leading, _, height, width = levels[0].shape
        packed = levels[0].new_empty(*leading, 2 * height, 2 * width)
        for bands in levels:
            height, width = bands.shape[-2:]
            corner = packed[..., : 2 * height, : 2 * width]
            quadrants = corner.unflatten(-1, (2, width)).unflatten(-3, (2, height))
            quadrants.copy_(bands.unflatten(-3, (2, 2)).movedim(-4, -2))
        return packed

    def subband_mean(self, coefficients: Tensor) -> Tensor:
        """Average ``[...,H,W]`` over each subband, giving ``[...,n_subbands]``."""
        self._check(coefficients)
        side, (height, width) = 2**self.levels, coefficients.shape[-2:]
        cells = coefficients.unflatten(-1, (side, -1)).unflatten(-3, (side, -1))
        sums = cells.sum((-3, -1)).flatten(-2)[..., None, :]
        shares = _shares(self.levels, height * width, sums.real.dtype, sums.device)
        return (sums * shares).sum(-1)

    def expand(self, values: Tensor, img_size: Sequence[int]) -> Tensor:
        """Give each coefficient its subband's entry of ``values``, ``[...,n_subbands]``."""
        height, width = self.padded_size(img_size)
        rows = values[..., _labels(self.levels, values.device, width)][..., None, :]
        rows = rows.expand(*rows.shape[:-2], height >> self.levels, width)
        return rows.contiguous().flatten(-3, -2)

    def scaling(
        self, weights: Tensor, img_size: Sequence[int]
    ) -> Callable[[Tensor], Tensor]:
        r"""Return the map :math:`\Psi^\top \operatorname{Diag}(w) \Psi` of complex images, for weights ``[...,n_subbands]``."""
        height, width = img_size[-2:]
        if self.wavelet != "haar" or self.levels > haar.MAX_BLOCK_LEVELS:
            full = self.expand(weights, img_size)
            return lambda x: self.synthesise(full * self.analyse(x), img_size)
        cells = weights[..., _labels(self.levels, weights.device)]
        scale = haar.scaling(cells)
        return lambda x: scale(self.pad(x))[..., :height, :width]

    def turn(self, coefficients: Tensor) -> Tensor:
        """Give each subband half a turn."""
        order = _turned(self.levels, *coefficients.shape[-2:], coefficients.device)
        flat = coefficients.flatten(-2)
        return flat.gather(-1, order.expand_as(flat)).view_as(coefficients)

    def spread(self, variances: Tensor, img_size: Sequence[int]) -> Tensor:
        """Turn variances of independent coefficients into those of pixels. It is exact for Haar."""

        def refine(x: Tensor) -> Tensor:
            return x.repeat_interleave(2, -1).repeat_interleave(2, -2) / 4

        total, *details = self.subbands(variances)
        for first in range(0, len(details), 3):
            total = refine(sum(details[first : first + 3], total))
        return total[..., : img_size[-2], : img_size[-1]]

    def subband_levels(self) -> list[int]:
        """The level of each subband, with 1 the finest."""
        details = [level for level in range(self.levels, 0, -1) for _ in range(3)]
        return [self.levels, *details]

    def subband_names(self) -> list[str]:
        """Short labels such as ``A4`` and ``H1``."""
        kinds = "A" + "HVD" * self.levels
        return [f"{k}{n}" for k, n in zip(kinds, self.subband_levels(), strict=True)]

    def spectra(self, img_size: Sequence[int]) -> tuple[Tensor, Tensor]:
        r"""
        Power spectra :math:`S_b(k)` of the subbands, which sum to one at each frequency.

        :return: the factors ``[n_subbands,H]`` and ``[n_subbands,W]`` of these separable spectra, with the
            zero frequency first.
        """
        factors = []
        for size, detail_kinds in zip(img_size[-2:], ("HD", "VD"), strict=True):
            octaves = 2.0 ** torch.arange(self.levels)
            angle = 2 * torch.pi * octaves[:, None] * torch.fft.fftfreq(size)
            response = torch.stack(
                [
                    tap * torch.exp(1j * angle * (2 * shift + parity))
                    for shift, parity, tap, _ in self._taps
                ]
            ).sum(0)
            low = (response.abs().square() / 2).clamp(max=1)
            rows = []
            for name, level in zip(
                self.subband_names(), self.subband_levels(), strict=True
            ):
                last = 1 - low[level - 1] if name[0] in detail_kinds else low[level - 1]
                rows.append(low[: level - 1].prod(0) * last)
            factors.append(torch.stack(rows))
        return factors[0], factors[1]

    def _check(self, coefficients: Tensor) -> None:
        if self.padded_size(coefficients.shape) != coefficients.shape[-2:]:
            raise ValueError(
                f"Coefficients of {self.levels} levels have sides that {2**self.levels} divides, "
                f"got {tuple(coefficients.shape[-2:])}."
            )

    def _split_stacked(self, x: Tensor) -> Tensor:
        if self.wavelet == "haar":
            return haar.split(x)
        low, high = self._split_axis(torch.stack(self._split_axis(x, -2), -3), -1)
        return torch.cat([low, high], -3)

    def _split_axis(self, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        phases = x.unflatten(dim, (-1, 2)).unbind(dim)
        reads = [_roll(phases[parity], -shift, dim) for shift, parity, *_ in self._taps]
        return (
            _weighted_sum(reads, [low for *_, low, _ in self._taps]),
            _weighted_sum(reads, [high for *_, high in self._taps]),
        )

    def _merge_axis(self, low: Tensor, high: Tensor, dim: int) -> Tensor:
        phases: dict[int, Tensor] = {}
        for shift, parity, *weights in self._taps:
            term = _roll(_weighted_sum([low, high], weights), shift, dim)
            phases[parity] = phases[parity] + term if parity in phases else term
        return torch.stack([phases[0], phases[1]], dim).flatten(dim - 1, dim)


@constant
def _labels(levels: int, device: torch.device, width: int | None = None) -> Tensor:
    """The subband of each cell, when packed coefficients are cut into ``2**levels`` rows and columns."""
    side = 2**levels
    labels = torch.empty(side, side, dtype=torch.long, device=device)
    for label, cells in enumerate(WaveletTransform("haar", levels).subbands(labels)):
        cells.fill_(label)
    return labels.repeat_interleave((width or side) // side, 1)


@constant
def _shares(
    levels: int, n_pixels: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """``[n_subbands,cells]``: the weight of each cell's sum in each subband's mean."""
    members = one_hot(_labels(levels, device).flatten(), 3 * levels + 1).T.to(dtype)
    return members / (members.mean(1, keepdim=True) * n_pixels)


@constant
def _turned(levels: int, height: int, width: int, device: torch.device) -> Tensor:
    transform = WaveletTransform("haar", levels)
    places = torch.arange(height * width, device=device).view(height, width)
    return transform.pack([b.flip(0, 1) for b in transform.subbands(places)]).flatten()


def _roll(x: Tensor, shift: int, dim: int) -> Tensor:
    return x.roll(shift, dim) if shift else x


def _weighted_sum(terms: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    total = terms[0] * weights[0]
    for term, weight in zip(terms[1:], weights[1:], strict=True):
        total.add_(term, alpha=weight)
    return total
