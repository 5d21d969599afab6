"""What Cartesian and non-Cartesian scanner files share: slices, repeated readouts and noise scans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np

from deepinv_dgec.io.averages import TOLERANCE, merge_averages
from deepinv_dgec.io.encoding import Encoding
from deepinv_dgec.io.fourier import crop, to_image
from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.table import IMAGE, NOISE, PLACE, Samples, labels, number_frames

#: How far readouts may differ that no counter declares to be averages; see ``TOLERANCE``.
_UNCOUNTED_TOLERANCE = 0.01


def describe(
    scan: RawScan,
    table: np.ndarray,
    rows: np.ndarray,
    slices: np.ndarray,
    samples: Samples,
    band: float,
) -> None:
    r"""
    Give a scan its frames' counters, its noise samples and the notes on both.

    :param RawScan scan: changed in place.
    :param numpy.ndarray table: all of the file's readouts.
    :param numpy.ndarray rows: those of the image.
    :param numpy.ndarray slices: the slice numbers, in the scan's order.
    :param Callable samples: maps a readout's ``id`` to its samples.
    :param float band: the share of the receiver's band that the image keeps.
    """
    _, scan.frames, scan.echoes = number_frames(rows)
    if scan.frames[0]:
        scan.notes.append(f"frames by {' and '.join(scan.frames[0])}")
    if list(slices) != sorted(slices):
        scan.notes.append("slices sorted by position")
    if table["encoding"][table["kind"] == IMAGE].any():
        scan.notes.append("only the first of its encodings")
    if scan.read_calibration:
        scan.notes.append("coil maps from the calibration scan")
    averages = np.median(np.bincount(labels(rows, PLACE)))
    if averages > 1:
        scan.notes.append(f"{averages:g} averages")
    noise = table[(table["kind"] == NOISE) & (table["coils"] == scan.shape[2])]
    if len(noise):
        scan.noise = _noise(noise, samples, rows["dwell"][0], band)
        scan.noise /= np.float32(np.sqrt(averages))
        scan.notes.append("noise scan")


def merge_repeats(
    kspace: np.ndarray,
    rows: np.ndarray,
    place: Callable[[np.ndarray, np.ndarray], np.ndarray],
    force: bool,
    calibration: np.ndarray | None = None,
) -> None:
    r"""
    Put the readouts of one image into ``kspace``, merging its averages.

    :param Callable place: puts readouts of different lines into an array like ``kspace``, and returns that.
    """
    layers: dict[tuple[int, int], list[int]] = {}
    seen: Counter[tuple[int, int]] = Counter()
    for index, key in enumerate(rows[["average", "line"]].tolist()):
        layers.setdefault((key[0], seen[key]), []).append(index)
        seen[key] += 1
    if len(layers) < 2:
        place(kspace, rows)
        return
    averages = (
        place(np.zeros_like(kspace), rows[layers[key]]) for key in sorted(layers)
    )
    tolerance = _UNCOUNTED_TOLERANCE if max(seen.values()) > 1 else TOLERANCE
    kspace[:] = merge_averages(averages, force, calibration, tolerance)


def stack_slices(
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
        sign = -1 if "siemens" in encoding.vendor else 1
        geometry.directions = directions[0] * [[sign], [sign], [sign if volume else 1]]
        slices, geometry.centres = slices[order], centres[order]
    return slices, geometry if encoding.has_fov else None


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
