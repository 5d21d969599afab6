"""Opening a file of any supported format."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepinv_dgec.io import cfl, fastmri, hdf5, matlab, mrd, npy, twix
from deepinv_dgec.io.arrays import Layout, find_kspace, to_scan
from deepinv_dgec.io.axes import check_partitions
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.stored import StoredArray, choose

_ARRAYS = {
    ".h5": ("HDF5", hdf5.arrays),
    ".hdf5": ("HDF5", hdf5.arrays),
    ".mrd": ("HDF5", hdf5.arrays),
    ".cfl": ("BART", cfl.arrays),
    ".mat": ("MATLAB", matlab.arrays),
    ".npy": ("NumPy", npy.arrays),
    ".npz": ("NumPy", npy.archive),
}
#: The extensions that :func:`open_scan` takes.
INPUT_EXTENSIONS = (*_ARRAYS, ".dat")


@contextmanager
def open_scan(
    path: str | os.PathLike[str],
    *,
    variable: str | None = None,
    axes: str | None = None,
    domain: str | None = None,
    force: bool = False,
) -> Iterator[RawScan]:
    r"""
    Open raw k-space for reading, one slice at a time.

    Takes fastMRI, ISMRMRD, Siemens, BART, MATLAB, NumPy and plain HDF5 files. What is
    unclear, damaged or too large is refused with a :class:`ValueError`.

    :param str, os.PathLike path: the file.
    :param str variable: the array or the ISMRMRD group, where a file holds several.
    :param str axes: one letter per axis of an array, such as ``"cxy"``; see :doc:`/formats`.
    :param str domain: what an array holds: ``"kspace"``, ``"corner"`` or ``"image"``.
    :param bool force: overrule a refusal where an honest file could look the same.
    """
    with ExitStack() as stack:
        yield _open(locate(path), Layout(variable, axes, domain), stack)


def read_array(path: str | os.PathLike[str], names: Sequence[str]) -> np.ndarray:
    r"""
    Load a whole array, such as a mask, from a BART, MATLAB, NumPy or HDF5 file.

    :param str, os.PathLike path: the file.
    :param names: what the array may be called, where the file holds several.
    """
    with ExitStack() as stack:
        arrays = _arrays(locate(path), stack)[1]
        return arrays[choose(arrays, names, f"name the right one '{names[0]}'")].load()


def locate(path: str | os.PathLike[str]) -> Path:
    """The file that ``path`` stands for: BART names a pair by its header or its stem too."""
    path = Path(path)
    if path.is_file():
        return cfl.pair(path)[0] if extension(path) == ".hdr" else path
    if (data := Path(f"{path}.cfl")).is_file():
        return data
    raise ValueError(f"{path} does not exist; check the path")


def _arrays(path: Path, stack: ExitStack) -> tuple[str, dict[str, StoredArray]]:
    if extension(path) not in _ARRAYS:
        raise ValueError(f"unknown kind of file; use {', '.join(INPUT_EXTENSIONS)}")
    format, arrays = _ARRAYS[extension(path)]
    return format, arrays(path, stack)


def _open(path: Path, layout: Layout, stack: ExitStack) -> RawScan:
    if extension(path) == ".dat":
        return twix.read(path, stack)
    format, arrays = _arrays(path, stack)
    if format == "HDF5":
        file = hdf5.open_file(path, stack)
        if groups := mrd.groups(file):
            name = layout.variable or next(iter(groups))
            if name not in groups or (len(groups) > 1 and not layout.variable):
                raise ValueError(f"holds {', '.join(groups)}; name one with --variable")
            return mrd.read(groups[name], stack)
        if fastmri.matches(file) and not (layout.variable or layout.axes):
            return fastmri.read(file, layout, stack)
    name = find_kspace(arrays, layout.variable)
    array = arrays[name]
    if format != "BART" or layout.axes:
        return replace(to_scan(format, array, layout, stack), variable=name)
    axes = cfl.axes(array.shape)
    check_partitions(axes, array)
    scan = to_scan(format, array, replace(layout, axes=axes), stack)
    if 1 in array.shape[:3]:
        scan.bart_dims = (13, *(d for d in range(3) if array.shape[d] > 1))
    if array.shape[cfl.ECHO : cfl.ECHO + 1] == (scan.shape[1],):
        scan.frames = [{"echo": echo} for echo in range(scan.shape[1])]
    return scan
