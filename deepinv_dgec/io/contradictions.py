"""Checking what a scanner's header says against its readouts."""

from __future__ import annotations

import numpy as np

from deepinv_dgec.io.encoding import Encoding, unsupported
from deepinv_dgec.io.errors import doubt
from deepinv_dgec.io.fourier import crop, to_image
from deepinv_dgec.io.table import COUNTERS, labels
from deepinv_dgec.wording import option


def check_counters(rows: np.ndarray, encoding: Encoding, force: bool) -> None:
    """Refuse counters that do not fit the header's limits, slices or acceleration."""
    for name, last in zip(("line", "partition"), encoding.last, strict=True):
        if last and rows[name].max() > last:
            doubt(
                f"its {name}s run to {rows[name].max()}, past the header's limit of {last}",
                "the limit is wrong and they are image data",
                force,
            )
    check_slices(rows, encoding, force)
    image = labels(rows, [*COUNTERS, "average"])
    lines = np.unique(rows["line"][image == 0])
    packed = np.ptp(lines) + 1 == len(lines) < 0.9 * encoding.matrix[1]
    if encoding.acceleration > 1 and packed and not np.ptp(rows["partition"]):
        doubt(
            f"its header states an acceleration of {encoding.acceleration} and its "
            f"{len(lines)} line numbers have no gaps, so they may only count readouts",
            "no line was skipped",
            force,
        )


def check_slices(rows: np.ndarray, encoding: Encoding, force: bool) -> None:
    """Refuse a scan with fewer slices than its header states."""
    slices, volume = len(np.unique(rows["slice"])), bool(np.ptp(rows["partition"]))
    # Some writers state the partitions of a volume as its slices.
    if slices < encoding.slices and not (
        volume and encoding.slices == encoding.matrix[2]
    ):
        doubt(
            f"its header states {encoding.slices} slices and its readouts hold {slices}, as "
            "in a simultaneous multi-slice scan, which is not supported",
            "they were cut from a larger scan",
            force,
        )


def check_labelled(rows: np.ndarray, force: bool) -> None:
    """Refuse a Pulseq scan whose line counter may never have been set."""
    if (np.diff(rows["line"][np.argsort(rows["id"])]) == 1).all():
        doubt(
            "this Pulseq scan has a dummy protocol, and its line counter only counts "
            f"readouts, so their places in k-space are unknown without {option('trajectory')}",
            "it is one Cartesian image whose lines were acquired in order",
            force,
        )


def check_centre(
    name: str, places: np.ndarray, energy: np.ndarray, size: int, force: bool
) -> None:
    r"""
    Refuse k-space that is not brightest where the header puts its centre.

    :param str name: ``"line"`` or ``"partition"``.
    :param numpy.ndarray places: those acquired, in order, on an axis of ``size``.
    :param numpy.ndarray energy: the energy of each.
    """
    brightest = np.argsort(energy)[::-1][: max(len(energy) // 10, 3)]
    offsets = places[brightest[energy[brightest] > 4 * np.median(energy)]] - size // 2
    if len(offsets) < 3:  # Too much noise to tell.
        return
    gap = np.diff(places).max()
    if np.mean(abs(offsets) <= size / 4 + gap) < 0.65:
        problem = f"its brightest {name}s are not in the middle of k-space"
    else:
        # Lines that fill the axis can lie nowhere else, and echoes are often a little late.
        miss = min(offsets[0], np.median(offsets), key=abs)
        if np.ptp(places) + gap >= size or abs(miss) < max(size / 16, 6) + gap:
            return
        problem = (
            f"its k-space peaks {abs(miss):.0f} {name}s away from the header's centre"
        )
    doubt(
        f"{problem}, so the centre {name} is wrong or the counter only counts readouts",
        "the header is right",
        force,
    )


def check_directions(echoes: list[np.ndarray], force: bool) -> None:
    """Refuse readouts that run the other way than their flags say.

    :param echoes: k-space ``[coils, H, W]`` of a slice's first echoes.
    """
    acquired = echoes[0][..., echoes[0].any(axis=(0, 1))]
    hybrid = np.abs(to_image(crop(acquired, (64, acquired.shape[-1])), [-2]))
    even, odd = (hybrid[..., first::2].sum(-1, keepdims=True) for first in (0, 1))
    if _is_mirrored(even, odd) and not force:
        raise unsupported("EPI (every second line is mirrored, with no flag to say so)")
    first, *later = (np.abs(to_image(crop(k, (64, 32)))) for k in echoes)
    if any(_is_mirrored(first, image) for image in later):
        doubt(
            "one of its echoes is the mirror image of the first along the readout, as in a "
            "bipolar train whose reversed readouts are not flagged",
            "they really differ so",
            force,
        )


def check_encoded(kspace: np.ndarray, force: bool) -> None:
    """Refuse ``[coils, H, W]`` whose readouts all hold the same strong echo."""
    energy = np.square(np.abs(kspace[..., kspace.any(axis=(0, 1))])).sum(axis=0)
    lines, samples = energy.sum(axis=0), energy.sum(axis=1)
    alike = len(lines) >= 16 and lines.max() < 2 * np.median(lines)
    if alike and samples.max() > 100 * np.median(samples[samples > 0]):
        doubt(
            "all of its lines are as bright as the centre of k-space, as radial spokes "
            f"are, which need {option('trajectory')}",
            "it is Cartesian, with a very thin object",
            force,
        )


def _is_mirrored(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether magnitudes ``[coils, H, n]`` agree far better with one of them upside down."""
    if not (first.any() and second.any()):
        return False
    first, second = (x / np.linalg.norm(x) for x in (first, second))
    mirrored = np.roll(second[:, ::-1], 1 - second.shape[1] % 2, axis=1)
    direct = np.linalg.norm(first - second)
    return bool(direct > 0.1 and np.linalg.norm(first - mirrored) < direct / 2)
