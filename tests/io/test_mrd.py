"""ISMRMRD files as converters write them, and headers that contradict their readouts."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepinv_dgec.io import open_scan
from deepinv_dgec.io.fourier import to_kspace

GE = "<acquisitionSystemInformation><systemVendor>GE Medical Systems</systemVendor></acquisitionSystemInformation>"
TWOFOLD = "<accelerationFactor><kspace_encoding_step_1>2</kspace_encoding_step_1></accelerationFactor>"
EVEN, CENTRE = np.arange(64) % 2 == 0, abs(np.arange(64) - 31.5) < 8


def inside(header, element, text):
    return header.replace(f"</{element}>", f"{text}</{element}>")


def parameter(name, value):
    return f"<userParameters><userParameterLong><name>{name}</name><value>{value}</value></userParameterLong></userParameters>"


@pytest.fixture
def k(make_kspace):
    return make_kspace(4, 32, 64)


@pytest.fixture
def plain(ismrmrd_header):
    return ismrmrd_header((32, 64, 1))


@pytest.fixture
def read(write_ismrmrd, read_scan):
    return lambda header, readouts, **kw: read_scan(
        write_ismrmrd(header, readouts), **kw
    )


def test_contradictions_are_named_and_can_be_overruled(
    k, plain, ismrmrd_header, lines, read
):
    mirrored = np.roll(k[:, ::-1], 1, axis=1)
    taken = k[..., EVEN | CENTRE]
    centric = k[..., np.argsort(abs(np.arange(64) - 32))]
    two_slices = "<slice><minimum>0</minimum><maximum>1</maximum></slice>"
    for header, readouts, message in [
        (plain, lines(k, range(16, 64), first=16), "peaks 16 lines away"),
        (plain, lines(taken), "peaks 12 lines away"),
        (plain, lines(centric), "brightest lines are not in the middle"),
        (inside(plain, "parallelImaging", TWOFOLD), lines(taken), "no gaps"),
        (ismrmrd_header((32, 64, 1), last=59), lines(k), "run to 63, past .* 59"),
        (inside(plain, "encodingLimits", two_slices), lines(k), "states 2 slices"),
        (ismrmrd_header((16, 64, 1)), lines(k), "32 samples and its header states 16"),
        (plain, lines(k) + lines(mirrored / 2, contrast=1), "mirror image"),
        (plain, lines(k) + lines(0.7 * k), "as echoes or frames do"),
        (plain, lines(k, range(30)) + lines(k, range(30, 64), flag=29), "flag 29"),
        (plain, lines(np.repeat(k[..., [32]], 64, -1)), "radial spokes"),
    ]:
        with pytest.raises(ValueError, match=f"{message}.*force=True"):
            read(header, readouts)
        held = read(header, readouts, force=True).any(axis=(0, 1, 2, 3))
        assert held.sum() == len({fields["line"] for _, fields in readouts})


def test_unflagged_epi_is_refused(k, plain, lines, read):
    k[..., 1::2] = np.roll(k[:, ::-1, 1::2], 1, axis=1)
    with pytest.raises(ValueError, match="every second line is mirrored"):
        read(plain, lines(k))


@pytest.mark.parametrize("shift", [-4, 0, 4])
@pytest.mark.parametrize("taken", [range(64), range(26, 64), range(1, 64, 4)])
def test_honest_scans_with_a_late_echo_are_kept(k, plain, lines, read, shift, taken):
    k = np.roll(k, shift, axis=-1)
    found = read(plain, lines(k, taken))[0, 0]
    assert_array_equal(found, k * np.isin(np.arange(64), taken))


def test_slices_of_pure_noise_are_kept(plain, lines, noise, read):
    first, second = noise(4096).reshape(2, 4, 32, 64)
    found = read(plain, lines(first) + lines(second, average=1))
    assert_allclose(found[0, 0], (first + second) / 2, atol=1e-5)


def test_a_coil_correction_scan_is_no_image_data(k, plain, lines, read):
    readouts = lines(k) + lines(5 * k[:2], range(24, 40), flag=29)
    assert_array_equal(read(plain, readouts)[0, 0], k)


@pytest.mark.parametrize("position", [0, 7])
def test_user_counters_separate_images(k, plain, lines, read, position):
    user = tuple(int(n == position) for n in range(8))
    assert_array_equal(read(plain, lines(k) + lines(-k, user=user))[0], [k, -k])


@pytest.mark.parametrize("mode", ["other", "Embedded", "interleaved", ""])
def test_lines_that_fill_gaps_are_image_data(k, ismrmrd_header, lines, read, mode):
    header = ismrmrd_header((32, 64, 1), calibration=mode, trajectory="Cartesian")
    readouts = lines(k, np.flatnonzero(EVEN))
    readouts += lines(k, np.flatnonzero(CENTRE & ~EVEN), flag=20)
    assert_array_equal(read(header, readouts)[0, 0], k * (EVEN | CENTRE))


def test_calibration_in_a_second_encoding(
    k, plain, ismrmrd_header, lines, write_ismrmrd
):
    def write(size, taken):
        other = ismrmrd_header(size)
        encoding = other[other.index("<encoding>") : other.index("</ismrmrdHeader>")]
        readouts = lines(k, np.flatnonzero(taken))
        readouts += lines(2 * k, range(24, 40), first=24, flag=20, encoding_space_ref=1)
        return write_ismrmrd(inside(plain, "ismrmrdHeader", encoding), readouts)

    with open_scan(write((32, 64, 1), EVEN)) as scan:
        assert_array_equal(scan.read(0)[0], k * EVEN)
        assert_array_equal(scan.read_calibration(0), 2 * k * CENTRE)
    with (
        pytest.raises(ValueError, match=r"another field of view.*coil_maps"),
        open_scan(write((32, 96, 1), EVEN)),
    ):
        pass
    with open_scan(write((32, 96, 1), EVEN | CENTRE)) as scan:
        assert scan.read_calibration is None


@pytest.mark.parametrize("name", ["cartesian", "other"])
def test_a_stored_trajectory_is_followed_unless_it_is_a_grid(
    k, ismrmrd_header, lines, write_ismrmrd, read_scan, name
):
    def write(coordinates):
        path = write_ismrmrd(ismrmrd_header((32, 64, 1), trajectory=name), lines(k))
        with h5py.File(path, "r+") as file:
            rows = file["dataset/data"][()]
            rows["head"]["trajectory_dimensions"] = 2
            for n, line in enumerate(rows["head"]["idx"]["kspace_encode_step_1"]):
                points = coordinates(np.arange(32) - 16, int(line) - 32)
                rows["traj"][n] = points.astype(np.complex64).view(np.float32)
            file["dataset/data"][...] = rows
        return path

    assert_array_equal(read_scan(write(lambda x, y: x / 32 + 1j * y / 64))[0, 0], k)
    with open_scan(
        write(lambda x, y: x / 32 * np.exp(1j * np.pi * y / 64)), force=True
    ) as scan:
        assert scan.read_trajectory(0).shape == (1, 64, 32, 2)


@pytest.mark.parametrize("chop", [0, 1])
def test_ge_chopping_and_reference_echoes(k, plain, lines, read, chop):
    header = inside(plain, "ismrmrdHeader", GE + parameter("ChopY", chop))
    readouts = lines(k if chop else k * (-1) ** np.arange(64))
    readouts += lines(k, range(30, 34), first=-34)
    assert_array_equal(read(header, readouts)[0, 0], k)


def test_only_ge_loses_the_lines_past_its_limit(k, plain, lines, read):
    header = inside(plain, "ismrmrdHeader", GE.replace("GE Medical", "Generic"))
    with pytest.raises(ValueError, match="past the header's limit"):
        read(header, lines(k) + lines(k, range(30, 34), first=-34))


def test_a_wrong_centre_shows_in_a_noisy_scan(make_kspace, ismrmrd_header, lines, read):
    noisy = make_kspace(8, 64, 64, noise=0.25)
    readouts = lines(noisy, range(16, 64), first=16)
    right, wrong = (ismrmrd_header((64, 64, 1), centre=c, last=47) for c in (16, 32))
    assert_array_equal(read(right, readouts)[0, 0, ..., 16:], noisy[..., 16:])
    with pytest.raises(ValueError, match="centre line is wrong"):
        read(wrong, readouts)


def test_ge_partitions_in_the_slice_counter(make_kspace, ismrmrd_header, lines, read):
    planes = np.hanning(18)[1:-1, None, None, None] * make_kspace(2, 16, 12)
    volume = to_kspace(planes, [0]).swapaxes(0, 1)
    readouts = [r for z in range(12) for r in lines(volume[..., z], slice=z)]
    header = inside(ismrmrd_header((16, 16, 12)), "ismrmrdHeader", GE)
    assert_allclose(read(header, readouts)[:, 0], planes, atol=1e-4)


@pytest.mark.parametrize("tone", [0, 1])
def test_pilot_tone_on_an_asymmetric_echo(k, plain, lines, read, tone):
    header = inside(plain, "ismrmrdHeader", parameter("PilotTone", tone))
    found = read(header, lines(k[:, 6:], center_sample=10))[0, 0]
    k[:, : 6 + 3 * tone] = k[:, 32 - tone :] = 0
    assert_array_equal(found, k)


def test_a_slice_has_its_reconstructed_thickness(
    k, ismrmrd_header, lines, write_ismrmrd
):
    header = ismrmrd_header((32, 64, 1), recon_fov=(64, 128, 2))
    with open_scan(write_ismrmrd(header, lines(k))) as scan:
        assert_allclose(scan.geometry.voxel, [2, 2, 2])
