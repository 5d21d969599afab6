"""The slices of a raw scan, and where the calibration of each comes from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from deepinv_dgec.io.fourier import crop, pad
from deepinv_dgec.io.oversampling import remove_oversampling
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.physics.noise_estimation import NoiseBound
from deepinv_dgec.scan.calibration import Calibration, calibrate, calibrate_frames
from deepinv_dgec.scan.inputs import Array, Scan, Slice, as_tensor
from deepinv_dgec.scan.noncartesian.calibration import calibrate_traced
from deepinv_dgec.scan.noncartesian.inputs import TracedScan
from deepinv_dgec.scan.spikes import find_spikes
from deepinv_dgec.scan.volume import VolumeMaps, volume_noise
from deepinv_dgec.tensors import full_precision


@contextmanager
def in_slice(number: int | None) -> Iterator[None]:
    """Say in which slice a refusal arose."""
    try:
        yield
    except ValueError as error:
        if number is None:
            raise
        raise ValueError(f"Slice {number}: {error}") from error


def kept_size(raw: RawScan) -> tuple[int, ...]:
    """The size of a file's images, without their oversampling."""
    if raw.read_trajectory and raw.image_size:
        return raw.image_size
    return tuple(map(min, raw.image_size or raw.shape[-2:], raw.shape[-2:]))


def _narrowed(kspace: np.ndarray, rows: int) -> np.ndarray:
    """Remove the oversampling, unless that would smear a spike along its readout, where it cannot be found."""
    if rows < kspace.shape[-2]:
        frames = (as_tensor(frame, "kspace") for frame in kspace)
        if not any(find_spikes(k, k.any(0)).any() for k in frames):
            return remove_oversampling(kspace, rows)
    return kspace


def calibrate_slice(frames: Sequence[Slice], sets: int | None) -> Calibration:
    """One calibration for all frames of a slice."""
    return (calibrate_traced if frames[0].trajectory else calibrate_frames)(
        frames, sets
    )


def _calibrate_apart(scan: Scan, reference: Scan, sets: int | None) -> Calibration:
    """Take the maps from a separate calibration scan, and all else from the data."""
    # Calibration readouts are often short, so it is the maps that lose the oversampling.
    maps = crop(calibrate(reference[0], sets).maps, scan.size)
    found = calibrate_frames(scan, maps=maps)
    return replace(found, report=found.report | {"coil_maps": "separate"})


@dataclass(frozen=True)
class RawSlices:
    """A raw scan with what the caller knows of it. See :func:`~deepinv_dgec.scan.frames.file_frames`."""

    raw: RawScan
    device: torch.device
    masks: np.ndarray | None
    read_maps: Callable[[int], Array] | None
    sigmas: list[float] | None
    noise: Array | None
    sets: int | None

    def number(self, index: int) -> int | None:
        """The number of a slice, if there are several."""
        return index if self.raw.shape[0] > 1 else None

    def open(self, index: int) -> Scan:
        """Read the frames of one slice."""
        raw, size = self.raw, kept_size(self.raw)
        with in_slice(self.number(index)):
            kspace = raw.read(index)
            mask = None if self.masks is None else self.masks[index % len(self.masks)]
            maps = self.read_maps(index) if self.read_maps else None
            rest = (
                None if self.sigmas is None else self.sigmas[index],
                self.noise,
                self.device,
            )
            if raw.read_trajectory:
                return TracedScan(
                    kspace, raw.read_trajectory(index), size, mask, maps, *rest
                )
            narrow = maps is not None and maps.shape[-2] < kspace.shape[-2]
            # The slices of a volume must keep one grid, for they share their maps.
            if (narrow or (maps is None and not raw.volume)) and (
                mask is None or mask.shape[-2] == 1
            ):
                kspace = _narrowed(kspace, size[0])
            if narrow:  # In case the oversampling had to stay.
                maps = pad(
                    as_tensor(maps, "coil_maps").cpu().numpy(), kspace.shape[-2:]
                )
            # The reader has settled the layout, for the whole file.
            return Scan(kspace, mask, maps, *rest, check_layout=False)

    def calibrator(self, index: int, scan: Scan) -> Callable[[], Calibration]:
        """What calibrates an opened slice. It reads no file, so any thread may call it."""
        if self.raw.volume:
            with full_precision(self.device):
                return self._in_volume(index, scan)
        if self._has_reference(index):
            return partial(_calibrate_apart, scan, self._reference(index), self.sets)
        return partial(calibrate_slice, scan, self.sets)

    def _has_reference(self, index: int) -> bool:
        read = self.raw.read_calibration
        return not self.read_maps and read is not None and bool(read(index).any())

    def _reference(self, index: int) -> Scan:
        assert self.raw.read_calibration is not None
        with in_slice(self.number(index)):
            kspace = self.raw.read_calibration(index)
            return Scan(kspace, None, None, None, self.noise, self.device, False)

    @cached_property
    def _noise(self) -> NoiseBound | None:
        # The caller's maps may cover only the slices that are reconstructed.
        return volume_noise(replace(self, read_maps=None).open, self.raw.shape[0])

    @cached_property
    def _maps(self) -> tuple[VolumeMaps | None, str]:
        """The maps of a volume, if it needs any, and their source."""
        count, _, coils = self.raw.shape[:3]
        if self.read_maps or coils == 1:
            return None, ""
        if self.raw.read_trajectory:
            return VolumeMaps.traced(
                self.open, count, self.sets, kept_size(self.raw)
            ), "estimated"
        if self._has_reference(count // 2):
            bound = volume_noise(self._reference, count)
            return VolumeMaps.cartesian(
                self._reference, count, self.sets, bound
            ), "separate"
        return VolumeMaps.cartesian(
            self.open, count, self.sets, self._noise
        ), "estimated"

    def _in_volume(self, index: int, scan: Scan) -> Callable[[], Calibration]:
        volume, source = self._maps
        size = scan.size[0], scan.size[1]
        if self.raw.read_trajectory:
            own = partial(calibrate_slice, scan, self.sets)
            return own if volume is None else lambda: volume.turned(own(), index, size)
        shared = partial(calibrate_frames, scan, self.sets, bound=self._noise)
        if volume is None:
            return shared

        def with_maps() -> Calibration:
            coarse, report = volume.at(index)
            found = shared(maps=coarse.at(size))
            report = report | found.report | {"coil_maps": source}
            return replace(found, report=report, coarse=coarse)

        return with_maps
