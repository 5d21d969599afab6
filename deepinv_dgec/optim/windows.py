"""Overlapping windows, in which a long series is solved with bounded memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

#: The most frames that are solved together, and how many of them the next window repeats.
WINDOW, OVERLAP = 32, 4


def windows(length: int) -> list[slice]:
    """The fewest windows, of even size, that cover a series."""
    count = max(math.ceil((length - OVERLAP) / (WINDOW - OVERLAP)), 1)
    starts = [index * (length - OVERLAP) // count for index in range(count + 1)]
    return [slice(a, b + OVERLAP) for a, b in itertools.pairwise(starts)]


def stitched(
    parts: Iterable[tuple[list[T], bool]], blend: Callable[[T, T, float], T]
) -> Iterator[T]:
    """
    Yield each frame once, fading from one window to the next.

    :param parts: the frames of each window, and whether the next one continues it.
    :param blend: moves a frame part of the way towards its second version.
    """
    held: list[T] = []
    for frames, continued in parts:
        for index, earlier in enumerate(held):
            frames[index] = blend(earlier, frames[index], (index + 1) / (OVERLAP + 1))
        done = len(frames) - OVERLAP * continued
        yield from frames[:done]
        held = frames[done:]
