"""Multi-coil MRI along any 2-D trajectory."""

from __future__ import annotations

from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.tensors import to_channels, to_complex


class TrajectoryMRI(LinearPhysics):
    r"""
    Non-Cartesian MRI along a trajectory of your own. deepinv's ``NonCartesianMRI`` takes only those that it draws.

    .. math:: y_n(k) = \frac{1}{\sqrt{HW}} \sum_r e^{-2 \pi i k \cdot r} \sum_{s=1}^S m_{s,n}(r) x_s(r)

    Here :math:`r` is in fields of view, from the pixel ``(H // 2, W // 2)``. Images are ``[B,2S,H,W]``, as for
    :class:`~deepinv_dgec.physics.MultiSetMRI`, and measurements are ``[B,2,N,shots,samples]``.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv_dgec.physics import TrajectoryMRI, biot_savart_maps, radial_trajectory
    >>> physics = TrajectoryMRI(radial_trajectory(32, 10), biot_savart_maps(4, (32, 32)))
    >>> physics(torch.randn(1, 2, 32, 32)).shape
    torch.Size([1, 2, 4, 10, 64])

    :param torch.Tensor trajectory: ``[shots,samples,2]`` or ``[B,shots,samples,2]``, in cycles per field of view.
        The first coordinate goes with the image's rows.
    :param torch.Tensor coil_maps: complex maps, ``[B,N,H,W]`` or ``[B,S,N,H,W]``. The batch axis may have length
        one. For one uniform coil, pass ones.
    :param torch.Tensor mask: ``[shots,samples]`` or ``[B,shots,samples]``, zero for points that were not measured.
    :param kwargs: passed to :class:`deepinv.physics.LinearPhysics`, for example ``noise_model``.
    """

    trajectory: Tensor
    coil_maps: Tensor
    mask: Tensor

    def __init__(
        self,
        trajectory: Tensor,
        coil_maps: Tensor,
        mask: Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        trajectory, coil_maps = torch.as_tensor(trajectory), torch.as_tensor(coil_maps)
        trajectory = trajectory.to(torch.promote_types(trajectory.dtype, torch.float32))
        if (
            trajectory.ndim not in (3, 4)
            or trajectory.shape[-1] != 2
            or trajectory.is_complex()
        ):
            raise ValueError(
                f"trajectory must be real [shots,samples,2] or [B,shots,samples,2], got {list(trajectory.shape)}."
            )
        if coil_maps.ndim not in (4, 5) or not coil_maps.is_complex():
            raise ValueError(
                f"coil_maps must be complex [B,N,H,W] or [B,S,N,H,W], got {coil_maps.dtype} {list(coil_maps.shape)}."
            )
        mask = (
            torch.ones(trajectory.shape[-3:-1])
            if mask is None
            else torch.as_tensor(mask)
        )
        if mask.ndim > 3 or mask.shape[-2:] != trajectory.shape[-3:-1]:
            raise ValueError(
                f"The mask is {list(mask.shape)}, but the trajectory is {list(trajectory.shape)}."
            )
        device = kwargs.pop("device", coil_maps.device)
        super().__init__(**kwargs)
        self.register_buffer("trajectory", trajectory)
        self.register_buffer("coil_maps", coil_maps)
        self.register_buffer("mask", mask != 0)
        self.img_size = (2 * self.sets().shape[1], *coil_maps.shape[-2:])
        self.to(device)

    def sets(self) -> Tensor:
        """The maps as ``[B,S,N,H,W]``."""
        return self.coil_maps if self.coil_maps.ndim == 5 else self.coil_maps[:, None]

    def trajectories(self, batch: int) -> list[Trajectory]:
        """The trajectory of each image of a batch. Images with the same points share one."""
        if not self.trajectory.isfinite().all():
            raise ValueError("The trajectory holds NaN or infinite coordinates.")
        shape = self.mask.shape[-2:]
        points, masks = (
            self.trajectory.reshape(-1, *shape, 2),
            self.mask.reshape(-1, *shape),
        )
        if {len(points), len(masks), len(self.coil_maps)} - {1, batch}:
            raise ValueError(
                f"The trajectory, mask and coil maps do not fit a batch of {batch}."
            )
        found: list[Trajectory] = []
        for k, mask in zip(
            points.expand(batch, -1, -1, -1), masks.expand(batch, -1, -1), strict=True
        ):
            same = found and found[-1].points.equal(k) and found[-1].mask.equal(mask)
            found.append(found[-1] if same else Trajectory(k, mask, self.img_size[1:]))
        return found

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Measure ``x``. A ``trajectory``, ``mask`` or ``coil_maps`` argument replaces the stored one."""
        self.update_parameters(**kwargs)
        coils = (self.sets() * to_complex(x)[:, :, None]).sum(1)
        pairs = zip(self.trajectories(len(coils)), coils, strict=True)
        return to_channels(
            torch.stack([k.forward(images) for k, images in pairs])[:, None]
        )

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        """Apply the adjoint of :meth:`A`."""
        self.update_parameters(**kwargs)
        pairs = zip(self.trajectories(len(y)), to_complex(y), strict=True)
        coils = torch.stack([k.adjoint(samples) for k, samples in pairs])
        return to_channels((self.sets().conj() * coils).sum(2))

    def noise(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Add noise to the measured points."""
        return self.mask[..., None, None, :, :] * self.noise_model(x, **kwargs)
