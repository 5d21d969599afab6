"""MATLAB files, v5 to v7.3."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from deepinv_dgec.io import hdf5
from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.limits import MAX_LOADED, check_total
from deepinv_dgec.io.stored import StoredArray


def arrays(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    """The numeric variables of a file. A field of a struct is named ``struct/field``."""
    if h5py.is_hdf5(path):
        return hdf5.arrays(path, stack)
    # Before v7.3 a variable can only be loaded whole.
    with parsing("a MATLAB file"):
        shapes = [shape for _, shape, _ in whosmat(path)]
    check_total(
        sum(np.prod(shape, dtype=float) for shape in shapes), MAX_LOADED, "samples"
    )
    with parsing("a MATLAB file"):
        variables = loadmat(path)
    return {
        name: StoredArray(array.shape, array.dtype.kind == "c", array.__getitem__)
        for key, value in variables.items()
        if not key.startswith("__")
        for name, array in _numeric(key, value)
    }


def _numeric(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _numeric(f"{name}/{field}", value[field].item())
