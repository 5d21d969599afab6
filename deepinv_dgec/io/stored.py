"""Arrays that stay in their file until they are indexed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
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
    named = [n for n in arrays if n.split("/")[-1].lower().replace("_", "") in usual]
    if len(named or arrays) != 1:
        raise ValueError(f"{listing(arrays)}; {remedy}")
    return next(iter(named or arrays))


def listing(arrays: Mapping[str, StoredArray]) -> str:
    """Say which arrays a file holds."""
    found = ", ".join(
        f"{name or 'an array'} ({array})" for name, array in arrays.items()
    )
    return f"holds {found or 'no numeric array'}"
