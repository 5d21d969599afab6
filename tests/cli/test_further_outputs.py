"""Series, DICOM, phase and coil maps from ``dgec reconstruct``."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose

from deepinv_dgec import reconstruct
from deepinv_dgec.cli import main
from deepinv_dgec.io import open_scan, write_images
from deepinv_dgec.io.fourier import to_image, to_kspace
from deepinv_dgec.models.weights import PACKAGED

MASK = (np.arange(32) % 2 == 0) | (abs(np.arange(32) - 16) < 7)


@pytest.fixture(autouse=True)
def kspace(tmp_path, monkeypatch, make_kspace):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    kspace = make_kspace(4, 32, 32)
    np.save("scans/k.npy", np.stack([kspace, 2 * kspace]) * MASK)
    return kspace


def dgec(*args):
    return main(["reconstruct", *map(str, args)])


def lines(kspace, **fields):
    return [(kspace[..., i], {"line": i, **fields}) for i in np.flatnonzero(MASK)]


def difference(image, reference):
    return np.linalg.norm(image - reference) / np.linalg.norm(reference)


def test_echoes_and_time_frames_stay_apart(kspace, ismrmrd_header, write_ismrmrd):
    gains = np.outer([1, 0.5], [1, 1.2, 1.5])
    readouts = [
        r
        for (e, t), gain in np.ndenumerate(gains)
        for r in lines(gain * kspace, contrast=e, repetition=t)
    ]
    path = write_ismrmrd(ismrmrd_header((32, 32, 1)), readouts)
    assert dgec(path, "x.npy", "--report", "r.json") == 0
    norms = np.linalg.norm(np.load("x.npy"), axis=(-2, -1))
    assert_allclose(norms / np.linalg.norm(kspace), [gains], rtol=0.03)
    report = json.loads(Path("r.json").read_text())
    assert (report["shape"]["echoes"], report["shape"]["frames"]) == (2, 3)
    assert [(r["echo"], r["repetition"]) for r in report["images"]] == list(
        np.ndindex(2, 3)
    )
    assert (
        report["weights_sha256"]
        == hashlib.sha256(PACKAGED["default"].read_bytes()).hexdigest()
    )


def test_separate_frames_are_those_of_share_maps():
    assert dgec("scans/k.npy", "apart.npy", "--axes", "tcxy", "--separate-frames") == 0
    assert dgec("scans/k.npy", "joint.npy", "--axes", "tcxy") == 0
    with open_scan("scans/k.npy", axes="tcxy") as scan:
        apart = reconstruct(scan, share_maps=True).image.numpy()
    assert (
        difference(np.load("apart.npy"), apart)
        < difference(np.load("joint.npy"), apart) / 10
    )


@pytest.mark.parametrize("name", ["maps.npy", "maps.cfl", "maps.h5"])
def test_saved_maps_can_be_given_back(make_kspace, ismrmrd_header, write_ismrmrd, name):
    wide = to_kspace(
        np.pad(to_image(make_kspace(4, 32, 32)), [(0, 0), (16, 16), (0, 0)])
    )
    wide += 1e-3 * np.random.default_rng(1).normal(size=(4, 64, 64)).view(complex)
    readouts = [r for z in range(3) for r in lines(np.roll(wide, z, 0), slice=z)]
    path = write_ismrmrd(ismrmrd_header((64, 32, 1), (32, 32, 1)), readouts)
    slices = "--slices", "1:3"
    assert dgec(path, "x.npy", *slices, "--save-maps", name, "--phase", "p.npy") == 0
    assert dgec(path, "y.npy", *slices, "--maps", name) == 0
    assert difference(abs(np.load("y.npy")), abs(np.load("x.npy"))) < 0.02
    assert_allclose(np.load("p.npy"), np.angle(np.load("x.npy")))


def test_dicom_replaces_only_its_own_files(capsys):
    write_images("scanner.dcm", np.ones((1, 1, 4, 4)))
    scanner = pydicom.dcmread("scanner.dcm")
    scanner.update({"Manufacturer": "Other", "PatientName": "Roe^Jane"})
    scanner.save_as("x_0002.dcm")
    like = "--like", "x_0002.dcm"
    for args, message in [
        (("scans/k.npy", "x.dcm"), "x_0002.dcm exists"),
        (("scans/k.npy", "x.dcm", *like, "--overwrite"), "x_0002.dcm is an input"),
        (("scans/k.npy", "x.nii", *like), "is for DICOM"),
        (("scans", "out", "--format", "dcm", *like), "one patient"),
        (("scans/k.npy", "x.nii", "--save-maps", "m.nii"), ".npy, .cfl, .h5"),
    ]:
        assert dgec(*args) == 1 and message in capsys.readouterr().err
    assert (
        dgec("scans/k.npy", "y.dcm", "--phase", "p.dcm", *like, "--report", "r.json")
        == 0
    )
    image, phase = map(pydicom.dcmread, ["y_0002.dcm", "p_0002.dcm"])
    assert image.PatientName == "Roe^Jane" and phase.ImageType[-1] == "P"
    assert image.FrameOfReferenceUID == phase.FrameOfReferenceUID
    said = capsys.readouterr().err
    assert (
        "orientation is unknown" in said
        and "Roe" not in said + Path("r.json").read_text()
    )
    assert dgec("scans/k.npy", "y.dcm") == 0
    assert not pydicom.dcmread("y_0002.dcm").PatientName


def test_a_folder_of_dicom_resumes(capsys):
    args = "scans", "out", "--format", "dcm", "--save-maps", "out"
    assert dgec(*args) == dgec(*args) == 0
    Path("out/k/k_0002.dcm").unlink()
    assert dgec(*args) == 0
    said = capsys.readouterr().err
    assert (said.count("1 reconstructed"), said.count("1 finished already")) == (2, 1)
    assert np.load("out/k.maps.npy").shape == (2, 1, 4, 32, 32)


def test_a_film_may_be_written_again():
    write_images("x.gif", np.ones((1, 2, 4, 4)))
    assert dgec("scans/k.npy", "x.gif") == 0
    Path("x.gif").write_bytes(
        Path("x.gif").read_bytes() + Path("scans/k.npy").read_bytes()
    )
    assert dgec("scans/k.npy", "x.gif") == 1


def test_the_input_may_name_its_array(kspace):
    np.savez("two.npz", kspace=kspace, other=3 * kspace)
    assert dgec("two.npz:other", "x.npy") == 0
    assert np.linalg.norm(np.load("x.npy")) == pytest.approx(
        3 * np.linalg.norm(kspace), rel=0.02
    )


def test_saved_maps_of_some_slices_of_a_volume_can_be_given_back(kspace):
    volume = to_kspace(np.linspace(1, 2, 6)[:, None, None, None] * kspace, [0])
    volume += 1e-3 * np.random.default_rng(1).normal(size=(6, 4, 32, 64)).view(complex)
    np.save("v.npy", volume * MASK)
    options = "--axes", "xcyz", "--domain", "kspace", "--slices", "2:4"
    assert dgec("v.npy", "x.npy", *options, "--save-maps", "m.npy") == 0
    assert dgec("v.npy", "y.npy", *options, "--maps", "m.npy") == 0
    assert difference(abs(np.load("y.npy")), abs(np.load("x.npy"))) < 0.02


def test_no_slice_of_the_last_scan_stays_among_the_dicom_files():
    write_images("x.dcm", np.ones((3, 1, 4, 4)))
    assert dgec("scans/k.npy", "x.dcm") == 0
    assert sorted(map(str, Path().glob("*.dcm"))) == ["x_0001.dcm", "x_0002.dcm"]
