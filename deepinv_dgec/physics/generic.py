"""The normal equations of any 2-D linear physics, through its own ``A`` and ``A_adjoint``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor
from torch.nn.functional import one_hot

from deepinv_dgec.physics.equations import Equations, Measurements, NormalOperator
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.physics.noise_model import as_sigma
from deepinv_dgec.physics.units import Units
from deepinv_dgec.tensors import inner, peak, per_image, power
from deepinv_dgec.wavelets import WaveletTransform

_PROBES = 12
_RINGS = 6


@dataclass(frozen=True)
class GenericOperator(NormalOperator):
    """``A_adjoint`` after ``A``, divided by a gain."""

    physics: LinearPhysics
    units: Units
    #: The precision of the physics' images.
    dtype: torch.dtype
    #: ``[B]``: the norm of the physics' own normal operator.
    gain: Tensor
    #: The size of the physics' batch, and where in it these images belong.
    batch_size: int
    rows: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        if x.ndim > 4:
            return torch.stack([self(batch) for batch in x])
        image = self.units.to_channels(x).to(self.dtype)
        # The physics may hold a parameter for each image, so finished images stay in its batch, as zeros.
        batch = image.new_zeros(self.batch_size, *image.shape[1:])
        batch = self.physics.A_adjoint(
            self.physics.A(batch.index_copy(0, self.rows, image))
        )
        return self.units.from_channels(batch[self.rows] / per_image(self.gain))


def squared_norm(normal: Callable[[Tensor], Tensor], x: Tensor, steps: int) -> Tensor:
    """The largest eigenvalue of each image's normal operator, by power iteration from ``x``."""
    for _ in range(steps):
        x = x / per_image(peak(x))
        x = normal(x / per_image(inner(x, x).sqrt()))
    largest = peak(x)
    x = x / per_image(largest)
    return largest * inner(x, x).sqrt()


def measure(
    y: Tensor,
    physics: LinearPhysics,
    sigma: float | Tensor | None,
    generator: torch.Generator,
    precision: torch.dtype,
) -> Measurements:
    """Find the norm and the spectrum of an operator by probing it, and pose its data."""
    image = _back_project(y, physics)
    ones = torch.ones(len(y), dtype=precision, device=y.device)
    units = Units(ones, real=image.shape[1] % 2 == 1)
    adjoint = units.from_channels(image / per_image(unit := peak(image)))
    rows = torch.arange(len(y), device=y.device)
    normal = GenericOperator(ones, physics, units, image.dtype, ones, len(y), rows)
    normal, seen = _probe(normal, adjoint, generator)

    draw = torch.randn(y.shape[1:], dtype=y.dtype, device=y.device, generator=generator)
    if not units.real and not y.is_complex():
        draw /= 2**0.5
    noise = physics.A_adjoint(draw.expand_as(y).contiguous())
    noise = units.from_channels(noise / per_image(normal.gain.sqrt()))
    if sigma is None:
        sigma = _estimate_sigma(torch.stack([adjoint, noise]).detach(), units.real)
    else:
        sigma = (as_sigma(sigma, unit) / unit * normal.gain.sqrt()).to(precision)
    # Pixels that no probe reaches are to be filled in, unless it is coil maps that leave them out.
    support = seen if hasattr(physics, "coil_maps") and not seen.all() else None
    units = replace(units, scale=(unit / normal.gain).to(precision))
    return Measurements(Equations(normal, adjoint, noise), units, sigma, support)


def _back_project(y: Tensor, physics: LinearPhysics) -> Tensor:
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
        raise ValueError(f"The adjoint of this {name} gives NaN or infinite values.")
    return image


def _probe(
    normal: GenericOperator, like: Tensor, generator: torch.Generator
) -> tuple[GenericOperator, Tensor]:
    """The operator with its gain and spectrum, and the pixels that it sees."""
    shape = (_PROBES, 1, *like.shape[1:])
    angles = torch.rand(shape, generator=generator, device=generator.device)
    probes = torch.fft.ifft2(torch.exp(2j * torch.pi * angles), norm="ortho")
    responses = normal(probes.expand(-1, *like.shape))
    if not responses.transpose(0, 1).flatten(1).any(1).all():
        raise ValueError(
            "The physics measures nothing: its mask is empty or its operator is zero."
        )
    gain = squared_norm(normal, responses[0], 7)
    responses = responses / per_image(gain)
    # For eigenvalues near 0 and 1 the response's power estimates the diagonal, and is never negative.
    spectrum = power(torch.fft.fft2(responses, norm="ortho")).mean(0)
    spectrum = spectrum * (2 if normal.units.real else 1)
    return replace(normal, spectrum=spectrum, gain=gain), power(responses).sum(0) > 0


def _estimate_sigma(pair: Tensor, real: bool) -> Tensor:
    """Signal only inflates the data's back-projection, so compare it with that of unit noise where it is quietest."""
    # Donoho's rule: the median power of the finest subband.
    finest = WaveletTransform("haar", 1).decompose(pair)[-1]
    data, unit = power(finest).flatten(2).median(2).values
    variance = data / unit.clamp_min(1e-24)
    # Operators that blur leave more room in some ring of k-space.
    radius = torch.fft.ifftshift(kspace_radius(*pair.shape[-2:])).to(pair.device)
    rings = one_hot((_RINGS * radius).long().clamp(max=_RINGS)).to(variance)
    data, unit = torch.einsum("pbshw,hwr->pbr", power(torch.fft.fft2(pair)), rings)
    above_rounding = unit > 1e-8 * unit.amax(1, keepdim=True)
    quietest = torch.where(above_rounding, data / unit, torch.inf).amin(1)
    return (variance.minimum(quietest) / (1 if real else 2)).sqrt()
