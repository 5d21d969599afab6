"""Calibrated slices as deepinv's data and physics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from deepinv.physics import GaussianNoise, LinearPhysics
from torch import Tensor

from deepinv_dgec.physics.espirit import orthonormalize
from deepinv_dgec.physics.simulation import plainest_physics
from deepinv_dgec.physics.whitening import mix_coils
from deepinv_dgec.scan.calibration import Calibration
from deepinv_dgec.scan.grids import resample, resize_kspace
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.sampling import resolved_size
from deepinv_dgec.tensors import to_channels


@dataclass(frozen=True)
class Coiled:
    """K-space ``[N,H,W]``, its mask and its maps ``[S,N,H,W]``, with the noise level per real channel."""

    kspace: Tensor
    mask: Tensor
    maps: Tensor
    sigma: float

    @classmethod
    def of(cls, scan: Slice, calibration: Calibration) -> Coiled:
        """A slice in the scanner's own coils."""
        return cls(
            scan.kspace, scan.mask, calibration.maps, calibration.report["sigma"]
        )

    def resolved(self) -> Coiled:
        """Without zero padding. Extrapolating into that costs time and quality, and invents detail."""
        size = resolved_size(self.mask)
        if size == self.mask.shape:
            return self
        kspace, mask = (resize_kspace(x, size) for x in (self.kspace, self.mask))
        return Coiled(
            kspace, mask, orthonormalize(resample(self.maps, size)), self.sigma
        )

    def whitened(self, calibration: Calibration) -> Coiled:
        """In few coils with white noise. The image stays the same."""
        kspace, maps = (
            mix_coils(calibration.mixer, x) for x in (self.kspace, self.maps)
        )
        return Coiled(kspace, self.mask, maps, calibration.sigma)

    def divided(self, scale: float) -> Coiled:
        """The scan of an image that is smaller by ``scale``."""
        return replace(self, kspace=self.kspace * (1 / scale), sigma=self.sigma / scale)


def pose(slices: Sequence[Coiled]) -> tuple[Tensor, LinearPhysics]:
    """One batch of slices of one size, with the plainest physics. Missing coils and sets are zero."""
    sets, coils = (max(s.maps.shape[axis] for s in slices) for axis in (0, 1))
    maps = slices[0].maps.new_zeros(len(slices), sets, coils, *slices[0].mask.shape)
    kspace = torch.zeros_like(maps[:, :1])
    for row, s in enumerate(slices):
        maps[row, : len(s.maps), : len(s.kspace)] = s.maps
        kspace[row, 0, : len(s.kspace)] = s.kspace
    y = to_channels(kspace)
    mask = torch.stack([s.mask for s in slices])[:, None].float()
    noise = GaussianNoise(y.new_tensor([s.sigma for s in slices]))
    if sets == coils == 1 and (maps == 1).all():
        return y[:, :, 0], plainest_physics(mask, None, noise)
    return y, plainest_physics(mask, maps, noise)
