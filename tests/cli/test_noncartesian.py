"""``dgec reconstruct`` on radial scans, against sigpy's and BART's own transforms."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import sigpy.mri

from deepinv_dgec.cli import main
from deepinv_dgec.io import read_array
from deepinv_dgec.io.fourier import to_image


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def coil_images(make_kspace):
    """Those of ``scans/k.npy``, which was measured along ``scans/t.npy``."""
    images = to_image(make_kspace(4, 32, 40))
    points = sigpy.mri.radial((48, 80, 2), (32, 40))
    phases = np.einsum("std,dhw->sthw", points / (32, 40), np.mgrid[-16:16, -20:20])
    kspace = np.tensordot(images, np.exp(-2j * np.pi * phases), [(1, 2), (2, 3)])
    noise = np.random.default_rng(0).normal(0, 0.003, (*kspace.shape, 2)) @ [1, 1j]
    Path("scans").mkdir()
    np.save("scans/k.npy", kspace / np.sqrt(32 * 40) + noise)
    np.save("scans/t.npy", points)
    return images


def dgec(*args):
    return main(["reconstruct", *args])


def error(image, reference):
    return np.linalg.norm(abs(image) - reference) / np.linalg.norm(reference)


def test_sigpys_convention(coil_images):
    points = np.load("scans/t.npy")
    theirs = sigpy.nufft(coil_images, points)
    assert np.linalg.norm(theirs - np.load("scans/k.npy")) < 0.03 * np.linalg.norm(
        theirs
    )
    options = "--trajectory", "scans/t.npy", "--shape", "32x40", "--report", "r.json"
    assert dgec("scans/k.npy", "x.npy", *options) == 0
    assert error(np.load("x.npy"), np.linalg.norm(coil_images, axis=0)) < 0.15
    shape = json.loads(Path("r.json").read_text())["shape"]
    assert list(shape.values()) == [1, 1, 4, 32, 40, 48, 80]


@pytest.mark.skipif(not shutil.which("bart"), reason="needs BART")
def test_barts_convention():
    for command in (
        "traj -r -G -x 64 -y 40 wide",
        "scale 0.5 wide t",
        "phantom -x 32 -G truth",
        "nufft t truth k",
    ):
        subprocess.run(["bart", *command.split()], check=True, capture_output=True)
    assert dgec("k", "x.cfl", "--trajectory", "t") == 0
    image, truth = (abs(read_array(name, [])).squeeze() for name in ("x", "truth"))
    turned = [
        truth.T,
        truth[::-1],
        truth[:, ::-1],
        np.roll(truth, 1, 0),
        np.roll(truth, 1, 1),
    ]
    assert error(image, truth) < min(error(image, other) for other in turned) / 2


def test_a_doubt_is_printed_although_no_error_map_is_wanted(coil_images, capsys):
    kspace, points = np.load("scans/k.npy"), np.load("scans/t.npy")
    wedge = np.arctan2(*points[:, -1].T) % np.pi < 2
    for name, shots in (("all", ...), ("wedge", wedge)):
        np.savez(name, kspace=kspace[0][shots], coord=points[shots], shape=(32, 40))
        assert dgec(f"{name}.npz", f"{name}.npy") == 0
        said = capsys.readouterr().err
        assert (
            ("warning" in said) == ("range of directions" in said) == (name == "wedge")
        )


def test_a_folder_takes_its_trajectory_for_an_input(coil_images, capsys):
    options = "--trajectory", "scans/t.npy", "--shape", "32x40"
    assert dgec("scans/k.npy", "scans/t.npy", "--overwrite", *options) == 1
    assert dgec("scans", "out", *options) == dgec("scans", "out", *options) == 0
    np.save("scans/t.npy", -np.load("scans/t.npy"))
    assert dgec("scans", "out", *options) == 0
    said = capsys.readouterr().err
    assert "is an input" in said and "skipped (named by an option): scans/t.npy" in said
    assert (said.count("1 reconstructed"), said.count("1 finished already")) == (2, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--trajectory"),
        ("--trajectory none.npy", "does not exist"),
        ("--trajectory scans/t.npy --undersample 2", "non-Cartesian"),
        ("--trajectory scans/t.npy --shape 32by40", "256x192"),
        ("--trajectory scans/t.npy --shape 128", "--trajectory-units fov"),
    ],
)
def test_refusals(coil_images, capsys, options, message):
    assert dgec("scans/k.npy", "x.npy", *options.split()) == 1
    assert message in capsys.readouterr().err and not Path("x.npy").exists()
