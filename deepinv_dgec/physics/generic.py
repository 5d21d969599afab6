"""The encoding of any 2-D linear physics, through its own ``A`` and ``A_adjoint``."""

from __future__ import annotations

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor
from torch.nn.functional import one_hot

from deepinv_dgec.physics.cartesian import CARTESIAN, unpack
from deepinv_dgec.physics.encoding import Encoding, check_measurements, peak, per_image
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.physics.noise_estimation import estimate_sigma
from deepinv_dgec.tensors import power
from deepinv_dgec.wavelets import WaveletTransform

_PROBES = 12
_RINGS = 6


def _quietest_ring_ratio(pair: Tensor) -> Tensor:
    """The least ratio of two batches' power over rings of k-space, for operators that blur."""
    radius = torch.fft.ifftshift(kspace_radius(*pair.shape[-2:])).to(pair.device)
    rings = one_hot((_RINGS * radius).long().clamp(max=_RINGS)).float()
    data, unit = torch.einsum("pbshw,hwr->pbr", power(torch.fft.fft2(pair)), rings)
    above_rounding = unit > 1e-8 * unit.amax(1, keepdim=True)
    return torch.where(above_rounding, data / unit, torch.inf).amin(1)


class GenericEncoding(Encoding):
    """Encoding that finds the norm, spectrum and support of an operator by probing it."""

    def __init__(
        self,
        y: Tensor,
        physics: LinearPhysics,
        transform: WaveletTransform,
        sigma: float | Tensor | None,
    ) -> None:
        super().__init__(transform)
        check_measurements(y)
        self._physics, self._y = physics, y
        name = type(physics).__name__
        try:
            image = physics.A_adjoint(y)
        except RuntimeError as error:
            raise ValueError(
                f"y, of shape {list(y.shape)}, does not fit this {name}: {error}"
            ) from error
        if image.ndim != 4 or image.is_complex():
            raise ValueError(
                f"Only physics of real 2-D images [B,C,H,W] is supported, but this {name} has "
                f"{image.dtype} images of shape {list(image.shape)}."
            )
        if not image.isfinite().all():
            raise ValueError(
                f"The adjoint of this {name} gives NaN or infinite values."
            )
        self._dtype = image.dtype
        self.real = image.shape[1] % 2 == 1
        self.adjoint = self.from_channels(image / per_image(image_unit := peak(image)))
        self._gain = torch.ones(len(y), device=y.device)
        self._probe()
        self.scale = image_unit / self._gain.square()
        if sigma is None:
            sigma = self._estimate_sigma()
        self._finish(sigma, image_unit / self._gain)

    def _estimate_sigma(self) -> Tensor:
        physics, y = self._physics, self._y
        # SequentialMRI, for one, adds an axis of time.
        stock = (
            y.ndim == 4 + hasattr(physics, "coil_maps")
            and y.shape[-2:] == self.img_size
        )
        if stock and isinstance(physics, CARTESIAN):
            kspace, mask, _ = unpack(y, physics)
            return estimate_sigma(kspace, mask != 0)
        # Signal only inflates the back-projection, so compare it with that of unit noise where it is quietest.
        noise = self.adjoint_noise(torch.Generator(y.device).manual_seed(0))
        pair = torch.stack([self.adjoint, noise])
        variance = self._finest_ratio(pair).minimum(_quietest_ring_ratio(pair))
        variance = variance / (1 if self.real else 2)
        return variance.sqrt() * self.scale * self._gain

    def _finest_ratio(self, pair: Tensor) -> Tensor:
        """Donoho's rule: the ratio of two batches' median power in the finest subband."""
        finest = self.transform.subbands(self.analyse(pair))[-1]
        data, unit = power(finest).flatten(2).median(2).values
        return data / unit.clamp_min(1e-24)

    def _probe(self) -> None:
        generator = torch.Generator(self.adjoint.device).manual_seed(0)
        shape = (_PROBES, 1, *self.adjoint.shape[1:])
        angles = torch.rand(shape, generator=generator, device=generator.device)
        probes = torch.fft.ifft2(torch.exp(2j * torch.pi * angles), norm="ortho")
        responses = self.normal(self.project(probes).expand(-1, *self.adjoint.shape))
        if not responses.transpose(0, 1).flatten(1).any(1).all():
            raise ValueError(
                "The physics measures nothing: its mask is empty or its operator is zero."
            )
        x = responses[0]
        for _ in range(6):
            x = self.normal(x / per_image(peak(x)))
        x = x / per_image(peak(x))
        norm = (self.normal(x) * x.conj()).real.sum((1, 2, 3)) / power(x).sum((1, 2, 3))
        self._gain = norm.sqrt()
        responses = responses / per_image(norm)
        # For eigenvalues near 0 and 1 the response's power estimates the diagonal, and is never negative.
        spectrum = power(torch.fft.fft2(responses, norm="ortho")).mean(0)
        self.spectrum = spectrum * (2 if self.real else 1)
        # Pixels that no probe reaches are to be filled in, unless it is coil maps that leave them out.
        seen = power(responses).sum(0) > 0
        if isinstance(self._physics, CARTESIAN) and not seen.all():
            self.support = seen.to(torch.complex64)

    def normal(self, x: Tensor) -> Tensor:
        """Return :math:`A^H A x`."""
        if x.ndim > 4:
            return torch.stack([self.normal(batch) for batch in x])
        image = self.to_channels(x).to(self._dtype)
        image = self._physics.A_adjoint(self._physics.A(image))
        return self.from_channels(image / per_image(self._gain.square()))

    def adjoint_noise(self, generator: torch.Generator) -> Tensor:
        """Return :math:`A^H w` for a draw :math:`w` of unit variance, the same for each image."""
        y = self._y
        noise = torch.randn(
            y.shape[1:], dtype=y.dtype, device=y.device, generator=generator
        )
        if not self.real and not y.is_complex():
            noise /= 2**0.5
        image = self._physics.A_adjoint(noise.expand_as(y).contiguous())
        return self.from_channels(image / per_image(self._gain))
