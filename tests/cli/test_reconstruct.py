"""``dgec reconstruct`` on one file."""

import json
import subprocess
import sys

import h5py
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from deepinv_dgec.cli import main
from deepinv_dgec.io import cfl
from deepinv_dgec.io.fourier import crop, to_image, to_kspace

MASK = (np.arange(32) % 2 == 0) | (abs(np.arange(32) - 16) < 7)

pytestmark = pytest.mark.usefixtures("kspace")


def dgec(*args):
    return main(["reconstruct", *map(str, args)])


def rss(kspace):
    return np.linalg.norm(to_image(kspace), axis=-3)


def error(image, reference):
    return np.linalg.norm(np.abs(image) - reference) / np.linalg.norm(reference)


def lines(kspace, mask, **fields):
    return [(kspace[..., i], {"line": i, **fields}) for i in np.flatnonzero(mask)]


def test_no_option_is_needed(kspace, capsys):
    np.save("k.npy", np.moveaxis(kspace * MASK, 0, -1))
    assert dgec("k.npy", "x.npy") == 0
    image = np.load("x.npy")
    assert image.dtype == np.complex64
    assert error(image, rss(kspace)) < error(rss(kspace * MASK), rss(kspace)) / 3
    line = "k.npy: NumPy, 1 slice, 4 coils, 32x32; took 32x32x4 as --axes xyc\n"
    assert capsys.readouterr() == ("", line)


def test_echoes_keep_their_phase_difference(make_kspace, ismrmrd_header, write_ismrmrd):
    kspace = make_kspace(4, 64, 32)
    readouts = lines(kspace, MASK) + lines(
        0.5 * np.exp(0.7j) * kspace, MASK, contrast=1
    )
    assert (
        dgec(write_ismrmrd(ismrmrd_header((64, 32, 1), (32, 32, 1)), readouts), "x.npy")
        == 0
    )
    first, second = np.load("x.npy")[0]
    assert np.angle(np.vdot(first, second)) == pytest.approx(0.7, abs=0.01)
    assert error(2 * second, crop(rss(kspace), (32, 32))) < 0.03


def test_maps_come_from_a_separate_calibration_scan(
    kspace, ismrmrd_header, write_ismrmrd
):
    readouts = lines(kspace, np.arange(32) % 2 == 0)
    readouts += lines(5j * kspace, abs(np.arange(32) - 16) < 9, flag=20)
    path = write_ismrmrd(ismrmrd_header((32, 32, 1), calibration="separate"), readouts)
    assert dgec(path, "x.npy") == 0
    assert error(np.load("x.npy"), rss(kspace)) < 0.05


def test_slices_geometry_report_and_error_map(
    kspace, tmp_path, ismrmrd_header, write_ismrmrd
):
    readouts = []
    for s in range(3):
        readouts += lines((s + 1) * kspace, MASK, slice=s, position=(0, 0, 4 * s))
    path = write_ismrmrd(ismrmrd_header((32, 32, 1)), readouts).rename("Roe.h5")
    options = (
        "--slices ::2 --report r.json --error-map e.npy --sigma 0.002 --strength 0.9"
    )
    assert dgec(path, "out/x.nii.gz", *options.split()) == 0
    nifti = nibabel.load("out/x.nii.gz")
    assert error(nifti.get_fdata(), rss(kspace)[..., None] * [1, 3]) < 0.03
    assert_allclose(nifti.header.get_zooms(), [2, 2, 8])
    assert np.load("e.npy").shape == (2, 32, 32)
    report = json.loads(text := (tmp_path / "r.json").read_text())
    assert [image["slice"] for image in report["images"]] == [0, 2]
    assert report["images"][0]["sigma"] == pytest.approx(0.002)
    assert report["images"][0]["iterations"] > 0 and report["strength"] == 0.9
    assert "Roe" not in text + str(nifti.header)


def test_fastmri_in_and_out(make_kspace, ismrmrd_header):
    kspace = make_kspace(4, 64, 32)
    with h5py.File("k.h5", "w") as file:
        file["kspace"], file["mask"] = [kspace * MASK, 0 * kspace], MASK
        file["ismrmrd_header"] = ismrmrd_header((64, 32, 1), (32, 28, 1))
    assert dgec("k.h5", "x.h5") == 0
    with h5py.File("x.h5") as file:
        image, empty = file["reconstruction"]
    assert error(image, crop(rss(kspace), (32, 28))) < 0.03
    assert not empty.any()


@pytest.mark.parametrize("suffix", ["cfl", "npy"])
def test_given_mask_and_maps(kspace, tmp_path, suffix):
    maps = 2 * to_image(kspace) / rss(kspace)
    cfl.write(tmp_path / "k.cfl", np.where(MASK, kspace, 0.01), (3, 1, 2))
    cfl.write(tmp_path / "mask.cfl", MASK, [2])
    cfl.write(tmp_path / "maps.cfl", maps, (3, 1, 2))
    np.save("mask.npy", MASK)
    np.save("maps.npy", np.moveaxis(maps, 0, -1))
    assert (
        dgec("k", "x.cfl", "--mask", f"mask.{suffix}", "--maps", f"maps.{suffix}") == 0
    )
    assert list(np.loadtxt("x.hdr")[:4]) == [1, 32, 32, 1]
    image = np.fromfile("x.cfl", np.complex64).reshape(32, 32, order="F")
    assert error(image, rss(kspace) / 2) < 0.03


