"""Check what the caller passed and hand it out one slice at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.layout import MAX_SLICE, fit_maps, fit_mask
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.problem import MAX_PIXELS
from deepinv_dgec.physics.whitening import sample_covariance
from deepinv_dgec.scan.layout import require_centred_kspace
from deepinv_dgec.scan.sampling import find_mask
from deepinv_dgec.scan.spikes import find_spikes
from deepinv_dgec.tensors import peak
from deepinv_dgec.wording import option

Array = Tensor | np.ndarray

#: Fewest rows and columns.
MIN_SIDE = 8
#: Most coils.
MAX_COILS = 1024


def as_tensor(
    x: Any,
    name: str,
    dtype: torch.dtype = torch.complex64,
    remedy: str = "Check how it was read; samples that were not acquired must be zero.",
) -> Tensor:
    """A finite tensor from an array of any type, byte order or stride."""
    if not isinstance(x, Tensor):
        x = np.asarray(x)
        if x.dtype.kind not in "biufc":
            raise ValueError(f"{name} must be an array of numbers, got {x.dtype}.")
        x = torch.from_numpy(np.array(x, x.dtype.newbyteorder("="), order="C"))
    x = x.detach().to(dtype).resolve_conj()
    if x.numel() and not peak(x.reshape(1, -1)).isfinite():
        raise ValueError(f"{name} holds NaN or infinite values. {remedy}")
    return x


def check_array(kspace: Array, complex_only: bool = True) -> None:
    """Refuse k-space of the wrong type."""
    if not hasattr(kspace, "shape"):
        raise ValueError(
            f"kspace must be an array or a tensor, got {type(kspace).__name__}."
        )
    if complex_only and not (
        kspace.is_complex() if isinstance(kspace, Tensor) else kspace.dtype.kind == "c"
    ):
        raise ValueError(
            f"kspace must be complex, got {kspace.dtype}. Join its real and imaginary "
            "parts first, as real + 1j * imag."
        )


def as_slices(kspace: Array) -> Array:
    """A ``[B, N, H, W]`` view of k-space whose type and size have been checked."""
    check_array(kspace)
    shape = tuple(kspace.shape)
    if not 2 <= len(shape) <= 4 or 0 in shape:
        raise ValueError(
            f"kspace must be [H, W], [coils, H, W] or [slices, coils, H, W], got {shape}. "
            'Name any other axes, as in axes="stcxy".'
        )
    slices = kspace[(None,) * (4 - len(shape))] if len(shape) < 4 else kspace
    coils, pixels = slices.shape[1], math.prod(shape[-2:])
    if coils > MAX_COILS or pixels > MAX_PIXELS or coils * pixels > MAX_SLICE:
        raise ValueError(
            f"kspace of shape {shape} is past the limit of {MAX_COILS} coils, "
            f"{MAX_PIXELS:,} pixels and {MAX_SLICE:,} samples per slice. Check the order "
            "of its axes, or crop it."
        )
    return slices


def as_mask(mask: Array) -> Tensor:
    """A boolean tensor from zeros and ones, of which there is at least one."""
    values = as_tensor(mask, "mask")
    if ((values != 0) & (values != 1)).any():
        raise ValueError(f"{option('mask')} must hold only zeros and ones.")
    if not values.any():
        raise ValueError(
            f"{option('mask')} is empty. Mark acquired samples with 1, or leave it out."
        )
    return values != 0


def _covariance(noise: Array, coils: int) -> Tensor:
    values = torch.atleast_2d(as_tensor(noise, "noise", torch.complex128))
    scale = values.abs().max() if values.numel() else 0
    if values.shape == (coils, coils):
        valid = (values - values.mH).abs().max() < 1e-4 * scale
        if valid and torch.linalg.eigvalsh(values)[0] > -1e-4 * scale:
            return values
    elif (
        scale > 0
        and values.numel() > coils**2
        and coils in (len(values), values.shape[-1])
    ):
        return sample_covariance(
            values if len(values) == coils else values.movedim(-1, 0)
        )
    raise ValueError(
        f"noise of shape {tuple(values.shape)} is neither non-zero samples [{coils}, n] "
        f"with n > {coils} nor a Hermitian, positive {coils}x{coils} covariance. Pass one "
        "of those, or leave it out."
    )


def as_sigmas(sigma: float | Array, batch: int) -> list[float]:
    values = as_tensor(sigma, "sigma", torch.float64).flatten()
    if len(values) not in (1, batch) or (values < 0).any():
        raise ValueError(
            f"sigma must be one non-negative number, or one for each of {batch} slice(s)."
        )
    return values.expand(batch).tolist()


@dataclass(frozen=True)
class Slice:
    """One slice's masked k-space ``[N, H, W]``, its mask, and whatever else was given."""

    kspace: Tensor
    mask: Tensor
    maps: Tensor | None = None
    sigma: float | None = None
    covariance: Tensor | None = None
    #: Samples that were left out of the mask as spikes.
    spikes: int = 0
    #: Where the samples lie, if not on a grid. ``H`` and ``W`` are then the shots and the samples.
    trajectory: Trajectory | None = None

    @property
    def empty(self) -> bool:
        return not self.mask.any()


