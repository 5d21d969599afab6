"""The layouts of public data sets, which stand in for the options of the array reader."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from deepinv_dgec.io.arrays import Layout, to_scan
from deepinv_dgec.io.axes import peaks
from deepinv_dgec.io.encoding import Encoding
from deepinv_dgec.io.fourier import pad
from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.stored import Index, StoredArray, find_name


@dataclass(frozen=True)
class Dataset:
    r"""
    How a data set stores its k-space. Names are regular expressions, in any letter case.

    :param str name: for people.
    :param str format: ``"HDF5"`` or ``"MATLAB"``.
    :param str kspace: the name of the array.
    :param str axes: its axes, as in :class:`~deepinv_dgec.io.arrays.Layout`.
    :param str mark: the name of an entry or attribute that the file must have.
    :param Callable fits: whether an array of that name is the data set's.
    :param Callable decode: turns the array into complex, centred k-space.
    :param str calibration: the name of a calibration scan ``[slices, coils, x, y]``.
    :param bool interpolated: its images come from k-space padded to the header's pixels.
    :param bool small_masks: its masks leave out the zero padding of k-space.
    """

    name: str
    format: str
    kspace: str
    axes: str
    mark: str = ".*"
    fits: Callable[[StoredArray], bool] = lambda array: array.is_complex
    decode: Callable[[StoredArray], StoredArray] = lambda array: array
    calibration: str | None = None
    interpolated: bool = False
    small_masks: bool = False


def _has_interleaved_coils(array: StoredArray) -> bool:
    *space, channels = array.shape
    paired = not array.is_complex and channels % 2 == 0 and channels > 2
    # An axis of 2 may instead hold real and imaginary parts, with k-space last.
    return paired and not (2 in space and peaks(array, 3))


def _calgary_kspace(array: StoredArray) -> StoredArray:
    """Join the real and imaginary parts of each coil, and undo the alternating signs."""
    *space, channels = array.shape
    rows, columns = (np.arange(n) % 2 for n in space[1:])
    signs = (1 - 2 * (rows[:, None] ^ columns)).astype(np.float32)[..., None]

    def read(index: Index) -> np.ndarray:
        parts = np.ascontiguousarray(array[(*index[:3], slice(None))], np.float32)
        return (parts.view(np.complex64) * signs[index[1:3]])[..., index[3]]

    return StoredArray((*space, channels // 2), True, read)


def _starts_with_a_plane(array: StoredArray) -> bool:
    """Whether the first two axes, and not the third, are those of k-space."""
    third = len(array.shape) > 2 and array.shape[2] >= 16 and peaks(array, 2)
    return array.is_complex and min(array.shape[:2]) >= 16 and not third


_FASTMRI = "ismrmrd_header|reconstruction_(rss|esc)|acquisition"
DATASETS = (
    Dataset("fastMRI", "HDF5", "kspace", "scxy", _FASTMRI),
    Dataset("fastMRI", "HDF5", "kspace", "sxy", _FASTMRI),
    Dataset(
        "fastMRI prostate",
        "HDF5",
        "kspace",
        "ascxy",
        "calibration_data",
        calibration="calibration_data",
        interpolated=True,
    ),
    Dataset(
        "SKM-TEA", "HDF5", "kspace", "sxyec", "maps|masks|target", small_masks=True
    ),
    Dataset(
        "Calgary-Campinas",
        "HDF5",
        "kspace",
        "sxyc",
        fits=_has_interleaved_coils,
        decode=_calgary_kspace,
    ),
    Dataset(
        "CMRxRecon",
        "MATLAB",
        r"kspace_(full|sub\d+)|kus",
        "xycst",
        fits=_starts_with_a_plane,
    ),
    Dataset(
        "CMRxRecon",
        "MATLAB",
        r"kspace_single_(full|sub\d+)",
        "xyst",
        fits=_starts_with_a_plane,
    ),
)


def recognise(
    format: str, name: str, array: StoredArray, keys: Collection[str]
) -> Dataset | None:
    """The data set that an array belongs to, given the names of all else in its file."""
    for dataset in DATASETS:
        # MATLAB drops the last axes where they have length 1.
        axes = dataset.axes[: len(array.shape)] if format == "MATLAB" else dataset.axes
        if (
            (format, len(array.shape)) == (dataset.format, len(axes))
            and re.fullmatch(dataset.kspace, name, re.I)
            and any(re.fullmatch(dataset.mark, key, re.I) for key in keys)
            and dataset.fits(array)
        ):
            return replace(dataset, axes=axes)
    return None


def read(
    dataset: Dataset,
    arrays: Mapping[str, StoredArray],
    name: str,
    header: Encoding | None,
    layout: Layout,
    stack: ExitStack,
) -> RawScan:
    """Open the array ``name`` of a data set's file, with its calibration scan and header."""
    array = dataset.decode(arrays[name])
    domain = layout.domain or ("kspace" if header else None)
    layout = replace(layout, axes=dataset.axes, domain=domain, published=True)
    if dataset.calibration and (found := find_name(arrays, dataset.calibration)):
        shape = [array.shape[dataset.axes.index(letter)] for letter in "scxy"]
        layout = replace(layout, read_calibration=_calibration(arrays[found], shape))
    scan = to_scan(dataset.name, array, layout, stack)
    if layout.read_calibration:
        scan.notes.append("coil maps from the calibration scan")
    return _follow_header(scan, header, dataset.interpolated) if header else scan


def _calibration(array: StoredArray, shape: list[int]) -> Callable[[int], np.ndarray]:
    if len(array.shape) != 4 or list(array.shape[:2]) != shape[:2]:
        raise ValueError(
            f"its calibration scan of {array} does not have the {shape[0]} slices and "
            f"{shape[1]} coils of its k-space; export the file again"
        )
    return lambda index: pad(array.at(index).astype(np.complex64), shape[2:])


def _follow_header(scan: RawScan, header: Encoding, interpolated: bool) -> RawScan:
    """Clear the lines that were not measured, and take the image's size and voxels."""
    read, calibration = scan.read, scan.read_calibration
    height, width = scan.shape[-2:]
    centre, last = header.centre[0], header.last[0]
    measured = np.ones(width, bool)
    # A header that describes another width says nothing about these columns.
    if centre and last and abs(header.matrix[1] - width) <= width // 16:
        lines = np.arange(width) - (header.matrix[1] // 2 - centre)
        measured = (lines >= 0) & (lines <= last)
    grid = np.array([*header.matrix[:2], 1])
    if interpolated and header.padded[1] > width + 1:
        width = grid[1] = int(header.padded[1])
    size = (height, width)
    return replace(
        scan,
        shape=(*scan.shape[:-1], width),
        read=lambda index: pad(np.where(measured, read(index), np.complex64(0)), size),
        read_calibration=calibration and (lambda index: pad(calibration(index), size)),
        image_size=tuple(np.minimum(header.recon_matrix[:2], size).tolist()),
        geometry=Geometry(header.voxel(grid)) if header.has_fov else None,
    )
