"""Sorting readouts into k-space, on ISMRMRD files."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepinv_dgec.io import open_scan
from deepinv_dgec.io.fourier import crop, to_image, to_kspace
from deepinv_dgec.io.oversampling import remove_oversampling


def test_partial_fourier_with_noise_scan_and_navigators(
    make_kspace, ismrmrd_header, write_ismrmrd, lines, noise
):
    kspace, imaging, calibration = make_kspace(), range(4, 24, 2), [11, 13]
    readouts = lines(kspace, imaging, first=4, sample_time_us=2.0)
    readouts += lines(kspace, calibration, first=4, flag=20, sample_time_us=2.0)
    readouts += [(noise(), {"flag": 19, "sample_time_us": 8.0})]
    readouts += [(noise(32), {"flag": flag, "line": 8}) for flag in (23, 24, 27)]
    path = write_ismrmrd(ismrmrd_header((32, 24, 1), (16, 24, 1), centre=8), readouts)
    # HDF5 lets a second reader in only if the first one is not a writer.
    with h5py.File(path, "r"), open_scan(path) as scan:
        mask = np.isin(np.arange(24), [*imaging, *calibration])
        assert_array_equal(scan.read(0)[0], kspace * mask)
    assert scan.image_size == (16, 24)
    assert scan.noise.real.std() == pytest.approx(2, rel=0.05)
    assert "Roe" not in repr(scan)


def test_slices_and_echoes_stay_apart_and_averages_are_averaged(
    make_kspace, ismrmrd_header, write_ismrmrd, lines, noise
):
    kspace, heights, readouts = make_kspace(), [0, 8, 4], [(noise(), {"flag": 19})]
    for s, echo, average in np.ndindex(3, 2, 2):
        value = kspace * (s + 1) * 1j**echo + (-1) ** average
        fields = {"slice": s, "contrast": echo, "average": average}
        if echo:  # A bipolar train.
            value, fields["flag"] = value[:, ::-1], 22
        readouts += lines(value, position=(10, 20, heights[s]), **fields)
    with open_scan(write_ismrmrd(ismrmrd_header((32, 24, 1)), readouts)) as scan:
        for index, factor in enumerate([1, 3, 2]):
            assert_allclose(
                scan.read(index), [factor * kspace, factor * 1j * kspace], atol=1e-5
            )
    assert scan.frames == [{"echo": 0}, {"echo": 1}]
    assert scan.noise.real.std() == pytest.approx(0.5**0.5, rel=0.05)
    affine = scan.geometry.affine((32, 24))
    assert_allclose(affine @ [16, 12, 2, 1], [-10, -20, 8, 1])
    assert_allclose(affine[:3, :3].T, [[0, -2, 0], [2, 0, 0], [0, 0, 4]])


def test_partial_echo_and_discarded_samples(
    make_kspace, ismrmrd_header, write_ismrmrd, lines
):
    kspace = make_kspace()
    readouts = lines(kspace[:, 6:], center_sample=10, discard_pre=2)
    with open_scan(write_ismrmrd(ismrmrd_header((32, 24, 1)), readouts)) as scan:
        kspace[:, :8] = 0
        assert_array_equal(scan.read(0)[0], kspace)


def test_low_phase_resolution_is_padded_to_the_scanners_pixels(
    make_kspace, ismrmrd_header, write_ismrmrd, lines
):
    header = ismrmrd_header((32, 24, 1), (32, 30, 1), recon_fov=(64, 40, 3))
    with open_scan(write_ismrmrd(header, lines(make_kspace()))) as scan:
        assert_array_equal(
            scan.read(0)[0], np.pad(make_kspace(), ((0, 0), (0, 0), (6, 6)))
        )
    assert scan.image_size == (32, 30)
    assert_allclose(scan.geometry.voxel, [2, 40 / 30, 3])


def test_a_wrong_centre_loses_no_lines(
    make_kspace, ismrmrd_header, write_ismrmrd, lines
):
    path = write_ismrmrd(ismrmrd_header((32, 24, 1), centre=3), lines(make_kspace()))
    with open_scan(path) as scan:
        assert_array_equal(scan.read(0)[0], make_kspace())
        assert "does not fit" in str(scan)


def test_a_volume(make_kspace, ismrmrd_header, write_ismrmrd, lines):
    planes = np.arange(1, 9)[:, None, None, None] * make_kspace(2, 10, 8)
    volume, readouts = to_kspace(planes, [0]).swapaxes(0, 1), []
    for z in range(8):
        readouts += lines(volume[..., z], kspace_encode_step_2=z)
    with open_scan(
        write_ismrmrd(ismrmrd_header((8, 10, 8), (4, 10, 6)), readouts)
    ) as scan:
        assert_allclose([scan.read(i)[0] for i in range(4)], planes[2:6], atol=1e-4)
    assert scan.image_size == (10, 6)
    affine = scan.geometry.affine(scan.image_size)
    assert_allclose(affine[:3, :3].T, [[2, 0, 0], [0, 0, 3], [0, -2, 0]])
    assert_allclose(affine @ [5, 3, 2, 1], [0, 0, 0, 1])


def test_what_is_not_plain_cartesian_is_refused(
    make_kspace, ismrmrd_header, write_ismrmrd, lines
):
    k, size = make_kspace(), (32, 24, 1)
    plain = ismrmrd_header(size)
    for header, readouts, message in [
        (
            ismrmrd_header(size, trajectory="radial"),
            lines(k),
            r"non-Cartesian \(radial",
        ),
        (ismrmrd_header(size, trajectory="epi"), lines(k), "EPI"),
        (plain, lines(k, [0, 2]) + lines(k, [1, 3], flag=22), "EPI"),
        (plain, lines(k, flag=19), "no imaging readouts"),
        (plain, lines(k, line=0), "one line number"),
        (ismrmrd_header((10**6, 10**6, 1)), lines(k), "past the limit"),
        (plain[:200], lines(k), "ISMRMRD header"),
    ]:
        with (
            pytest.raises(ValueError, match=message),
            open_scan(write_ismrmrd(header, readouts)),
        ):
            pass


def test_oversampling_is_removed_only_where_that_is_exact(make_kspace):
    kspace = make_kspace()[None] * (np.arange(24) % 2 == 0)
    narrow = remove_oversampling(kspace, 15)
    assert_allclose(to_image(narrow), crop(to_image(kspace), (15, 24)), atol=1e-5)
    assert not narrow[..., 1::2].any()
    kspace[..., :5, :] = 0
    assert remove_oversampling(kspace, 15) is kspace


def test_real_ismrmrd_file(real_data):
    with open_scan(real_data / "files/meas_MID00349_FID09273_SNR_R3.h5") as scan:
        energy = np.square(np.abs(scan.read(0))).sum(axis=(0, 1, 2))
    assert (len(energy), energy.argmax(), np.count_nonzero(energy)) == (144, 72, 68)
    assert len(scan.noise) == 14


@pytest.mark.parametrize(
    ("name", "air"),
    [("gre.dat", (85, 155)), ("meas_MID00349_FID09273_SNR_R3.h5", (55, 102))],
)
def test_air_in_real_phantoms_is_anterior(real_data, name, air):
    with open_scan(real_data / "files" / name) as scan:
        affine = scan.geometry.affine(scan.image_size)
    assert (affine @ [*air, 0, 1])[1] > -scan.geometry.centres[0, 1] + 30
