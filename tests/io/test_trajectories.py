"""Bare arrays with a trajectory, in the conventions of several toolboxes."""

import h5py
import numpy as np
import pytest
import sigpy.mri
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from deepinv_dgec.io import cfl, open_maps, open_scan, read_mask
from deepinv_dgec.io.fourier import to_kspace
from deepinv_dgec.io.images import read_images

SLAB = np.hanning(10)[1:-1] * np.exp(0.1j * np.arange(8) ** 1.2)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(read_traced):
    def saved(kspace, trajectory, **options):
        np.save("k.npy", kspace)
        np.save("t.npy", trajectory)
        return read_traced("k.npy", trajectory="t.npy", **options)

    return saved


def with_height(points, height):
    height = np.broadcast_to(
        height, np.broadcast_shapes(np.shape(height), points.shape[:-1])
    )
    return np.concatenate(
        [np.broadcast_to(points, (*height.shape, 2)), height[..., None]], -1
    )


LAYOUTS = {
    "sigpy": lambda k, t: (k, t),
    "MATLAB": lambda k, t: (k.T, t.swapaxes(0, 1)),
    "BART": lambda k, t: (k.T[None], with_height(t, 0).T.astype(complex)),
    "complex": lambda k, t: (k.T, (t @ [1, 1j]).T),
    "by readout": lambda k, t: (k.swapaxes(0, 1), t),
    "transposed": lambda k, t: (k.T, t),
    "flat": lambda k, t: (k.reshape(4, -1), t.reshape(-1, 2)),
    "flat columns": lambda k, t: (k.reshape(4, -1).T, t.reshape(-1, 2).T),
    "flat across shots": lambda k, t: (
        k.T.reshape(-1, 4),
        t.swapaxes(0, 1).reshape(-1, 2),
    ),
    "flat k-space": lambda k, t: (k.reshape(4, -1), t.T),
    "flat trajectory": lambda k, t: (k.T, t.reshape(-1, 2)),
    "real parts": lambda k, t: (np.stack([k.real, k.imag], -1), t),
    "per coil": lambda k, t: (k, np.stack([t] * 4)),
}


@pytest.mark.parametrize("shots", [3, 10])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(spokes, measure, read, layout, shots):
    points = spokes(shots)
    scan, kspace, found = read(
        *LAYOUTS[layout](measure(points), points), shape=(32, 32)
    )
    assert_array_equal(kspace[0, 0], measure(points))
    assert_array_equal(found[0, 0], points)
    assert f"{shots} shots of 64 samples for 32x32" in str(scan)


def test_as_many_shots_as_samples_must_come_in_one_order(spokes, measure, read):
    points = spokes(64)
    kspace = measure(points)
    assert_array_equal(read(kspace.T, points.T)[1][0, 0], kspace)
    with pytest.raises(ValueError, match="in another order"):
        read(kspace.T, points)


def test_a_single_shot_may_be_longer_than_any_cartesian_axis(measure, read):
    turn = np.linspace(0, 1, 17000)[:, None]
    points = 16 * turn * np.c_[np.cos(100 * turn), np.sin(100 * turn)]
    for options in ({}, {"axes": "cx"}):
        scan, *_ = read(measure(points), points, **options)
        assert scan.shape == (1, 1, 4, 1, 17000) and scan.image_size == (32, 32)


@pytest.mark.parametrize(
    ("units", "factor"), [("fov", 1), ("pixel", 1 / 32), ("radians", np.pi / 16)]
)
def test_units(spokes, measure, read, units, factor):
    points = spokes()
    kspace = measure(points)
    assert_allclose(
        read(kspace, points * factor, shape=(32, 32))[2][0, 0], points, atol=1e-5
    )
    # Half-way to the edge, as for an interpolated image, only the user knows.
    with pytest.raises(ValueError, match="trajectory_units="):
        read(kspace, points * factor / 2, shape=(32, 32))
    found = read(kspace, points * factor / 2, shape=(32, 32), trajectory_units=units)
    assert_allclose(found[2][0, 0], points / 2, atol=1e-5)


def test_other_units_are_scaled_to_the_edge(spokes, measure, read):
    options = {"shape": (32, 32), "trajectory_units": "edge"}
    found = read(measure(spokes()), spokes() / 0.22, **options)[2]
    assert_allclose(found[0, 0], spokes(), atol=1e-5)


def test_normalised_units_follow_each_side(spokes, measure, read):
    found = read(measure(spokes()), spokes() / 32, shape=(32, 48))[2]
    assert_allclose(found[0, 0], spokes() * [1, 1.5], atol=1e-5)


