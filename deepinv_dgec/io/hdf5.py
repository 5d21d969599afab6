"""Arrays in HDF5 files, which include MATLAB v7.3 files."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.stored import Index, StoredArray


def open_file(path: Path, stack: ExitStack) -> h5py.File:
    """Open an HDF5 file for reading."""
    with parsing("an HDF5 file"):
        return stack.enter_context(h5py.File(path, "r"))


def arrays(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    """The numeric data sets of a file, by their path in it."""
    file, found = open_file(path, stack), {}

    def visit(name: str, node: h5py.HLObject) -> None:
        if not isinstance(node, h5py.Dataset) or name.startswith("#"):
            return
        numeric = node.dtype.kind in "biufc" or node.dtype.names == ("real", "imag")
        if numeric and node.shape and node.attrs.get("MATLAB_class") != b"char":
            found[name] = stored(node)

    with parsing("an HDF5 file"):
        file.visititems(visit)
    return found


def stored(dataset: h5py.Dataset) -> StoredArray:
    """Wrap a data set, undoing MATLAB's reversed axes and its pairs for complex numbers."""
    step = -1 if "MATLAB_class" in dataset.attrs else 1

    def read(index: Index) -> np.ndarray:
        part = np.asarray(dataset[index[::step]])
        if part.dtype.names:
            part = part["real"] + np.complex64(1j) * part["imag"]
        return part if step == 1 else part.T

    return StoredArray(dataset.shape[::step], dataset.dtype.kind in "cV", read)
