"""Images to train the denoiser on."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from deepinv_dgec.io import dicom, hdf5, npy, targets
from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.folders import Listing, extension, list_folder
from deepinv_dgec.io.limits import MAX_LOADED, check_size
from deepinv_dgec.io.read import INPUT_EXTENSIONS, open_scan
from deepinv_dgec.io.stored import choose

_STORED_IMAGES = ("reconstruction_rss", "reconstruction_esc", "reconstruction")


def list_images(folder: str | os.PathLike[str]) -> Listing:
    """The files under a folder that :func:`read_images` takes, in sorted order, and what was left out."""
    if not Path(folder).is_dir():
        raise ValueError(f"{folder} is not a folder; name a folder of images")

    def objection(path: Path) -> str | None:
        wanted = path.is_dir() or extension(path) in INPUT_EXTENSIONS or _reader(path)
        return None if wanted else "not an image or k-space format"

    return list_folder(Path(folder), objection)


def read_images(path: str | os.PathLike[str], **layout: Any) -> np.ndarray:
    r"""
    Read the 2-D images of a npy, npz, NIfTI, DICOM or PNG file, or of a fully sampled scan.

    NumPy arrays have the image axes last. A NIfTI volume is cut along its coarsest axis.
    A scan gives its stored fastMRI reconstruction, else its coils' root-sum-of-squares.

    :param str, os.PathLike path: the file.
    :param layout: options of :func:`~deepinv_dgec.io.open_scan`. With ``variable``, ``axes`` or
        ``domain``, npy and npz files are scans too, and no stored reconstruction is used.
    :return: ``[n, H, W]`` float32 magnitudes, or complex64 where the file is complex.
    """
    path = Path(path)
    try:
        images = _read(path, layout)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return images if np.iscomplexobj(images) else np.abs(images)


def _read(path: Path, layout: dict[str, Any]) -> np.ndarray:
    described = any(layout.get(name) for name in ("variable", "axes", "domain"))
    reader = (
        None if described and extension(path) in INPUT_EXTENSIONS else _reader(path)
    )
    images = reader(path) if reader else None
    if images is None:
        with open_scan(path, **layout) as scan:
            return targets.scan_images(scan)
    if images.ndim < 2 or images.dtype.kind not in "biufc":
        raise ValueError("holds no images; save a numeric array [..., H, W]")
    images = images.astype(np.complex64 if np.iscomplexobj(images) else np.float32)
    if not np.isfinite(images).all():
        raise ValueError("holds NaN or infinite pixels; set them to zero")
    images = images.reshape(-1, *images.shape[-2:])
    targets.check_images(images)
    return images


def _reader(path: Path) -> Callable[[Path], np.ndarray | None] | None:
    if extension(path) in _READERS:
        return _READERS[extension(path)]
    if not path.is_file():
        return None
    # Scanners name DICOM files freely, often by a dotted UID. DICOMDIR is their index.
    with path.open("rb") as file:
        is_dicom = file.read(132)[128:] == b"DICM"
    return _dicom if is_dicom and path.name.upper() != "DICOMDIR" else None


def _numpy(path: Path) -> np.ndarray:
    with ExitStack() as stack:
        found = (npy.archive if extension(path) == ".npz" else npy.arrays)(path, stack)
        arrays = {name: array for name, array in found.items() if len(array.shape) >= 2}
        array = arrays[choose(arrays, ["slices"], "name the images 'slices'")]
        targets.check_axes(array.shape)
        return array.load()


def _nifti(path: Path) -> np.ndarray:
    import nibabel

    with parsing("a NIfTI file"):
        nifti = nibabel.load(path)
    assert isinstance(nifti, nibabel.Nifti1Pair)
    check_size(nifti.shape, MAX_LOADED, "the volume")
    with parsing("a NIfTI file"):
        volume = np.atleast_3d(np.asarray(nifti.dataobj))
    voxel = np.round((*nifti.header.get_zooms(), 1.0)[:3], 2)
    across = max(range(3), key=lambda a: (volume.shape[a] == 1, voxel[a], a))
    # NIfTI's second axis points up, and an image's rows count down.
    return np.moveaxis(volume, across, 2).T[..., ::-1, :]


def _dicom(path: Path) -> np.ndarray:
    pydicom = dicom.library()
    with parsing("a DICOM image"):
        dataset = pydicom.dcmread(path)
        pixels = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
    return pixels.mean(-1) if dataset.SamplesPerPixel > 1 else pixels


def _png(path: Path) -> np.ndarray:
    from PIL import Image

    with parsing("a PNG image"), Image.open(path) as image:
        return np.asarray(image.convert("F"))


def _stored_reconstruction(path: Path) -> np.ndarray | None:
    """The images that an HDF5 file holds under one of fastMRI's names, if any."""
    with ExitStack() as stack:
        file = hdf5.open_file(path, stack)
        found = [file.get(name) for name in _STORED_IMAGES]
        dataset = next((d for d in found if isinstance(d, h5py.Dataset)), None)
        if dataset is None:
            return None
        images = hdf5.stored(dataset).load()
        targets.check_axes(images.shape)
        try:
            scan = stack.enter_context(open_scan(path, force=True))
        except ValueError:  # There is no k-space to compare with.
            return images
        targets.check_not_zero_filled(images, scan)
        return images


_READERS: dict[str, Callable[[Path], np.ndarray | None]] = {
    ".npy": _numpy,
    ".npz": _numpy,
    ".nii": _nifti,
    ".nii.gz": _nifti,
    ".dcm": _dicom,
    ".ima": _dicom,
    ".png": _png,
    ".h5": _stored_reconstruction,
}
