"""Files that hold bare arrays: NumPy, MATLAB, BART, plain HDF5 and fastMRI."""

import tempfile
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from deepinv_dgec.io import cfl, open_scan
from deepinv_dgec.io.fourier import to_image, to_kspace
from deepinv_dgec.wording import command_line, option


@pytest.fixture
def npy(tmp_path):
    def save(array):
        np.save(tmp_path / "k.npy", array)
        return tmp_path / "k.npy"

    return save


def save_v73(path, array):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["scan/raw"] = np.rec.fromarrays(
            [array.real.T, array.imag.T], names="real,imag"
        )
        file["scan/raw"].attrs["MATLAB_class"] = np.bytes_("single")
        file["#refs#/a"] = np.ones((20, 20), complex)


def save_hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["group/data"] = array


SAVERS = {
    "k.npy": lambda path, k: np.save(path, k.astype(">c16")),
    "k.npz": lambda path, k: np.savez_compressed(
        path, a=k, mask=k[0].real > 0, te=[1.0]
    ),
    "v5.mat": lambda path, k: savemat(
        path, {"s": {"DATA": k.transpose(1, 2, 0), "n": "x"}}
    ),
    "v73.mat": lambda path, k: save_v73(path, k.transpose(1, 2, 0)[:, :, None]),
    "k.cfl": lambda path, k: cfl.write(path, k, (3, 1, 2)),
    "k.h5": save_hdf5,
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_format_gives_the_same_kspace(tmp_path, make_kspace, name, read_scan):
    SAVERS[name](tmp_path / name, make_kspace())
    assert_array_equal(read_scan(tmp_path / name)[0, 0], make_kspace())


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_truncated_file_is_refused(tmp_path, make_kspace, name, share, read_scan):
    SAVERS[name](path := tmp_path / name, make_kspace())
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        read_scan(path)


def test_headers_that_claim_terabytes_are_refused_without_memory(tmp_path, read_scan):
    shape = (8000, 64, 4000, 4000)
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<c8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as file:
        file.write(tmp_path / "a.npy", "a.npy")
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.create_dataset("kspace", shape, np.complex64, chunks=(1, 1, 64, 64))
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset(
            "kspace", (1, *shape[1:]), np.complex64, chunks=(1, 1, 64, 64)
        )
    (tmp_path / "e.hdr").write_text("# Dimensions\n4000 4000 8000 64\n")
    (tmp_path / "e.cfl").write_bytes(bytes(64))
    tracemalloc.start()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=r"limit|truncated"):
            read_scan(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


@pytest.mark.parametrize("name", ["k.npy", "k.npz", "k.cfl", "k.h5"])
def test_slices_are_read_one_at_a_time(tmp_path, make_kspace, name):
    kspace = np.stack([make_kspace(4, 64, 64) * (i + 1) for i in range(60)])
    if name == "k.cfl":
        cfl.write(tmp_path / name, kspace, (13, 3, 0, 1))
    else:
        SAVERS[name](tmp_path / name, kspace)
    tracemalloc.start()
    with open_scan(
        tmp_path / name, variable=("a" if name == "k.npz" else None)
    ) as scan:
        assert all(np.array_equal(scan.read(i)[0], k) for i, k in enumerate(kspace))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < kspace.nbytes / 3


def test_pickles_are_never_loaded(npy, read_scan):
    with pytest.raises(ValueError, match="Python objects"):
        read_scan(npy(np.array([{"k": 1}])))


@pytest.mark.parametrize(
    "shape", [(4, 32, 24), (128, 64, 48), (24, 24, 24), (2, 33, 31)]
)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_coils_are_found_on_any_axis(npy, make_kspace, shape, axis):
    kspace = make_kspace(*shape)
    with open_scan(npy(np.moveaxis(kspace, 0, axis))) as scan:
        assert_array_equal(scan.read(0)[0], kspace)
        assert option("axes", ["cxy", "xcy", "xyc"][axis]) in str(scan)


@pytest.mark.parametrize("axis", [0, -1])
def test_real_and_imaginary_parts_are_joined(npy, make_kspace, axis, read_scan):
    kspace = np.round(1000 * make_kspace())
    parts = np.stack([kspace.real, kspace.imag], axis).astype(np.int16)
    assert_array_equal(read_scan(npy(parts))[0, 0], kspace)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e20])