def test_cycles_per_metre_are_not_taken_for_cycles_per_field_of_view(
    spokes, measure, read
):
    kspace, points = measure(spokes()), spokes() / 0.25
    with pytest.raises(ValueError, match=r"too far apart.*cycles per metre"):
        read(kspace, points)
    assert read(kspace, points, trajectory_units="fov")[0].image_size == (128, 128)


@pytest.mark.parametrize("shape", [(64, 56), (58, 64), (64, 64), (64, 40)])
def test_sigpys_spokes_and_coils_need_no_options(read, shape):
    points = sigpy.mri.radial((21, 128, 2), shape)
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    images = sigpy.mri.birdcage_maps((4, *shape)) * (np.hypot(rows, columns) < 0.8)
    assert read(sigpy.nufft(images, points), points)[0].image_size == shape


def test_a_trajectory_in_the_same_file(spokes, measure, read_traced):
    points = spokes()
    kspace = measure(points)
    np.savez("a.npz", kspace=kspace, trajectory=points / 32, shape=[32, 32])
    savemat(
        "a.mat", {"raw": kspace.T, "k": (points @ [1, 1j]).T, "w": abs(kspace[0]).T}
    )
    with h5py.File("a.h5", "w") as file:
        file.update({"data": kspace, "coord": points})
    for path, options in [
        ("a.npz", {}),
        ("a.h5", {}),
        ("a.mat", {"trajectory": "a.mat:k"}),
        ("a.mat", {"trajectory": "a.mat"}),
        ("a.h5:data", {"trajectory": points}),
    ]:
        scan, found, along = read_traced(path, **options)
        assert scan.image_size == (32, 32)
        assert_array_equal(found[0, 0], kspace)
        assert_allclose(along[0, 0], points, atol=1e-5)


def test_a_stored_grid_leaves_a_scan_cartesian(make_kspace, read_scan):
    np.savez("a.npz", kspace=make_kspace(), traj=np.mgrid[-16:16, -12:12])
    assert_array_equal(read_scan("a.npz")[0, 0], make_kspace())


def test_frames_and_slices(spokes, measure, read):
    points = np.stack([spokes(10, 10 * t) for t in range(3)])
    kspace = measure(points).swapaxes(0, 1)
    _, found, along = read(kspace, points)
    assert_array_equal(found[0], kspace)
    assert_array_equal(along[0], points)
    assert_array_equal(
        read(kspace.reshape(3, 4, -1), points.reshape(3, -1, 2))[1], found
    )
    assert read(kspace[[0, 0, 0]], points[0])[0].shape == (3, 1, 4, 10, 64)
    assert read(kspace, points, axes="acxy")[0].shape == (1, 1, 4, 30, 64)
    assert read(kspace[[0, 0]], points[0], axes="acyx")[0].shape == (1, 1, 4, 10, 64)
    kspace[-1] *= np.array([1, -1, 1j, 0.1])[:, None, None]
    with pytest.raises(ValueError, match=r'slices where frames.*axes="scxy"'):
        read(kspace, points)
    assert_array_equal(read(kspace, points, axes="scxy")[2][:, 0], points)


def test_bart_keeps_echoes_and_frames_of_one_length_apart(
    spokes, measure, read_traced, tmp_path
):
    points = np.stack([spokes(), spokes(10, 10)])
    kspace = np.stack([measure(points), 0.5 * measure(points)])
    cfl.write(tmp_path / "k.cfl", kspace, (5, 3, 10, 2, 1))
    cfl.write(tmp_path / "t.cfl", with_height(points, 0), (10, 2, 1, 0))
    scan, found, along = read_traced("k", trajectory="t")
    assert scan.echoes == 2
    assert_array_equal(found[0], kspace.swapaxes(1, 2).reshape(4, 4, 10, 64))
    assert_array_equal(along[0], points[[0, 1, 0, 1]])


@pytest.mark.parametrize("form", ["axis", "coordinate", "shots", "flat", "sigpy"])
def test_a_stack_is_cut_into_slices(spokes, measure, read, form):
    points = spokes()
    slices = SLAB[:, None, None, None] * measure(points)
    kspace = to_kspace(slices, [0]).swapaxes(0, 1)
    solid = with_height(points, np.arange(-4, 4)[:, None, None])
    scan, found, along = {
        "axis": lambda: read(kspace, points, axes="czxy"),
        "coordinate": lambda: read(kspace[:, ::-1], solid[::-1]),
        "sigpy": lambda: read(kspace, solid[..., [2, 0, 1]]),
        "shots": lambda: read(
            kspace.swapaxes(1, 2).reshape(4, 80, 64),
            solid.swapaxes(0, 1).reshape(80, 64, 3),
        ),
        "flat": lambda: read(kspace.reshape(4, -1), solid.reshape(-1, 3)),
    }[form]()
    assert scan.volume
    assert_allclose(found[:, 0], slices, atol=1e-4)
    assert_array_equal(along[3, 0], points)


