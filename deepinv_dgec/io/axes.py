"""Telling which axis of an array is which."""

from __future__ import annotations

from collections import Counter
from itertools import permutations

import numpy as np

from deepinv_dgec.io.stored import StoredArray
from deepinv_dgec.layout import peaks_in_middle

_LEGEND = "x, y, z: k-space; c: coils; s: slices; t: echoes or repetitions; a: averages"


def check_axes(axes: str, array: StoredArray) -> str:
    """Validate the letters, and return one per axis, with ``_`` for those left out."""
    letters = [a for a in axes.lower() if a not in ", "]
    if len(letters) == sum(n > 1 for n in array.shape):
        given = iter(letters)
        letters = [next(given) if n > 1 else "_" for n in array.shape]
    if len(letters) != len(array.shape) or not set(letters) <= set("xyzcstar_"):
        raise ValueError(
            f"--axes {axes} does not fit an array of {array}; give one letter per axis "
            f"({_LEGEND}; r: real and imaginary)"
        )
    letters = [a if n > 1 else "_" for a, n in zip(letters, array.shape, strict=True)]
    count = Counter(letters)
    if (
        count["x"] != 1
        or count["y"] != 1
        or count["z"] > 1
        or (count["z"] and count["s"])
    ):
        raise ValueError(f"--axes {axes} needs one x, one y, and either one z or any s")
    parts = [n for a, n in zip(letters, array.shape, strict=True) if a == "r"]
    if parts and (parts != [2] or array.is_complex):
        raise ValueError(
            f"in --axes {axes}, r must be an axis of length 2 of a real array"
        )
    return "".join(letters)


def guess_axes(array: StoredArray) -> str:
    """The letters of the axes longer than 1, or a refusal that names the candidates."""
    letters = {axis: "?" for axis, n in enumerate(array.shape) if n > 1}
    if not array.is_complex:
        pairs = [axis for axis in letters if array.shape[axis] == 2]
        if not pairs:
            raise ValueError(
                f"its array of {array} is real, as images and masks are, and k-space is "
                "complex; if it is k-space all the same, give --axes"
            )
        if len(pairs) > 1:
            raise _unclear(
                array, "has real and imaginary parts (r) on either axis of 2"
            )
        letters[pairs[0]] = "r"
    free = sorted(
        (a for a in letters if letters[a] == "?"), key=array.shape.__getitem__
    )
    lengths = [array.shape[axis] for axis in free]
    peaked = [axis for axis in free if len(free) > 2 and _peaks(array, axis)]

    def spelled(plane: list[int], rest: str) -> str:
        names = dict(zip(sorted(plane), "xyz", strict=False))
        others = iter(rest)
        return "".join(
            "r" if letters[a] == "r" else names.get(a) or next(others) for a in letters
        )

    if len(free) == 2 or 2 * lengths[-3] <= lengths[-2]:
        plane = free[-2:]
    elif len(peaked) >= 2:
        plane = peaked[-2:]
    else:
        rest = "stttt"[: len(free) - 3] + "c"
        ends = sorted(free)[-2:], sorted(free)[:2]
        raise _unclear(
            array, "has no clear image plane", *(spelled(p, rest) for p in ends)
        )
    others = sorted(set(free) - set(plane))
    names = "cst"[: len(others)].ljust(len(others), "t")
    if third := [axis for axis in others if axis in peaked]:
        volume = spelled([*plane, third[-1]], names)
        reverse = volume.translate(str.maketrans("xz", "zx"))
        why = "may be 3-D k-space, whose readout must be x"
        raise _unclear(array, why, volume, reverse, spelled(plane, names[::-1]))
    # Python's [slices, 1, H, W] and deepinv's [slices, 2, H, W] hold a single coil.
    if len(array.shape) == 4 and others == [0] and min(plane) == 2:
        return spelled(plane, "s")
    if len(others) < 2:
        return spelled(plane, "c")
    # Python puts slices first, and coils next or last. MATLAB has no such habit.
    if len(others) == 2 and others[0] < min(plane):
        return spelled(plane, "sc")
    orders = ["".join(order) for order in permutations(names)][:6]
    raise _unclear(
        array,
        "may have its coils on several axes",
        *(spelled(plane, o) for o in orders),
    )


def check_coils(kspace: np.ndarray, axes: str, array: StoredArray) -> None:
    """Refuse a guess whose coils ``[coils, H, W]`` were not sampled alike, as coils are."""
    sampled = kspace[kspace.any(axis=(1, 2))] != 0
    # The margin is for integer data, where some samples are truly zero.
    if len(sampled) > 1 and sampled[:, sampled.any(axis=0)].mean() < 0.8:
        why = f"is not sampled alike along its axis of {len(kspace)}, so that cannot be coils"
        raise _unclear(array, why, *(axes.replace("c", letter) for letter in "ts"))


def check_partitions(axes: str, array: StoredArray) -> None:
    """Refuse a BART array whose dimension 2 is not k-space, but coils or slices."""
    if "z" in axes and not _peaks(array, 2):
        letters = "sz" if "c" in axes else "csz"
        why = "does not peak along its third axis, as 3-D k-space would"
        raise _unclear(array, why, *(axes.replace("z", letter) for letter in letters))


def _peaks(array: StoredArray, axis: int) -> bool:
    """Whether the energy along an axis gathers in its middle, as in k-space."""
    block = [slice(max(m // 2 - 4, 0), m // 2 + 5) for m in array.shape]
    block[axis] = slice(None)
    power = np.abs(array[tuple(block)].astype(complex)) ** 2
    return peaks_in_middle(
        np.moveaxis(power, axis, -1).sum(tuple(range(power.ndim - 1)))
    )


def _unclear(array: StoredArray, why: str, *candidates: str) -> ValueError:
    options = " or ".join(f"--axes {axes}" for axes in candidates) or "--axes"
    return ValueError(f"its array of {array} {why}; pass {options} ({_LEGEND})")
