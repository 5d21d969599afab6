"""What every reader returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.io.limits import MAX_AXIS, MAX_LOADED, MAX_SCAN, check_size
from deepinv_dgec.layout import MAX_SLICE


@dataclass
class RawScan:
    r"""
    K-space in a file, read one slice at a time.

    :param str format: the file's format, for people.
    :param tuple shape: ``(slices, frames, coils, H, W)``. Frames are the echoes,
        repetitions, cardiac phases and sets of a slice. ``H`` is the readout, where known.
    :param Callable read: maps a slice's index to its complex64 k-space
        ``[frames, coils, H, W]``, with DC in the centre and zeros where unsampled.
    :param list notes: what was found and assumed, for people.
    :param numpy.ndarray noise: noise samples ``[coils, n]``, at the level of the data's noise.
    :param Callable read_calibration: maps a slice's index to k-space ``[coils, H, W]`` for
        its coil maps, where that was acquired apart from the image.
    :param tuple image_size: the centre of the image to keep, where the rest is oversampling.
    :param Geometry geometry: where the voxels lie.
    :param list frames: each frame's counters, such as ``{"echo": 1, "repetition": 0}``.
    :param tuple bart_dims: the dimensions of a cfl file that take slices, rows and columns.
    :param str variable: the array's name in its file.
    :param bool from_images: whether the file holds images, which ``read`` transforms.
    :param Callable read_trajectory: for a non-Cartesian scan, maps a slice's index to its points
        ``[frames or 1, shots, samples, 2]``, in cycles per field of view of ``image_size``. ``H`` and ``W`` above
        are then the shots and the samples, and a shot that a frame lacks is zero.
    :param int echoes: where a scan has both echoes and time frames, the number of echoes. All time frames of the
        first echo come first.
    :param bool volume: whether the slices are neighbours, cut from one 3-D k-space.
    """

    format: str
    shape: tuple[int, ...]
    read: Callable[[int], np.ndarray]
    notes: list[str] = field(default_factory=list)
    noise: np.ndarray | None = None
    read_calibration: Callable[[int], np.ndarray] | None = None
    image_size: tuple[int, ...] | None = None
    geometry: Geometry | None = None
    frames: list[dict[str, int]] = field(default_factory=list)
    bart_dims: tuple[int, ...] = (13, 0, 1)
    variable: str = ""
    from_images: bool = False
    read_trajectory: Callable[[int], np.ndarray] | None = None
    echoes: int = 1
    volume: bool = False

    def __post_init__(self) -> None:
        # A flat list of samples is one long shot.
        longest = MAX_SLICE if self.read_trajectory else MAX_AXIS
        check_size(self.shape[2:], MAX_SLICE, "a slice", longest)
        check_size(self.shape[1:], MAX_LOADED, "a slice with its frames", longest)
        check_size(self.shape, MAX_SCAN, "a scan", longest)
        check_size((*self.shape[:3], *self.grid), MAX_SCAN, "a scan")

    @property
    def grid(self) -> tuple[int, ...]:
        """The ``(H, W)`` of its coil maps, with any oversampling."""
        return (self.read_trajectory and self.image_size) or self.shape[-2:]

    def split_frames(self, echoes: int) -> None:
        """Label the frames as this many echoes, each with its time frames."""
        times = self.shape[1] // echoes
        if echoes > 1:
            self.frames = [
                {"echo": echo} | ({"repetition": time} if times > 1 else {})
                for echo in range(echoes)
                for time in range(times)
            ]
            self.echoes = echoes if times > 1 else 1

    def __str__(self) -> str:
        *counts, height, width = self.shape
        parts = [
            f"{n} {noun}{'s' * (n > 1)}"
            for n, noun in zip(counts, ("slice", "frame", "coil"), strict=True)
            if n > 1 or noun != "frame"
        ]
        source = self.format + f" '{self.variable}'" * bool(self.variable)
        size = "x".join(map(str, self.grid))
        if self.read_trajectory:
            size = f"{height} shot{'s' * (height > 1)} of {width} samples for {size}"
        size = f"{source}, {', '.join(parts)}, {size}"
        return "; ".join([size, *self.notes])
