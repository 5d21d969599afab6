"""A batch of measurements as normal equations, in units that make solvers scale-free."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from deepinv_dgec.tensors import power, to_channels, to_complex
from deepinv_dgec.wavelets import WaveletTransform

#: Most pixels in one image.
MAX_PIXELS = 4096**2
#: No noise level is trusted below this share of the image's rms: float32 solves would not resolve it.
NOISE_FLOOR = 1e-4
#: The floor where some frequencies are not measured at all. There the preconditioner magnifies rounding errors.
BLIND_NOISE_FLOOR = 2e-3


def per_image(values: Tensor) -> Tensor:
    """Shape ``[...,B]`` to broadcast over images ``[...,B,S,H,W]``."""
    return values[..., None, None, None]


def peak(x: Tensor) -> Tensor:
    """Each image's largest real or imaginary part, or 1 where all are zero."""
    parts = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    largest = parts.flatten(1).abs().amax(1)
    return torch.where(largest > 0, largest, 1)


def check_measurements(y: Tensor) -> None:
    """Refuse measurements that no physics could have produced."""
    if not isinstance(y, Tensor) or y.ndim < 2 or not y.numel():
        got = list(y.shape) if isinstance(y, Tensor) else type(y).__name__
        raise ValueError(f"y must be a tensor that holds a batch, got {got}.")
    if y.ndim > 3 and y.shape[-2] * y.shape[-1] > MAX_PIXELS:
        raise ValueError(
            f"y is {y.shape[-2]} by {y.shape[-1]}, above the limit of {MAX_PIXELS} points."
        )
    if not y.isfinite().all():
        raise ValueError(
            "y holds NaN or infinite samples. Remove them from the mask and set them to zero."
        )


