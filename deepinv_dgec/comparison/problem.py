"""An undersampled scan, with the answer that it is scored against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from deepinv.physics import GaussianNoise, LinearPhysics
from torch import Tensor

from deepinv_dgec.io.fourier import crop
from deepinv_dgec.physics.simulation import plainest_physics
from deepinv_dgec.scan.evaluation import compare, object_mask, zero_filled
from deepinv_dgec.scan.inputs import Array
from deepinv_dgec.tensors import to_channels


@dataclass(frozen=True)
class Problem:
    """Masked k-space ``[N, H, W]``. A simulation may also reveal its mask, maps and sigma."""

    group: str
    name: str
    sampling: str
    kspace: Tensor
    reference: Tensor
    inside: Tensor
    mask: Tensor | None = None
    maps: Tensor | None = None
    sigma: float | None = None
    #: The complex image of a simulation, or the fully sampled k-space of a real scan.
    truth: Tensor | None = None
    #: Whether the input's noise is in the reference too, so that a method gains by keeping it.
    shares_noise: bool = True
    #: The samples ``[N, n]`` of a noise scan.
    noise: Array | None = field(default=None, kw_only=True)

    def for_deepinv(self) -> tuple[Tensor, LinearPhysics]:
        """A simulation as data and stock physics."""
        assert self.mask is not None and self.maps is not None
        y, noise = to_channels(self.kspace[None, None]), GaussianNoise(self.sigma)
        if len(self.maps) == 1:
            return y[:, :, 0], plainest_physics(self.mask.float(), None, noise)
        return y, plainest_physics(self.mask.float(), self.maps[None, None], noise)

    def score(self, image: Tensor) -> dict[str, float]:
        """PSNR and SSIM, without any oversampling that the reference lacks."""
        return compare(crop(image, self.reference.shape), self.reference, self.inside)


def against_full_scan(
    group: str,
    name: str,
    sampling: str,
    kspace: Tensor,
    full: Tensor,
    size: Sequence[int] | None = None,
) -> Problem:
    """A problem scored inside the object against the full scan's root-sum-of-squares, or its central ``size``."""
    reference = crop(zero_filled(full), size or full.shape[-2:])
    return Problem(
        group, name, sampling, kspace, reference, object_mask(reference), truth=full
    )
