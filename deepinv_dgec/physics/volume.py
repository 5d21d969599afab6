"""deepinv's 3-D MRI as batches of 2-D problems, along an axis that is fully sampled."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from deepinv.physics import MRI, GaussianNoise, LinearPhysics, MultiCoilMRI
from deepinv.utils import MRIMixin
from torch import Tensor

from deepinv_dgec.physics.noise_estimation import bound_common_noise, evenly_spaced
from deepinv_dgec.physics.simulation import plainest_physics
from deepinv_dgec.physics.whitening import noise_level
from deepinv_dgec.tensors import to_channels, to_complex


def _whole_axis(mask: Tensor) -> int:
    for axis in -3, -2, -1:
        if (mask == mask.narrow(axis, 0, 1)).all():
            return axis
    raise ValueError(
        "This 3-D mask changes along all three axes, so the volume cannot be cut into slices, and the denoiser "
        "is 2-D. One axis must be fully sampled, as a readout is."
    )


def _check(y: Tensor, physics: LinearPhysics) -> None:
    if type(physics) not in (MRI, MultiCoilMRI):
        raise ValueError(
            f"3-D physics must be deepinv's MRI or MultiCoilMRI, which can be cut into slices; got {type(physics).__name__}."
        )
    maps = getattr(physics, "coil_maps", None)
    coils = () if maps is None else (maps.shape[1],)
    parts = [physics.mask] if maps is None else [physics.mask, maps]
    if y.shape[1:-3] != (2, *coils) or any(
        x.ndim not in (4, 5)
        or (x.ndim == 5 and len(x) not in (1, len(y)))
        or any(n not in (1, m) for n, m in zip(x.shape[-3:], y.shape[-3:], strict=True))
        for x in parts
    ):
        raise ValueError(
            f"y of shape {list(y.shape)} does not fit a 3-D physics whose mask and any coil maps are "
            f"{[list(x.shape) for x in parts]}. It must be [B,2,{'N,' * len(coils)}D,H,W]."
        )


class Slices:
    """
    The slices of a batch of volumes. A batch of them holds the first slice of each volume, then the second, and so on.

    Without a ``sigma`` of the caller's or of the physics, each volume gets one estimate.
    """

    def __init__(
        self, y: Tensor, physics: LinearPhysics, sigma: float | Tensor | None
    ) -> None:
        _check(y, physics)
        # MRI takes a mask [D,H,W] for a 2-D one with D channels, and broadcasts it.
        mask = physics.mask[(None,) * (5 - physics.mask.ndim)]
        self.axis, self.volumes = _whole_axis(mask), len(y)
        self.count = y.shape[self.axis]
        self.shape = (len(y), 2, *y.shape[-3:])
        self._y = to_channels(MRIMixin.ifft(to_complex(y), dim=(self.axis,)))
        self._mask, self._maps = mask, getattr(physics, "coil_maps", None)
        if sigma is None:
            sigma = getattr(physics.noise_model, "sigma", None)
        self._sigma = self._estimate() if sigma is None else torch.as_tensor(sigma)

    def cut(self, x: Tensor, part: slice) -> Tensor:
        """Some slices of ``[B or 1, ..., D, H, W]``, as a batch."""
        x = x.expand(self.volumes, *x.shape[1:-3], *self.shape[2:])
        return x.movedim(self.axis, 0)[part].flatten(0, 1)

    def join(self, batches: Sequence[Tensor]) -> Tensor:
        """Volumes from batches that hold all slices in turn."""
        slices = torch.cat(list(batches)).unflatten(0, (self.count, self.volumes))
        return slices.movedim(0, self.axis).contiguous()

    def problem(self, part: slice) -> tuple[Tensor, LinearPhysics]:
        """The data and the physics of some slices."""
        y = self.cut(self._y, part)
        sigma = self._sigma.flatten().to(y)
        noise = GaussianNoise(sigma.repeat(len(y) // len(sigma)))
        maps = None if self._maps is None else self.cut(self._maps, part)[:, None]
        return y, plainest_physics(self.cut(self._mask, part), maps, noise)

    def _estimate(self) -> Tensor:
        parts = [slice(n, n + 1) for n in evenly_spaced(self.count)]
        kspace = torch.stack(
            [to_complex(self.cut(self._y.detach(), p)) for p in parts], 1
        )
        masks = self.cut(self._mask, parts[0]).any(1)
        bounds = (
            bound_common_noise((k.reshape(-1, *mask.shape), mask) for k in volume)
            for volume, mask in zip(kspace, masks, strict=True)
        )
        return torch.tensor([noise_level(bound.covariance) for bound in bounds])
