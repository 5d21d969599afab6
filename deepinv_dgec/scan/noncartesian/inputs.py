"""Check non-Cartesian k-space against its trajectory, and hand it out one slice at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from deepinv_dgec.io.noncartesian.points import are_readouts, is_scrambled
from deepinv_dgec.io.noncartesian.units import resolved_shape
from deepinv_dgec.layout import MAX_SLICE, fit_maps
from deepinv_dgec.physics.centre import RADIUS
from deepinv_dgec.physics.disagreement import REMEDY
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.problem import MAX_PIXELS
from deepinv_dgec.scan.inputs import MIN_SIDE, Array, Scan, Slice, as_tensor
from deepinv_dgec.scan.spikes import find_spikes
from deepinv_dgec.wording import option

#: The share of the way to the edge of k-space that a trajectory may reach. Others are in other units.
_REACH = 0.3, 1.25


def as_points(trajectory: Any, shape: Sequence[int]) -> Tensor:
    """``[1 or B, shots, samples, 2]``, for k-space of the shape ``(B, N, shots, samples)``."""
    points = as_tensor(
        trajectory,
        "trajectory",
        torch.complex64,
        "Remove those samples, and their coordinates.",
    )
    given = tuple(points.shape)
    if points.imag.any():
        raise ValueError(
            "trajectory must be real. Pass numpy.stack([k.real, k.imag], -1)."
        )
    if points.ndim == 2 and shape[2] > 1 and len(points) == shape[3]:
        raise ValueError(
            f"A trajectory of shape {given} is one shot, but the k-space has {shape[2]}. If those are coils, reshape "
            "it to [coils, shots, samples], and the trajectory to [shots, samples, 2]."
        )
    points = points.real[(None,) * max(4 - points.ndim, 0)]
    if points.shape[1:] not in [(*shape[2:], n) for n in (2, 3)] or len(points) not in (
        1,
        shape[0],
    ):
        raise ValueError(
            f"A trajectory of shape {given} does not fit k-space of {shape[1]} coil(s), {shape[2]} shot(s) and "
            f"{shape[3]} samples. Give it as {(*shape[2:], 2)}, with frames first if it changes."
        )
    if points[..., 2:].any():
        raise ValueError(
            "The trajectory has a third coordinate, and 3-D trajectories are not supported. Transform a stack of "
            "stars or spirals along its partitions, and pass the first two coordinates."
        )
    return points[..., :2].contiguous()


def image_shape(points: Tensor, shape: Sequence[int] | None) -> tuple[int, int]:
    """The image's size, which must suit the trajectory. By default it is the one that the trajectory resolves."""
    reach = points.abs().flatten(0, -2).amax(0).tolist()
    if shape is None:
        if max(reach) < MIN_SIDE:
            raise ValueError(_other_units(reach, "any image"))
        shape = resolved_shape(points.cpu().numpy())
    if not (
        hasattr(shape, "__len__")
        and len(shape) == 2
        and all(isinstance(n, Integral) and n >= MIN_SIDE for n in shape)
    ):
        raise ValueError(
            f"{option('shape')} must be two whole numbers of at least {MIN_SIDE}, got {shape}."
        )
    height, width = map(int, shape)
    if height * width > MAX_PIXELS // 4:
        raise ValueError(
            f"An image of {height}x{width} is past the limit of {MAX_PIXELS // 4:,} pixels for non-Cartesian scans. "
            f"Check {option('shape')} and the trajectory's units."
        )
    if not all(
        _REACH[0] <= 2 * k / n <= _REACH[1] for k, n in zip(reach, shape, strict=True)
    ):
        raise ValueError(
            _other_units(
                reach,
                f"an image of {height}x{width}, which needs {height / 2:g} and {width / 2:g}",
            )
        )
    return height, width


