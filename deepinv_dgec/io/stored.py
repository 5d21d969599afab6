"""Arrays that stay in their file until they are indexed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.limits import MAX_LOADED, check_total

Index = tuple[int | slice, ...]


@dataclass
class StoredArray:
    r"""
    A numeric array in a file.

    :param tuple shape: its shape, as the program that wrote it shows it.
    :param bool is_complex: whether its elements are complex.
    :param Callable read: maps one integer or slice per axis to that part of the array.
    """

    shape: tuple[int, ...]
    is_complex: bool
    read: Callable[[Index], np.ndarray]

    def __getitem__(self, index: Index) -> np.ndarray:
        with parsing("an array"):
            return self.read(index)

    def __str__(self) -> str:
        return "x".join(map(str, self.shape))

    def at(self, index: int) -> np.ndarray:
        """One entry of the first axis."""
        return self[(index, *[slice(None)] * (len(self.shape) - 1))]

    def arranged(self, axes: Sequence[int]) -> StoredArray:
        """These axes in this order. Any others, and those past the last, have length 1."""
        ndim = max(len(self.shape), max(axes) + 1)
        shape = self.shape + (1,) * (ndim - len(self.shape))

        def read(index: Index) -> np.ndarray:
            parts = [slice(None)] * ndim
            for axis, i in zip(axes, index, strict=True):
                parts[axis] = i if isinstance(i, slice) else slice(i, i + 1)
            part = self.read(tuple(parts[: len(self.shape)]))
            part = np.expand_dims(part, tuple(range(part.ndim, ndim)))
            part = np.moveaxis(part, axes, range(len(axes)))
            kept = [
                n
                for n, i in zip(part.shape, index, strict=False)
                if isinstance(i, slice)
            ]
            return part.reshape(kept)

        return StoredArray(tuple(shape[axis] for axis in axes), self.is_complex, read)

    def load(self) -> np.ndarray:
        """The whole array."""
        check_total(math.prod(self.shape), MAX_LOADED, "samples")
        return self[(slice(None),) * len(self.shape)]


def choose(arrays: Mapping[str, StoredArray], usual: Sequence[str], remedy: str) -> str:
    r"""
    Pick the only array, or the only one with a usual name.

    :param arrays: the candidates, by name.
    :param usual: names in lower case without underscores.
    :param str remedy: what to tell the user if that does not settle it.
    """
    named = usually_named(arrays, usual)
    if len(named or arrays) != 1:
        raise ValueError(f"{listing(arrays)}; {remedy}")
    return next(iter(named or arrays))


def usually_named(names: Iterable[str], usual: Sequence[str]) -> list[str]:
    """The arrays that have a usual name, or else those in a group that has."""
    paths = {name: name.lower().replace("_", "").split("/") for name in names}
    own = [name for name, path in paths.items() if path[-1] in usual]
    return own or [name for name, path in paths.items() if set(path) & set(usual)]


def find_name(names: Iterable[str], wanted: str) -> str | None:
    """The name that ``wanted`` stands for, in any letter case and with ``.`` for ``/``."""
    plain = {name: name.lower().replace(".", "/") for name in names}
    alike = (
        n for n in plain if plain[n] == wanted.lower().replace(".", "/").strip("/")
    )
    return wanted if wanted in plain else next(alike, None)


def listing(arrays: Mapping[str, StoredArray]) -> str:
    """Say which arrays a file holds."""
    found = ", ".join(
        f"{name or 'an array'} ({array})" for name, array in arrays.items()
    )
    return f"holds {found or 'no numeric array'}"
