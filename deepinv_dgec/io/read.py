"""Opening a file of any supported format."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from deepinv_dgec.io import cfl, datasets, hdf5, matlab, mrd, npy, twix
from deepinv_dgec.io.arrays import Layout, find_kspace, to_scan
from deepinv_dgec.io.axes import check_partitions, guess_axes, unclear_coils
from deepinv_dgec.io.encoding import Encoding, parse_header
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.noncartesian import beside
from deepinv_dgec.io.noncartesian.arrays import to_traced_scan
from deepinv_dgec.io.noncartesian.units import Tracing
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.stored import (
    StoredArray,
    choose,
    find_name,
    listing,
    usually_named,
)
from deepinv_dgec.wording import option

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
    trajectory: str | os.PathLike[str] | np.ndarray | None = None,
    trajectory_units: str | None = None,
    shape: Sequence[int] | None = None,
) -> Iterator[RawScan]:
    r"""
    Open raw k-space for reading, one slice at a time.

    Takes ISMRMRD, Siemens, BART, MATLAB, NumPy and HDF5 files, and knows the layouts of
    public data sets such as fastMRI. What is unclear, contradictory, damaged or too large
    is refused with a :class:`ValueError`, here or when the slice concerned is read.

    :param str, os.PathLike path: the file.
    :param str variable: the array or the ISMRMRD group, where a file holds several.
    :param str axes: one letter per axis of an array, such as ``"cxy"``; see :doc:`/formats`.
    :param str domain: what an array holds: ``"kspace"``, ``"corner"``, ``"alternating"``
        or ``"image"``.
    :param bool force: overrule a refusal where an honest file could look the same.
    :param trajectory: for a non-Cartesian scan whose file holds none, an array, a file or ``file:array``.
    :param str trajectory_units: ``"fov"`` or ``"pixel"`` for cycles per field of view or per pixel, ``"radians"``,
        or ``"edge"`` to scale any others to the edge of k-space. By default, those of the first three that reach it.
    :param tuple shape: the ``(H, W)`` of a non-Cartesian scan's image. By default the file's, or else what the
        trajectory resolves.
    """
    file, named = split_path(path)
    layout = Layout(variable or named, axes, domain, force)
    with ExitStack() as stack:
        points, own = _trajectory(trajectory, file)
        tracing = Tracing(points, trajectory_units, shape)
        scan = _open(file, layout, tracing, own, stack)
        if not scan.read_trajectory and (trajectory_units or shape is not None):
            raise ValueError(
                f"{option('shape')} and {option('trajectory_units')} are for non-Cartesian "
                f"scans; omit them, or give {option('trajectory')}"
            )
        yield scan


def read_array(path: str | os.PathLike[str], names: Sequence[str]) -> np.ndarray:
    r"""
    Load a whole array, such as a mask, from a BART, MATLAB, NumPy or HDF5 file.

    :param str, os.PathLike path: the file.
    :param names: what the array may be called, where the file holds several.
    """
    with ExitStack() as stack:
        return open_array(path, names, stack)[1].load()


def open_array(
    path: str | os.PathLike[str], names: Sequence[str], stack: ExitStack
) -> tuple[str, StoredArray]:
    """The format and the array of :func:`read_array`, left in its file."""
    file, named = split_path(path)
    format, arrays = _arrays(file, stack)
    return format, arrays[_find(file, arrays, named, names)]


def _find(
    file: Path, arrays: dict[str, StoredArray], named: str | None, names: Sequence[str]
) -> str:
    if named is None:
        choices = (f"{file}:{name}" for name in usually_named(arrays, names) or arrays)
        name = choose(
            arrays, names, f"name one as {' or '.join(choices) or 'file:array'}"
        )
    elif not (name := find_name(arrays, named) or ""):
        raise ValueError(f"has no '{named}', but {listing(arrays)}; correct the name")
    return name


def locate(path: str | os.PathLike[str]) -> Path:
    """The file that ``path`` stands for: BART names a pair by its header or its stem too."""
    return split_path(path)[0]


def split_path(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file, and the name of an array in it if ``path`` is ``file:array``."""
    path = Path(path)
    if path.is_file():
        return cfl.pair(path)[0] if extension(path) == ".hdr" else path, None
    if (data := cfl.pair(Path(f"{path}.hdr"))[0]).is_file():
        return data, None
    file, _, name = str(path).rpartition(":")
    if name and Path(file).is_file():
        return Path(file), name.replace(os.sep, "/")
    raise ValueError(f"{path} does not exist; check the path")


