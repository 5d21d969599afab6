"""Sorting the readouts of a non-Cartesian raw file into shots, for ISMRMRD and Siemens alike."""

from __future__ import annotations

from contextlib import ExitStack

import numpy as np

from deepinv_dgec.io import contradictions
from deepinv_dgec.io.acquisition import describe, merge_repeats, stack_slices
from deepinv_dgec.io.encoding import Encoding
from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.io.noncartesian.counters import (
    Points,
    given_points,
    outlines,
    settle_counters,
)
from deepinv_dgec.io.noncartesian.points import check_image
from deepinv_dgec.io.noncartesian.stacks import split_partitions
from deepinv_dgec.io.noncartesian.units import Tracing, find_scaling
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.selection import check_corrected, check_uniform, imaging
from deepinv_dgec.io.table import CALIBRATION, Samples, labels, number_frames, ranks
from deepinv_dgec.wording import option

#: The middle of the receiver's band, whose noise is that of the image.
_BAND = 0.5


def sort_shots(
    format: str,
    table: np.ndarray,
    samples: Samples,
    points: Points | None,
    encoding: Encoding,
    tracing: Tracing,
    force: bool,
    stack: ExitStack,
) -> RawScan:
    r"""
    As :func:`.sort_readouts`, for readouts that have a trajectory.

    :param Callable points: gives a readout's stored trajectory, unless ``tracing`` holds one.
    :param Tracing tracing: what the user says about the scan.
    """
    rows = imaging(table)
    if tracing.trajectory is not None:
        points = given_points(
            tracing.trajectory, rows[rows["stop"] - rows["start"] > 1]
        )
    elif encoding.calibration == "embedded":
        extra = (table["kind"] == CALIBRATION) & (table["encoding"] == 0)
        rows = np.concatenate([rows, table[extra]])
    assert points is not None
    rows = rows[np.lexsort([rows["id"], rows["line"]])]
    outline = outlines(rows, points)
    # Simulators and Pulseq leave dummy readouts unflagged.
    rows, outline = rows[outline["moves"]], outline[outline["moves"]]
    if not len(rows):
        raise ValueError(
            "its trajectory never moves; store the real one in its readouts"
        )
    places = settle_counters(rows, outline, encoding)
    check_uniform(rows)
    check_corrected(rows, force)
    contradictions.check_slices(rows, encoding, force)
    # From here on, the line counter numbers the distinct shots.
    _, first, path = np.unique(outline["path"], return_index=True, return_inverse=True)
    rows["line"] = first[path]

    own_size = tracing.shape is None or list(tracing.shape) == list(
        encoding.recon_matrix[:2]
    )
    header = encoding if own_size and not encoding.dummy else None
    if encoding.dummy and tracing.shape is None and not tracing.units:
        raise ValueError(
            "this Pulseq scan has a dummy protocol, and its trajectory may be in cycles per "
            f"metre; give the size of the image with {option('shape')}"
        )
    scaling = find_scaling(outline["extremes"], tracing, header)
    grid = np.array([*encoding.matrix[:2], 1])
    if places is not None:
        grid[2] = max(encoding.matrix[2], encoding.padded[2], len(places))
    slices, geometry = stack_slices(rows, encoding, grid, places is not None)
    axis, planes = (
        ("slice", slices) if places is None else ("partition", range(len(places)))
    )
    frame, counters, _ = number_frames(rows)
    image = labels(rows, [axis]) * len(counters) + frame
    shots = np.bincount(np.unique(np.c_[image, rows["line"]], axis=0)[:, 0]).max()
    shape = (
        int(rows["coils"][0]),
        int(shots),
        int((rows["stop"] - rows["start"]).max()),
    )

    def frames_of(index: int) -> list[np.ndarray]:
        """The rows of each frame, whose lines are numbered from zero."""
        plane = np.flatnonzero(rows[axis] == planes[index])
        frames = [rows[plane[frame[plane] == f]] for f in range(len(counters))]
        for chosen in frames:
            chosen["line"] = labels(chosen, ["line"])
            if chosen["average"].any():
                # Averages may differ in their shots, and only repeated shots are merged.
                chosen["average"] = ranks(chosen["line"], chosen["average"])
        return frames

    def place(kspace: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        for index, start, stop, line in chosen[
            ["id", "start", "stop", "line"]
        ].tolist():
            kspace[:, line, : stop - start] = samples(index)[:, start:stop]
        return kspace

    def read(index: int) -> np.ndarray:
        kspace = np.zeros((len(counters), *shape), np.complex64)
        for out, chosen in zip(kspace, frames_of(index), strict=True):
            merge_repeats(out, chosen, place, force)
        return kspace

    def read_trajectory(index: int) -> np.ndarray:
        found = np.zeros((len(counters), *shape[1:], 2), np.float32)
        for out, chosen in zip(found, frames_of(index), strict=True):
            once = chosen[np.unique(chosen["line"], return_index=True)[1]]
            for shot, row in zip(out, once, strict=False):
                valid = points(int(row["id"]))[row["start"] : row["stop"], :2]
                shot[: len(valid)] = valid * scaling.factors
        return found if np.ptp(found, axis=0).any() else found[:1]

    scan = RawScan(
        format,
        (len(planes), len(counters), *shape),
        read,
        scaling.notes,
        image_size=scaling.size,
        read_trajectory=read_trajectory,
    )
    middle = len(planes) // 2 if places is None else int(np.abs(places).argmin())
    check_image(read(middle)[0], read_trajectory(middle)[0], force)
    describe(scan, table, rows, slices, samples, _BAND)
    if places is not None:
        depth = max(round(grid[2] * encoding.kept[2]), 1)
        scan = split_partitions(scan, places, stack, int(grid[2]), depth)
    if header and geometry:
        # Which way a trajectory points in the patient is the writer's secret, and on Siemens' scanners it differs.
        oriented = tracing.trajectory is None and "siemens" not in encoding.vendor
        scan.geometry = _placed(
            geometry if oriented else Geometry(geometry.voxel), header, scan
        )
    return scan


def _placed(geometry: Geometry, header: Encoding, scan: RawScan) -> Geometry:
    """The geometry of a scan's images, given that of its readouts."""
    geometry.voxel[:2] = header.recon_fov[:2] / header.recon_matrix[:2]
    if scan.volume:
        geometry.centres = geometry.across(2, scan.shape[0])
    return geometry