class Scan(Sequence[Slice]):
    """The checked arguments of :func:`reconstruct`. Slices are converted only on demand."""

    def __init__(
        self,
        kspace: Array,
        mask: Array | None,
        coil_maps: Array | None,
        sigma: float | Array | None,
        noise: Array | None,
        device: torch.device,
        check_layout: bool = True,
    ) -> None:
        self.kspace = as_slices(kspace)
        self.check_size(tuple(kspace.shape))
        #: The size of its images.
        self.size = tuple(self.kspace.shape[2:])
        batch, coils, *_ = shape = tuple(self.kspace.shape)
        self.masks = None
        if mask is not None:
            masks = fit_mask(as_mask(mask), shape, "mask")
            self.masks = masks.expand(batch, *shape[2:])
        self.maps = (
            None if coil_maps is None else fit_maps(coil_maps, shape, "coil_maps")
        )
        self.sigmas = None if sigma is None else as_sigmas(sigma, batch)
        self.covariance = (
            None if noise is None else _covariance(noise, coils).to(device)
        )
        self.device = device
        # One pass now, so that a bad last slice does not waste the work on the others.
        self.peaks = [
            float(torch.view_as_real(as_tensor(k, "kspace")).abs().max())
            for k in self.kspace
        ]
        if check_layout and max(self.peaks) > 0:
            brightest = as_tensor(self.kspace[int(np.argmax(self.peaks))], "kspace")
            require_centred_kspace(brightest.cpu().numpy())

    @staticmethod
    def check_size(shape: tuple[int, ...]) -> None:
        """Refuse k-space that is too small for an image."""
        if min(shape[-2:]) < MIN_SIDE:
            raise ValueError(
                f"kspace of shape {shape} has fewer than {MIN_SIDE} rows or columns. If the "
                "coils are last, pass numpy.moveaxis(kspace, -1, -3)."
            )

    def sampled(self, index: int, kspace: Tensor, given: Tensor | None) -> Slice:
        """The samples of one slice that were measured, and are sound."""
        mask = find_mask(kspace, given)
        spikes = find_spikes(kspace, mask)
        mask = mask & ~spikes
        return Slice(kspace * mask, mask, spikes=int(spikes.sum()))

    def __len__(self) -> int:
        return len(self.kspace)

    def __iter__(self) -> Iterator[Slice]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Slice:  # type: ignore[override]
        # Calibration and reconstruction ask for a lone frame in turn.
        return self._only if len(self) == 1 else self._convert(index)

    @cached_property
    def _only(self) -> Slice:
        return self._convert(0)

    def _convert(self, index: int) -> Slice:
        kspace = as_tensor(self.kspace[index], "kspace").to(self.device)
        given = None if self.masks is None else self.masks[index].to(self.device)
        found = self.sampled(index, kspace, given)
        if self.peaks[index] > 0 and found.empty:
            raise ValueError(
                f"{option('mask')} is empty wherever kspace holds data. Check it, or leave it out."
            )
        maps = None
        if self.maps is not None:
            maps = as_tensor(self.maps[index % len(self.maps)], option("coil_maps")).to(
                self.device
            )
            if not found.empty and not maps.any():
                raise ValueError(
                    f"{option('coil_maps')} are all zero. Check them, or leave them out."
                )
        sigma = None if self.sigmas is None else self.sigmas[index]
        return replace(found, maps=maps, sigma=sigma, covariance=self.covariance)
