"""The frames of an array or a file, each calibrated when it is first needed, by any thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.scan.calibration import Calibration
from deepinv_dgec.scan.inputs import Array, Scan, Slice
from deepinv_dgec.scan.slices import RawSlices, calibrate_slice, kept_size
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


def array_frames(scan: Scan, share_maps: bool, sets: int | None) -> Iterator[Frame]:
    """The entries of an array's leading axis: slices, or with ``share_maps`` the frames of one."""
    if share_maps and scan.maps is not None and len(scan.maps) > 1:
        raise ValueError(
            "share_maps=True takes one set of coil_maps, not one per slice."
        )
    shared = _once(partial(calibrate_slice, scan, sets)) if share_maps else None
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
    series. A volume is calibrated as a whole, whichever of its slices are drawn.
    """
    noise = raw.noise if noise is None else noise
    size = kept_size(raw)
    series = 1 if separate_frames else raw.shape[1] // raw.echoes
    # A mask of whole readouts is the same mask, however it was written.
    if masks is not None and (masks == masks[..., :1, :]).all():
        masks = masks[..., :1, :]
    slices = RawSlices(raw, device, masks, read_maps, sigmas, noise, sets)
    for index in indices:
        number, scan = slices.number(index), slices.open(index)
        load = partial(
            _load, scan, shared=_once(slices.calibrator(index, scan)), sets=sets
        )
        for frame in range(len(scan)):
            counters = raw.frames[frame] if raw.frames else {}
            labels = {"slice": index, "frame": frame} | counters
            shape = (raw.shape[2], *scan.size)
            yield Frame(number, shape, size, partial(load, frame), labels, series)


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
        calibration = shared() if shared else calibrate_slice([current], sets)
        return calibration.correct(current), calibration
