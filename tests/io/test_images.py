import h5py
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from deepinv_dgec.io.fourier import to_kspace
from deepinv_dgec.io.images import list_images, read_images

IMAGES = np.arange(2 * 6 * 8, dtype=np.uint16).reshape(2, 6, 8) * 500


def save_dicom(path):
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.MRImageStorage
    dataset.set_pixel_data(IMAGES, "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)


def save_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


COILS = to_kspace(IMAGES[:, None] * np.array([0.6, 0.8j])[:, None, None])
SAVERS = {
    "a.npy": lambda path: np.save(path, IMAGES),
    "a.npz": lambda path: np.savez(path, slices=IMAGES, other=IMAGES + 1),
    "a.nii.gz": lambda path: nibabel.Nifti1Image(
        IMAGES[:, ::-1].T, np.eye(4)
    ).to_filename(path),
    "a.dcm": save_dicom,
    "1.3.12.2": save_dicom,
    "target.h5": lambda path: save_h5(
        path, reconstruction_rss=IMAGES, kspace=0 * COILS
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_stacks(tmp_path, name):
    SAVERS[name](path := tmp_path / name)
    assert list_images(tmp_path).files == [path]
    assert read_images(path).dtype == np.float32
    assert_allclose(read_images(path), IMAGES, atol=0.01)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=f"{name}.*truncated"):
        read_images(path)


@pytest.mark.parametrize("pixels", [IMAGES[1], np.full((6, 8, 3), 200, np.uint8)])
def test_png(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert_allclose(read_images(tmp_path / "a.png")[0], np.atleast_3d(pixels)[..., 0])


def test_complex_images_stay_complex(tmp_path):
    np.save(tmp_path / "a.npy", 1j * IMAGES[0])
    assert read_images(tmp_path / "a.npy").dtype == np.complex64


def test_hidden_and_unrelated_files_are_skipped(tmp_path):
    for name in (
        "b.PNG",
        "a/c.npy",
        "a/._c.npy",
        ".cache/d.npy",
        "notes.txt",
        "LICENSE",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path).files == [tmp_path / "a/c.npy", tmp_path / "b.PNG"]


def test_kspace_is_not_trained_on(tmp_path, make_kspace):
    np.save(tmp_path / "k.npy", make_kspace())
    with pytest.raises(ValueError, match="holds k-space"):
        read_images(tmp_path / "k.npy")