class Encoding(ABC):
    r"""
    The normal equations :math:`A^H A x = A^H y` of a batch, built by :meth:`deepinv_dgec.WaveletMRI.encode`.

    Images here are complex ``[...,B,S,H,W]``: ``S`` sets, zero outside the :attr:`support`, and divided by
    :attr:`scale`. Coefficients are their transforms. The operator is scaled to a norm near one. An encoding is
    also the partition of the coefficients into subbands, with means taken over the support.
    """

    #: :math:`A^H y`.
    adjoint: Tensor
    #: ``[B]``: one unit of these images, in the user's units.
    scale: Tensor
    #: ``[B]``: :math:`1/\gamma_w`, the expected squared magnitude of the noise on a sample.
    noise_variance: Tensor
    #: ``[B,S,H,W]``: the diagonal of :math:`A^H A` in the Fourier domain, zero frequency first.
    spectrum: Tensor
    #: ``[B,S,H,W]``: 1 on the pixels that the measurements see, or ``None`` if they see all.
    support: Tensor | None = None
    #: The share of each coefficient that lies on the support, and ``[B,S]``, its mean.
    occupancy: Tensor
    filled: Tensor
    #: For the stock Cartesian physics: the mask, ``[B,H,W]``, and the number of coils.
    sampled: Tensor | None = None
    n_coils: int = 0
    #: Whether the user's images have no imaginary part.
    real: bool = False

    def __init__(self, transform: WaveletTransform) -> None:
        self.transform = transform

    @abstractmethod
    def normal(self, x: Tensor) -> Tensor:
        """Return :math:`A^H A x`."""

    @abstractmethod
    def adjoint_noise(self, generator: torch.Generator) -> Tensor:
        """Return :math:`A^H w` for a draw :math:`w` of unit variance, the same for each image."""

    def refit_noise(self, images: Tensor) -> Tensor | None:
        """
        Reweigh the samples if their residual shows that the noise level is wrong. Only Cartesian MRI does so.

        :param torch.Tensor images: a stack of two linear estimates: one from the data, and one from the last
            draw of :meth:`adjoint_noise` at the present noise level, whose residual is the one to expect.
        :return: that draw's new back-projection, or ``None`` if nothing has changed.
        """
        return None

    def unweighted(self) -> Encoding:
        """Return an encoding whose :meth:`normal` is as it was before any :meth:`refit_noise`."""
        return self

    def _finish(self, sigma: float | Tensor, data_unit: Tensor) -> None:
        """Set the noise level from the user's, and what follows from the support."""
        sigma = torch.as_tensor(sigma, device=self.scale.device).flatten()
        if (
            len(sigma) not in (1, len(self.scale))
            or not (sigma.isfinite() & (sigma >= 0)).all()
        ):
            raise ValueError(
                f"sigma must be one finite, non-negative number, or one for each of the {len(self.scale)} images."
            )
        blind = self.spectrum[:, 0].amin((1, 2)) < 1e-4
        share = torch.where(blind, BLIND_NOISE_FLOOR, NOISE_FLOOR)
        floor = share.square() * power(self.adjoint).mean((1, 2, 3)) + 1e-14
        variance = (sigma / data_unit).float().square() * (1 if self.real else 2)
        self.noise_variance = variance.clamp(max=1e6).maximum(floor)

        inside = self.project(torch.ones_like(self.adjoint)).real
        # Haar approximations of the support give the share of each coefficient that lies inside.
        shares, share = [], self.transform.pad(inside)
        for _ in range(self.transform.levels):
            shares.append(share := torch.nn.functional.avg_pool2d(share, 2))
        self.occupancy = self.transform.pack(
            [shares[level - 1] for level in self.transform.subband_levels()]
        )
        self.filled = self.occupancy.mean((-2, -1)).clamp_min(1e-6)
        rows, columns = self.transform.spectra(self.img_size)
        self._rows, self._columns = rows.to(inside.device), columns.to(inside.device)

    @property
    def img_size(self) -> Sequence[int]:
        """Height and width of the images."""
        return self.adjoint.shape[-2:]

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

    def subband_mean(self, values: Tensor) -> Tensor:
        """Mean of each subband over the support, ``[...,B,S,n_subbands]``."""
        return self.transform.subband_mean(values) / self.filled[..., None]

    def expand(self, values: Tensor) -> Tensor:
        """Give each coefficient its subband's value."""
        return self.transform.expand(values, self.img_size)

    def weight(self, x: Tensor, weights: Tensor) -> Tensor:
        r"""Return :math:`\Psi^\top \operatorname{Diag}(w) \Psi x` for weights ``[B,S,n_subbands]``."""
        subbands = self.transform.decompose(x)
        for subband, w in zip(subbands, weights.unbind(-1), strict=True):
            subband.mul_(w[..., None, None])
        height, width = self.img_size
        return self.project(self.transform.recompose(subbands)[..., :height, :width])

    def weight_spectrum(self, weights: Tensor) -> Tensor:
        r"""The diagonal of :meth:`weight` in the Fourier domain, :math:`\sum_b w_b S_b(k)`."""
        return (self._rows.T * weights[..., None, :]) @ self._columns

    def coverage(self) -> Tensor:
        """Mean of the diagonal of :math:`B^H B` in each subband, ``[B,S,n_subbands]``."""
        seen = ((self._rows @ self.spectrum) * self._columns).sum(-1)
        return seen / (self._rows.sum(-1) * self._columns.sum(-1)).clamp_min(1e-12)

    def from_user(self, x: Tensor) -> Tensor:
        """Convert real ``[B,C,H,W]`` in the user's units."""
        return self.from_channels(x.to(self.scale.device) / per_image(self.scale))

    def to_user(self, x: Tensor) -> Tensor:
        """Invert :meth:`from_user`."""
        return self.to_channels(x) * per_image(self.scale).float()

    def from_channels(self, x: Tensor) -> Tensor:
        """Convert real ``[B,C,H,W]``, keeping its units."""
        return (x if self.real else to_complex(x)).to(torch.complex64)

    def to_channels(self, x: Tensor) -> Tensor:
        """Invert :meth:`from_channels`."""
        return x.real if self.real else to_channels(x)
