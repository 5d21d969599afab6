"""The fast encoding of Cartesian MRI."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import torch
from deepinv.physics import MRI, LinearPhysics, MultiCoilMRI
from torch import Tensor

from deepinv_dgec.physics.encoding import Encoding, check_measurements, peak, per_image
from deepinv_dgec.physics.multiset import MultiSetMRI
from deepinv_dgec.physics.noise_estimation import estimate_sigma
from deepinv_dgec.physics.noise_rings import NoiseRings
from deepinv_dgec.tensors import ifft2c, power, to_complex
from deepinv_dgec.wavelets import WaveletTransform

CARTESIAN = (MRI, MultiCoilMRI, MultiSetMRI)
# Coils are transformed in groups of at most this many pixels, which a CPU's cache holds.
_GROUP_PIXELS = 2**19


def unpack(y: Tensor, physics: LinearPhysics) -> tuple[Tensor, Tensor, Tensor | None]:
    """Check the shapes, and return k-space ``[B,N,H,W]``, the mask ``[B,H,W]`` and maps ``[B,S,N,H,W]``."""
    check_measurements(y)
    mask, maps = physics.mask, getattr(physics, "coil_maps", None)
    layout = "[B,2,H,W]" if maps is None else "[B,2,N,H,W]"
    if y.is_complex() or y.ndim != layout.count(",") + 1 or y.shape[1] != 2:
        raise ValueError(
            f"{type(physics).__name__} takes real y of shape {layout}, got {y.dtype} {list(y.shape)}."
        )
    kspace = to_complex(y.to(torch.promote_types(y.dtype, torch.float32)))
    if maps is not None:
        kspace, maps = kspace[:, 0], maps if maps.ndim == 5 else maps[:, None]
        if maps.shape[2:] != kspace.shape[1:] or len(maps) not in (1, len(y)):
            raise ValueError(
                f"The coil maps, {list(physics.coil_maps.shape)}, do not match the shape of y, {list(y.shape)}."
            )
        if not maps.isfinite().all():
            raise ValueError(
                "The coil maps hold NaN or infinite values. Set those to zero."
            )
    fits = all(m in (1, n) for m, n in zip(mask.shape[-2:], y.shape[-2:], strict=True))
    if mask.ndim != 4 or not fits or len(mask) not in (1, len(y)):
        raise ValueError(
            f"The mask, {list(mask.shape)}, does not match the shape of y, {list(y.shape)}."
        )
    if mask.device != y.device:
        raise ValueError(f"y is on {y.device}, but the physics is on {mask.device}.")
    if not mask.isfinite().all() or not torch.equal(mask[:, 0], mask[:, -1]):
        raise ValueError(
            "The mask must be finite, and the same for the real and imaginary channel."
        )
    if not mask.flatten(1).any(1).all():
        raise ValueError("The mask is empty: it samples no point of k-space.")
    return kspace, mask[:, 0].float().expand(len(y), *y.shape[-2:]), maps


class CartesianEncoding(Encoding):
    """Encoding of the stock MRI physics, without FFT shifts, and without the readout FFT for line masks."""

    def __init__(
        self,
        y: Tensor,
        physics: LinearPhysics,
        transform: WaveletTransform,
        sigma: float | Tensor | None,
    ) -> None:
        super().__init__(transform)
        kspace, mask, maps = unpack(y, physics)
        self.sampled, self.n_coils = mask != 0, kspace.shape[1]
        if sigma is None:
            sigma = estimate_sigma(kspace, self.sampled)
        gain = peak(mask)
        mask = mask / gain[:, None, None]
        self._mask = torch.fft.ifftshift(mask, (-2, -1))[:, None]
        self._maps: Tensor | None = None
        if maps is not None:
            gain = gain * self._set_maps(maps)
        self._set_weights(self._mask)

        data_unit = peak(kspace := kspace * mask[:, None])
        coils = ifft2c((kspace / per_image(data_unit)).to(torch.complex64))
        image_unit = peak(adjoint := self._combine(coils))
        self.adjoint = adjoint / per_image(image_unit)
        self._coil_images = coils / per_image(image_unit)
        self.scale = data_unit * image_unit / gain
        self._finish(sigma, data_unit * image_unit)
        self._rings = NoiseRings(self._mask[:, 0] != 0, self.n_coils)

    def _set_maps(self, maps: Tensor) -> Tensor:
        """Store the maps with an rms norm of one over their support, and return the factor taken out."""
        largest = peak(maps)
        maps = (maps / per_image(largest)[..., None]).to(torch.complex64)
        energy = power(maps).sum(2)
        inside = energy > 1e-10
        if not inside.flatten(1).any(1).all():
            raise ValueError(
                "The coil maps are zero everywhere. Estimate them from more calibration data."
            )
        norm = (energy.sum((1, 2, 3)) / inside.sum((1, 2, 3))).sqrt()
        self._maps = (maps / per_image(norm)[..., None]).contiguous()
        self._conjugate_maps = self._maps.conj().resolve_conj()
        if not inside.all():
            self.support = inside.to(torch.complex64)
        spread = power(torch.fft.fft2(self._maps)).sum(2)
        spread = spread / spread.sum((-2, -1), keepdim=True).clamp_min(1e-20)
        self._spread = torch.fft.rfft2(spread).conj()
        return largest * norm

    def _set_weights(self, amplitudes: Tensor) -> None:
        """Weigh each sample by the square of ``amplitudes``, ``[B,1,H,W]``."""
        self._amplitudes = amplitudes
        self.spectrum = weights = amplitudes.square()
        varies = [d for d in (-2, -1) if (weights != weights.narrow(d, 0, 1)).any()]
        self._dims = varies or [-1]
        self._weights = weights.to(torch.complex64)
        if self._maps is not None:
            # The weights, correlated with the maps' summed power spectrum.
            product = torch.fft.rfft2(weights) * self._spread
            self.spectrum = torch.fft.irfft2(product, weights.shape[-2:]).clamp_min(0)

    def _coil_groups(self, x: Tensor) -> Iterator[tuple[int, Tensor]]:
        """The coil images of ``x``, a few at a time, each group with the number of its first coil."""
        if self._maps is None:
            yield 0, x
            return
        step = self.n_coils if x.is_cuda else max(1, _GROUP_PIXELS // x.numel())
        for first in range(0, self.n_coils, step):
            maps = self._maps[:, :, first : first + step]
            coils = maps[:, 0] * x[..., :1, :, :]
            for index in range(1, maps.shape[1]):
                coils.addcmul_(maps[:, index], x[..., index : index + 1, :, :])
            yield first, coils

    def _combine(self, coils: Tensor) -> Tensor:
        if self._maps is None:
            return coils
        return (self._conjugate_maps * coils.unsqueeze(-4)).sum(-3)

    def normal(self, x: Tensor) -> Tensor:
        """Return :math:`A^H A x`."""
        total = torch.zeros_like(x)
        for first, coils in self._coil_groups(x):
            # A circular convolution commutes with the FFT shifts, so they cancel.
            kspace = torch.fft.fftn(coils, dim=self._dims).mul_(self._weights)
            coils = torch.fft.ifftn(kspace, dim=self._dims)
            if self._maps is None:
                return coils
            for coil, image in enumerate(coils.split(1, -3), first):
                total.addcmul_(self._conjugate_maps[:, :, coil], image)
        return total

    def adjoint_noise(self, generator: torch.Generator) -> Tensor:
        """Return :math:`A^H w` for a draw :math:`w` of unit variance, the same for each image."""
        self._noise = torch.randn(
            self._coil_images.shape[1:],
            dtype=torch.complex64,
            device=generator.device,
            generator=generator,
        )
        return self._back_project(self._noise)

    def _back_project(self, kspace: Tensor) -> Tensor:
        return self._combine(torch.fft.ifft2(self._amplitudes * kspace, norm="ortho"))

    def unweighted(self) -> Encoding:
        """Return an encoding whose :meth:`normal` is as it was before any :meth:`refit_noise`."""
        plain = copy.copy(self)
        plain._set_weights(self._mask)
        return plain

    def refit_noise(self, images: Tensor) -> Tensor | None:
        """Learn the noise level of each ring of k-space: see :meth:`Encoding.refit_noise`."""
        # One coil has no more samples than unknowns, so its residual says nothing about the noise.
        if self.n_coils == 1:
            return None
        sampled = self._mask != 0
        mask, amplitudes = (
            torch.where(sampled, m, 1) for m in (self._mask, self._amplitudes)
        )
        level = per_image(self.noise_variance.sqrt())
        data = torch.fft.fft2(self._coil_images, norm="ortho") / mask.square()
        both = torch.stack([data, self._noise * (level / amplitudes)])
        residuals = torch.zeros_like(images.real[:, :, 0])
        for first, coils in self._coil_groups(images):
            measured = both[:, :, first : first + coils.shape[2]]
            residuals += power(torch.fft.fft2(coils, norm="ortho").sub_(measured)).sum(
                2
            )
        factors = self._rings.update(*(residuals * (self._mask / level)[:, 0].square()))
        if factors is None:
            return None
        self._set_weights(self._mask * factors[:, None].rsqrt())
        self.adjoint = self._back_project(self._amplitudes * data)
        return self._back_project(self._noise)