@pytest.mark.parametrize("size", [(32, 24), (33, 27)])
@pytest.mark.parametrize(
    ("change", "note"),
    [
        (to_image, "coil images"),
        (lambda k: np.fft.ifftshift(k, (1, 2)), "corner"),
        (lambda k: np.fft.fft2(to_image(k), norm="ortho"), "corner"),
    ],
)
def test_images_and_dc_in_the_corner(npy, make_kspace, change, note, size, scale):
    kspace = make_kspace(4, *size)
    kspace[..., 1:8:2] = 0
    with open_scan(npy(change(kspace) * scale)) as scan:
        found = scan.read(0)[0] / scale
    assert_allclose(found, kspace, atol=1e-5)
    assert not found[..., 1:8:2].any()
    assert note in str(scan)


def test_a_point_source_is_kspace(npy, read_scan):
    image = np.zeros((65, 63))
    image[32, 31] = 1
    assert_allclose(
        to_image(read_scan(npy(to_kspace(image))))[0, 0, 0], image, atol=1e-6
    )


def test_unclear_arrays_are_refused_with_the_option_that_settles_them(
    npy, make_kspace, read_scan
):
    k = make_kspace()
    halves = np.stack([k[0] * (np.arange(24) < 14), k[0] * (np.arange(24) > 10)], -1)
    spokes = np.repeat(k[:, :, 12:13], 24, axis=2)
    noise = np.random.default_rng(0).normal(size=(4, 32, 48)).view(complex)
    for array, message in [
        (np.stack([k.T, k.T], -1), 'axes="xycs" or .*axes="xysc"'),
        (halves, 'cannot be coils.*axes="xyt"'),
        (spokes, "radial"),
        (noise, 'domain="image"'),
        (np.fft.fftshift(k, 1), "neither in the centre nor in the corner"),
        (np.abs(k), "is real"),
        (0 * k, "zeros"),
        (k * np.where(np.arange(24) == 3, np.nan, 1), "NaN"),
        (k.astype(complex) * 1e42, "scale large ones down"),
        (k[0, 0], "two axes"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_scan(npy(array))
    assert_allclose(read_scan(npy(halves), axes="xya")[0, 0, 0], k[0])
    assert_allclose(
        read_scan(npy(halves * [1, -1]), axes="xya")[0, 0, 0], k[0], atol=1e-5
    )
    assert read_scan(npy(halves), axes="xyt").shape == (1, 2, 1, 32, 24)
    assert read_scan(npy(noise), domain="kspace").shape == (1, 1, 4, 32, 24)
    for axes in ("xy", "cxq", "xxy", "rxy"):
        with pytest.raises(ValueError, match=f'axes="{axes}"'):
            read_scan(npy(k), axes=axes)


def test_several_variables_are_listed(tmp_path, make_kspace, read_scan):
    savemat(
        path := tmp_path / "k.mat", {"one": make_kspace(), "two": 2 * make_kspace()}
    )
    with pytest.raises(
        ValueError, match=r'one \(4x32x24\), two \(4x32x24\).*variable="two"'
    ):
        read_scan(path)
    assert_array_equal(read_scan(path, variable="TWO")[0, 0], 2 * make_kspace())
    with pytest.raises(ValueError, match="has no 'three'"):
        read_scan(path, variable="three")


def test_volumes_are_cut_along_the_readout(tmp_path, npy, make_kspace, read_scan):
    planes = np.hanning(11)[1:-1, None, None, None] * make_kspace()
    volume = to_kspace(planes, [0])
    cfl.write(tmp_path / "k.cfl", volume, (0, 3, 1, 2))
    assert_allclose(read_scan(tmp_path / "k")[:, 0], planes, atol=1e-5)
    with pytest.raises(ValueError, match=r'3-D.*axes="xcyz"'):
        read_scan(npy(volume))
    assert_allclose(read_scan(npy(volume), axes="xcyz")[:, 0], planes, atol=1e-5)
    volume[1::2] = 0
    with pytest.raises(ValueError, match='pass axes="ycxz"'):  # x is no longer offered.
        read_scan(
            npy(to_kspace(planes, [0]) * (np.arange(9) % 2 == 0)[:, None, None, None])
        )
    with pytest.raises(ValueError, match="undersampled along its readout"):
        read_scan(npy(volume), axes="xcyz")


@pytest.mark.parametrize("undersampled", [False, True])
def test_a_thin_slab_is_offered_as_a_volume(npy, make_kspace, undersampled, read_scan):
    volume = to_kspace(
        unlike_slices(make_kspace, 4) * (-1j) ** np.arange(4)[:, None, None], [0]
    )
    if undersampled:
        volume *= (np.arange(4)[:, None, None] + np.arange(48)) % 2 == 0
    with pytest.raises(ValueError, match='axes="yxz"'):
        read_scan(npy(volume))
    expected = to_image(volume, [1]).swapaxes(0, 1)
    assert_allclose(read_scan(npy(volume), axes="yxz")[:, 0, 0], expected, atol=1e-4)


def test_bart_dimensions(tmp_path, make_kspace, read_scan):
    kspace = np.arange(1, 7).reshape(3, 2, 1, 1, 1) * make_kspace()
    (tmp_path / "k.cfl").write_bytes(
        kspace.transpose(0, 1, 2, 4, 3).astype(np.complex64).tobytes()
    )
    header = (
        "\ufeff# Dimensions \r\n32 24 1 4 1 2 1 1 1 1 1 1 1 3 \r\n# Command\r\nx\r\n"
    )
    (tmp_path / "k.hdr").write_bytes(header.encode())
    assert_allclose(read_scan(tmp_path / "k.hdr"), kspace, rtol=1e-6)


@pytest.mark.parametrize("single_coil", [False, True])
def test_fastmri_loses_its_padding_but_not_what_its_mask_omits(
    tmp_path, make_kspace, ismrmrd_header, single_coil, read_scan
):
    kspace = np.stack([make_kspace(1 if single_coil else 4)] * 3)
    mask = np.arange(24) != 5
    with h5py.File(tmp_path / "k.h5", "w") as file:
        file["kspace"] = kspace[:, 0] if single_coil else kspace
        file["mask"] = mask
        file["ismrmrd_header"] = ismrmrd_header(
            (32, 24, 1), (16, 28, 1), centre=10, last=19
        )
    measured = abs(np.arange(24) - 11.5) < 10
    assert_array_equal(read_scan(tmp_path / "k.h5")[:, 0], kspace * measured)
    with open_scan(tmp_path / "k.h5") as scan:
        assert scan.image_size == (16, 24)
        assert_allclose(scan.geometry.voxel, [2, 2, 3])


def test_single_coil_slices_are_not_taken_for_coils(npy, make_kspace, read_scan):
    slices = make_kspace(3)[:, None]
    for array in slices, np.concatenate([slices.real, slices.imag], 1):
        assert_array_equal(read_scan(npy(array))[:, 0], slices)


@pytest.mark.parametrize("coils", [4, 8])
def test_bart_coils_on_dimension_2_are_not_taken_for_3d(
    tmp_path, make_kspace, coils, read_scan
):
    cfl.write(path := tmp_path / "k.cfl", make_kspace(coils), (2, 0, 1))
    offered = "--axes xyc or --axes xys" + " or --axes xyz" * (coils == 8)
    with command_line(), pytest.raises(ValueError, match=rf"pass {offered} \("):
        read_scan(path)
    assert_array_equal(read_scan(path, axes="xyc")[0, 0], make_kspace(coils))


@pytest.mark.parametrize(("place", "gain"), [((20, 48), 20), ((70, 25), 40)])
def test_a_bright_marker_does_not_swap_the_domains(
    npy, make_kspace, place, gain, read_scan
):
    images = to_image(make_kspace(4, 96, 96))
    images[:, place[0] : place[0] + 5, place[1] : place[1] + 5] *= gain
    for array in images, to_kspace(images):
        assert_allclose(read_scan(npy(array))[0, 0], to_kspace(images), atol=1e-4)


def test_a_marker_in_the_centre_is_refused_rather_than_guessed(
    npy, make_kspace, read_scan
):
    images = to_image(make_kspace(4, 96, 96))
    images[:, 47:49, 47:49] *= 100
    with pytest.raises(ValueError, match='domain="kspace" or domain="image"'):
        read_scan(npy(to_kspace(images)))


@pytest.mark.parametrize("size", [(64, 48), (63, 47)])
def test_alternating_signs(npy, make_kspace, size, read_scan):
    kspace = make_kspace(4, *size)
    unshifted = np.fft.fftshift(np.fft.fft2(to_image(kspace), norm="ortho"), (1, 2))
    for domain in None, "alternating":
        assert_allclose(
            read_scan(npy(unshifted), domain=domain)[0, 0], kspace, atol=1e-4
        )
    with pytest.raises(ValueError, match="split across an edge"):
        read_scan(npy(kspace * (-1) ** np.arange(size[1])))


def unlike_slices(make_kspace, count):
    image = to_image(make_kspace(1, 64, 48)[0])
    return to_kspace(
        np.stack([np.roll(image, (2 * i, -i), (0, 1)) * 1j**i for i in range(count)])
    )


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("undersampled", [False, True])
def test_unlike_slices_are_told_from_coils(
    npy, make_kspace, count, undersampled, read_scan
):
    lines = np.arange(48)
    mask = (lines % 3 == 0) | (abs(lines - 23.5) < 8) | (not undersampled)
    slices = unlike_slices(make_kspace, count) * mask
    for array, axes in (slices, "sxy"), (np.moveaxis(slices, 0, -1), "xys"):
        with pytest.raises(ValueError, match=f'axes="{axes}"'):
            read_scan(npy(array))
        assert_array_equal(read_scan(npy(array), axes=axes)[:, 0, 0], slices)
    for noise in 1e-3, 0.2:
        coils = make_kspace(count, 64, 48, noise) * mask
        assert_array_equal(read_scan(npy(coils))[0, 0], coils)


@pytest.mark.parametrize("gain", [1, 20, 40])
@pytest.mark.parametrize("axis", [1, 2])
def test_a_transform_along_one_axis_is_refused(npy, make_kspace, axis, gain, read_scan):
    images = to_image(make_kspace(4, 96, 96))
    images[:, 23:25, 47:49] *= gain
    with pytest.raises(ValueError, match="transformed along one axis"):
        read_scan(npy(to_kspace(images, [axis])))


@pytest.mark.parametrize("name", ["k.npy", "k.npz"])
def test_a_failed_temporary_copy_names_its_remedy(
    tmp_path, make_kspace, name, read_scan
):
    resource = pytest.importorskip("resource")
    planes = np.hanning(11)[1:-1, None, None, None] * make_kspace()
    SAVERS[name](tmp_path / name, to_kspace(planes, [0]))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"temporary copy.*File too large.*TMPDIR"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            read_scan(tmp_path / name, axes="xcyz")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_what_may_be_slices_is_not_taken_for_coils(
    tmp_path, npy, make_kspace, read_scan
):
    frames = make_kspace(1) * np.linspace(1, 0.5, 6)[:, None, None]
    corner = np.fft.ifftshift(unlike_slices(make_kspace, 6), (1, 2))
    for array, axes in (
        (frames, "sxy"),
        (np.stack([corner.real, corner.imag], -1), "sxyr"),
        (np.stack([frames * 1j**coil for coil in range(4)]), "csxy"),
    ):
        with pytest.raises(ValueError, match=f'axes="{axes}"'):
            read_scan(npy(array))
        assert len(read_scan(npy(array), axes=axes)) == 6
    with h5py.File(tmp_path / "k.h5", "w") as file:
        file["kspace"] = make_kspace()
    with pytest.raises(ValueError, match='axes="cxy" or axes="sxy"'):
        read_scan(tmp_path / "k.h5")


def test_only_planes_that_can_be_read_are_offered(npy, make_kspace, read_scan):
    slices = np.hanning(32)[1:-1, None, None] * make_kspace(1)
    with pytest.raises(
        ValueError, match=r'pass axes="cxy" or axes="sxy" or axes="txy" \('
    ):
        read_scan(npy(np.fft.ifftshift(slices, (1, 2))))


def test_extensions_in_any_case(tmp_path, make_kspace, read_scan):
    cfl.write(tmp_path / "k.cfl", make_kspace(), (3, 0, 1))
    (tmp_path / "k.cfl").rename(tmp_path / "k.CFL")
    (tmp_path / "k.hdr").rename(tmp_path / "k.Hdr")
    for name in "k.CFL", "k.Hdr", "k":
        assert_array_equal(read_scan(tmp_path / name)[0, 0], make_kspace())


def test_temporary_copies_have_no_name(tmp_path, make_kspace, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    planes = np.hanning(11)[1:-1, None, None, None] * make_kspace()
    np.savez_compressed(tmp_path / "k.npz", k=np.asfortranarray(to_kspace(planes, [0])))
    with open_scan(tmp_path / "k.npz", axes="xcyz") as scan:
        assert_allclose(scan.read(3)[0], planes[3], atol=1e-5)
        assert [path.name for path in tmp_path.iterdir()] == ["k.npz"]


def test_echoes_come_before_time_frames(tmp_path, make_kspace):
    kspace = np.arange(1, 7).reshape(3, 2, 1, 1, 1) * make_kspace()
    np.save(tmp_path / "k.npy", kspace)
    with open_scan(tmp_path / "k.npy", axes="tecxy") as scan:
        assert scan.echoes == 2 and scan.frames[3] == {"echo": 1, "repetition": 0}
        assert_allclose(scan.read(0), np.concatenate(kspace.swapaxes(0, 1)), atol=1e-3)
