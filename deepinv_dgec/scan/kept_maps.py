"""The coil maps of a result. At full size they are as large as the k-space, so they are kept coarse."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from deepinv_dgec.io.fourier import crop
from deepinv_dgec.scan.calibration import Calibration
from deepinv_dgec.scan.frames import Frame
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.maps import CoarseMaps


class KeptMaps:
    """The maps of some ``slices``, with a number of ``frames`` each."""

    def __init__(self, slices: int, frames: int) -> None:
        self._slices, self._frames = slices, frames
        self._kept: dict[int, tuple[CoarseMaps | Tensor, tuple[int, int]]] = {}
        self._last = torch.empty(0)
        #: Coils, rows and columns. Where slices differ in their oversampling, none keeps it.
        self._shape: tuple[int, ...] = ()

    def watch(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """The same frames, which leave their maps here when they are loaded."""
        for row, frame in enumerate(frames):
            self._shape = min(self._shape or frame.shape, frame.shape)
            yield replace(frame, load=partial(self._load, frame, row // self._frames))

    def _load(self, frame: Frame, index: int) -> tuple[Slice, Calibration | None]:
        scan, calibration = frame.load()
        if calibration is not None and index not in self._kept:
            size = calibration.maps.shape[2], calibration.maps.shape[3]
            self._kept[index] = calibration.coarse or self._once(calibration.maps), size
        return scan, calibration

    def _once(self, maps: Tensor) -> Tensor:
        """Maps that slices have in common are stored once."""
        maps, last = maps.cpu(), self._last
        self._last = maps = (
            last if maps.shape == last.shape and maps.equal(last) else maps
        )
        return maps

    def gathered(self) -> Tensor:
        """``[slices, sets, coils, H, W]``."""
        counts = (
            len(m if isinstance(m, Tensor) else m.fields)
            for m, _ in self._kept.values()
        )
        shape = self._slices, max(counts, default=1), *self._shape
        gathered = torch.zeros(shape, dtype=torch.complex64)
        for index, (kept, size) in self._kept.items():
            maps = kept if isinstance(kept, Tensor) else kept.at(size)
            gathered[index, : len(maps)] = crop(maps, shape[-2:])
        return gathered
