"""Sorting the readouts of a raw file into k-space, for ISMRMRD and Siemens alike."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

import numpy as np

from deepinv_dgec.io import contradictions
from deepinv_dgec.io.acquisition import describe, merge_repeats, stack_slices
from deepinv_dgec.io.encoding import Encoding
from deepinv_dgec.io.errors import doubt
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.selection import select
from deepinv_dgec.io.table import (
    Samples,
    energy_by,
    number_frames,
)
from deepinv_dgec.io.volumes import split_readout


def sort_readouts(
    format: str,
    table: np.ndarray,
    samples: Samples,
    encoding: Encoding,
    force: bool,
    stack: ExitStack,
) -> RawScan:
    r"""
    Make a scan of a file's readouts, in whatever order they come.

    :param str format: the file's format, for people.
    :param numpy.ndarray table: the readouts' headers, of type ``table.READOUT``.
    :param Callable samples: maps a readout's ``id`` to its samples ``[coils, n]``.
    :param Encoding encoding: the grid that the header describes.
    :param bool force: overrule a refusal where an honest file could look the same.
    :param contextlib.ExitStack stack: closes what the scan keeps open.
    """
    encoding.check_cartesian()
    rows, calibration = select(table, encoding, force)
    encoding = _fitting(encoding, rows, force)
    contradictions.check_counters(rows, encoding, force)
    frame, counters, echoes = number_frames(rows)
    volume = bool(np.ptp(rows["partition"]))
    grid, offsets, notes = _grid(rows, encoding, volume)
    size = np.maximum(np.round(grid * encoding.kept), 1).astype(int)
    slices, geometry = stack_slices(rows, encoding, grid, volume)

    # A volume is read by partition, and cut along its readout further down.
    axis = "partition" if volume else "slice"
    planes = np.arange(grid[2]) - offsets[1] if volume else slices
    shape = (int(rows["coils"][0]), int(grid[0]), int(grid[1]))

    def read_frames(index: int, frames: range) -> np.ndarray:
        plane = np.flatnonzero(rows[axis] == planes[index])
        separate = len(calibration) and np.ptp(rows["average"])
        reference = read_calibration(index) if separate else None
        kspace = np.zeros((len(frames), *shape), np.complex64)
        for f, out in zip(frames, kspace, strict=True):
            chosen = rows[plane[frame[plane] == f]]
            _fill(out, chosen, samples, offsets[0], force, reference)
        return kspace

    def read_calibration(index: int) -> np.ndarray:
        # A separate scan may number its lines from zero, so centre it on its own middle.
        line, partition = (
            (calibration[name].min() + calibration[name].max() + 1) // 2
            for name in ("line", "partition")
        )
        plane = index - grid[2] // 2 + partition if volume else planes[index]
        kspace = np.zeros(shape, np.complex64)
        chosen = calibration[calibration[axis] == plane]
        # Its repetitions may show any motion, as they only serve the maps.
        _fill(kspace, chosen, samples, grid[1] // 2 - line, force=True)
        return kspace

    scan = RawScan(
        format,
        (len(planes), len(counters), *shape),
        lambda index: read_frames(index, range(len(counters))),
        notes,
    )
    if volume:
        places, energy = energy_by(
            "partition", rows, samples, grid[1] // 2 - offsets[0]
        )
        contradictions.check_centre(
            "partition", places + offsets[1], energy, grid[2], force
        )
    first = range(0, len(counters), len(counters) // echoes if echoes > 1 else 1)[:3]
    _check_samples(read_frames(len(planes) // 2, first), force)
    if encoding.dummy:
        contradictions.check_labelled(rows, force)

    scan.image_size, scan.geometry = (int(size[0]), int(size[1])), geometry
    scan.read_calibration = read_calibration if len(calibration) else None
    describe(scan, table, rows, slices, samples, encoding.kept[0])
    return split_readout(scan, stack, int(size[2])) if volume else scan


def _fitting(encoding: Encoding, rows: np.ndarray, force: bool) -> Encoding:
    """The header's grid or, where that is a dummy, the one that the readouts span."""
    length = (rows["stop"] - rows["start"]).max()
    if not encoding.dummy:
        if not 1 < encoding.matrix[0] < 0.8 * length:
            return encoding
        doubt(
            f"its readouts have {length} samples and its header states "
            f"{encoding.matrix[0]}, as the dummy protocol of a Pulseq scan would",
            "its counters are right, and the header's sizes are to be ignored",
            force,
        )
    ends = np.array([rows[name].max() + 1 for name in ("line", "partition")])
    # Undersampling may skip the last line of an even matrix.
    ends += ends % 2 * (len(np.unique(rows["line"])) < ends[0]) * (ends > 1)
    matrix = np.array([length, *ends])
    return Encoding(matrix, np.zeros(3), matrix, np.zeros(3), dummy=encoding.dummy)