def _arrays(path: Path, stack: ExitStack) -> tuple[str, dict[str, StoredArray]]:
    if extension(path) not in _ARRAYS:
        raise ValueError(f"unknown kind of file; use {', '.join(INPUT_EXTENSIONS)}")
    format, arrays = _ARRAYS[extension(path)]
    return format, arrays(path, stack)


def _trajectory(
    given: str | os.PathLike[str] | np.ndarray | None, scan: Path
) -> tuple[np.ndarray | None, str | None]:
    """The trajectory that an option gives, and its name if it lies in the scan's own file."""
    if not isinstance(given, str | os.PathLike):
        return None if given is None else np.asarray(given), None
    try:
        file, named = split_path(given)
        with ExitStack() as stack:
            arrays = _arrays(file, stack)[1]
            name = _find(file, arrays, named, (*beside.TRAJECTORIES, "k"))
            return arrays[name].load(), name if name and file.samefile(scan) else None
    except ValueError as error:
        raise ValueError(f"{option('trajectory')} {given}: {error}") from error


def _open(
    path: Path, layout: Layout, tracing: Tracing, own: str | None, stack: ExitStack
) -> RawScan:
    if extension(path) == ".dat":
        return twix.read(path, tracing, layout.force, stack)
    format, arrays = _arrays(path, stack)
    keys, header = list(arrays), None
    if format == "HDF5":
        file = hdf5.open_file(path, stack)
        if groups := mrd.groups(file):
            return mrd.read(
                _group(groups, layout.variable), tracing, layout.force, stack
            )
        keys, header = [*file, *file.attrs], _header(file)
    tracing, others = beside.find_tracing(arrays, tracing, own)
    if tracing.trajectory is not None:
        name = find_kspace(others, layout.variable, traced=True)
        stated = bool(layout.axes)
        if format == "BART" and not stated:
            layout = replace(layout, axes=cfl.axes(others[name].shape, traced=True))
        scan = to_traced_scan(format, others[name], layout, tracing, stack, stated)
        return replace(scan, variable=name)
    if header:
        header.check_cartesian()
    name = find_kspace(arrays, layout.variable)
    array = arrays[name]
    if not layout.axes:
        if dataset := datasets.recognise(format, name, array, keys):
            return datasets.read(dataset, arrays, name, header, layout, stack)
        if format == "BART":
            return _open_bart(array, layout, stack)
        # Without its marks, fastMRI's single-coil layout is that of one slice of coils.
        plain = (format, name.lower(), len(array.shape)) == ("HDF5", "kspace", 3)
        if plain and guess_axes(array) == "cxy":
            raise unclear_coils(array, "cxy")
    return replace(to_scan(format, array, layout, stack), variable=name)


def _group(groups: dict[str, h5py.Group], variable: str | None) -> h5py.Group:
    name = find_name(groups, variable) if variable else next(iter(groups))
    if name is None or (len(groups) > 1 and not variable):
        choices = " or ".join(option("variable", group) for group in groups)
        raise ValueError(f"holds {', '.join(groups)}; name one with {choices}")
    return groups[name]


def _header(file: h5py.File) -> Encoding | None:
    """The header beside an array. Whatever the options, it refuses what is not supported."""
    name = find_name(file, "ismrmrd_header")
    return parse_header(np.asarray(file[name][()]).item()) if name else None


def _open_bart(array: StoredArray, layout: Layout, stack: ExitStack) -> RawScan:
    axes = cfl.axes(array.shape)
    check_partitions(axes, array)
    scan = to_scan("BART", array, replace(layout, axes=axes), stack)
    if 1 in array.shape[:3]:
        scan.bart_dims = (13, *(d for d in range(3) if array.shape[d] > 1))
    return scan