def _other_units(reach: list[float], image: str) -> str:
    return (
        f"The trajectory reaches {reach[0]:.4g} and {reach[1]:.4g} cycles per field of view, which does not fit {image}. "
        "Multiply cycles per pixel by the image's side, and radians by that side over 2 pi."
    )


def traced(frame: Slice) -> Trajectory:
    """The trajectory of a frame that has one."""
    assert frame.trajectory is not None
    return frame.trajectory


def _padding(points: Tensor) -> Tensor:
    """The zeros that fill up a trajectory that is shorter than its readout. No gradient jumps back to the centre."""
    radii = points.norm(dim=-1)
    trailing = (radii == 0).flip(1).cumprod(1).flip(1).bool()
    before = radii.gather(1, ((~trailing).sum(1, keepdim=True) - 1).clamp_min(0))
    return trailing & (before > 0.25 * radii.max())


def _spikes(kspace: Tensor, points: Tensor, mask: Tensor) -> Tensor:
    """The samples that tower over those around them, in their own shot and in the next ones."""
    # Points in no order have no such neighbours, and the centre may be as sharp as a spike.
    if not are_readouts(points.cpu().numpy()):
        return torch.zeros_like(mask)
    return find_spikes(kspace, mask) & (points.norm(dim=-1) > RADIUS)


class TracedScan(Scan):
    """A :class:`Scan` whose k-space is ``[B,N,shots,samples]``."""

    def __init__(
        self,
        kspace: Array,
        trajectory: Array,
        shape: Sequence[int] | None,
        mask: Array | None,
        coil_maps: Array | None,
        sigma: float | Array | None,
        noise: Array | None,
        device: torch.device,
        check_layout: bool = False,
    ) -> None:
        super().__init__(kspace, mask, None, sigma, noise, device, check_layout=False)
        self.points = as_points(trajectory, self.kspace.shape)
        self.size = image_shape(self.points, shape)
        grid = (*self.kspace.shape[:2], *self.size)
        if math.prod(grid[1:]) > MAX_SLICE:
            raise ValueError(
                f"{grid[1]} coils of {grid[2]}x{grid[3]} are past the limit of {MAX_SLICE:,} samples per slice."
            )
        self.maps = (
            None if coil_maps is None else fit_maps(coil_maps, grid, "coil_maps")
        )
        if check_layout:
            self._require_order(self.peaks.index(max(self.peaks)))

    def _require_order(self, index: int) -> None:
        """Refuse samples in the wrong order. Later, their brightest would be taken for spikes, and the rest for noise."""
        kspace = as_tensor(self.kspace[index], "kspace").cpu()
        points = self.points[index % len(self.points)].cpu()
        given = None if self.masks is None else self.masks[index].cpu()
        mask = self._measured(kspace, points, given)
        if mask.any() and is_scrambled(kspace[:, mask].numpy(), points[mask].numpy()):
            raise ValueError(
                f"The trajectory does not fit the data, whose brightest samples are not near its centre. {REMEDY} "
                "If it is right as it is, pass check_layout=False."
            )

    def _measured(self, kspace: Tensor, points: Tensor, given: Tensor | None) -> Tensor:
        # Samples past the edge would fold back in, as detail that the image cannot hold.
        inside = (points.abs() <= points.new_tensor(self.size) / 2 + 0.5).all(-1)
        mask = kspace.any(0) & inside & ~_padding(points)
        return mask if given is None else mask & given

    @staticmethod
    def check_size(shape: tuple[int, ...]) -> None:
        """A single shot is a scan too."""

    def sampled(self, index: int, kspace: Tensor, given: Tensor | None) -> Slice:
        points = self.points[index % len(self.points)].to(self.device)
        mask = self._measured(kspace, points, given)
        spikes = _spikes(kspace, points, mask)
        mask = mask & ~spikes
        trajectory = Trajectory(points, mask, self.size)
        trajectory.require_centre()
        return Slice(
            kspace * mask, mask, spikes=int(spikes.sum()), trajectory=trajectory
        )
