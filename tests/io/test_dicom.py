"""DICOM output, read back by pydicom and, where they are installed, by dciodvfy and dcm2niix."""

import shutil
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from deepinv_dgec.io import Geometry, dicom, write_images
from deepinv_dgec.io.atomic import write_files

IMAGES = 1e-6 * np.random.default_rng(0).random((3, 2, 2, 7, 10))
AXES = Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix()
OBLIQUE = Geometry(
    np.array([1.5, 2, 4]), AXES, np.outer([0, 5, 10], AXES[2]) + np.array([9, -20, 31])
)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def values(dataset):
    return pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)


def test_a_series_has_one_scale_and_names_nobody(tmp_path):
    write_images(tmp_path / "x.dcm", IMAGES, OBLIQUE)
    paths = sorted(tmp_path.iterdir())
    assert [p.name for p in paths] == [f"x_{n:04}.dcm" for n in range(1, 13)]
    files = [pydicom.dcmread(path) for path in paths]
    found = np.reshape([values(f) for f in files], (2, 2, 3, 7, 10))
    assert_allclose(np.moveaxis(found, 2, 0), IMAGES, atol=1e-11)
    assert len({(f.SeriesInstanceUID, f.RescaleSlope) for f in files}) == 1
    assert len({f.SOPInstanceUID for f in files}) == 12
    last = files[-1]
    assert (last.EchoNumbers, last.TemporalPositionIdentifier) == (2, 2)
    assert (
        last.SOPClassUID.name == "MR Image Storage" and last.ImageType[0] == "DERIVED"
    )
    assert last.SeriesDescription == "D-GEC, research only"
    assert not (last.PatientName or last.PatientID or last.PatientBirthDate)
    along_row, along_column = np.reshape(last.ImageOrientationPatient, (2, 3))
    middle = (
        3 * last.PixelSpacing[0] * along_column + 5 * last.PixelSpacing[1] * along_row
    )
    assert_allclose(last.ImagePositionPatient + middle, OBLIQUE.centres[2], atol=1e-5)


def test_one_image_joins_a_study(tmp_path):
    write_images(tmp_path / "scanner.dcm", IMAGES[:1, 0, :1])
    scanner = pydicom.dcmread(tmp_path / "scanner.dcm")
    assert "orientation, scale unknown" in scanner.SeriesDescription
    scanner.SpecificCharacterSet = "ISO_IR 100"
    scanner.update(
        {"PatientName": "Röe^Jane", "PatientID": "17", "PatientAddress": "Lane"}
    )
    scanner.save_as(tmp_path / "scanner.dcm")
    write_images(tmp_path / "x.dcm", IMAGES[:1, 0, :1], like=tmp_path / "scanner.dcm")
    ours = pydicom.dcmread(tmp_path / "x.dcm")
    assert (ours.PatientName, ours.PatientID) == ("Röe^Jane", "17")
    assert ours.StudyInstanceUID == scanner.StudyInstanceUID
    assert ours.SeriesInstanceUID != scanner.SeriesInstanceUID
    assert "PatientAddress" not in ours
    (tmp_path / "text.dcm").write_text("no DICOM")
    with pytest.raises(ValueError, match="cannot be read as a DICOM file"):
        write_images(tmp_path / "y.dcm", IMAGES, like=tmp_path / "text.dcm")


def test_a_withheld_error_does_not_show_as_none(tmp_path):
    errors = np.ones((2, 1, 1, 4, 4))
    errors[1] = np.nan
    write_files(dicom.encode(tmp_path / "e.dcm", errors, None, dicom.Study(), "error"))
    known, withheld = map(pydicom.dcmread, sorted(tmp_path.iterdir()))
    assert_allclose(values(known), 1)
    assert (withheld.pixel_array == withheld.PixelPaddingValue).all()
    assert withheld.PixelPaddingValue > known.pixel_array.max()


@needs("dciodvfy")
@pytest.mark.parametrize("geometry", [OBLIQUE, None])
@pytest.mark.parametrize(
    ("quantity", "factor"), [("image", 1), ("phase", -1e6), ("error", np.nan)]
)
def test_dciodvfy_finds_no_error(tmp_path, geometry, quantity, factor):
    write_files(
        dicom.encode(
            tmp_path / "x.dcm", IMAGES * factor, geometry, dicom.Study(), quantity
        )
    )
    run = subprocess.run(
        ["dciodvfy", tmp_path / "x_0012.dcm"], capture_output=True, text=True
    )
    assert "MRImage" in run.stderr and "Error" not in run.stderr, run.stderr


@needs("dcm2niix")
@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("hand", [1, -1])
def test_dcm2niix_gives_our_nifti(tmp_path, frames, hand):
    geometry = Geometry(OBLIQUE.voxel, AXES * [[hand], [1], [1]], OBLIQUE.centres)
    for name in ("dicom/x.dcm", "ours.nii"):
        write_images(tmp_path / name, IMAGES[:, 0, :frames], geometry)
    command = ["dcm2niix", "-f", "theirs", "-o", tmp_path, tmp_path / "dicom"]
    subprocess.run(command, check=True, capture_output=True)
    ours, theirs = (
        nibabel.as_closest_canonical(nibabel.load(tmp_path / f"{name}.nii"))
        for name in ("ours", "theirs")
    )
    assert_allclose(theirs.affine, ours.affine, atol=1e-3)
    assert_allclose(theirs.get_fdata(), ours.get_fdata(), atol=1e-10)


def test_a_shorter_series_replaces_all_of_a_longer_one(tmp_path):
    write_images(tmp_path / "x.dcm", IMAGES[:, 0])
    shutil.copy(tmp_path / "x_0006.dcm", tmp_path / "x_best.dcm")
    write_images(tmp_path / "x_0005.dcm", IMAGES[:1, 0, :1])
    write_images(tmp_path / "x.dcm", IMAGES[:1, 0], like=tmp_path / "x_0004.dcm")
    # 4 is an input, 5 is another series, and the copy has a name of the user's.
    left = sorted(path.stem[2:] for path in tmp_path.iterdir())
    assert left == ["0001", "0002", "0004", "0005", "best"]
