"""Non-Cartesian ISMRMRD files, as simulators and converters write them."""

import ismrmrd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepinv_dgec.io.fourier import to_kspace

SLAB = np.hanning(10)[1:-1] * np.exp(0.3j * np.arange(8))


@pytest.fixture
def header(ismrmrd_header):
    return ismrmrd_header((32, 32, 1), trajectory="radial", calibration="other")


@pytest.fixture
def read(tmp_path, read_traced):
    """Writes readouts in their order, each its samples, points and header fields, and reads them."""

    def written(header, readouts, **options):
        acquisitions = []
        for samples, points, fields in readouts:
            points = None if points is None else np.float32(points)
            one = ismrmrd.Acquisition.from_array(np.complex64(samples), points)
            one.read_dir, one.phase_dir, one.slice_dir = (
                (0, 1, 0),
                (-1, 0, 0),
                (0, 0, 1),
            )
            for name, value in fields.items():
                if name == "flag":
                    one.set_flag(value)
                else:
                    setattr(one.idx if hasattr(one.idx, name) else one, name, value)
            acquisitions.append(one)
        with ismrmrd.File(str(tmp_path / "raw.h5"), "w") as file:
            file["dataset"].acquisitions = acquisitions
        with ismrmrd.Dataset(tmp_path / "raw.h5") as dataset:
            dataset.write_xml_header(header)
        return read_traced(tmp_path / "raw.h5", **options)

    return written


def shots(kspace, points, **fields):
    return [(k, p, fields) for k, p in zip(kspace.swapaxes(0, 1), points, strict=True)]


def beside(points, third):
    return np.dstack([points, np.broadcast_to(third, points.shape[:2])])


@pytest.mark.parametrize(
    "stored",
    [
        lambda p: p,
        lambda p: p / 32,
        lambda p: p * np.pi / 16,
        lambda p: beside(p, 0),
        lambda p: beside(p, 1),
        lambda p: beside(p, 0.01 * np.sin(p[..., 0])),
        lambda p: beside(p / 32, np.linalg.norm(p, axis=-1)),
    ],
    ids=["fov", "pixel", "radians", "kz", "ones", "measured kz", "weights"],
)
def test_units_and_third_columns(spokes, measure, header, read, stored):
    points = spokes()
    scan, kspace, found = read(header, shots(measure(points), stored(points)))
    assert scan.image_size == (32, 32) and not scan.volume
    assert_array_equal(kspace[0, 0], measure(points))
    assert_allclose(found[0, 0], points, atol=1e-5)


@pytest.mark.parametrize("factor", [1, 2, 1 / 32])
@pytest.mark.parametrize("encoded", [(64, 64, 1), (64, 10, 1)])
def test_oversampling_in_the_header(
    spokes, measure, ismrmrd_header, read, encoded, factor
):
    header = ismrmrd_header(encoded, (32, 32, 1), trajectory="radial")
    scan, _, found = read(header, shots(measure(spokes()), spokes() * factor))
    assert_allclose(found[0, 0], spokes(), atol=1e-5)
    assert scan.image_size == (32, 32)
    assert_allclose(scan.geometry.voxel, [2, 2, 3])


def test_interpolation_and_another_shape(spokes, measure, ismrmrd_header, read):
    header = ismrmrd_header((32, 32, 1), (64, 64, 1), (64, 64, 3), trajectory="radial")
    readouts = shots(measure(spokes()), spokes() / 32)
    scan, _, found = read(header, readouts)
    assert scan.image_size == (64, 64) and list(scan.geometry.voxel) == [1, 1, 3]
    assert_allclose(found[0, 0], spokes(), atol=1e-5)
    scan, _, found = read(header, readouts, shape=(48, 48))
    assert scan.image_size == (48, 48) and scan.geometry is None
    assert_allclose(found[0, 0], 1.5 * spokes(), atol=1e-5)


def test_what_is_no_image_data_is_left_out(spokes, measure, header, noise, read):
    points = spokes()
    kspace = measure(points)
    padded = np.pad(kspace, [(0, 0), (0, 0), (3, 2)], constant_values=99)
    along = np.pad(points, [(0, 0), (3, 2), (0, 0)], constant_values=np.nan)
    readouts = [
        (np.ones((4, 1)), np.zeros((1, 2)), {"flag": 29}),
        (np.ones((4, 64)), np.zeros((64, 2)), {}),
        (noise(), None, {"flag": 19, "sample_time_us": 8}),
        *shots(9 * kspace, points, flag=27),
        *shots(padded, along, discard_pre=3, discard_post=2, sample_time_us=2),
    ]
    scan, found, found_points = read(header, readouts)
    assert_array_equal(found[0, 0], kspace)
    assert_array_equal(found_points[0, 0], points)
    assert scan.noise.real.std() == pytest.approx(2, rel=0.05)