def _check_samples(frames: np.ndarray, force: bool) -> None:
    """Compare the first frames of a slice, as they were placed, with what k-space is like."""
    if not np.isfinite(frames).all():
        raise ValueError("holds NaN or infinite samples; convert or copy it again")
    if frames[0].any():
        frames = frames / np.abs(frames).max()
        energy = np.square(np.abs(frames[0])).sum(axis=0)
        # Away from the echo's peak, a noisy scan's lines are all alike.
        echo = np.argsort(energy.sum(axis=1))[-max(len(energy) // 8, 1) :]
        energy = energy[echo].sum(axis=0)
        lines = np.flatnonzero(energy)
        contradictions.check_directions(list(frames), force)
        contradictions.check_encoded(frames[0], force)
        contradictions.check_centre("line", lines, energy[lines], len(energy), force)


def _grid(
    rows: np.ndarray, encoding: Encoding, volume: bool
) -> tuple[np.ndarray, list[int], list[str]]:
    """The size of k-space, what to add to line and partition numbers, and any remarks."""
    # Where the scanner interpolates, k-space is padded to give its voxels.
    grid = np.maximum(encoding.matrix, encoding.padded)
    extent = [(rows["stop"] - rows["start"]).max()]
    extent += [np.ptp(rows[name]) + 1 for name in ("line", "partition")]
    grid = np.maximum(grid, extent)
    grid[2] = grid[2] if volume else 1
    offsets, notes = [], []
    for axis, name in ((1, "line"), (2, "partition")):
        wanted = grid[axis] // 2 - encoding.middle[axis - 1]
        offset = np.clip(wanted, -rows[name].min(), grid[axis] - 1 - rows[name].max())
        offsets.append(int(offset))
        if abs(offset - wanted) > 1 and grid[axis] > 1:
            notes.append(
                f"the header's centre {name} does not fit the data, and was moved"
            )
    return grid, offsets, notes


def _fill(
    kspace: np.ndarray,
    rows: np.ndarray,
    samples: Samples,
    offset: int,
    force: bool,
    calibration: np.ndarray | None = None,
) -> None:
    """Put the readouts of one image into ``kspace`` ``[coils, H, W]``, merging its averages."""
    rows = rows[
        (rows["line"] + offset >= 0) & (rows["line"] + offset < kspace.shape[2])
    ]
    place = partial(_place, samples=samples, offset=offset)
    merge_repeats(kspace, rows, place, force, calibration)


def _place(
    kspace: np.ndarray, rows: np.ndarray, samples: Samples, offset: int
) -> np.ndarray:
    """Put readouts of different lines into ``kspace`` ``[coils, H, W]``, and return it."""
    height = kspace.shape[1]
    columns = ["id", "start", "stop", "centre", "reversed", "line"]
    for index, start, stop, centre, backwards, line in rows[columns].tolist():
        data = samples(index)
        centre = (centre or data.shape[1] // 2) - start
        data = data[:, start:stop]
        if backwards:
            data, centre = data[:, ::-1], data.shape[1] - centre
        data = crop(data, [height])
        first = max(min(height // 2 - centre, height - data.shape[1]), 0)
        kspace[:, first : first + data.shape[1], line + offset] = data
    return kspace
