"""The table that describes the readouts of a scanner's file, for ISMRMRD and Siemens alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

#: Counters that a sequence may use as it likes: ISMRMRD's ``user``, Siemens' ``Ida`` to ``Ide``.
FREE_COUNTERS = tuple(f"user{n}" for n in range(8))
#: The counters that tell the frames of a slice apart, slowest first.
COUNTERS = (*FREE_COUNTERS, "repetition", "set", "phase", "echo")
#: The counters that say what a readout measures.
PLACE = ("line", "partition", "slice", *COUNTERS)
#: Kinds of readout. Navigators, dummies, phase correction and the like are ``OTHER``.
OTHER, IMAGE, CALIBRATION, NOISE = range(4)

#: One row per readout. ``id`` finds its samples, of which ``start:stop`` are valid and
#: ``centre`` is DC. ``dwell`` is in microseconds. ``directions`` are those of readout, lines
#: and slices. ``scaled`` marks readouts that need Siemens' raw-data correction.
READOUT = np.dtype(
    [
        *(
            (name, np.int32)
            for name in ("id", "kind", "coils", "start", "stop", "centre")
        ),
        *((name, np.int32) for name in (*PLACE, "average", "encoding")),
        ("reversed", bool),
        ("scaled", bool),
        ("dwell", float),
        ("position", float, 3),
        ("directions", float, (3, 3)),
    ]
)

#: Maps a readout's ``id`` to its samples ``[coils, n]``.
Samples = Callable[[int], np.ndarray]


def labels(rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Number the rows by these columns, so that equal ones get one number, in sorted order."""
    label = np.zeros(len(rows), int)
    for name in names:
        if len(rows) and np.ptp(rows[name]):
            key = label * (int(rows[name].max()) + 1) + rows[name]
            label = np.unique(key, return_inverse=True)[1]
    return label


def ranks(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each entry's place within its group, in the order of ``keys``."""
    counts, place = np.bincount(groups), np.empty(len(groups), int)
    starts = np.repeat(counts.cumsum() - counts, counts)
    place[np.lexsort([keys, groups])] = np.arange(len(groups)) - starts
    return place


def number_frames(rows: np.ndarray) -> tuple[np.ndarray, list[dict[str, int]], int]:
    """Each row's frame, the counters that tell the frames apart, and ``RawScan.echoes``."""
    frame = labels(rows, COUNTERS)
    echoes = len(np.unique(rows["echo"]))
    times = labels(rows, [name for name in COUNTERS if name != "echo"]).max() + 1
    if times > 1 and echoes * times == frame.max() + 1:
        frame = labels(rows, ["echo", *COUNTERS])
    else:
        echoes = 1
    first = rows[np.unique(frame, return_index=True)[1]]
    varying = [name for name in COUNTERS if np.ptp(first[name])]
    return frame, [{name: int(row[name]) for name in varying} for row in first], echoes


def found_in(rows: np.ndarray, others: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Which rows agree with one of ``others`` in these columns."""
    if not len(rows):
        return np.zeros(0, bool)
    label = labels(np.concatenate([rows, others]), names)
    return np.isin(label[: len(rows)], label[len(rows) :])


def energy_by(
    name: str, rows: np.ndarray, samples: Samples, centre: int
) -> tuple[np.ndarray, np.ndarray]:
    """The values of a counter, and for each the energy of its readout nearest line ``centre``."""
    rows = rows[np.argsort(abs(rows["line"] - centre), kind="stable")]
    values, first = np.unique(rows[name], return_index=True)
    norms = [np.linalg.norm(samples(i).astype(complex)) for i in rows["id"][first]]
    return values, np.square(norms)
