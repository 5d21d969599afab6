"""Calibrated slices as deepinv's data and physics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from deepinv.physics import DynamicMRI, GaussianNoise, LinearPhysics
from torch import Tensor

from deepinv_dgec.physics.dynamic import DynamicMultiCoilMRI
from deepinv_dgec.physics.espirit import orthonormalize
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.simulation import plainest_physics
from deepinv_dgec.physics.trajectory_mri import TrajectoryMRI
from deepinv_dgec.physics.whitening import mix_coils
from deepinv_dgec.scan.calibration import Calibration
from deepinv_dgec.scan.grids import resample, resize_kspace
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.sampling import resolved_size
from deepinv_dgec.tensors import fft2c, ifft2c, to_channels


@dataclass(frozen=True)
class Coiled:
    """
    K-space ``[N,H,W]``, its mask and its maps ``[S,N,H,W]``, with the noise level per real channel.

    With a trajectory, k-space and its mask have shots and samples for rows and columns.
    """

    kspace: Tensor
    mask: Tensor
    maps: Tensor
    sigma: float
    trajectory: Trajectory | None = None

    @classmethod
    def of(cls, scan: Slice, calibration: Calibration) -> Coiled:
        """A slice in the scanner's own coils."""
        sigma = calibration.report["sigma"] * calibration.gain
        return cls(scan.kspace, scan.mask, calibration.maps, sigma, scan.trajectory)

    def zero_filled(self) -> Tensor:
        """The coils' images, with zeros for what was not measured."""
        if self.trajectory is None:
            return ifft2c(self.kspace)
        return self.trajectory.grid(self.kspace)

    def residual(self, coils: Tensor) -> Tensor:
        """The zero-filled images of what the coils' images ``[N,H,W]`` leave of the samples."""
        if self.trajectory is None:
            return ifft2c(self.kspace - fft2c(coils) * self.mask)
        return self.trajectory.grid(self.kspace - self.trajectory.forward(coils))

    def pixel_noise(self) -> Tensor:
        """The variance that the samples' noise gives a pixel of :meth:`zero_filled`."""
        weights = self.mask if self.trajectory is None else self.trajectory.weights
        return (
            2 * self.sigma**2 * weights.float().square().sum() / self.maps[0, 0].numel()
        )

    def whitened(self, calibration: Calibration) -> Coiled:
        """In few coils with white noise. The image stays the same."""
        kspace, maps = (
            mix_coils(calibration.mixer, x) for x in (self.kspace, self.maps)
        )
        return replace(self, kspace=kspace, maps=maps, sigma=calibration.sigma)

    def divided(self, scale: float) -> Coiled:
        """The scan of an image that is smaller by ``scale``."""
        return replace(self, kspace=self.kspace * (1 / scale), sigma=self.sigma / scale)

    def widened(self, size: Sequence[int]) -> Coiled:
        """The same problem in a wider field of view, of which the maps see no more. Only a trajectory allows that."""
        if self.trajectory is None or self.trajectory.size == tuple(size):
            return self
        points = self.trajectory.points
        ratios = points.new_tensor(size) / points.new_tensor(self.trajectory.size)
        return replace(
            self.divided(float(ratios.prod().sqrt())),
            maps=resize_kspace(self.maps, size),
            trajectory=Trajectory(points * ratios, self.mask, tuple(size)),
        )


def resolved(frames: Sequence[Coiled]) -> list[Coiled]:
    """Frames with the same maps, without the zero padding that all have. Filling that costs time, and invents detail."""
    traced = [f.trajectory.resolved().size for f in frames if f.trajectory]
    if traced:
        size = tuple(map(max, zip(*traced, strict=True)))
    else:
        size = resolved_size(torch.stack([f.mask for f in frames]).any(0))
    if size == frames[0].maps.shape[2:]:
        return list(frames)
    maps = orthonormalize(resample(frames[0].maps, size))

    def resized(frame: Coiled) -> Coiled:
        if frame.trajectory:
            trajectory = replace(frame.trajectory, size=size)
            return replace(frame, maps=maps, trajectory=trajectory)
        kspace, mask = (resize_kspace(x, size) for x in (frame.kspace, frame.mask))
        return Coiled(kspace, mask, maps, frame.sigma)

    return [resized(frame) for frame in frames]


def pose(slices: Sequence[Coiled]) -> tuple[Tensor, LinearPhysics]:
    """One batch of slices of one size, with the plainest physics. Missing coils and sets are zero."""
    sets, coils = (max(s.maps.shape[axis] for s in slices) for axis in (0, 1))
    maps = slices[0].maps.new_zeros(len(slices), sets, coils, *slices[0].maps.shape[2:])
    kspace = maps.new_zeros(len(slices), 1, coils, *slices[0].mask.shape)
    for row, s in enumerate(slices):
        maps[row, : len(s.maps), : len(s.kspace)] = s.maps
        kspace[row, 0, : len(s.kspace)] = s.kspace
    y = to_channels(kspace)
    mask = torch.stack([s.mask for s in slices])[:, None].float()
    noise = GaussianNoise(y.new_tensor([s.sigma for s in slices]))
    if points := [s.trajectory.points for s in slices if s.trajectory]:
        return y, TrajectoryMRI(
            torch.stack(points), maps, mask[:, 0], noise_model=noise
        )
    if sets == coils == 1 and (maps == 1).all():
        return y[:, :, 0], plainest_physics(mask, None, noise)
    return y, plainest_physics(mask, maps, noise)


def pose_series(series: Sequence[Sequence[Coiled]]) -> tuple[Tensor, LinearPhysics]:
    """
    One batch of series of one size and length, with a dynamic physics.

    The frames of a series share their maps and noise level. An empty frame gets those of the others.
    """
    shared = [max(frames, key=lambda f: bool(f.kspace.any())) for frames in series]
    y, static = pose(shared)
    maps, noise = getattr(static, "coil_maps", None), static.noise_model
    coils = 1 if maps is None else y.shape[2]
    kspace = shared[0].kspace.new_zeros(
        len(series), 1, coils, len(series[0]), *y.shape[-2:]
    )
    for row, frames in enumerate(series):
        for index, frame in enumerate(frames):
            kspace[row, 0, : len(frame.kspace), index] = frame.kspace
    y = to_channels(kspace)
    masks = [torch.stack([f.mask for f in frames]) for frames in series]
    mask = torch.stack(masks)[:, None].float()
    if maps is None:
        return y[:, :, 0], DynamicMRI(mask, noise_model=noise, device=mask.device)
    points = [f.trajectory.points for frames in series for f in frames if f.trajectory]
    trajectory = torch.stack(points).unflatten(0, (len(series), -1)) if points else None
    return y, DynamicMultiCoilMRI(mask, maps, trajectory, noise_model=noise)
