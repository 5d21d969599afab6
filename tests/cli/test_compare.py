"""``dgec compare``."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from deepinv_dgec.cli import main
from deepinv_dgec.comparison import rivals, tuning
from deepinv_dgec.io.fourier import crop, pad, to_image, to_kspace
from deepinv_dgec.scan import scores, undersample, zero_filled

QUICK = "--acceleration", 2, "--method", "zero-filling"

pytestmark = pytest.mark.usefixtures("kspace")


def compare(*args):
    return main(["compare", *map(str, args)])


def table(path="dgec_compare.csv"):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_each_acceleration_and_method_gets_a_row(kspace, capsys, monkeypatch):
    monkeypatch.setattr(rivals, "has_bart", lambda: False)
    monkeypatch.setattr(tuning, "ITERATIONS", (100,))
    assert (
        compare("k.npy", "--acceleration", 2, "--acceleration", 3, "--output", "t.csv")
        == 0
    )
    rows, printed = table("t.csv"), capsys.readouterr().out
    assert [row["method"] for row in rows] == ["dgec", "zero-filling", "wavelet"] * 2
    for factor, (ours, plain, wavelet) in (2, rows[:3]), (3, rows[3:]):
        expected = scores(zero_filled(undersample(kspace, factor)), kspace)["psnr"]
        assert float(plain["psnr"]) == pytest.approx(expected, abs=1e-3)
        assert min(float(ours["psnr"]), float(wavelet["psnr"])) > expected + 1.5
        assert float(ours["acceleration"]) == pytest.approx(factor, rel=0.1)
        assert f"{float(ours['psnr']) - expected:+.2f}" in printed
        assert Image.open(Path("t_pictures", ours["picture"])).width > 1000
    assert compare("k.npy", *QUICK, "--output", "t.csv") == 0
    assert len(table("t.csv")) == 2


def test_scores_are_those_of_undersample(kspace, capsys, write_ismrmrd, ismrmrd_header):
    import ismrmrd

    rng = np.random.default_rng(1)
    noise = 1e-3 * (
        rng.normal(size=(5, 4, 64, 32)) + 1j * rng.normal(size=(5, 4, 64, 32))
    )
    wide = to_kspace(pad(to_image(kspace), (64, 32))) + noise[0]
    readouts = [(wide[..., i], {"line": i}) for i in range(32)]
    readouts += [
        (n[..., 0], {"flag": ismrmrd.ACQ_IS_NOISE_MEASUREMENT}) for n in noise[1:]
    ]
    path = write_ismrmrd(ismrmrd_header((64, 32, 1), (32, 32, 1)), readouts)
    assert compare(path, *QUICK) == 0
    ours, plain = (float(row["psnr"]) for row in table())
    narrow = to_kspace(crop(to_image(wide), (32, 32)))
    assert plain == pytest.approx(
        scores(zero_filled(undersample(narrow, 2)), narrow)["psnr"], abs=1e-3
    )
    capsys.readouterr()
    assert (
        main(["reconstruct", str(path), "x.npy", "--undersample", "2", "--refill"]) == 0
    )
    assert float(capsys.readouterr().out.split("PSNR ")[1][:5]) == pytest.approx(
        ours, abs=0.02
    )


def test_slices_and_frames(kspace):
    stack = np.tile(kspace, (3, 2, 1, 1, 1))
    stack[0, 1] = 0
    np.save("k.npy", stack)
    args = "k.npy", "--axes", "stcxy", *QUICK

    def images():
        return [(row["slice"], row["frame"]) for row in table()[::2]]

    assert compare(*args) == 0
    assert images() == [("1", "0")]
    assert compare(*args, "--slices", "0,2", "--frames", ":") == 0
    assert images() == [("0", "0"), ("2", "0"), ("2", "1")]
    assert compare(*args, "--slices", 0, "--frames", 1) == 1


def test_a_folder_carries_on_and_names_nobody(kspace, capsys):
    Path("scans").mkdir()
    Path("scans/+broken.npy").write_bytes(b"no array")
    np.save("scans/+thin.npy", undersample(kspace, 2).numpy())
    np.save("scans/=Roe;Jane.npy", kspace)
    assert compare("scans", *QUICK) == 1
    messages = capsys.readouterr().err
    assert "undersampled already" in messages and "error: scans/+broken.npy" in messages
    assert "scan 3 is scans/=Roe;Jane.npy" in messages
    assert [row["scan"] for row in table()] == ["3", "3"]
    for path in (Path("dgec_compare.csv"), *Path("dgec_compare_pictures").iterdir()):
        assert b"Roe" not in path.read_bytes() + bytes(path)
    assert compare("scans", *QUICK, "--names") == 1
    assert table()[0]["scan"] == "%3DRoe%3BJane.npy"


def test_a_method_that_does_not_apply_stops_no_other(capsys):
    assert compare("k.npy", "--acceleration", 2, "--method", "vdamp") == 1
    assert "single coil" in capsys.readouterr().err
    assert [row["method"] for row in table()] == ["dgec", "zero-filling"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("missing.npy", "does not exist"),
        ("k.npy --output k.npy", "must end in .csv"),
        ("k.npy --output same.csv --overwrite", "is an input"),
        ("k.npy --output patients.csv", "--overwrite"),
        ("k.npy --pictures k.npy", "not a folder"),
        ("k.npy --pictures taken", "--overwrite"),
        ("k.npy --method magic", "choose from"),
        ("k.npy --acceleration 9", "between 1 and 4"),
        ("k.npy --cache k.npy", "not a folder"),
        ("k.npy --calibration 3", "--calibration must be at least 7"),
        ("k.npy --frames 2", "--frames 2 does not fit"),
    ],
)
def test_refusals_leave_every_file_alone(args, message, capsys):
    os.link("k.npy", "same.csv")
    Path("patients.csv").write_text("name,age\n")
    Path("taken").mkdir()
    Path("taken/scan_1_slice_0_frame_0_lines_4x.png").write_bytes(b"raw data")

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*.*")}

    before = contents()
    assert compare(*args.split()) == 1
    assert message in capsys.readouterr().err
    assert contents() == before


def test_a_non_cartesian_scan_is_refused(capsys):
    angles, radii = np.linspace(0, np.pi, 24, endpoint=False), np.linspace(-8, 8, 32)
    points = np.stack([np.cos(angles), np.sin(angles)], -1)[:, None] * radii[:, None]
    samples = np.exp(-(points**2).sum(-1))[None].repeat(2, 0).astype(np.complex64)
    np.savez("radial.npz", kspace=samples, trajectory=points)
    assert compare("radial.npz") == 1
    assert "only Cartesian scans can be compared" in capsys.readouterr().err
