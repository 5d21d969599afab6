"""Telling which axis of an array is which."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations, permutations, product

import numpy as np

from deepinv_dgec.io.averages import merge_averages
from deepinv_dgec.io.domain import guess_domain
from deepinv_dgec.io.fourier import crop, pad, to_image
from deepinv_dgec.io.stored import StoredArray
from deepinv_dgec.io.volumes import has_gaps
from deepinv_dgec.layout import peaks_in_middle
from deepinv_dgec.wording import option

_LEGEND = (
    "x, y, z: k-space; c: coils; s: slices; t: time; e: echoes; a: averages; "
    "r: real and imaginary"
)
#: Most entries of an axis that is taken for coils without being told.
MOST_COILS = 128
#: The side of the centre of k-space by which coils are told from slices.
_PROBE = 48


def check_axes(axes: str, array: StoredArray, traced: bool = False) -> str:
    """Validate the letters, and return one per axis, with ``_`` for those left out.

    Along a trajectory, a single shot or a flat list needs only one of x and y.
    """
    letters, named = [a for a in axes.lower() if a not in ", "], option("axes", axes)
    if len(letters) == sum(n > 1 for n in array.shape):
        given = iter(letters)
        letters = [next(given) if n > 1 else "_" for n in array.shape]
    if len(letters) != len(array.shape) or not set(letters) <= set("xyzcstear_"):
        raise ValueError(
            f"{named} does not fit an array of {array}; give one letter per axis ({_LEGEND})"
        )
    letters = [a if n > 1 else "_" for a, n in zip(letters, array.shape, strict=True)]
    count = Counter(letters)
    if (
        sorted((count["x"], count["y"])) not in ([1, 1], [not traced, 1])
        or count["z"] > 1
        or (count["z"] and count["s"])
    ):
        raise ValueError(f"{named} needs one x, one y, and either one z or any s")
    parts = [n for a, n in zip(letters, array.shape, strict=True) if a == "r"]
    if parts and (parts != [2] or array.is_complex):
        raise ValueError(f"in {named}, r must be an axis of length 2 of a real array")
    return "".join(letters)


def guess_axes(array: StoredArray) -> str:
    """The letters of the axes longer than 1, or a refusal that names the candidates."""
    shape = array.shape
    long = [axis for axis, n in enumerate(shape) if n > 1]
    pairs = [] if array.is_complex else [axis for axis in long if shape[axis] == 2]
    if not (array.is_complex or pairs):
        raise ValueError(
            f"its array of {array} is real, as images and masks are, and k-space is "
            f"complex; if it is k-space all the same, give {option('axes')}"
        )
    free = sorted((axis for axis in long if axis not in pairs), key=shape.__getitem__)
    peaked = [axis for axis in free if len(free) > 2 and peaks(array, axis)]
    plane = None
    if len(free) == 2 or 2 * shape[free[-3]] <= shape[free[-2]]:
        plane = sorted(free[-2:])
    elif len(peaked) >= 2:
        plane = sorted(peaked[-2:])

    def readings(spaces: Iterable[Sequence[int]]) -> list[str]:
        parts = [{axis: "r"} for axis in pairs] or [{}]
        return [
            spelling
            for space in spaces
            for part in parts
            for spelling in spellings(
                long, part | dict(zip(space, "xyz", strict=False))
            )
        ]

    if plane is None:
        raise unclear(array, "has no clear image plane", readings(_planes(array, free)))
    if third := [axis for axis in peaked if axis not in plane]:
        space = sorted([*plane, third[-1]])
        why = "may be 3-D k-space, whose readout must be x"
        raise unclear(array, why, readings([*_volumes(array, space), plane]))
    if len(pairs) > 1:
        why = "may have real and imaginary parts on either axis of 2"
        raise unclear(array, why, readings([plane]))
    others = sorted(set(free) - set(plane))
    # Python puts slices first, and coils next or last. MATLAB has no such habit.
    if len(others) > 2 or (len(others) == 2 and others[0] > plane[0]):
        raise unclear(array, "may have its coils on several axes", readings([plane]))
    # Python's [slices, 1, H, W] and deepinv's [slices, 2, H, W] hold a single coil.
    one_coil = len(shape) == 4 and others == [0] and plane[0] == 2
    names = "sc" if one_coil or len(others) == 2 else "c"
    letters = dict(zip([*plane, *others], "xy" + names, strict=False))
    return "".join(letters.get(axis, "r") for axis in long)


def check_coils(kspace: np.ndarray, axes: str, array: StoredArray) -> None:
    """Refuse a guess whose k-space ``[coils, H, W]`` does not behave as that of coils."""
    coils = kspace[kspace.any(axis=(1, 2))]
    if len(coils) < 2:
        return
    sampled = coils != 0
    # The margin is for integer data, where some samples are truly zero.
    if sampled[:, sampled.any(axis=0)].mean() < 0.8:
        why = f"is not sampled alike along its axis of {len(kspace)}, so that cannot be coils"
        letters = "ts"
        with suppress(ValueError):
            merge_averages(kspace[:, None], force=False)
            letters += "a"
        readings = [axes.replace("c", letter) for letter in letters]
        raise unclear(array, why, readings + _as_partitions(array, axes))
    if are_alike(coils) or len(coils) > MOST_COILS or not _show_one_object(kspace):
        raise unclear_coils(array, axes)


def are_alike(channels: np.ndarray) -> bool:
    """Whether non-zero ``[n, H, W]`` are as alike, in phase too, as frames and thin slices are."""
    channels = channels / np.abs(channels).max(axis=(1, 2), keepdims=True)
    channels /= np.linalg.norm(channels, axis=(1, 2), keepdims=True)
    # So are a body coil's two channels.
    return bool(len(channels) > 2 and np.linalg.norm(channels.mean(axis=0)) > 0.97)


def _show_one_object(kspace: np.ndarray) -> bool:
    """Whether each pixel's detail is shared among the channels as its brightness is.

    That holds for one object under smooth coil maps, and not for slices or frames.
    """
    held = np.asarray(kspace.any(axis=0))
    sizes = product(*(range(2, min(n, _PROBE) + 1, 2) for n in held.shape))
    whole = (size for size in sizes if crop(held, size).mean() > 0.97)
    size = max(whole, key=math.prod, default=(1, 1))
    if min(size) < 6:  # Too little centre to tell, or to estimate coil maps from.
        return True
    kspace = kspace / np.abs(kspace).max()
    u, v = np.ix_(*(np.arange(n) - n // 2 for n in size))
    smooth = np.cos(np.pi * u / (size[0] + 1)) * np.cos(np.pi * v / (size[1] + 1))
    sharp = smooth * (u**2 + v**2)
    image, detail = (
        to_image(pad(crop(kspace, size) * weights, (_PROBE, _PROBE))).reshape(
            len(kspace), -1
        )
        for weights in (smooth, sharp)
    )
    brightness = np.square(np.abs(image)).sum(axis=0)
    covariance = (detail * brightness) @ detail.conj().T
    total = covariance.trace().real
    shared = np.square(np.abs((image.conj() * detail).sum(axis=0))).sum()
    # Most of k-space is dim, so its typical sample is noise, which no channels share.
    noise = np.median(np.square(np.abs(kspace[:, held])).sum(axis=0))
    noise *= np.square(sharp).sum() * brightness.mean() * (1 - 1 / len(kspace))
    # A wrapped field of view leaves a tenth unexplained. Channels that hardly differ must
    # leave less, and a small centre, which blurs the maps, may leave more.
    unlike = total - np.linalg.eigvalsh(covariance)[-1]
    limit = min(0.15 * total, 0.02 * total + unlike / 2)
    return bool(total - shared - noise <= limit * max(40 / math.prod(size) ** 0.5, 1))


def unclear_coils(array: StoredArray, axes: str) -> ValueError:
    """The refusal of an array whose axis ``c`` may as well hold slices or frames."""
    known = {axis: letter for axis, letter in enumerate(axes) if letter in "xyr"}
    why = "may hold slices or frames where coils usually are"
    return unclear(
        array, why, spellings(range(len(axes)), known) + _as_partitions(array, axes)
    )


def _as_partitions(array: StoredArray, axes: str) -> list[str]:
    """The readings of the axis ``c`` as the third of 3-D k-space, if it is brightest in its middle."""
    array = array.arranged([axis for axis, n in enumerate(array.shape) if n > 1])
    energy = np.square(np.abs(_cut(array, [axes.index("c")], 4))).sum(axis=0)
    if len(energy) < 4 or abs(energy.argmax() - len(energy) // 2) > 1:
        return []
    parts = {axis: "r" for axis, letter in enumerate(axes) if letter == "r"}
    return [
        spelling
        for space in _volumes(array, sorted(map(axes.index, "cxy")))
        for spelling in spellings(
            range(len(axes)), parts | dict(zip(space, "xyz", strict=True))
        )
    ]


def check_partitions(axes: str, array: StoredArray) -> None:
    """Refuse a BART array whose dimension 2 is not k-space, but coils or slices."""
    if "z" in axes and not peaks(array, 2):
        volume = "s" not in axes and array.shape[2] >= 8
        letters = "c" * ("c" not in axes) + "s" + "z" * volume
        why = "does not peak along its third axis, as 3-D k-space would"
        raise unclear(array, why, [axes.replace("z", letter) for letter in letters])


def peaks(array: StoredArray, axis: int) -> bool:
    """Whether the energy along an axis gathers in its middle, as in k-space."""
    return peaks_in_middle(np.square(np.abs(_cut(array, [axis], 4))).sum(axis=0))


def unclear(array: StoredArray, why: str, candidates: Iterable[str]) -> ValueError:
    """The refusal of an array that can be read in several ways."""
    options = " or ".join(option("axes", axes) for axes in dict.fromkeys(candidates))
    return ValueError(f"its array of {array} {why}; pass {options} ({_LEGEND})")


def spellings(axes: Sequence[int], known: dict[int, str]) -> list[str]:
    """Every way to name the other axes as coils, slices and frames."""
    others = [axis for axis in axes if axis not in known]
    pool = ("ct" if "z" in known.values() else "cst").ljust(len(others), "t")
    orders = dict.fromkeys(permutations(pool[:5], min(len(others), 5)))
    named = (dict(zip(others, order, strict=False)) | known for order in orders)
    return ["".join(letters.get(axis, "t") for axis in axes) for letters in named]


def _planes(array: StoredArray, free: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs of axes that span k-space or an image, or else all that are long enough."""
    planes = list(combinations(sorted(a for a in free if array.shape[a] >= 8), 2))
    found = {}
    for plane in planes:
        with suppress(ValueError):
            if (cut := _cut(array, plane, 0)).any():
                found[plane] = guess_domain(cut)
    # Across slices, k-space is as smooth as an image.
    return [p for p in found if found[p] != "image"] or list(found) or planes


def _volumes(array: StoredArray, space: Sequence[int]) -> list[list[int]]:
    """The orders of three axes whose first has no gaps, as a readout is."""
    whole = (x for x in space if not has_gaps(_cut(array, [x], 8) != 0))
    return [[x, *(axis for axis in space if axis != x)] for x in whole]


def _cut(array: StoredArray, axes: Sequence[int], reach: int) -> np.ndarray:
    """``[n, *axes]``: all of these axes, within ``reach`` of the middle of the others."""
    block = [slice(max(n // 2 - reach, 0), n // 2 + reach + 1) for n in array.shape]
    for axis in axes:
        block[axis] = slice(None)
    part = np.moveaxis(array[tuple(block)], axes, range(-len(axes), 0))
    return part.reshape(-1, *part.shape[-len(axes) :]).astype(complex)
