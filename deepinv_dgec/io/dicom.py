"""DICOM output, as MR Image Storage."""

from __future__ import annotations

import glob
import io
import math
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.wording import option

#: What marks a file as ours.
MANUFACTURER = "deepinv-dgec"
#: What a patient and a study are known by. All must be present, if only empty.
_IDENTITY = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PatientPosition",
)
_FURTHER_IDENTITY = ("IssuerOfPatientID", "StudyDescription")
#: These must be present too, and nothing is known about them.
_UNKNOWN = (
    "Laterality",
    "PositionReferenceIndicator",
    "ScanOptions",
    "RepetitionTime",
    "EchoTime",
    "EchoTrainLength",
)
#: Per quantity: the series' number, its last entries of ``ImageType``, and its description.
_SERIES = {
    "image": (9001, ["OTHER", "M"], "D-GEC"),
    "phase": (9002, ["OTHER", "P"], "D-GEC phase"),
    "error": (9003, ["OTHER", "ERROR"], "D-GEC error"),
}
#: The stored value of a withheld pixel. It shows as the largest error, and not as none.
_PADDING = 2**16 - 1
#: The least width of a file's number.
_DIGITS = 4


def _new_uid() -> str:
    return f"2.25.{uuid.uuid4().int}"


@dataclass(frozen=True)
class Study:
    """What the series of one scan share. ``identity`` is that of :func:`read_identity`, or nobody's."""

    identity: dict[str, Any] = field(default_factory=dict, repr=False)
    uid: str = field(default_factory=_new_uid)
    frame_of_reference: str = field(default_factory=_new_uid)


def library() -> ModuleType:
    """pydicom, or a refusal that says how to get it."""
    try:
        import pydicom
    except ImportError as error:
        raise ValueError("DICOM needs: pip install 'deepinv-dgec[dicom]'") from error
    return pydicom


def read_identity(path: Path) -> dict[str, Any]:
    """The patient and the study of a DICOM file, and nothing else from it."""
    pydicom = library()
    try:
        with parsing("a DICOM file"):
            dataset = pydicom.dcmread(path, stop_before_pixels=True)
            names = (*_IDENTITY, *_FURTHER_IDENTITY)
            identity = {n: str(dataset[n].value or "") for n in names if n in dataset}
        if not identity.get("StudyInstanceUID"):
            raise ValueError("belongs to no study; name one of the scanner's images")
    except ValueError as error:
        raise ValueError(f"{option('like')} {path}: {error}") from error
    return identity


def file_names(path: Path, count: int) -> list[Path]:
    """The files that ``count`` images go to: numbered ones if ``path`` names DICOM, which holds one each."""
    if extension(path) != ".dcm" or count == 1:
        return [path]
    digits = max(len(str(count)), _DIGITS)
    return [path.with_stem(f"{path.stem}_{n + 1:0{digits}}") for n in range(count)]


@contextmanager
def replacing(
    paths: Iterable[Path], count: int, keep: Iterable[Path] = ()
) -> Iterator[None]:
    """
    Once the block has written ``count`` images to each path, remove the rest of any longer series that it wrote over.

    Those files would pass for further slices, and may be another patient's. The inputs in ``keep`` stay.
    """
    inputs = [path for path in keep if path.exists()]
    rest = [
        name
        for path in paths
        for name in _beyond(path, count)
        if not any(map(name.samefile, inputs))
    ]
    yield
    for name in rest:
        name.unlink(missing_ok=True)


def _beyond(path: Path, count: int) -> list[Path]:
    """The other numbered files of our series to which the files for ``count`` images belong now."""
    if len(names := file_names(path, count)) < 2:
        return []
    pattern = f"{glob.escape(path.stem)}_{'[0-9]' * _DIGITS}{path.suffix}"
    numbered = set(path.parent.glob(pattern))
    if not (others := numbered - set(names)):
        return []
    replaced = set(map(_our_series, names)) - {None}
    return [name for name in others if _our_series(name) in replaced]


def _our_series(path: Path) -> str | None:
    # A file that cannot be read is not known to be ours.
    with suppress(Exception):
        if path.is_file():
            dataset = library().dcmread(path, stop_before_pixels=True)
            if dataset.Manufacturer == MANUFACTURER:
                return str(dataset.SeriesInstanceUID)
    return None


def is_oriented(geometry: Geometry | None) -> bool:
    """Whether the files will have the scanner's coordinates, and not nominal ones."""
    return geometry is not None and geometry.directions is not None


