"""The normal equations of Cartesian MRI: no FFT shifts, and no FFT along the readout for line masks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor
from torch.nn.functional import one_hot

from deepinv_dgec.physics.equations import Equations, Measurements, NormalOperator
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.physics.noise_estimation import estimate_sigma
from deepinv_dgec.physics.noise_model import RING_EDGES, as_sigma
from deepinv_dgec.physics.units import Units
from deepinv_dgec.tensors import constant, peak, per_image, power, to_complex

# A CPU transforms coils in groups of at most this many pixels, which its cache holds.
_GROUP_PIXELS = 2**19
#: Random masks leave side lobes below this share of the peak, and regular ones above it.
SHARP_ALIAS = 0.4


def unpack(y: Tensor, physics: LinearPhysics) -> tuple[Tensor, Tensor, Tensor | None]:
    """Check the shapes, and return k-space ``[B,N,H,W]``, the mask ``[B,H,W]`` and maps ``[B,S,N,H,W]``."""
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
    fits = all(m in (1, n) for m, n in zip(mask.shape[-2:], y.shape[-2:], strict=True))
    if mask.ndim != 4 or not fits or len(mask) not in (1, len(y)):
        raise ValueError(
            f"The mask, {list(mask.shape)}, does not match the shape of y, {list(y.shape)}."
        )
    if not mask.isfinite().all() or not torch.equal(mask[:, 0], mask[:, -1]):
        raise ValueError(
            "The mask must be finite, and the same for the real and imaginary channel."
        )
    if not mask.flatten(1).any(1).all():
        raise ValueError("The mask is empty: it samples no point of k-space.")
    return kspace, mask[:, 0].to(kspace.real.dtype).expand(len(y), *y.shape[-2:]), maps


@dataclass(frozen=True)
class Coils:
    """Coil maps ``[B,S,N,H,W]``, with an rms norm of one over their support."""

    maps: Tensor
    conjugates: Tensor
    #: The transform of each set's power spectrum, which blurs the mask into the operator's diagonal.
    blur: Tensor

    def groups(self, x: Tensor) -> Iterator[tuple[int, Tensor]]:
        """The coil images of ``x``, a few at a time, each group with the number of its first coil."""
        count = self.maps.shape[2]
        step = max(1, _GROUP_PIXELS // x[..., 0, :, :].numel()) if x.is_cpu else count
        for first in range(0, count, step):
            maps = self.maps[:, :, first : first + step]
            coils = maps[:, 0] * x[..., :1, :, :]
            for index in range(1, maps.shape[1]):
                coils.addcmul_(maps[:, index], x[..., index : index + 1, :, :])
            yield first, coils

    def combine(
        self, coils: Tensor, first: int = 0, total: Tensor | None = None
    ) -> Tensor:
        """Add a group of coil images to the image ``total``."""
        for index, image in enumerate(coils.split(1, -3), first):
            maps = self.conjugates[:, :, index]
            total = maps * image if total is None else total.addcmul_(maps, image)
        assert total is not None
        return total


@dataclass(frozen=True)
class CartesianOperator(NormalOperator):
    r""":math:`\sum_n S_n^H F^H \operatorname{Diag}(w) F S_n`, for coil maps :math:`S_n` and sample weights :math:`w`."""

    #: ``[B,1,H,W]``, zero frequency first, and the axes along which they vary.
    weights: Tensor
    axes: tuple[int, ...]
    coils: Coils | None
    #: ``[1,n]``: the only columns with any weight, if they are few.
    columns: Tensor | None

    @classmethod
    def of(
        cls,
        weights: Tensor,
        coils: Coils | None,
        axes: tuple[int, ...],
        columns: Tensor | None,
    ) -> CartesianOperator:
        """The operator of some real weights."""
        spectrum = weights
        if coils is not None:
            blurred = torch.fft.rfft2(weights) * coils.blur
            spectrum = torch.fft.irfft2(blurred, weights.shape[-2:]).clamp_min(0)
        return cls(
            spectrum, weights.to(weights.dtype.to_complex()), axes, coils, columns
        )

    @property
    def diagonal(self) -> bool:
        return self.n_coils == 1

    @property
    def n_coils(self) -> int:
        return 1 if self.coils is None else self.coils.maps.shape[2]

    def effort(self) -> Tensor:
        weights = self.weights.real
        if self.coils is None or self.diagonal:
            return weights.new_full((len(weights),), 2 / 3)
        # The preconditioner knows neither how the coils fill the gaps between lines, nor how the sets mix.
        rows, columns = (
            (weights == weights.narrow(a, 0, 1)).flatten(1).all(1) for a in (-2, -1)
        )
        sets = self.coils.conjugates.flatten(2).any(2).sum(1).expand(len(weights))
        return 1 + ((rows | columns) + 3 * (sets > 1)).to(weights) / 3

    def doubts(self) -> list[str | None]:
        """Doubt the images whose mask makes sharp copies of the object, and more than the coils tell apart."""
        sampled = (self.weights[:, 0] != 0).float()
        radius = torch.fft.ifftshift(kspace_radius(*sampled.shape[1:])).to(
            sampled.device
        )
        spread = torch.fft.ifft2(sampled).abs()
        sharp = (spread * (radius > 0.15)).amax((1, 2)) > SHARP_ALIAS * spread[:, 0, 0]
        ring = (radius > 0.4) & (radius < 0.7)
        rate = (sampled * ring).sum((1, 2)) / ring.sum()
        reason = "the mask is regular and there are too few coils for it, so aliases may pass for anatomy"
        return [
            reason if bad else None
            for bad in (sharp & (rate * self.n_coils < 0.95)).tolist()
        ]

    def __call__(self, x: Tensor) -> Tensor:
        if self.coils is None:
            return self._filter(x)
        total = None
        for first, images in self.coils.groups(x):
            total = self.coils.combine(self._filter(images), first, total)
        assert total is not None
        return total

    def back_project(self, kspace: Tensor) -> Tensor:
        """The image of k-space ``[B,N,H,W]``, with no weights."""
        images = torch.fft.ifft2(kspace, norm="ortho")
        return images if self.coils is None else self.coils.combine(images)

    def _filter(self, images: Tensor) -> Tensor:
        # A circular convolution commutes with the FFT shifts, so they cancel.
        if self.columns is None or len(self.axes) == 1:
            kspace = torch.fft.fftn(images, dim=self.axes).mul_(self.weights)
            return torch.fft.ifftn(kspace, dim=self.axes)
        # Only the sampled columns need the second transform.
        hybrid, index = (
            torch.fft.fft(images),
            self.columns.expand(*images.shape[:-1], -1),
        )
        lines = torch.fft.fft(hybrid.gather(-1, index).mT.contiguous()).mul_(
            self._column_weights
        )
        return torch.fft.ifft(
            torch.zeros_like(hybrid).scatter_(-1, index, torch.fft.ifft(lines).mT)
        )

    @cached_property
    def _column_weights(self) -> Tensor:
        assert self.columns is not None
        return self.weights[..., self.columns[0]].mT.contiguous()


@dataclass(frozen=True)
class CartesianSamples:
    """The :class:`~deepinv_dgec.physics.equations.Samples` of several coils, with the zero frequency first."""

    #: ``[B,N,H,W]``, and a draw of unit noise, ``[1,N,H,W]``.
    kspace: Tensor
    draw: Tensor
    #: ``[B,1,H,W]``.
    mask: Tensor
    coils: Coils
    columns: Tensor | None

    def misfit(self, images: Tensor, variance: Tensor, factors: Tensor) -> Tensor:
        level = self._per_sample(variance[:, None] * factors).sqrt()
        total = torch.zeros_like(images.real[:, :, 0])
        for first, coils in self.coils.groups(images):
            group = slice(first, first + coils.shape[2])
            measured = torch.stack([self.kspace[:, group], self.draw[:, group] * level])
            predicted = torch.fft.fft2(coils, norm="ortho")
            total = total + power(
                measured.addcmul_(predicted, self.mask, value=-1)
            ).sum(2)
        return self._per_ring(total) / variance[:, None]

    def counts(self) -> Tensor:
        return self.kspace.shape[1] * self._per_ring(torch.ones_like(self.mask[:, 0]))

    def weighted(self, factors: Tensor) -> Equations:
        confidence = self._per_sample(factors.rsqrt())
        amplitudes = self.mask * confidence
        normal = CartesianOperator.of(
            amplitudes.square(), self.coils, (-2, -1), self.columns
        )
        adjoint = normal.back_project(amplitudes * confidence * self.kspace)
        return Equations(normal, adjoint, normal.back_project(amplitudes * self.draw))

    def _per_sample(self, values: Tensor) -> Tensor:
        return (values @ self._rings().T).view_as(self.mask)

    def _per_ring(self, values: Tensor) -> Tensor:
        return (values * (self.mask[:, 0] != 0)).flatten(-2) @ self._rings()

    def _rings(self) -> Tensor:
        return _rings(*self.mask.shape[-2:], self.mask.dtype, self.mask.device)


@constant
def _rings(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """``[H*W,rings]``: 1 where a frequency lies in a ring."""
    radius = torch.fft.ifftshift(kspace_radius(height, width)).flatten()
    ring = torch.bucketize(radius, torch.tensor(RING_EDGES))
    return one_hot(ring, len(RING_EDGES) + 1).to(device, dtype)


def _centring(like: Tensor) -> Tensor:
    """The phase that moves an image's origin from its middle to its corner, for k-space shaped like ``like``."""
    rows, columns = (
        torch.exp(-2j * torch.pi * (torch.arange(n) * (n // 2) % n).double() / n).to(
            like
        )
        for n in like.shape[-2:]
    )
    return rows[:, None] * columns


def normalise_maps(
    maps: Tensor, dtype: torch.dtype
) -> tuple[Coils, Tensor, Tensor | None]:
    """The coils, the factor that was taken out of their maps, and their support."""
    largest = peak(maps)
    if not largest.isfinite().all():
        raise ValueError(
            "The coil maps hold NaN or infinite values. Set those to zero."
        )
    maps = (maps * per_image(1 / largest)[..., None]).to(dtype)
    energy = power(maps).sum(2)
    inside = energy > 1e-10
    if not inside.flatten(1).any(1).all():
        raise ValueError(
            "The coil maps are zero everywhere. Estimate them from more calibration data."
        )
    norm = (energy.sum((1, 2, 3)) / inside.sum((1, 2, 3))).sqrt()
    maps = (maps * per_image(1 / norm)[..., None]).contiguous()
    spread = power(torch.fft.fft2(maps)).sum(2)
    spread = spread / spread.sum((-2, -1), keepdim=True).clamp_min(1e-20)
    coils = Coils(maps, maps.conj_physical(), torch.fft.rfft2(spread).conj_physical())
    return coils, largest * norm, None if inside.all() else inside


def measure(
    y: Tensor,
    physics: LinearPhysics,
    sigma: float | Tensor | None,
    generator: torch.Generator,
    precision: torch.dtype,
) -> Measurements:
    """Pose the data of a stock Cartesian physics."""
    kspace, mask, maps = unpack(y, physics)
    if sigma is None:
        sigma = estimate_sigma(kspace, mask != 0)
    gain = peak(mask)
    mask = torch.fft.ifftshift(mask / gain[:, None, None], (-2, -1))[:, None]
    mask = mask.to(precision)
    coils = support = None
    if maps is not None:
        coils, norm, support = normalise_maps(maps, precision.to_complex())
        gain = gain * norm
    # A mask that is being learnt has a gradient along its lines too.
    varies = [
        axis
        for axis in (-2, -1)
        if mask.requires_grad or (mask != mask.narrow(axis, 0, 1)).any()
    ]
    used = mask.flatten(0, 2).any(0).nonzero().T
    few = used.numel() < 0.4 * mask.shape[-1] and y.is_cpu and not mask.requires_grad
    columns = used if few else None
    normal = CartesianOperator.of(mask.square(), coils, tuple(varies or [-1]), columns)

    kspace = torch.fft.ifftshift(kspace, (-2, -1)) * (_centring(kspace) * (mask != 0))
    data_unit = peak(kspace)
    kspace = (kspace * per_image(1 / data_unit)).to(normal.weights.dtype)
    image_unit = peak(adjoint := normal.back_project(mask * kspace))
    adjoint, kspace = (x * per_image(1 / image_unit) for x in (adjoint, kspace))
    unit = data_unit * image_unit

    draw = torch.randn(
        kspace[:1].shape, dtype=torch.complex64, device=y.device, generator=generator
    ).to(kspace)
    equations = Equations(normal, adjoint, normal.back_project(mask * draw))
    # One coil has no more samples than unknowns, so its residual says nothing about the noise.
    samples = None
    if coils is not None and not normal.diagonal:
        samples = CartesianSamples(kspace, draw, mask, coils, columns)
    sigma = (as_sigma(sigma, unit) / unit).to(precision)
    units = Units((unit / gain).to(precision))
    return Measurements(equations, units, sigma, support, samples)
