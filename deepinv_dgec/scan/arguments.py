"""The arguments that ``prepare`` and ``reconstruct`` share, as frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.layout import fit_frame_masks, fit_maps
from deepinv_dgec.scan.frames import Frame, array_frames, file_frames
from deepinv_dgec.scan.inputs import Array, Scan, as_sigmas, as_tensor
from deepinv_dgec.scan.lettered import Lettered
from deepinv_dgec.scan.noncartesian.inputs import TracedScan
from deepinv_dgec.scan.slices import kept_size


@dataclass(frozen=True)
class Source:
    """Frames to reconstruct, and the layout of their images."""

    frames: Iterator[Frame]
    #: ``(slices, frames, H, W)``.
    shape: tuple[int, ...]
    #: Gives images of that shape the axes that the caller expects.
    restore: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Arguments:
    """See :func:`~deepinv_dgec.reconstruct`."""

    kspace: Array | RawScan
    axes: str | None
    trajectory: Array | None
    shape: tuple[int, int] | None
    mask: Array | None
    coil_maps: Array | None
    sigma: float | Array | None
    noise: Array | None
    device: torch.device
    share_maps: bool
    sets: int | None
    check_layout: bool

    def open(self) -> Source:
        """Check them against each other."""
        if self.sets not in (None, 1, 2):
            raise ValueError(
                f"sets must be 1, 2 or None (detect a wrap), got {self.sets!r}."
            )
        if self.trajectory is None and self.shape is not None:
            raise ValueError(
                "shape goes with a trajectory. Cartesian k-space has the shape of its image."
            )
        if isinstance(self.kspace, RawScan):
            return self._file(self.kspace)
        if self.axes is None:
            return self._array(self.kspace)
        given = self.mask, self.trajectory, self.shape, self.check_layout
        array = Lettered(self.kspace, self.axes, *given)
        if self.check_layout:
            self._check_trajectory(array)
        maps = None if self.coil_maps is None else array.maps(self.coil_maps)
        return self._slices(array.scan, array.masks, maps, array.restore)

    def _check_trajectory(self, array: Lettered) -> None:
        """Hold the middle slice against its trajectory, as a file's reader does."""
        raw, middle = array.scan, array.scan.shape[0] // 2
        if raw.read_trajectory:
            data = raw.read(middle), raw.read_trajectory(middle), raw.image_size
            mask = None if (masks := array.masks) is None else masks[middle]
            TracedScan(*data, mask, None, None, None, self.device, check_layout=True)

    def _array(self, kspace: Array) -> Source:
        given = self.mask, self.coil_maps, self.sigma, self.noise, self.device
        scan = (
            Scan(kspace, *given, self.check_layout)
            if self.trajectory is None
            else TracedScan(
                kspace, self.trajectory, self.shape, *given, self.check_layout
            )
        )
        counts = (1, len(scan)) if self.share_maps else (len(scan), 1)
        return Source(
            array_frames(scan, self.share_maps, self.sets),
            (*counts, *scan.size),
            partial(torch.reshape, shape=(*kspace.shape[:-3], *scan.size)),
        )

    def _file(self, raw: RawScan) -> Source:
        if self.trajectory is not None or self.axes is not None:
            raise ValueError(
                "A file's axes, trajectory and shape are arguments of open_scan()."
            )
        masks = None
        if self.mask is not None:
            values = as_tensor(self.mask, "mask").cpu().numpy()
            masks = fit_frame_masks(values, raw.shape, "mask")
        # As in the command's .npy files.
        slices, count = raw.shape[:2]
        frames = (raw.echoes, count // raw.echoes) if raw.echoes > 1 else (count,)
        leading = (slices, *frames) if count > 1 else (slices,) if slices > 1 else ()
        restore = partial(torch.reshape, shape=(*leading, *kept_size(raw)))
        return self._slices(raw, masks, self.coil_maps, restore)

    def _slices(
        self,
        raw: RawScan,
        masks: np.ndarray | None,
        coil_maps: Array | None,
        restore: Callable[[Tensor], Tensor],
    ) -> Source:
        slices, count, coils = raw.shape[:3]
        read_maps = None
        if coil_maps is not None:
            size = kept_size(raw)
            if not raw.read_trajectory:
                # The maps of a result may lack the readout's oversampling.
                narrow = coil_maps.shape[-2:] == (size[0], raw.shape[4])
                size = coil_maps.shape[-2:] if narrow else raw.shape[3:]
            maps = fit_maps(coil_maps, (slices, coils, *size), "coil_maps")
            read_maps = lambda index: maps[index % len(maps)][None]  # noqa: E731
        frames = file_frames(
            raw,
            range(slices),
            self.device,
            masks=masks,
            read_maps=read_maps,
            sigmas=None if self.sigma is None else as_sigmas(self.sigma, slices),
            noise=self.noise,
            sets=self.sets,
            separate_frames=self.share_maps,
        )
        return Source(frames, (slices, count, *kept_size(raw)), restore)
