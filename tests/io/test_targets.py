"""What may become a training target."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from deepinv_dgec.io import write_images
from deepinv_dgec.io.fourier import crop, to_image
from deepinv_dgec.io.images import list_images, read_images

LINES = (np.arange(48) % 6 != 1) | (abs(np.arange(48) - 24) < 6)


@pytest.fixture
def kspace(tmp_path, monkeypatch, make_kspace):
    monkeypatch.chdir(tmp_path)
    return make_kspace(4, 64, 48)


def rss(kspace):
    return np.linalg.norm(to_image(kspace), axis=-3)


def h5(**arrays):
    with h5py.File("a.h5", "w") as file:
        file.update(arrays)
    return "a.h5"


def npy(array):
    np.save("a.npy", array)
    return "a.npy"


def mat(array):
    savemat("a.mat", {"kspace": array})
    return "a.mat"


def cfl(array):
    write_images("a.cfl", array[:, None], bart_dims=(3, 10, 0, 1))
    return "a.cfl"


@pytest.mark.parametrize(
    ("save", "layout"),
    [
        (lambda k: h5(kspace=k[None]), {}),
        (lambda k: h5(kspace=np.moveaxis(k, 0, -1)), {}),
        (lambda k: h5(kspace=np.fft.ifftshift(k, (1, 2))[None]), {}),
        (mat, {}),
        (cfl, {}),
        (npy, {"axes": "cxy"}),
    ],
)
def test_raw_files_give_the_image_only_if_fully_sampled(kspace, save, layout):
    path = save(kspace)
    assert [found.name for found in list_images(".").files] == [path]
    assert_allclose(read_images(path, **layout), [rss(kspace)], atol=1e-4)
    with pytest.raises(ValueError, match="undersampled"):
        read_images(save(kspace * LINES), **layout)


def test_every_slice_is_checked(kspace):
    with pytest.raises(ValueError, match="undersampled"):
        read_images(h5(kspace=[kspace, kspace, kspace * LINES]))


def test_oversampling_is_cropped(kspace, ismrmrd_header):
    header = ismrmrd_header((64, 48, 1), (32, 48, 1))
    images = read_images(h5(kspace=[kspace], ismrmrd_header=header))
    assert_allclose(images, [crop(rss(kspace), (32, 48))], atol=1e-4)


def test_a_stored_image_is_used_unless_it_is_zero_filled(kspace):
    sparse = (kspace * LINES)[None]
    path = h5(kspace=sparse, reconstruction_rss=[rss(kspace)])
    assert_allclose(read_images(path), [rss(kspace)])
    with pytest.raises(ValueError, match="undersampled"):
        read_images(h5(kspace=sparse, reconstruction_rss=7 * rss(sparse)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda k: to_image(k * LINES), "undersampled"),
        (lambda k: np.abs(k), "k-space"),
        (lambda k: np.stack([k[0].real, k[0].imag]), "k-space"),
        (lambda k: np.angle(to_image(k)), "signed"),
        (lambda k: np.repeat(rss(k)[..., None], 20, -1), "come first"),
    ],
)
def test_arrays_that_would_be_misread(kspace, make, message):
    with pytest.raises(ValueError, match=message):
        read_images(npy(make(kspace)))


def test_full_complex_images_are_kept(kspace):
    assert_allclose(read_images(npy(to_image(kspace))), to_image(kspace))
