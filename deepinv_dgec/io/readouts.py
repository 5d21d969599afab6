"""Sorting the readouts of a raw file into k-space, for ISMRMRD and Siemens alike."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from deepinv_dgec.io.encoding import Encoding, unsupported
from deepinv_dgec.io.fourier import crop, to_image
from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.volumes import split_readout

#: The counters that tell the frames of a slice apart, slowest first.
COUNTERS = ("repetition", "set", "phase", "echo")
#: Kinds of readout. Navigators, phase correction and the like are ``OTHER``.
OTHER, IMAGE, CALIBRATION, NOISE = range(4)

#: One row per readout. ``id`` finds its samples, of which ``start:stop`` are valid and
#: ``centre`` is DC. ``directions`` are those of readout, lines and slices.
READOUT = np.dtype(
    [
        *((name, int) for name in ("id", "kind", "coils", "start", "stop", "centre")),
        *((name, int) for name in ("line", "partition", "slice", *COUNTERS)),
        ("reversed", bool),
        ("dwell", float),
        ("position", float, 3),
        ("directions", float, (3, 3)),
    ]
)

Samples = Callable[[int], np.ndarray]


def sort_readouts(
    format: str,
    table: np.ndarray,
    samples: Samples,
    encoding: Encoding,
    stack: ExitStack,
) -> RawScan:
    r"""
    Make a scan of a file's readouts, in whatever order they come.

    :param str format: the file's format, for people.
    :param numpy.ndarray table: the readouts' headers, of type :data:`READOUT`.
    :param Callable samples: maps a readout's ``id`` to its samples ``[coils, n]``.
    :param Encoding encoding: the grid that the header describes.
    :param contextlib.ExitStack stack: closes what the scan keeps open.
    """
    rows, calibration = _imaging_and_calibration(table, encoding)
    counters, frame = np.unique(rows[list(COUNTERS)], return_inverse=True)
    _check(rows, frame)
    coils = int(rows["coils"][0])
    volume = bool(np.ptp(rows["partition"]))
    grid, offsets, notes = _grid(rows, encoding, volume)
    size = np.maximum(np.round(grid * encoding.kept), 1).astype(int)
    slices, geometry = _stack(rows, encoding, grid, volume)

    # A volume is read by partition, and cut along its readout further down.
    axis = "partition" if volume else "slice"
    planes = np.arange(grid[2]) - offsets[1] if volume else slices
    shape = (coils, int(grid[0]), int(grid[1]))

    def read(index: int) -> np.ndarray:
        plane = rows[axis] == planes[index]
        kspace = np.zeros((len(counters), *shape), np.complex64)
        for f, out in enumerate(kspace):
            _fill(out, rows[plane & (frame == f)], samples, offsets[0])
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
        _fill(kspace, chosen, samples, grid[1] // 2 - line)
        return kspace

    scan = RawScan(format, (len(planes), len(counters), *shape), read, notes)
    scan.image_size, scan.geometry = (int(size[0]), int(size[1])), geometry
    varying = [name for name in COUNTERS if np.ptp(counters[name])]
    scan.frames = [{name: int(c[name]) for name in varying} for c in counters]
    if varying:
        notes.append(f"frames by {' and '.join(varying)}")
    if not volume and list(slices) != sorted(slices):
        notes.append("slices sorted by position")
    if len(calibration):
        scan.read_calibration = read_calibration
        notes.append("coil maps from the calibration scan")
    places = rows[["line", "partition", "slice", *COUNTERS]]
    averages = np.median(np.unique(places, return_counts=True)[1])
    if averages > 1:
        notes.append(f"{averages:g} averages")
    noise = table[(table["kind"] == NOISE) & (table["coils"] == coils)]
    if len(noise):
        scan.noise = _noise(noise, samples, rows["dwell"][0], encoding.kept[0])
        scan.noise /= np.float32(np.sqrt(averages))
        notes.append("noise scan")
    return split_readout(scan, stack, int(size[2])) if volume else scan


def _imaging_and_calibration(
    table: np.ndarray, encoding: Encoding
) -> tuple[np.ndarray, np.ndarray]:
    """The readouts that make the image, and those that serve the coil maps alone."""
    image, extra = (table[table["kind"] == kind] for kind in (IMAGE, CALIBRATION))
    if not len(image):
        raise ValueError(
            "holds no imaging readouts, only noise or adjustments; pass the scan itself"
        )
    if encoding.calibration == "interleaved" and not len(extra):
        return image, image[image["echo"] == image["echo"].min()]
    # Embedded lines fill the gaps between imaging lines, so they never repeat one.
    repeats = np.isin(
        *(r["line"] + (r["partition"] << 16) for r in (extra, image))
    ).any()
    if encoding.calibration == "embedded" or not (encoding.calibration or repeats):
        return np.concatenate([image, extra]), extra[:0]
    extra = extra[extra["coils"] == image["coils"][0]]
    return image, extra[extra["echo"] == extra["echo"].min(initial=2**16)]


def _check(rows: np.ndarray, frame: np.ndarray) -> None:
    # A whole echo may run backwards, as in a bipolar train. Alternating lines ghost.
    if np.intersect1d(frame[rows["reversed"]], frame[~rows["reversed"]]).size:
        raise unsupported("EPI (its readouts alternate in direction)")
    if np.ptp(rows["partition"]) and np.ptp(rows["slice"]):
        raise unsupported("3-D with several slabs")
    if np.ptp(rows["coils"]):
        raise ValueError(
            "its readouts differ in their coils; save each scan on its own"
        )
    if not np.ptp(rows["line"]):
        raise ValueError(
            "all of its readouts carry one line number, so their places in k-space are "
            "unknown; sort them into an array and pass that"
        )


def _grid(
    rows: np.ndarray, encoding: Encoding, volume: bool
) -> tuple[np.ndarray, list[int], list[str]]:
    """The size of k-space, what to add to line and partition numbers, and any remarks."""
    # Where the scanner interpolates, k-space is padded to give its voxels.
    padded = np.round(encoding.recon_matrix / encoding.kept).astype(int)
    grid = np.maximum(encoding.matrix, padded if encoding.has_fov else 1)
    extent = [(rows["stop"] - rows["start"]).max()]
    extent += [np.ptp(rows[name]) + 1 for name in ("line", "partition")]
    grid = np.maximum(grid, extent)
    grid[2] = grid[2] if volume else 1
    offsets, notes = [], []
    for axis, name in ((1, "line"), (2, "partition")):
        centre = encoding.centre[axis - 1] or encoding.matrix[axis] // 2
        wanted = grid[axis] // 2 - centre
        offset = np.clip(wanted, -rows[name].min(), grid[axis] - 1 - rows[name].max())
        offsets.append(int(offset))
        if abs(offset - wanted) > 1 and grid[axis] > 1:
            notes.append(
                f"the header's centre {name} does not fit the data, and was moved"
            )
    return grid, offsets, notes


def _stack(
    rows: np.ndarray, encoding: Encoding, grid: np.ndarray, volume: bool
) -> tuple[np.ndarray, Geometry | None]:
    """The slice numbers in spatial order, and their geometry."""
    slices, first = np.unique(rows["slice"], return_index=True)
    centres, directions = rows["position"][first], rows["directions"][first]
    oriented = np.allclose(directions, directions[0], atol=1e-3) and np.allclose(
        directions[0] @ directions[0].T, np.eye(3), atol=1e-2
    )
    geometry = Geometry(encoding.voxel(grid))
    if oriented:
        order = np.argsort(centres @ directions[0, 2], kind="stable")
        sign = -1 if encoding.siemens else 1
        geometry.directions = directions[0] * [[sign], [sign], [sign if volume else 1]]
        slices, geometry.centres = slices[order], centres[order]
    return slices, geometry if encoding.has_fov else None


def _fill(kspace: np.ndarray, rows: np.ndarray, samples: Samples, offset: int) -> None:
    """Put readouts into ``kspace`` ``[coils, H, W]``, averaging those that coincide."""
    height, width = kspace.shape[1:]
    counts = np.zeros((height, width), np.float32)
    for row in rows[(rows["line"] + offset >= 0) & (rows["line"] + offset < width)]:
        data = samples(row["id"])[:, row["start"] : row["stop"]]
        n = data.shape[1]
        centre = row["centre"] - row["start"] if row["centre"] else n // 2
        if row["reversed"]:
            data, centre = data[:, ::-1], n - centre
        data = crop(data, [height])
        start = max(min(height // 2 - centre, height - n), 0)
        place = (slice(start, start + n), row["line"] + offset)
        kspace[(..., *place)] += data
        counts[place] += 1
    kspace /= np.maximum(counts, 1)


def _noise(rows: np.ndarray, samples: Samples, dwell: float, kept: float) -> np.ndarray:
    """Noise samples ``[coils, n]`` at the level of one imaging readout."""
    parts = []
    for row in rows[:512]:  # Plenty for a covariance.
        spectrum = to_image(samples(row["id"])[:, row["start"] : row["stop"]], [-1])
        # The receiver's filter rolls off in the oversampled band, which the image drops.
        spectrum = crop(spectrum, [max(round(spectrum.shape[1] * kept), 1)])
        ratio = row["dwell"] / dwell if row["dwell"] and dwell else 1
        parts.append(spectrum * np.float32(np.sqrt(ratio)))
    return np.concatenate(parts, axis=1)
