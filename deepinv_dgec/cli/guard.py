"""Which files may be written, and which may be replaced without asking."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
from PIL.GifImagePlugin import GifImageFile
from PIL.PngImagePlugin import PngImageFile

from deepinv_dgec.io import dicom
from deepinv_dgec.io.write import HDF5_KEY

_PNG_END = b"IEND\xaeB`\x82"
_GIF_END = b"\0;"


def existing_folder(path: Path) -> Path:
    """The nearest thing above ``path`` that exists, if only as a broken link."""
    return next(filter(os.path.lexists, path.absolute().parents))


def check_writable(path: Path) -> None:
    """Fail now, and not after the reconstruction."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is taken by a folder or a device; name a file")
    folder = existing_folder(path)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(
            f"{folder} is not a folder that can be written to; choose another"
        )


def real_path(path: Path) -> Path:
    """As ``path.resolve()``, which fails on a loop of links."""
    return Path(os.path.realpath(path))


def identity(path: Path) -> object:
    """The same for every name of a file: links, and other letter cases where they match."""
    return (
        (path.stat().st_dev, path.stat().st_ino) if path.exists() else real_path(path)
    )


def check_no_input(path: Path, inputs: Container[object]) -> None:
    """Refuse an output that is an input under any name. ``inputs`` holds the :func:`identity` of each."""
    if identity(path) in inputs:
        raise ValueError(f"{path} is an input; choose another name for the output")


def check_replaceable(path: Path) -> None:
    """Refuse a name that is in use, unless the file's contents prove that it is no raw data."""
    if not os.path.lexists(path):
        return
    for proof in _PROOFS:
        # A file that a library stumbles on proves nothing.
        with suppress(Exception):
            if path.is_file() and proof(path):
                return
    state = "exists" if path.exists() else "is a broken link"
    raise ValueError(
        f"{path} {state}, and there is no telling whether it holds raw k-space; choose "
        "another name for the output, or pass --overwrite"
    )


def _is_empty(path: Path) -> bool:
    return path.stat().st_size == 0


def _is_png(path: Path) -> bool:
    with path.open("rb") as file:
        PngImageFile(file).verify()
        file.seek(-len(_PNG_END), os.SEEK_END)
        return file.read() == _PNG_END


def _is_gif(path: Path) -> bool:
    with path.open("rb") as file:
        GifImageFile(file).load()
        file.seek(-len(_GIF_END), os.SEEK_END)
        return file.read() == _GIF_END


def _is_our_dicom(path: Path) -> bool:
    dataset = dicom.library().dcmread(path)
    # Scanners keep raw data in private elements, and after the pixels.
    plain = not any(element.is_private for element in dataset)
    last = max(dataset.keys()) == dataset["PixelData"].tag
    return bool(dataset.Manufacturer == dicom.MANUFACTURER and plain and last)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(1) != b"{":  # This spares us from loading a scan.
            return False
    report = json.loads(path.read_bytes())
    return "images" in report and "deepinv-dgec" in report["versions"]


def _is_our_hdf5(path: Path) -> bool:
    with h5py.File(path, "r") as file:
        if list(file) != [HDF5_KEY] or file.attrs or file.userblock_size:
            return False
        return file[HDF5_KEY].dtype.kind == "f" and not file[HDF5_KEY].attrs


def _is_nifti(path: Path) -> bool:
    import nibabel

    nifti = nibabel.load(path)
    # Complex voxels could be k-space, and spectroscopy stores its raw data so.
    if not isinstance(nifti, nibabel.Nifti1Image) or nifti.get_data_dtype().kind == "c":
        return False
    voxels: Any = nifti.dataobj
    with nibabel.openers.ImageOpener(str(path)) as file:
        file.seek(voxels.offset + voxels.dtype.itemsize * math.prod(voxels.shape))
        return not file.read(1)


_PROOFS = (
    _is_empty,
    _is_png,
    _is_gif,
    _is_report,
    _is_our_hdf5,
    _is_nifti,
    _is_our_dicom,
)