def test_a_volume_with_empty_slices(kspace, tmp_path):
    profile = np.array([0, 1, 2, 1])[:, None, None]
    volume = to_kspace(profile[..., None] * kspace, [0])
    noise = np.random.default_rng(1).normal(0, 1e-3, (4, 4, 32, 64)).view(complex)
    cfl.write(tmp_path / "k.cfl", (volume + noise) * MASK, (0, 3, 1, 2))
    assert dgec("k.cfl", "x.cfl") == 0
    image = np.fromfile("x.cfl", np.complex64).reshape(4, 32, 32, order="F")
    assert error(image, profile * rss(kspace)) < 0.03


def test_undersample_prints_the_scores(tmp_path, capsys):
    assert dgec("k.npy", "x.png", "--undersample", 2, "--report", "r.json") == 0
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["scores"]["psnr"] > report["zero_filled_scores"]["psnr"] + 3
    assert f"PSNR {report['scores']['psnr']:.2f} dB" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("missing.npy x.npy", "does not exist"),
        ("k.npy", "Missing argument"),
        ("k.npy x.jpg", "cannot tell the format"),
        ("k.npy ./k.npy", "is an input"),
        ("k.npy link.npy", "is an input"),
        ("k.npy y.npy --report k.npy", "is an input"),
        ("k.npy x.npy --mask x.npy", "is an input"),
        ("k.npy x.npy --error-map x.npy", "is taken"),
        ("k.npy x.npy/y.npy", "not a folder"),
        ("x.npy y.npy", "two axes"),
        ("k.npy y.npy --slices 1", "slices 0 to 0"),
        ("k.npy y.npy --slices a", "slices 0 to 0"),
        ("k.npy x.npy --strength 0", "must be positive"),
        ("k.npy x.npy --sigma -1", "--sigma"),
        ("k.npy y.npy --device gpu", "--device gpu"),
        ("k.npy y.npy --mask x.npy", "--mask of shape"),
        ("k.npy y.npy --maps x.npy", "--maps of shape"),
        ("k.npy y.npy --weights x.npy", "x.npy"),
    ],
)
def test_an_error_is_one_line_and_touches_nothing(tmp_path, capsys, args, message):
    np.save("x.npy", np.ones(5))
    (tmp_path / "link.npy").hardlink_to("k.npy")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert dgec(*args.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_domain_option_has_the_last_word(kspace):
    np.save("k.npy", half := kspace[0, :, 15:])
    assert dgec("k.npy", "x.npy") == 1
    assert dgec("k.npy", "x.npy", "--domain", "kspace", "--refill") == 0
    assert error(np.load("x.npy"), rss(half[None])) < 1e-4


def test_the_report_does_not_name_the_variable(kspace, tmp_path, capsys):
    savemat("k.mat", {"Roe": kspace})
    assert dgec("k.mat", "x.npy", "--report", "r.json") == 0
    assert "MATLAB 'Roe'" in capsys.readouterr().err
    assert "Roe" not in (tmp_path / "r.json").read_text()


def test_training_refuses_an_unknown_device(capsys):
    assert main(["train", ".", "w.safetensors", "--device", "gpu"]) == 1
    assert "--device gpu" in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "deepinv_dgec",
        "reconstruct",
        "--help",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--undersample" in done.stdout
    assert "numpy" not in done.stderr and "torch" not in done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("epi.dat", "EPI"), ("meas_MID00382_FID42164_clean_fl2_m400.mat", "--axes xyt")],
)
def test_real_files_that_are_refused(real_data, capsys, name, message):
    assert dgec(real_data / "files" / name, "x.npy") == 1
    assert message in capsys.readouterr().err


def test_a_real_siemens_file(real_data):
    assert dgec(real_data / "files/gre.dat", "x.npy", "--refill") == 0
    reference = rss(np.load(real_data / "kspace/phantom_twix_2ch.npz")["kspace"]).T
    assert error(np.load("x.npy"), crop(reference, (160, 160))) < 0.1


def test_each_frame_has_its_own_mask(kspace, tmp_path):
    np.save("k.npy", [kspace, kspace])
    np.save("mask.npy", np.broadcast_to([[MASK], [MASK | True]], (2, 32, 32)))
    options = "--axes", "tcxy", "--mask", "mask.npy", "--report", "r.json"
    assert dgec("k.npy", "x.npy", *options) == 0
    images = json.loads((tmp_path / "r.json").read_text())["images"]
    found = [image["acceleration"] for image in images]
    assert found == pytest.approx([1 / MASK.mean(), 1])
