"""Choosing the readouts that make the image, and those that serve its coil maps."""

from __future__ import annotations

import numpy as np

from deepinv_dgec.io.encoding import Encoding, unsupported
from deepinv_dgec.io.errors import doubt
from deepinv_dgec.io.table import (
    CALIBRATION,
    COUNTERS,
    IMAGE,
    PLACE,
    found_in,
    labels,
)
from deepinv_dgec.wording import option


def select(
    table: np.ndarray, encoding: Encoding, force: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The readouts of the image, and those of a calibration scan apart from it."""
    image, extra = imaging(table), table[table["kind"] == CALIBRATION]
    if _is_embedded(extra, image, encoding.calibration):
        image, extra = np.concatenate([image, extra]), extra[:0]
    _check_supported(image)
    # One contrast is enough for the maps, and several would not average.
    extra = extra[extra["coils"] == image["coils"][0]]
    contrasts = [name for name in COUNTERS if name not in ("repetition", "phase")]
    extra = extra[labels(extra, ["encoding", *contrasts]) == 0]
    if len(extra) and not encoding.shares_view(int(extra["encoding"][0])):
        if not _has_whole_centre(image, encoding):
            doubt(
                "its calibration scan has another field of view than its image, so coil "
                "maps from it would not fit",
                f"you give {option('coil_maps')} instead",
                force,
            )
        extra = extra[:0]
    check_corrected(np.concatenate([image, extra]), force)
    return image, extra


def imaging(table: np.ndarray) -> np.ndarray:
    """The imaging readouts of the first encoding."""
    image = table[(table["kind"] == IMAGE) & (table["encoding"] == 0)]
    if not len(image):
        raise ValueError(
            "holds no imaging readouts, only noise or adjustments; pass the scan itself"
        )
    return image


def check_corrected(rows: np.ndarray, force: bool) -> None:
    """Refuse readouts whose gain is unknown."""
    if rows["scaled"].any():
        doubt(
            "some of its lines need Siemens' raw-data correction (ISMRMRD flag 29), and "
            "it holds no factor for each coil, as the scanner's own .dat file should",
            "they are corrected already",
            force,
        )


def check_uniform(rows: np.ndarray) -> None:
    """Refuse readouts that do not make one stack of slices or one volume."""
    if np.ptp(rows["partition"]) and np.ptp(rows["slice"]):
        raise unsupported("3-D with several slabs")
    if np.ptp(rows["coils"]):
        raise ValueError(
            "its readouts differ in their coils; save each scan on its own"
        )


def _is_embedded(extra: np.ndarray, image: np.ndarray, mode: str | None) -> bool:
    """Whether calibration lines are image data too."""
    if mode in ("separate", "external") or extra["encoding"].any():
        return False
    # Embedded lines fill the gaps between imaging lines, so they never repeat one.
    return mode == "embedded" or bool(
        found_in(extra, image, COUNTERS).all()
        and not found_in(extra, image, PLACE).any()
    )


def _has_whole_centre(image: np.ndarray, encoding: Encoding) -> bool:
    """Whether the image's own lines are enough to estimate coil maps from."""
    rows = image[abs(image["line"] - encoding.middle[0] + 0.5) < 8]
    rows = rows[abs(rows["partition"] - np.median(image["partition"])) < 8]
    planes = np.ptp(rows["partition"]) + 1 if len(rows) else 1
    return len(np.unique(rows[["line", "partition"]])) == 16 * planes


def _check_supported(rows: np.ndarray) -> None:
    # A whole echo may run backwards, as in a bipolar train. Alternating lines ghost.
    frame = labels(rows, COUNTERS)
    if np.intersect1d(frame[rows["reversed"]], frame[~rows["reversed"]]).size:
        raise unsupported("EPI (its readouts alternate in direction)")
    check_uniform(rows)
    if labels(rows, [*COUNTERS, "line"]).max() == frame.max():
        raise ValueError(
            "the readouts of each image carry one line number, so their places in k-space "
            f"are unknown; sort them into an array and pass that, or give {option('trajectory')}"
        )
