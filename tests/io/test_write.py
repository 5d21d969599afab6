import h5py
import nibabel
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

from deepinv_dgec.io import Geometry, write_images
from deepinv_dgec.io.atomic import atomic_path

IMAGES = (
    np.random.default_rng(0)
    .normal(size=(3, 2, 6, 10))
    .view(complex)
    .astype(np.complex64)
)


@pytest.mark.parametrize(
    ("slices", "frames", "shape"),
    [(1, 1, (6, 5)), (3, 1, (3, 6, 5)), (1, 2, (1, 2, 6, 5))],
)
def test_npy(tmp_path, slices, frames, shape):
    write_images(tmp_path / "x.NPY", IMAGES[:slices, :frames])
    assert_array_equal(
        np.load(tmp_path / "x.NPY"), IMAGES[:slices, :frames].reshape(shape)
    )


@pytest.mark.parametrize("name", ["x.cfl", "x.nii"])
@pytest.mark.parametrize("slices", [1, 3])
def test_a_result_is_written_as_it_comes(tmp_path, name, slices):
    images, path = IMAGES[:slices, :1], tmp_path / name
    write_images(path, images)
    expected = {file: file.read_bytes() for file in tmp_path.iterdir()}
    write_images(path, torch.from_numpy(images.squeeze()))
    assert {file: file.read_bytes() for file in expected} == expected
    with pytest.raises(ValueError, match="axes H and W"):
        write_images(path, images.ravel())


def test_cfl(tmp_path):
    write_images(tmp_path / "x.cfl", IMAGES)
    dims = np.loadtxt(tmp_path / "x.hdr", int)
    assert list(dims) == [6, 5, *[1] * 8, 2, 1, 1, 3, 1, 1]
    stored = np.fromfile(tmp_path / "x.cfl", np.complex64).reshape(dims, order="F")
    assert_array_equal(stored.squeeze(), IMAGES.transpose(2, 3, 1, 0))


def test_fastmri(tmp_path):
    write_images(tmp_path / "x.h5", IMAGES[:1, :1])
    with h5py.File(tmp_path / "x.h5") as file:
        assert_array_equal(file["reconstruction"], np.abs(IMAGES[:1, 0]))


def test_png_tiles_share_one_window(tmp_path):
    write_images(
        tmp_path / "x.png", np.ones((3, 1, 2, 3)) * [[[[5]]], [[[1j]]], [[[0]]]]
    )
    with Image.open(tmp_path / "x.png") as png:
        assert_array_equal(png, np.kron([[255, 51], [0, 0]], np.ones((2, 3))))


def test_png_does_not_show_a_withheld_error_as_none(tmp_path):
    errors = np.ones((2, 1, 16, 16)) * [[[[5]]], [[[np.nan]]]]
    write_images(tmp_path / "x.png", errors)
    with Image.open(tmp_path / "x.png") as png:
        known, withheld = np.hsplit(np.asarray(png), 2)
    assert (known == 255).all()
    assert_array_equal(withheld[0], [0] * 8 + [255] * 8)


@pytest.mark.parametrize(
    ("heights", "code", "depth"), [([0, 5, 10], 1, 5), ([0, 5, 20], 0, 4)]
)
def test_nifti_is_oriented_only_for_an_even_stack(tmp_path, heights, code, depth):
    geometry = Geometry(np.array([1.0, 2, 4]), np.eye(3), np.outer(heights, [0, 0, 1]))
    write_images(tmp_path / "x.nii.gz", IMAGES, geometry)
    nifti = nibabel.load(tmp_path / "x.nii.gz")
    assert_array_equal(nifti.dataobj, np.abs(IMAGES).transpose(2, 3, 0, 1))
    assert_allclose(nifti.header.get_zooms()[:3], [1, 2, depth])
    assert nifti.header["sform_code"] == nifti.header["qform_code"] == code
    if code:
        assert nibabel.aff2axcodes(nifti.affine) == ("L", "P", "S")
        assert_allclose(nifti.affine @ [3, 2, 1, 1], [0, 0, 5, 1])


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "x.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_echoes_and_frames_have_an_axis_each(tmp_path):
    images = IMAGES[:, :, None] * np.arange(1, 5, dtype=np.float32)[:, None, None]
    for kind in ("npy", "h5", "nii", "cfl"):
        write_images(tmp_path / f"x.{kind}", images, Geometry(np.ones(3)))
    assert_array_equal(np.load(tmp_path / "x.npy"), images)
    with h5py.File(tmp_path / "x.h5") as file:
        assert_array_equal(file["reconstruction"], abs(images))
    voxels = nibabel.load(tmp_path / "x.nii").dataobj
    assert_array_equal(voxels, abs(images).transpose(3, 4, 0, 2, 1))
    dims = np.loadtxt(tmp_path / "x.hdr", int)
    assert list(dims[[0, 1, 5, 10, 13]]) == [6, 5, 2, 4, 3]
    stored = np.fromfile(tmp_path / "x.cfl", np.complex64).reshape(dims, order="F")
    assert_array_equal(stored.squeeze(), images.transpose(3, 4, 1, 2, 0))


def test_a_gif_plays_the_frames_in_one_window(tmp_path):
    levels = np.array([[1, 2, 5], [0, 1, 3]])
    write_images(tmp_path / "x.gif", np.ones((2, 3, 4, 4)) * levels[..., None, None])
    with Image.open(tmp_path / "x.gif") as gif:
        film = [np.asarray(frame.convert("L")) for frame in ImageSequence.Iterator(gif)]
    assert_array_equal(np.array(film)[:, 0, ::4], 51 * levels.T)
