"""MRI of a series of frames: the multi-coil physics, and how any series splits into its frames."""

from __future__ import annotations

from typing import Any

import torch
from deepinv.physics import MRI, DynamicMRI, LinearPhysics, SequentialMRI
from torch import Tensor

from deepinv_dgec.physics.multiset import MultiSetMRI
from deepinv_dgec.physics.trajectory_mri import TrajectoryMRI


class DynamicMultiCoilMRI(LinearPhysics):
    r"""
    Multi-coil MRI of a series, with a mask or a trajectory for each frame. deepinv's ``DynamicMRI`` has one coil.

    .. math:: y_{n,t} = M_t F_t \sum_{s=1}^S \operatorname{Diag}(m_{s,n}) x_{s,t}

    Images are ``[B,2S,T,H,W]``, and measurements are ``[B,2,N,T,H,W]``. With a trajectory, the last two axes of the
    measurements and of the mask are the shots and the samples. Each frame is measured as by
    :class:`~deepinv_dgec.physics.MultiSetMRI` or :class:`~deepinv_dgec.physics.TrajectoryMRI`.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv_dgec.physics import DynamicMultiCoilMRI, biot_savart_maps
    >>> mask = torch.rand(5, 1, 32) < 0.3
    >>> physics = DynamicMultiCoilMRI(mask, biot_savart_maps(4, (32, 32)))
    >>> physics(torch.randn(1, 2, 5, 32, 32)).shape
    torch.Size([1, 2, 4, 5, 32, 32])

    :param torch.Tensor mask: ``[H,W]``, ``[T,H,W]`` or deepinv's ``[B,C,T,H,W]``. Axes of length one are shared.
        ``None`` measures every point.
    :param torch.Tensor coil_maps: complex maps that all frames share, ``[B,N,H,W]`` or ``[B,S,N,H,W]``. The batch
        axis may have length one.
    :param torch.Tensor trajectory: for a non-Cartesian scan, ``[shots,samples,2]``, ``[T,shots,samples,2]`` or
        ``[B,T,shots,samples,2]``, in cycles per field of view.
    :param kwargs: passed to :class:`deepinv.physics.LinearPhysics`, for example ``noise_model``.
    """

    mask: Tensor
    coil_maps: Tensor
    trajectory: Tensor | None

    def __init__(
        self,
        mask: Tensor | None,
        coil_maps: Tensor,
        trajectory: Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        if coil_maps.ndim not in (4, 5) or not coil_maps.is_complex():
            raise ValueError(
                f"coil_maps must be complex [B,N,H,W] or [B,S,N,H,W], got {coil_maps.dtype} {list(coil_maps.shape)}."
            )
        device = kwargs.pop("device", coil_maps.device)
        super().__init__(**kwargs)
        mask = torch.ones(1, 1) if mask is None else mask
        self.register_buffer("mask", _five_axes(mask, "mask").float())
        self.register_buffer("coil_maps", coil_maps)
        self.register_buffer("trajectory", _five_axes(trajectory, "trajectory"))
        self.to(device)
        self.frames(_length(self))

    def frames(self, length: int) -> list[LinearPhysics]:
        """The noiseless physics of each frame, for a series of some length."""
        if {_length(self), self.mask.shape[2]} - {1, length}:
            raise ValueError(
                f"The mask or the trajectory does not fit a series of {length} frames."
            )
        maps = self.coil_maps if self.coil_maps.ndim == 5 else self.coil_maps[:, None]
        grid = maps.shape[3:] if self.trajectory is None else self.trajectory.shape[2:4]
        if any(m not in (1, n) for m, n in zip(self.mask.shape[3:], grid, strict=True)):
            raise ValueError(
                f"The mask is {list(self.mask.shape[3:])}, but each frame's k-space is {list(grid)}."
            )
        masks = self.mask.expand(-1, -1, length, *grid).unbind(2)
        if self.trajectory is None:
            return [MultiSetMRI(mask, maps) for mask in masks]
        points = self.trajectory.expand(-1, length, -1, -1, -1).unbind(1)
        pairs = zip(points, masks, strict=True)
        return [TrajectoryMRI(k, maps, mask[:, 0]) for k, mask in pairs]

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Measure ``x``. A ``mask``, ``coil_maps`` or ``trajectory`` argument replaces the stored one."""
        self.update_parameters(**kwargs)
        pairs = zip(self.frames(x.shape[-3]), x.unbind(-3), strict=True)
        return torch.stack([frame.A(image) for frame, image in pairs], -3)

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        """Apply the adjoint of :meth:`A`."""
        self.update_parameters(**kwargs)
        pairs = zip(self.frames(y.shape[-3]), y.unbind(-3), strict=True)
        return torch.stack([frame.A_adjoint(data) for frame, data in pairs], -3)

    def noise(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Add noise to the measured points."""
        return self.mask[:, :, None] * self.noise_model(x, **kwargs)

    def update_parameters(
        self,
        mask: Tensor | None = None,
        trajectory: Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        """Replace ``mask``, ``coil_maps`` or ``trajectory``."""
        super().update_parameters(
            mask=None if mask is None else _five_axes(mask, "mask").float(),
            trajectory=_five_axes(trajectory, "trajectory"),
            **kwargs,
        )


def _five_axes(x: Any, name: str) -> Any:
    if x is not None and x.ndim > 5:
        raise ValueError(f"{name} has at most 5 axes, got {list(x.shape)}.")
    return None if x is None else x[(None,) * (5 - x.ndim)]


def _length(physics: LinearPhysics) -> int:
    """The number of frames that a physics states. One suits any series."""
    points = getattr(physics, "trajectory", None)
    return max(physics.mask.shape[2], 1 if points is None else points.shape[1])


def is_series(physics: LinearPhysics) -> bool:
    """Whether a physics measures a series of images. deepinv's SequentialMRI measures one image in several shots."""
    return type(physics) in (DynamicMRI, DynamicMultiCoilMRI)


def _check(y: Tensor, physics: LinearPhysics) -> None:
    several = isinstance(physics, DynamicMultiCoilMRI)
    layout = "[B,2,N,T,H,W]" if several else "[B,2,T,H,W]"
    length = _length(physics)
    if y.ndim != 5 + several or length not in (1, y.shape[-3]):
        raise ValueError(
            f"{type(physics).__name__} takes y of shape {layout}, got {list(y.shape)} for a physics "
            f"of {length} frame(s)."
        )


def split(y: Tensor, physics: LinearPhysics) -> list[tuple[Tensor, LinearPhysics]]:
    """The data and the physics of each frame or shot."""
    _check(y, physics)
    if is_series(physics) and not physics.mask.flatten(3).any(3).all():
        raise ValueError("The mask of some frame is empty. Leave that frame out.")
    if isinstance(physics, DynamicMultiCoilMRI):
        frames = physics.frames(y.shape[-3])
    else:
        masks = physics.mask.expand(-1, -1, y.shape[-3], -1, -1).unbind(2)
        frames = [MRI(mask, device=mask.device) for mask in masks]
    return list(zip(y.unbind(-3), frames, strict=True))


def merge_shots(y: Tensor, physics: SequentialMRI) -> tuple[Tensor, LinearPhysics]:
    """One scan with the same likelihood as all shots. A sample that was repeated weighs more."""
    shots = split(y, physics)
    mask = torch.stack([shot.mask for _, shot in shots]).norm(dim=0)
    if any(m not in (1, n) for m, n in zip(physics.mask.shape, y.shape, strict=True)):
        raise ValueError(
            f"The mask, {list(physics.mask.shape)}, does not match the shape of y, {list(y.shape)}."
        )
    merged = (physics.mask * y).sum(2) / torch.where(mask > 0, mask, 1)
    return merged, MRI(mask, device=mask.device)


def excerpt(y: Tensor, physics: LinearPhysics, window: slice) -> LinearPhysics:
    """The physics of some frames of a series."""
    _check(y, physics)
    mask = physics.mask.expand(-1, -1, y.shape[-3], -1, -1)[:, :, window]
    options = {"noise_model": physics.noise_model, "device": mask.device}
    if not isinstance(physics, DynamicMultiCoilMRI):
        return DynamicMRI(mask, **options)
    points = physics.trajectory
    if points is not None:
        points = points.expand(-1, y.shape[-3], -1, -1, -1)[:, window]
    return DynamicMultiCoilMRI(mask, physics.coil_maps, points, **options)
