"""The frames of an array or a file, each calibrated when it is first needed, by any thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from deepinv_dgec.io.fourier import crop
from deepinv_dgec.io.oversampling import remove_oversampling
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.scan.calibration import Calibration, calibrate, calibrate_frames
from deepinv_dgec.scan.inputs import Array, Scan, Slice, as_tensor
from deepinv_dgec.scan.noncartesian.calibration import calibrate_traced
from deepinv_dgec.scan.noncartesian.inputs import TracedScan
from deepinv_dgec.scan.spikes import find_spikes
from deepinv_dgec.tensors import full_precision


@dataclass(frozen=True)
class Frame:
    """One 2-D image to reconstruct."""

    #: The number of its slice, if there are several.
    number: int | None
    #: The shape of its coils' images, and the middle of its image that is kept.
    shape: tuple[int, ...]
    image_size: tuple[int, ...]
    #: Returns the data, and its calibration unless it is empty.
    load: Callable[[], tuple[Slice, Calibration | None]]
    #: What its report starts with.
    labels: dict[str, Any] = field(default_factory=dict)
    #: The length of the series that it is solved with. Its frames come one after the other, and share a calibration.
    series: int = 1


@contextmanager
def in_slice(number: int | None) -> Iterator[None]:
    """Say in which slice a refusal arose."""
    try:
        yield
    except ValueError as error:
        if number is None:
            raise
        raise ValueError(f"Slice {number}: {error}") from error


def array_frames(scan: Scan, share_maps: bool, sets: int | None) -> Iterator[Frame]:
    """The entries of an array's leading axis: slices, or with ``share_maps`` the frames of one."""
    if share_maps and scan.maps is not None and len(scan.maps) > 1:
        raise ValueError(
            "share_maps=True takes one set of coil_maps, not one per slice."
        )
    shared = _once(partial(_calibrate_all, scan, sets)) if share_maps else None
    shape = (scan.kspace.shape[1], *scan.size)
    for index in range(len(scan)):
        load = partial(_load, scan, index, shared, sets)
        yield Frame(index if len(scan) > 1 else None, shape, shape[1:], load)


def file_frames(
    raw: RawScan,
    indices: Iterable[int],
    device: torch.device,
    *,
    masks: np.ndarray | None = None,
    read_maps: Callable[[int], Array] | None = None,
    sigmas: list[float] | None = None,
    noise: Array | None = None,
    sets: int | None = None,
    separate_frames: bool = False,
) -> Iterator[Frame]:
    """
    The frames of some slices of a file, which is read as they are drawn.

    Masks, ``[slices or 1, frames or 1, H or 1, W or 1]``, and maps lie on the file's grid, oversampling included.
    The frames of a slice share a calibration. Unless they are to be ``separate_frames``, those of each echo form a
    series.
    """
    noise = raw.noise if noise is None else noise
    size = kept_size(raw)
    series = 1 if separate_frames else raw.shape[1] // raw.echoes
    # A mask of whole readouts is the same mask, however it was written.
    if masks is not None and (masks == masks[..., :1, :]).all():
        masks = masks[..., :1, :]
    for index in indices:
        number = index if raw.shape[0] > 1 else None
        with in_slice(number):
            kspace = raw.read(index)
            mask = None if masks is None else masks[index % len(masks)]
            maps = read_maps(index) if read_maps else None
            sigma = None if sigmas is None else sigmas[index]
            given = mask, maps, sigma, noise, device
            scan: Scan
            if raw.read_trajectory:
                scan = TracedScan(kspace, raw.read_trajectory(index), size, *given)
            else:
                if maps is None and (mask is None or mask.shape[-2] == 1):
                    kspace = _narrowed(kspace, size[0])
                # The reader has settled the layout, for the whole file.
                scan = Scan(kspace, *given, check_layout=False)
            shared = partial(_calibrate_all, scan, sets) if len(scan) > 1 else None
            if maps is None and raw.read_calibration is not None:
                separate = raw.read_calibration(index)
                if separate.any():
                    reference = Scan(separate, None, None, None, noise, device, False)
                    shared = partial(_calibrate_apart, scan, reference, sets)
        load = partial(_load, scan, shared=shared and _once(shared), sets=sets)
        for frame in range(len(scan)):
            counters = raw.frames[frame] if raw.frames else {}
            labels = {"slice": index, "frame": frame} | counters
            shape = (raw.shape[2], *scan.size)
            yield Frame(number, shape, size, partial(load, frame), labels, series)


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


def _once(calibrate: Callable[[], Calibration]) -> Callable[[], Calibration]:
    """Let the frames of a slice share one calibration, whichever thread comes first."""
    cached, lock = cache(calibrate), threading.Lock()

    def shared() -> Calibration:
        with lock:
            return cached()

    return shared


def _load(
    scan: Scan, index: int, shared: Callable[[], Calibration] | None, sets: int | None
) -> tuple[Slice, Calibration | None]:
    current = scan[index]
    if current.empty:
        return current, None
    with full_precision(scan.device):
        calibration = shared() if shared else _calibrate([current], sets)
        return calibration.correct(current), calibration


def _calibrate(frames: list[Slice], sets: int | None) -> Calibration:
    return (calibrate_traced if frames[0].trajectory else calibrate_frames)(
        frames, sets
    )


def _calibrate_all(scan: Scan, sets: int | None) -> Calibration:
    return _calibrate(list(scan), sets)


def _calibrate_apart(scan: Scan, reference: Scan, sets: int | None) -> Calibration:
    """Take the maps from a separate calibration scan, and all else from the data."""
    # Calibration readouts are often short, so it is the maps that lose the oversampling.
    maps = calibrate(reference[0], sets).maps
    maps = crop(maps, scan.kspace.shape[-2:])
    found = calibrate_frames([replace(frame, maps=maps) for frame in scan])
    return replace(found, report=found.report | {"coil_maps": "separate"})
