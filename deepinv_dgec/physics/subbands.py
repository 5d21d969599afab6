"""The wavelet subbands of images that are zero outside a support."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from deepinv_dgec.tensors import constant
from deepinv_dgec.wavelets import WaveletTransform


@dataclass(frozen=True)
class Subbands:
    """
    The partition of a batch's coefficients into subbands, with means taken over the support.

    Images are complex ``[...,B,S,H,W]``, for ``S`` sets of maps. Values per subband are ``[...,B,S,n_subbands]``.
    """

    transform: WaveletTransform
    img_size: tuple[int, int]
    #: ``[B,S,H,W]``: 1 on the pixels that the measurements see, or ``None`` if they see all.
    support: Tensor | None
    #: The share of each coefficient that lies on the support, and ``[B,S,1]``, its mean.
    occupancy: Tensor
    filled: Tensor
    #: Whether images have no imaginary part.
    real: bool

    @classmethod
    def of(
        cls,
        transform: WaveletTransform,
        like: Tensor,
        support: Tensor | None,
        real: bool = False,
    ) -> Subbands:
        """The subbands of images shaped like ``like``, on a boolean ``support``."""
        inside = torch.ones_like(like.real)
        if support is not None:
            inside = inside * support
            support = inside.to(like.dtype)
        # Haar approximations of the support give the share of each coefficient that lies inside.
        pyramid = WaveletTransform("haar", transform.levels).pyramid(inside)
        occupancy = transform.pack_levels(
            [
                (bands[..., :1, :, :] / 2**level).expand_as(bands)
                for level, bands in enumerate(pyramid, 1)
            ]
        )
        filled = occupancy.mean((-2, -1)).clamp_min(1e-6)[..., None]
        height, width = like.shape[-2:]
        return cls(transform, (height, width), support, occupancy, filled, real)

    @property
    def partial(self) -> bool:
        """Whether some coefficients describe no image, because of the support or the padding."""
        return self.support is not None or self.occupancy.shape[-2:] != self.img_size

    def project(self, x: Tensor) -> Tensor:
        """Zero what lies outside the support."""
        if self.real:
            x = x.real + 0j
        return x if self.support is None else x * self.support

    def analyse(self, x: Tensor) -> Tensor:
        """Coefficients of an image."""
        return self.transform.analyse(x)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """The image of some coefficients, projected onto the support."""
        return self.project(self.transform.synthesise(coefficients, self.img_size))

    def mean(self, values: Tensor) -> Tensor:
        """Mean of each subband over the support."""
        return self.transform.subband_mean(values) / self.filled

    def expand(self, values: Tensor) -> Tensor:
        """Give each coefficient its subband's value."""
        return self.transform.expand(values, self.img_size)

    def scaling(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        r"""Return the map :math:`\Psi^\top \operatorname{Diag}(w) \Psi` of images on the support."""
        scale = self.transform.scaling(weights, self.img_size)
        return lambda x: self.project(scale(x))

    def spectrum(self, weights: Tensor) -> Tensor:
        r"""The diagonal of :meth:`scaling` in the Fourier domain, :math:`\sum_b w_b S_b(k)`."""
        rows, columns = self._spectra()
        return (rows.T * weights[..., None, :]) @ columns

    def coverage(self, spectrum: Tensor) -> Tensor:
        """Mean of a Fourier diagonal ``[B,S,H,W]`` over each subband."""
        rows, columns = self._spectra()
        seen = ((rows @ spectrum) * columns).sum(-1)
        return seen / (rows.sum(-1) * columns.sum(-1)).clamp_min(1e-12)

    def _spectra(self) -> list[Tensor]:
        wavelet = self.transform.wavelet, self.transform.levels
        return _spectra(*wavelet, self.img_size, self.filled.dtype, self.filled.device)


@constant
def _spectra(
    wavelet: str,
    levels: int,
    img_size: tuple[int, int],
    dtype: torch.dtype,
    device: torch.device,
) -> list[Tensor]:
    factors = WaveletTransform(wavelet, levels).spectra(img_size)
    return [factor.to(device, dtype) for factor in factors]
