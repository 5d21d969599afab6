"""The orthonormal 2-D wavelet transform, and the only place that knows the subband order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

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
        return self.pack(self.decompose(x))

    def synthesise(
        self, coefficients: Tensor, img_size: Sequence[int] | None = None
    ) -> Tensor:
        r"""Return the image :math:`\Psi^\top c`, cropped to ``img_size`` if that is given."""
        x = self.recompose(self.subbands(coefficients))
        return x if img_size is None else x[..., : img_size[-2], : img_size[-1]]

    def decompose(self, x: Tensor) -> list[Tensor]:
        """Return the subbands of an image as a list."""
        approximation = self.pad(x)
        subbands: list[Tensor] = []
        for _ in range(self.levels):
            approximation, *details = self.split(approximation)
            subbands = details + subbands
        return [approximation, *subbands]

    def recompose(self, subbands: Sequence[Tensor]) -> Tensor:
        """Invert :meth:`decompose`, keeping the padding."""
        x = subbands[0]
        for first in range(1, self.n_subbands, 3):
            x = self.merge(x, *subbands[first : first + 3])
        return x

    def split(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One level: the approximation and the horizontal, vertical and diagonal details."""
        low, high = self._split_axis(x, -2)
        approximation, vertical = self._split_axis(low, -1)
        horizontal, diagonal = self._split_axis(high, -1)
        return approximation, horizontal, vertical, diagonal

    def merge(
        self,
        approximation: Tensor,
        horizontal: Tensor,
        vertical: Tensor,
        diagonal: Tensor,
    ) -> Tensor:
        """Invert :meth:`split`."""
        low = self._merge_axis(approximation, vertical, -1)
        high = self._merge_axis(horizontal, diagonal, -1)
        return self._merge_axis(low, high, -2)

    def subbands(self, coefficients: Tensor) -> list[Tensor]:
        """Return views of the subbands of packed coefficients."""
        if self.padded_size(coefficients.shape) != coefficients.shape[-2:]:
            raise ValueError(
                f"Coefficients of {self.levels} levels have sides that {2**self.levels} divides, "
                f"got {tuple(coefficients.shape[-2:])}."
            )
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

    def subband_mean(self, coefficients: Tensor) -> Tensor:
        """Average ``[...,H,W]`` over each subband, giving ``[...,n_subbands]``."""
        return torch.stack([c.mean((-2, -1)) for c in self.subbands(coefficients)], -1)

    def expand(self, values: Tensor, img_size: Sequence[int]) -> Tensor:
        """Give each coefficient its subband's entry of ``values``, ``[...,n_subbands]``."""
        height, width = self.padded_size(img_size)
        return self.pack(
            [
                value[..., None, None].expand(
                    *value.shape, height >> level, width >> level
                )
                for value, level in zip(
                    values.unbind(-1), self.subband_levels(), strict=True
                )
            ]
        )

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


def _roll(x: Tensor, shift: int, dim: int) -> Tensor:
    return x.roll(shift, dim) if shift else x


def _weighted_sum(terms: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    total = terms[0] * weights[0]
    for term, weight in zip(terms[1:], weights[1:], strict=True):
        total.add_(term, alpha=weight)
    return total