def test_faint_outer_partitions_do_not_pass_for_a_wrong_trajectory(
    spokes, measure, read
):
    points, heights = spokes(), np.arange(-16, 16)[:, None, None]
    kspace = measure(points)[:, None] * np.exp(-0.5 * abs(heights))
    solid = with_height(points, heights)
    scan, *_ = read(kspace.reshape(4, -1, 64), solid.reshape(-1, 64, 3))
    assert scan.shape == (32, 1, 4, 10, 64)


def test_refusals(spokes, measure, read):
    points = spokes()
    kspace = measure(points)
    stack = to_kspace(SLAB[:, None, None, None] * kspace, [0])
    heights = np.arange(-4, 4)[:, None, None]
    arms = spokes(40)[:, 32:]
    turned = np.stack([spokes(10, z) for z in range(8)])
    epi = np.stack(np.meshgrid(np.arange(-16, 16, 0.5), np.arange(-16, 16)), -1)
    epi[1::2] = epi[1::2, ::-1]
    for data, trajectory, options, message in [
        (kspace, points[:9], {}, "9x64x2 does not fit"),
        (kspace, np.where(points > 15, np.nan, points), {}, "NaN"),
        (kspace, points / 32, {}, "give that with shape"),
        (kspace, points / 16, {"shape": (32, 32)}, "trajectory_units"),
        (kspace, points, {"shape": (32,)}, "rows and columns"),
        (kspace, points, {"shape": (10**6, 10**6), "trajectory_units": "fov"}, "limit"),
        (kspace, points, {"trajectory_units": "mm"}, "unknown"),
        (kspace, points, {"domain": "image"}, "omit domain"),
        (measure(arms).T.reshape(-1, 4), arms, {}, "another order"),
        (kspace, 0 * points, {}, "only zeros"),
        (kspace, points * [1, 0], {}, "one axis"),
        (abs(kspace), points, {}, "is real"),
        (np.fft.fftshift(kspace, -1), points, {}, "another scan's"),
        (kspace[:, :4], points[:4], {}, "several ways.*axes"),
        (kspace[[0] * 5], points, {}, 'where coils usually are.*axes="txy"'),
        (measure(epi), epi, {}, "EPI"),
        (kspace, with_height(points, points[..., 0] * points[..., 1] / 9), {}, "3-D"),
        (stack, points, {}, 'partitions.*axes="zcxy"'),
        (stack[:, 0], points, {}, 'axes="zxy"'),
        (stack, with_height(turned, heights), {"axes": "zcxy"}, "differ in their traj"),
        (
            stack[1:],
            with_height(points, np.delete(heights, 1, 0)),
            {},
            "skips partitions",
        ),
        (stack, with_height(points, 2 * heights), {}, "2 cycles apart"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(data, trajectory, **options)


def test_the_option_is_named_where_it_is_missing(
    spokes, measure, make_kspace, read_scan, tmp_path
):
    np.save("k.npy", measure(spokes(40)))
    cfl.write(tmp_path / "k.cfl", measure(spokes(40)), (3, 2, 1))
    np.save("cartesian.npy", make_kspace())
    for path, options in [
        ("k.npy", {}),
        ("k.cfl", {}),
        ("cartesian.npy", {"shape": (32, 32)}),
    ]:
        with pytest.raises(ValueError, match="trajectory"):
            read_scan(path, **options)


def test_masks_lie_on_the_shots_and_maps_on_the_image(spokes, measure, tmp_path):
    np.savez("a.npz", kspace=measure(spokes()), trajectory=spokes())
    mask = np.arange(640).reshape(10, 64) % 3 > 0
    maps = np.arange(4 * 32 * 32).reshape(4, 32, 32) * 1j
    cfl.write(tmp_path / "mask.cfl", mask, (2, 1))
    cfl.write(tmp_path / "maps.cfl", maps, (3, 0, 1))
    with open_scan("a.npz") as scan, open_maps("maps.cfl", scan) as read_maps:
        assert_array_equal(read_mask("mask.cfl", scan)[0, 0], mask)
        assert_array_equal(read_maps(0)[0, 0], maps)
    with pytest.raises(ValueError, match="non-Cartesian"):
        read_images("a.npz", variable="kspace")