def test_repetitions_have_their_own_shots(spokes, measure, header, read):
    first, second = spokes(10), spokes(7, 10)[:, 8:]
    readouts = shots(measure(second), second, repetition=1) + shots(
        measure(first), first
    )
    scan, kspace, points = read(header, readouts)
    assert scan.frames == [{"repetition": 0}, {"repetition": 1}]
    assert_array_equal(points[0, 0], first)
    assert_array_equal(points[0, 1, :7, :56], second)
    assert_array_equal(kspace[0, 1], np.pad(measure(second), [(0, 0), (0, 3), (0, 8)]))


@pytest.mark.parametrize(
    "counter",
    [
        "kspace_encode_step_1",
        "kspace_encode_step_2",
        "repetition",
        "average",
        "segment",
    ],
)
def test_counters_that_only_count_spokes(spokes, measure, header, read, counter):
    readouts = shots(measure(spokes()), spokes())
    readouts = [(k, p, {counter: 40 + n}) for n, (k, p, _) in enumerate(readouts)]
    assert_array_equal(read(header, readouts)[1], measure(spokes())[None, None])


def test_averages_are_merged_where_they_repeat_shots(spokes, measure, header, read):
    points = spokes(15)
    kspace = measure(points)
    first = shots(kspace[:, :10], points[:10])
    scan, found, _ = read(
        header, first + shots(1j * kspace[:, 5:], points[5:], average=1)
    )
    assert scan.shape == (1, 1, 4, 15, 64)
    assert_allclose(abs(found[0, 0]), abs(kspace), atol=1e-4)
    scan, found, _ = read(
        header, first + shots(1j * kspace[:, :10], points[:10], average=1)
    )
    assert_allclose(found[0, 0], kspace[:, :10], atol=1e-4)
    assert "2 averages" in scan.notes
    with pytest.raises(ValueError, match="as echoes or frames do"):
        read(header, first + shots(kspace[:, :10] / 2, points[:10]))


@pytest.mark.parametrize("marked", ["counter", "kz", "normalised kz"])
def test_a_stack_of_stars(spokes, measure, ismrmrd_header, read, marked):
    points = spokes()
    slices = SLAB[:, None, None, None] * measure(points)
    readouts = []
    for z, kspace in reversed(list(enumerate(to_kspace(slices, [0])))):
        readouts += {
            "counter": shots(kspace, points, kspace_encode_step_2=z),
            "kz": shots(kspace, beside(points, z - 4)),
            "normalised kz": shots(kspace, beside(points / 32, z / 8 - 0.5)),
        }[marked]
    header = ismrmrd_header((32, 32, 8), (32, 32, 6), trajectory="radial")
    scan, found, _ = read(header, readouts)
    assert scan.volume
    assert_allclose(found[:, 0], slices[1:7], atol=1e-4)
    affine = scan.geometry.affine((32, 32))
    assert_allclose(affine[:3, :3].T, [[0, -2, 0], [2, 0, 0], [0, 0, 3]])
    assert_allclose(affine @ [16, 16, 3, 1], [0, 0, 0, 1])


def test_a_trajectory_from_elsewhere(spokes, measure, header, read):
    points, none = spokes(), [None] * 10
    kspace = measure(points)
    two = shots(kspace, none) + shots(2 * kspace, none, slice=1)
    numbered = [(kspace[:, n], None, {"kspace_encode_step_1": n}) for n in range(10)]
    for readouts, trajectory in [
        (two, points),
        (two, points.T),
        (two, np.concatenate([points, points]).reshape(-1, 2).T),
        (numbered[::-1], points @ [1, 1j]),
    ]:
        scan, found, along = read(header, readouts, trajectory=trajectory)
        assert_array_equal(found[0, 0], kspace)
        assert_array_equal(along[-1, 0], points)
        assert scan.geometry.directions is None
    with pytest.raises(ValueError, match="does not fit its 20 imaging readouts"):
        read(header, two, trajectory=points[:9])


def test_refusals(spokes, measure, header, ismrmrd_header, read):
    points = spokes()
    kspace = measure(points)
    epi = np.stack(np.meshgrid(np.arange(-16, 16, 0.5), np.arange(-16, 16)), -1)
    epi[1::2] = epi[1::2, ::-1]
    volume = ismrmrd_header((32, 32, 8), trajectory="radial")
    gapped = [
        s for z in (0, 2, 4, 6) for s in shots(kspace, points, kspace_encode_step_2=z)
    ]
    for xml, readouts, message in [
        (header, shots(kspace, [None] * 10), r"\(radial\).*give one with trajectory"),
        (header, shots(kspace, [None, *points[1:]]), "have no trajectory"),
        (header, shots(kspace, points * np.nan), "NaN"),
        (header, shots(kspace * np.nan, points), "NaN"),
        (header, shots(kspace, points * 5), "trajectory_units"),
        (header, shots(kspace, beside(points, points[..., 0])), "3-D trajectories"),
        (
            volume,
            shots(kspace, beside(points, abs(points[..., 0]))),
            "3-D trajectories",
        ),
        (volume, gapped, "skips partitions"),
        (header.replace("radial", "epi"), shots(kspace, points), "EPI"),
        (header.replace("radial", "other"), shots(measure(epi), epi), "EPI"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(xml, readouts)
