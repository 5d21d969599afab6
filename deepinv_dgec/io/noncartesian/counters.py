"""The shots in a scanner's file, and what their counters mean."""

from __future__ import annotations

import zlib
from collections.abc import Callable

import numpy as np

from deepinv_dgec.io.encoding import Encoding
from deepinv_dgec.io.noncartesian.points import (
    check_finite,
    heights,
    radii,
    readings,
    three_dimensional,
)
from deepinv_dgec.io.noncartesian.stacks import number_heights
from deepinv_dgec.io.table import COUNTERS, labels, ranks
from deepinv_dgec.wording import option

#: Maps a readout's ``id`` to the points ``[n, 2 or more]`` of all of its samples, or to none.
Points = Callable[[int], np.ndarray]

#: One row per readout: a number shared by readouts of the same points, three points that reach farthest, the
#: extremes of the third column, and whether it is a straight line.
OUTLINE = np.dtype(
    [
        ("path", np.int64),
        ("extremes", np.float32, (3, 2)),
        ("third", np.float32, 2),
        ("moves", bool),
        ("straight", bool),
    ]
)


def outlines(rows: np.ndarray, points: Points) -> np.ndarray:
    """Describe each readout's trajectory, without keeping it."""
    found = np.zeros(len(rows), OUTLINE)
    for n, (index, start, stop) in enumerate(rows[["id", "start", "stop"]].tolist()):
        if stop - start < 2:
            continue
        shot = points(index)[start:stop]
        if len(shot) < stop - start or shot.shape[1] < 2:
            raise ValueError(
                "some of its imaging readouts have no trajectory; flag them as what they "
                f"are, or give all of their points with {option('trajectory')}"
            )
        check_finite(shot)
        plane = np.ascontiguousarray(shot[:, :2])
        extremes = plane[[*np.abs(plane).argmax(axis=0), radii(plane).argmax()]]
        third = shot[:, 2] if shot.shape[1] > 2 else np.zeros(1)
        travel, chord = radii(np.diff(plane, axis=0)).sum(), radii(plane[-1] - plane[0])
        path = zlib.crc32(plane.data) << 31 ^ zlib.adler32(plane.data)
        moves = travel > 0 or np.ptp(third) > 0
        found[n] = (
            path,
            extremes,
            (third.min(), third.max()),
            moves,
            chord > 0.95 * travel,
        )
    return found


def given_points(trajectory: np.ndarray, rows: np.ndarray) -> Points:
    """Hand out the shots of a trajectory from another file to the imaging readouts."""
    start, stop = int(rows["start"].max()), int(rows["stop"].max())
    image = labels(rows, ["slice", "partition", "average", *COUNTERS])
    within = ranks(image, rows["id"])
    line, acquired = labels(rows, ["line"]), labels(rows, ["id"])
    for points, _ in readings(trajectory):
        *lengths, width = points.shape
        lengths = [n for n in lengths if n > 1] or [1]
        points = points.reshape(*lengths, width)
        if len(lengths) == 1 and lengths[0] % stop == 0:
            points = points.reshape(-1, stop, width)
        elif not stop - start <= lengths[-1] < 1.1 * stop:  # MATLAB's order.
            points = points.transpose(*reversed(range(len(lengths))), -1)
        points = points.reshape(-1, *points.shape[-2:])
        if points.shape[1] == stop - start:
            points = np.pad(points, [(0, 0), (start, 0), (0, 0)])
        for shot in (line, acquired, within):
            if len(points) == shot.max() + 1 and stop <= points.shape[1] < 1.1 * stop:
                shots = (points[n] for n in shot)
                by_id = dict(zip(rows["id"].tolist(), shots, strict=True))
                return by_id.__getitem__
    raise ValueError(
        f"a trajectory of {'x'.join(map(str, trajectory.shape))} does not fit its {len(rows)} "
        f"imaging readouts of {stop} samples; give a shot for each line number, for each "
        f"readout, or for each readout of one image"
    )


def settle_counters(
    rows: np.ndarray, outline: np.ndarray, encoding: Encoding
) -> np.ndarray | None:
    """Correct the counters of ``rows`` by their trajectories, and return the places of a stack's partitions."""
    distinct = len(np.unique(outline["path"])) == len(rows)
    flat = encoding.matrix[2] == 1 or encoding.dummy
    if distinct and flat:  # Then it only counts shots.
        rows["partition"] = 0
    counted = bool(np.ptp(rows["partition"]))
    lowest, highest = outline["third"].T
    levels = heights(lowest, highest, float(np.abs(outline["extremes"]).max()))
    # A third column that is never negative holds density weights, unless the scan fills a volume otherwise.
    if levels is None and not (lowest.min() >= 0 and (flat or counted)):
        raise three_dimensional("its readouts leave their plane")
    places = None
    if levels is not None and np.ptp(levels):
        places, rows["partition"] = np.unique(
            number_heights(levels), return_inverse=True
        )
        if labels(rows, ["partition", "slice"]).max() == len(places) - 1:
            rows["slice"] = 0
    elif counted:
        numbers, rows["partition"] = np.unique(rows["partition"], return_inverse=True)
        places = numbers - ((numbers[-1] + 1) // 2 if flat else encoding.middle[1])
    # One spoke is no image, so counters that give each spoke a frame only count them.
    alone = labels(rows, ["slice", "partition", *COUNTERS]).max() == len(rows) - 1
    if alone and outline["straight"].all():
        for name in set(COUNTERS) - {"echo"}:
            rows[name] = 0
    return places
