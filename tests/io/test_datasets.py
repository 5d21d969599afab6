"""Imitations of public data sets, and the masks and maps that come with them."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from deepinv_dgec.io import cfl, open_maps, open_scan, read_mask
from deepinv_dgec.io.fourier import pad, to_image


@pytest.fixture
def h5(tmp_path):
    def write(**arrays):
        with h5py.File(tmp_path / "scan.h5", "w") as file:
            file.update(arrays)
        return tmp_path / "scan.h5"

    return write


@pytest.fixture
def series(make_kspace):
    """Makes ``[slices, frames, coils, 32, 24]``, with another gain for each image."""

    def make(slices, frames, coils):
        gains = np.arange(1, slices * frames + 1, dtype=np.float32)
        return gains.reshape(slices, frames, 1, 1, 1) * make_kspace(coils)

    return make


@pytest.mark.parametrize(("slices", "coils"), [(3, 12), (2, 32), (1, 2)])
def test_calgary(h5, series, read_scan, slices, coils):
    kspace = series(slices, 1, coils) * (np.arange(24) < 21)
    signed = kspace[:, 0] * (-1) ** np.indices((32, 24)).sum(0)
    stored = np.moveaxis(signed, 1, -1).astype(np.complex64, order="C").view(np.float32)
    assert_array_equal(read_scan(h5(kspace=stored)), kspace)


def test_real_and_imaginary_channels_are_not_calgary(h5, series, read_scan):
    kspace = series(3, 1, 1)
    stored = np.concatenate([kspace.real, kspace.imag], axis=1)[:, :, 0]
    assert_array_equal(read_scan(h5(kspace=stored)), kspace)


@pytest.mark.parametrize(("slices", "frames"), [(2, 3), (1, 3), (3, 1), (1, 1)])
@pytest.mark.parametrize(
    "name",
    ["kspace_full", "kspace_sub08", "KUS", "kspace_single_full", "kspace_single_sub04"],
)
def test_cmrxrecon(tmp_path, series, read_scan, name, slices, frames):
    kspace = series(slices, frames, 1 if "single" in name else 10)
    kspace[..., 1:8:2] = 0
    stored = kspace.transpose(3, 4, 2, 0, 1)
    stored = stored[:, :, 0] if "single" in name else stored
    while stored.shape[-1] == 1:  # As MATLAB does.
        stored = stored[..., 0]
    with h5py.File(tmp_path / "cine.mat", "w") as file:
        file[name] = np.rec.fromarrays(
            [stored.real.T, stored.imag.T], names="real,imag"
        )
        file[name].attrs["MATLAB_class"] = np.bytes_("single")
    assert_array_equal(read_scan(tmp_path / "cine.mat"), kspace)


def test_a_borrowed_name_does_not_make_a_data_set(tmp_path, series, read_scan):
    kspace = series(3, 1, 4)
    savemat(tmp_path / "k.mat", {"kspace_full": kspace[:, 0]})
    assert_array_equal(read_scan(tmp_path / "k.mat"), kspace)


def test_skm_tea_keeps_its_masks_and_maps_until_asked(h5, series, read_scan):
    kspace = series(3, 2, 8)
    maps = to_image(kspace[:, :1])
    small = np.random.default_rng(0).random((2, 28, 15)) < 0.5
    path = h5(
        kspace=kspace.transpose(0, 3, 4, 1, 2),
        maps=maps.transpose(0, 3, 4, 2, 1),
        **{"masks/poisson_4.0x": small[0], "masks/poisson_6.0x": small[1]},
    )
    assert_array_equal(read_scan(path), kspace)
    with open_scan(path) as scan, open_maps(path, scan) as read_maps:
        assert_array_equal(read_maps(2), maps[[2]])
        with pytest.raises(ValueError, match=r"scan.h5:masks/poisson_4.0x or .*6.0x"):
            read_mask(path, scan)
        mask = read_mask(f"{path}:masks/poisson_6.0x", scan)
    assert_array_equal(mask[0, 0], np.pad(small[1], [(2, 2), (4, 5)]))


@pytest.mark.parametrize("width", [48, 64])
def test_prostate(h5, make_kspace, ismrmrd_header, width):
    kspace = np.stack([make_kspace(8, 64, 48) * gain for gain in (1, 2j)])
    phases = np.exp([[0, 0], [1j, -3j], [0.4j, 2j]])[..., None, None, None]
    halves = np.array([np.arange(48) % 2 == a % 2 for a in range(3)])
    path = h5(
        kspace=(kspace * phases * halves[:, None, None, None]).astype(np.complex64),
        calibration_data=3 * kspace[..., 12:36],
        ismrmrd_header=ismrmrd_header((64, 48, 1), (32, width // 2, 1), (64, 48, 3)),
    )
    with open_scan(path) as scan:
        assert scan.image_size == (32, width // 2)
        assert_allclose(scan.geometry.voxel, [2, 96 / width, 3])
        for index, wanted in enumerate(pad(kspace, (64, width))):
            assert np.linalg.norm(scan.read(index)[0] - wanted) < 0.01 * np.linalg.norm(
                wanted
            )
            calibration = pad(3 * kspace[index, ..., 12:36], (64, width))
            assert_allclose(scan.read_calibration(index), calibration, rtol=1e-6)


@pytest.mark.parametrize("axes", [None, "tscxy"])
def test_prostate_diffusion_is_refused(h5, series, ismrmrd_header, read_scan, axes):
    header = ismrmrd_header((32, 24, 1), trajectory="EPI")
    with pytest.raises(ValueError, match="EPI"):
        read_scan(h5(kspace=series(2, 2, 4), ismrmrd_header=header), axes=axes)


@pytest.fixture
def fitted(tmp_path, series):
    def fit(mask, slices=2, frames=3):
        np.save(tmp_path / "k.npy", series(slices, frames, 4))
        if isinstance(mask, np.ndarray):
            np.save(tmp_path / "mask.npy", mask)
            mask = tmp_path / "mask.npy"
        with open_scan(tmp_path / "k.npy", axes="stcxy") as scan:
            return read_mask(mask, scan)

    return fit


def test_masks_per_slice_and_frame(tmp_path, fitted):
    masks = np.random.default_rng(0).random((2, 3, 32, 24)) < 0.5
    cfl.write(tmp_path / "mask.cfl", masks, (13, 10, 0, 1))
    for given, wanted in [
        (masks[0, 0, 0], masks[:1, :1, :1]),
        (masks[:, 0], masks[:, :1]),
        (masks[0], masks[:1]),
        (masks[0, :, :1], masks[:1, :, :1]),
        (masks[0].transpose(1, 2, 0), masks[:1]),
        (masks, masks),
        (masks.transpose(2, 3, 0, 1), masks),
        (np.stack([masks] * 4, axis=2), masks),
        (tmp_path / "mask.cfl", masks),
    ]:
        assert_array_equal(fitted(given), wanted)
    assert_array_equal(fitted(masks[0].transpose(1, 2, 0), slices=3), masks[:1])
    with pytest.raises(ValueError, match="per slice or per frame"):
        fitted(masks[0], slices=3)
    with pytest.raises(ValueError, match="does not fit"):
        fitted(masks[0], frames=5)


def test_bart_maps_are_read_by_slice(tmp_path, series):
    maps = series(3, 2, 4)
    cfl.write(tmp_path / "k.cfl", maps[:, 0], (13, 3, 0, 1))
    cfl.write(tmp_path / "maps.cfl", maps, (13, 4, 3, 0, 1))
    with open_scan(tmp_path / "k") as scan, open_maps(tmp_path / "maps", scan) as read:
        assert_array_equal(read(1), maps[[1]])