def encode(
    path: Path,
    images: np.ndarray,
    geometry: Geometry | None,
    study: Study,
    quantity: str,
) -> dict[Path, bytes]:
    """The files of real ``[slices, echoes, frames, H, W]``, numbered with the slices fastest and the echoes slowest."""
    pydicom = library()
    slices, echoes, frames, height, width = images.shape
    dataset = _series(study, quantity, geometry)
    voxel, directions, centres = _placement(geometry, slices)
    corners = centres - np.array([height // 2, width // 2]) * voxel[:2] @ directions[:2]
    # DICOM gives the direction along a row first, and the spacing between rows first.
    dataset.ImageOrientationPatient = _decimals([*directions[1], *directions[0]])
    dataset.PixelSpacing, dataset.SliceThickness = (
        _decimals(voxel[:2]),
        _decimals(voxel[2:]),
    )
    low, high = (
        (-math.pi, math.pi) if quantity == "phase" else (0, np.nan_to_num(images).max())
    )
    slope, intercept = _decimals([float(high - low) / (_PADDING - 1) or 1, low])
    dataset.RescaleSlope, dataset.RescaleIntercept, dataset.RescaleType = (
        slope,
        intercept,
        "US",
    )
    # The plain linear window cannot be narrower than 1, and raw units are often tiny.
    dataset.VOILUTFunction = "LINEAR_EXACT"
    dataset.WindowCenter, dataset.WindowWidth = _decimals(
        [(low + high) / 2, high - low or 1]
    )
    if np.isnan(images).any():
        dataset.add_new("PixelPaddingValue", "US", _PADDING)
    dataset.NumberOfTemporalPositions = frames
    files = {}
    places = np.ndindex(echoes, frames, slices)
    for n, name in enumerate(file_names(path, slices * echoes * frames)):
        echo, frame, index = next(places)
        scaled = (images[index, echo, frame].astype(float) - float(intercept)) / float(
            slope
        )
        pixels = np.nan_to_num(np.round(scaled).clip(0, _PADDING - 1), nan=_PADDING)
        dataset.set_pixel_data(
            pixels.astype(np.uint16), "MONOCHROME2", 16, generate_instance_uid=False
        )
        dataset.SOPInstanceUID = _new_uid()
        dataset.InstanceNumber, dataset.EchoNumbers = n + 1, echo + 1
        dataset.AcquisitionNumber = dataset.TemporalPositionIdentifier = frame + 1
        dataset.ImagePositionPatient = _decimals(corners[index])
        pydicom.dcmwrite(buffer := io.BytesIO(), dataset, enforce_file_format=True)
        files[name] = buffer.getvalue()
    return files


def _series(study: Study, quantity: str, geometry: Geometry | None) -> Any:
    """A data set with all that does not depend on the pixels."""
    pydicom = library()
    number, kind, description = _SERIES[quantity]
    lacking = "orientation" if geometry else "orientation, scale"
    caveat = "" if is_oriented(geometry) else f", {lacking} unknown"
    now = datetime.now()
    dataset = pydicom.Dataset()
    dataset.update(
        dict.fromkeys((*_IDENTITY, *_UNKNOWN))
        | {
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": pydicom.uid.MRImageStorage,
            "StudyInstanceUID": study.uid,
            "SeriesInstanceUID": _new_uid(),
            "FrameOfReferenceUID": study.frame_of_reference,
            "Modality": "MR",
            "Manufacturer": MANUFACTURER,
            "SoftwareVersions": version("deepinv-dgec"),
            "SeriesNumber": number,
            "SeriesDescription": f"{description}, research only{caveat}",
            "ImageComments": f"For research, not for diagnosis{caveat}",
            "DerivationDescription": "Reconstructed from raw k-space with a learned denoiser",
            "ImageType": ["DERIVED", "SECONDARY", *kind],
            "ContentDate": f"{now:%Y%m%d}",
            "ContentTime": f"{now:%H%M%S}",
            "ScanningSequence": "RM",
            "SequenceVariant": "NONE",
            "MRAcquisitionType": None,
        }
        | study.identity
    )
    return dataset


def _placement(
    geometry: Geometry | None, slices: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The voxel, directions and centres. DICOM has no word for unknown ones, so those are of an axial stack."""
    voxel = geometry.voxel if geometry else np.ones(3)
    if geometry and geometry.directions is not None and geometry.centres is not None:
        # Headers round their directions, and validators want unit vectors at right angles.
        left, _, right = np.linalg.svd(geometry.directions)
        return voxel, left @ right, geometry.centres
    return voxel, np.eye(3)[[1, 0, 2]], np.outer(np.arange(slices), [0, 0, voxel[2]])


def _decimals(values: Iterable[float]) -> list[str]:
    """Numbers within the 16 characters that DICOM allows them."""
    return [f"{value:.9g}" for value in values]
