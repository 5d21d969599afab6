"""Images to train the denoiser on."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from deepinv_dgec.io import npy
from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.folders import extension, visible_files
from deepinv_dgec.io.fourier import to_image
from deepinv_dgec.io.limits import MAX_LOADED, check_size
from deepinv_dgec.io.stored import choose
from deepinv_dgec.layout import find_domain


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    r"""
    List the files under a folder that :func:`read_images` takes.

    :param str, os.PathLike folder: searched recursively; hidden files are skipped.
    :return: the paths, sorted.
    """
    if not Path(folder).is_dir():
        raise ValueError(f"{folder} is not a folder; name a folder of images")
    return [path for path in visible_files(folder) if _reader(path)]


def read_images(path: str | os.PathLike[str]) -> np.ndarray:
    r"""
    Read the 2-D images of a npy, npz, NIfTI, DICOM, PNG or fastMRI file.

    NumPy arrays have the image axes last. A NIfTI volume is cut along its coarsest axis.
    A fastMRI file gives its stored reconstruction, else its coils' root-sum-of-squares.

    :param str, os.PathLike path: the file.
    :return: ``[n, H, W]`` float32 magnitudes, or complex64 where the file is complex.
    """
    path = Path(path)
    reader = _reader(path)
    if reader is None:
        raise ValueError(f"{path} is not an image file; use {', '.join(_READERS)}")
    try:
        images = reader(path)
        if images.ndim < 2 or images.dtype.kind not in "biufc":
            raise ValueError("holds no images; save a numeric array [..., H, W]")
        if not np.isfinite(images).all():
            raise ValueError("holds NaN or infinite pixels; set them to zero")
        images = images.reshape(-1, *images.shape[-2:])
        if np.iscomplexobj(images) and images.any() and find_domain(images) == "kspace":
            raise ValueError("holds k-space, not images; save its reconstruction")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if np.iscomplexobj(images):
        return images.astype(np.complex64)
    return np.abs(images.astype(np.float32))


def _reader(path: Path) -> Callable[[Path], np.ndarray] | None:
    if extension(path) in _READERS:
        return _READERS[extension(path)]
    # Scanners name DICOM files freely, often by a dotted UID. DICOMDIR is their index.
    with path.open("rb") as file:
        is_dicom = file.read(132)[128:] == b"DICM"
    return _dicom if is_dicom and path.name.upper() != "DICOMDIR" else None


def _numpy(path: Path) -> np.ndarray:
    with ExitStack() as stack:
        found = (npy.archive if extension(path) == ".npz" else npy.arrays)(path, stack)
        arrays = {name: array for name, array in found.items() if len(array.shape) >= 2}
        return arrays[choose(arrays, ["slices"], "name the images 'slices'")].load()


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
    try:
        import pydicom
    except ImportError as error:
        raise ValueError("DICOM needs: pip install 'deepinv-dgec[dicom]'") from error

    with parsing("a DICOM image"):
        dataset = pydicom.dcmread(path)
        pixels = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
    return pixels.mean(-1) if dataset.SamplesPerPixel > 1 else pixels


def _png(path: Path) -> np.ndarray:
    from PIL import Image

    with parsing("a PNG image"), Image.open(path) as image:
        return np.asarray(image.convert("F"))


def _fastmri(path: Path) -> np.ndarray:
    with parsing("a fastMRI file"), h5py.File(path, "r") as file:
        for name in ("reconstruction_rss", "reconstruction_esc", "reconstruction"):
            if name in file:
                check_size(file[name].shape, MAX_LOADED, "the volume")
                return file[name][()]
        if "mask" not in file:
            check_size(file["kspace"].shape[1:], MAX_LOADED, "a slice")
            coils = (to_image(k.reshape(-1, *k.shape[-2:])) for k in file["kspace"])
            return np.stack([np.hypot.reduce(np.abs(x), axis=0) for x in coils])
    raise ValueError("is undersampled, so its images are aliased; use full scans")


_READERS = {
    ".npy": _numpy,
    ".npz": _numpy,
    ".nii": _nifti,
    ".nii.gz": _nifti,
    ".dcm": _dicom,
    ".ima": _dicom,
    ".png": _png,
    ".h5": _fastmri,
}
